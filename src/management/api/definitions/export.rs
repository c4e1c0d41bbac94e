//! Exports definitions, without what belongs to a connection or comes with every virtual host.

use super::super::prelude::*;
use super::super::{bindings, exchanges, parameters, policies, queues};
use super::{Definitions, ExchangeSpec, QueueSpec, VhostSpec};
use crate::arguments::{QUEUE_TYPE, QueueType};
use crate::broker::{Destination, Queue, Vhost};
use crate::catalog::{Author, GlobalParameter, Permission, TopicPermission, User, VhostDefinition};
use crate::protocol::VERSION;

pub fn everything(call: &Call, (): ()) -> Reply<Json<Definitions>> {
    // No import can then be seen half done.
    let editor = call.node.edit();
    let mut globals: Vec<super::GlobalSpec> =
        call.entries_under::<GlobalParameter, _>(&[], |it| it.into());
    globals.retain(|global| &*global.name != GlobalParameter::CLUSTER_ID);
    let definitions = Definitions {
        users: Some(call.entries_under::<User, _>(&[], |it| it.into())),
        vhosts: Some(call.entries_under(&[], |it: &VhostDefinition| VhostSpec::of(&call.node, it))),
        permissions: Some(call.entries_under::<Permission, _>(&[], |it| it.into())),
        topic_permissions: Some(call.entries_under::<TopicPermission, _>(&[], |it| it.into())),
        global_parameters: Some(globals),
        ..contents(call, &call.node.vhosts(), true)
    };
    drop(editor);
    Ok(Json::of(&definitions))
}

pub fn one_vhost(call: &Call, (): ()) -> Reply<Json<Definitions>> {
    Ok(Json::of(&contents(call, &[call.vhost()?], false)))
}

fn contents(call: &Call, vhosts: &[Arc<Vhost>], names_vhosts: bool) -> Definitions {
    let (mut parameters, mut policies, mut queues, mut exchanges, mut bindings) =
        (vec![], vec![], vec![], vec![], vec![]);
    for vhost in vhosts {
        let label = names_vhosts.then_some(&*vhost.name);
        let own = parameters::of_vhost(call, &vhost.name).into_iter();
        parameters.extend(own.map(|spec| super::ParameterSpec {
            vhost: label.map(Name::from),
            ..spec
        }));
        for mut spec in policies::of_vhost(call, &vhost.name, Author::User) {
            spec.vhost = label.map(Name::from);
            policies.push(spec);
        }
        let default_type = vhost.default_queue_type(&call.node);
        let (own_queues, own_exchanges) = (queues::by_name(vhost), exchanges::by_name(vhost));
        queues.extend(
            own_queues
                .iter()
                .filter(|queue| is_shared(queue))
                .map(|queue| queue_spec(queue, label, default_type)),
        );
        let declared = own_exchanges
            .iter()
            .filter(|exchange| !exchange.definition.name.starts_with("amq."));
        exchanges.extend(declared.map(|exchange| ExchangeSpec::of(&exchange.definition, label)));

        // One whose end was declared since those were read would make the export unusable.
        let has_exchange = |name: &str| {
            own_exchanges
                .binary_search_by(|it| (*it.definition.name).cmp(name))
                .is_ok()
        };
        let mut own = vhost.bindings();
        own.retain(|bound| {
            has_exchange(&bound.source.definition.name)
                && match &bound.destination {
                    Destination::Queue(queue) => {
                        is_shared(queue)
                            && own_queues
                                .binary_search_by(|it| it.name().cmp(queue.name()))
                                .is_ok()
                    }
                    Destination::Exchange(exchange) => has_exchange(&exchange.definition.name),
                }
        });
        bindings.extend(bindings::sorted(own, label));
    }
    Definitions {
        rabbit_version: VERSION,
        rabbitmq_version: VERSION,
        parameters: Some(parameters),
        policies: Some(policies),
        queues: Some(queues),
        exchanges: Some(exchanges),
        bindings: Some(bindings),
        ..Definitions::default()
    }
}

fn is_shared(queue: &Queue) -> bool {
    queue.definition.owner.is_none() && !queue.name().starts_with("amq.")
}

/// It names its type wherever an import could otherwise give it another.
fn queue_spec(queue: &Queue, vhost: Option<&str>, default_type: QueueType) -> QueueSpec {
    let definition = &queue.definition;
    let mut arguments = definition.arguments.table().to_buf();
    if arguments.as_table().get(QUEUE_TYPE).is_none()
        && [definition.kind, default_type] != [QueueType::Classic; 2]
    {
        arguments.insert(QUEUE_TYPE, definition.kind.name().into());
    }
    QueueSpec {
        name: queue.name().into(),
        vhost: vhost.map(Name::from),
        durable: Some(Flag(definition.durable)),
        auto_delete: Some(Flag(definition.auto_delete)),
        arguments: arguments.as_table().into(),
    }
}
