//! Declaring, binding and deleting: the checks, which lead to changes of the catalog.
//!
//! Each operation returns the journal position that its answer must wait for.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use leveret_codec::{ReplyCode, Table};
use serde::{Deserialize, Serialize};

use super::command::Ids;
use super::exchange::{Destination, Exchange};
use super::operations::Counts;
use super::vhost::Definitions;
use super::{Command, Endpoint, Eventual, NamedBinding, Node, Order, Queue, Request, Vhost};
use crate::arguments::{
    ExchangeSettings, QueueType, canonical, check_equivalent, check_exchange_arguments_equivalent,
    check_queue_arguments, check_queue_arguments_equivalent, wants_one_replica,
};
use crate::catalog::{
    Binding, Definition, ExchangeDefinition, Id, Limit, NodeId, QueueDefinition, TopologyChange,
};
use crate::error::AmqpError;
use crate::policy::Subject;
use crate::queue::State;
use crate::store::Position;

/// The pseudo-queue of direct reply-to. A requester's own address adds a dot and a random suffix.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

const STANDARD_EXCHANGES: [(&str, &str); 6] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.rabbitmq.trace", "topic"),
];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DeleteIf {
    pub unused: bool,
    pub empty: bool,
    pub lease_is_over: bool,
}

enum Plan {
    Changes(Vec<TopologyChange>),
    /// With what the answer must wait for, as it may repeat a change that is on its way to the disk.
    Nothing(Position),
}

impl Vhost {
    pub(super) fn standard_exchanges() -> impl Iterator<Item = ExchangeDefinition> {
        STANDARD_EXCHANGES
            .into_iter()
            .map(|(name, kind)| ExchangeDefinition {
                name: name.into(),
                kind: kind.into(),
                durable: true,
                auto_delete: false,
                internal: name.starts_with("amq.rabbitmq."),
                arguments: Table::default().into(),
            })
    }

    /// A queue that `connection` may use.
    pub fn queue(&self, name: &str, connection: Id) -> Result<Arc<Queue>, AmqpError> {
        let queue = self
            .find_queue(name)
            .ok_or_else(|| self.queue_named(name).not_found())?;
        if queue
            .definition
            .owner
            .is_some_and(|owner| owner != connection)
        {
            return Err(self.locked(name));
        }
        Ok(queue)
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.queues.contains_key(name)
    }

    fn locked(&self, name: &str) -> AmqpError {
        AmqpError::resource_locked(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration.",
            self.queue_named(name)
        ))
    }

    /// Tells what the answer must wait for.
    pub fn obey(
        self: &Arc<Self>,
        node: &Arc<Node>,
        order: Order,
    ) -> Result<Eventual<Position>, AmqpError> {
        if node.shards.is_none() {
            return self.carry_out(node, order, &node.ids).map(Eventual::Now);
        }
        let plan = self.plan(&self.definitions.lock(), order.clone(), &node.ids)?;
        Ok(match plan {
            Plan::Nothing(_) => Eventual::Now(Position::default()),
            Plan::Changes(_) => node
                .submit(Command::Topology(self.name.clone(), order))
                .map(|()| Position::default()),
        })
    }

    pub(super) fn carry_out(
        self: &Arc<Self>,
        node: &Arc<Node>,
        order: Order,
        ids: &Ids,
    ) -> Result<Position, AmqpError> {
        let mut definitions = self.definitions.lock();
        Ok(match self.plan(&definitions, order, ids)? {
            Plan::Nothing(position) => position,
            Plan::Changes(changes) => self.commit(node, &mut definitions, changes),
        })
    }

    fn plan(&self, definitions: &Definitions, order: Order, ids: &Ids) -> Result<Plan, AmqpError> {
        let catalog = &definitions.catalog;
        let create = |definition| {
            self.check_alive()?;
            Ok(Plan::Changes(vec![TopologyChange::Create(
                ids.next(),
                definition,
            )]))
        };
        let remove = |changes: Vec<_>| {
            Ok(if changes.is_empty() {
                Plan::Nothing(definitions.position)
            } else {
                Plan::Changes(changes)
            })
        };
        let is_there = |durable| Ok(Plan::Nothing(definitions.position_if(durable)));
        match order {
            Order::DeclareQueue(queue) if self.has_same_queue(&queue)? => is_there(queue.durable),
            Order::DeclareQueue(queue) => create(Definition::Queue(queue)),
            Order::DeleteQueue(id) if catalog.handle(id).is_none() => is_there(true),
            Order::DeleteQueue(id) => remove(catalog.removal(Some(id), None)),
            Order::DeclareExchange(exchange) if self.has_same_exchange(&exchange)? => {
                is_there(exchange.durable)
            }
            Order::DeclareExchange(exchange) => create(Definition::Exchange(exchange)),
            Order::DeleteExchange { name, if_unused } => {
                match self.deletable_exchange(definitions, &name, if_unused)? {
                    Some(id) => remove(catalog.removal(Some(id), None)),
                    None => is_there(true),
                }
            }
            Order::Bind(named) => {
                let binding = self.binding(&named)?;
                if let Some(Destination::Exchange(source)) = catalog.handle(binding.source) {
                    source
                        .router
                        .read()
                        .check_binding(&named.key, named.arguments.table())?;
                }
                match catalog.binding_id(&binding) {
                    Some(_) => is_there(
                        catalog.is_durable(binding.source)
                            && catalog.is_durable(binding.destination),
                    ),
                    None => create(Definition::Binding(binding)),
                }
            }
            Order::Unbind(named) => match self.binding(&named) {
                Ok(binding) => remove(catalog.removal(None, Some(&binding))),
                Err(error) if error.code() == ReplyCode::NotFound => is_there(true),
                Err(error) => Err(error),
            },
        }
    }

    /// Also renews the queue's lease.
    pub fn declare_queue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        mut definition: QueueDefinition,
    ) -> Result<Eventual<(Counts, Position)>, AmqpError> {
        let name = definition.name.clone();
        definition.kind = queue_type(
            &definition,
            self.default_queue_type(node),
            &self.queue_named(&name),
        )?;
        node.churn.declared.fetch_add(1, Ordering::Relaxed);
        let existing = self.find_queue(&name);
        // First, so that it cannot expire between the check and the answer.
        let counts = existing
            .as_ref()
            .filter(|queue| queue.is_direct)
            .and_then(|queue| node.inspect_here(queue).ok());
        if node.shards.is_some() {
            definition.node = self.definitions.lock().home_for(node, &definition);
        }
        let (vhost, own_node) = (self.clone(), node.clone());
        self.obey(node, Order::DeclareQueue(definition))?
            .and_then(move |position| {
                let counts = match vhost.find_queue(&name) {
                    Some(queue) if Some(&queue) != existing.as_ref() => {
                        vhost.log_warnings(&queue);
                        own_node.inspect_here(&queue).unwrap_or_default()
                    }
                    Some(queue) if !queue.is_direct => {
                        return Ok(own_node
                            .inspect(&queue)?
                            .map(move |counts| (counts, position)));
                    }
                    _ => counts.unwrap_or_default(),
                };
                Ok(Eventual::Now((counts, position)))
            })
    }

    /// Fails if it exists but differs, or cannot be created.
    fn has_same_queue(&self, definition: &QueueDefinition) -> Result<bool, AmqpError> {
        let (name, what) = (&definition.name, self.queue_named(&definition.name));
        if let Some(queue) = self.find_queue(name) {
            if queue.definition.owner != definition.owner {
                return Err(self.locked(name));
            }
            return check_same_queue(&queue.definition, definition, &what).map(|()| true);
        }
        check_queue_arguments(definition.kind, definition.arguments.table(), &what)?;
        match self.limits().reached(Limit::Queues, self.queues.len()) {
            Some(most) => Err(self.queue_limit_reached(name, most)),
            None => Ok(false),
        }
    }

    pub(super) fn queue_limit_reached(&self, name: &str, most: usize) -> AmqpError {
        AmqpError::precondition_failed(format!(
            "cannot declare queue '{name}': queue limit in vhost '{}' ({most}) is reached",
            self.name
        ))
    }

    /// Tells how many ready messages went with it. A queue that is gone already is no error.
    pub fn delete_queue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        queue: &Arc<Queue>,
        only_if: DeleteIf,
    ) -> Result<Eventual<(u64, Position)>, AmqpError> {
        if node.shards.is_some() {
            return self.delete_everywhere(node, queue, only_if);
        }
        let mut definitions = self.definitions.lock();
        let changes = definitions.catalog.removal(Some(queue.id), None);
        let (deleted, _) =
            node.with_queue(queue, node.clock.now(), |state: &mut State, context| {
                let count = queue.check_deletion(state, only_if, context.now)?;
                // Under the queue's lock, so that no checkpoint sees it emptied but still defined.
                let position = self.journal(node, &mut definitions, &changes);
                node.retire(queue, state);
                Ok::<_, AmqpError>((count, position))
            });
        let deleted = deleted.transpose()?;
        if deleted.is_some() {
            self.apply_all(node, &mut definitions, changes);
        }
        Ok(Eventual::Now(deleted.unwrap_or((0, definitions.position))))
    }

    /// Without a condition, a queue can be deleted though its leader is out of reach.
    fn delete_everywhere(
        self: &Arc<Self>,
        node: &Arc<Node>,
        queue: &Arc<Queue>,
        only_if: DeleteIf,
    ) -> Result<Eventual<(u64, Position)>, AmqpError> {
        let id = queue.id;
        let count = if queue.is_direct {
            Eventual::Now(node.condemn_here(queue, only_if)?)
        } else {
            let counts = node.ask_counts(queue, move || Request::Condemn(id, only_if));
            let has_condition = only_if.unused || only_if.empty || only_if.lease_is_over;
            Eventual::later(async move {
                counts
                    .get()
                    .await
                    .map(|(count, _)| count)
                    .or_else(|error| if has_condition { Err(error) } else { Ok(0) })
            })
        };
        let (vhost, node) = (self.clone(), node.clone());
        count.and_then(move |count| {
            Ok(vhost
                .obey(&node, Order::DeleteQueue(id))?
                .map(move |position| (count, position)))
        })
    }

    /// Where an operation on something that does not exist must wait: its removal may be unsynced.
    pub fn position(&self) -> Position {
        self.definitions.lock().position
    }

    pub fn delete_exclusive_queues(
        self: &Arc<Self>,
        node: &Arc<Node>,
        connection: Id,
    ) -> Eventual<()> {
        let mut definitions = self.definitions.lock();
        let owned = definitions
            .owned
            .range((connection, 0)..(connection + 1, 0));
        let ids = Vec::from_iter(owned.map(|(_, id)| *id));
        if node.shards.is_some() && !ids.is_empty() {
            return node.submit(Command::DeleteQueues(ids));
        }
        for id in ids {
            let changes = definitions.catalog.removal(Some(id), None);
            self.commit(node, &mut definitions, changes);
        }
        Eventual::Now(())
    }

    /// An exchange that a client may name in a declare or a binding.
    pub(super) fn exchange(&self, name: &str) -> Result<Arc<Exchange>, AmqpError> {
        refuse_default(name)?;
        self.find_exchange(name)
            .ok_or_else(|| self.exchange_named(name).not_found())
    }

    pub fn check_exchange_exists(&self, name: &str) -> Result<(), AmqpError> {
        self.exchange(name).map(drop)
    }

    /// Fails if it exists but differs, or cannot be created.
    fn has_same_exchange(&self, definition: &ExchangeDefinition) -> Result<bool, AmqpError> {
        let (name, what) = (&definition.name, self.exchange_named(&definition.name));
        refuse_default(name)?;
        if let Some(exchange) = self.find_exchange(name) {
            return check_same_exchange(&exchange.definition, definition, &what).map(|()| true);
        }
        if name.starts_with("amq.") {
            return Err(AmqpError::access_refused(format!(
                "exchange name '{name}' contains reserved prefix 'amq.*'"
            )));
        }
        ExchangeSettings::from_arguments(&definition.kind, definition.arguments.table(), &what)
            .map(|_| false)
    }

    /// Nothing if it does not exist.
    fn deletable_exchange(
        &self,
        definitions: &Definitions,
        name: &str,
        if_unused: bool,
    ) -> Result<Option<Id>, AmqpError> {
        refuse_default(name)?;
        let (what, id) = (
            self.exchange_named(name),
            self.find_exchange(name).map(|exchange| exchange.id),
        );
        if name.starts_with("amq.") {
            return Err(AmqpError::access_refused(format!(
                "deletion of system {what} not allowed"
            )));
        }
        if if_unused && id.is_some_and(|id| definitions.catalog.is_source(id)) {
            return Err(AmqpError::precondition_failed(format!("{what} in use")));
        }
        Ok(id)
    }

    fn binding(&self, named: &NamedBinding) -> Result<Binding, AmqpError> {
        refuse_default(&named.source)?;
        let destination = match &named.destination {
            Endpoint::Queue { name, connection } => {
                self.queue(name, *connection).map(|queue| queue.id)
            }
            Endpoint::Exchange(name) => {
                refuse_default(name).map(|()| self.exchange(name).map(|exchange| exchange.id))?
            }
        };
        let (source, destination) = (self.exchange(&named.source)?.id, destination?);
        Ok(Binding {
            source,
            destination,
            key: named.key.clone(),
            arguments: canonical(named.arguments.table()).as_table().into(),
        })
    }
}

impl Definitions {
    /// In a cluster, a new queue that is not to be replicated lives where it is declared.
    pub(super) fn home_for(&self, node: &Node, queue: &QueueDefinition) -> Option<NodeId> {
        let (own, applied) = (
            node.shards.as_ref()?.own,
            self.policies
                .applied_to(Subject::Queue(queue.kind), &queue.name),
        );
        let is_single = wants_one_replica(&applied.sources(queue.arguments.table()));
        (is_single || !queue.durable || queue.auto_delete).then_some(own.0)
    }

    fn position_if(&self, durable: bool) -> Position {
        if durable {
            self.position
        } else {
            Position::default()
        }
    }
}

/// The default is for shared, durable queues alone, as only classic queues can be anything else.
pub(super) fn queue_type(
    definition: &QueueDefinition,
    default: QueueType,
    what: &dyn Display,
) -> Result<QueueType, AmqpError> {
    let asked = QueueType::from_arguments(definition.arguments.table(), what)?;

    let refused = [
        (definition.owner.is_some(), "exclusive-owner"),
        (definition.auto_delete, "auto-delete"),
        (!definition.durable, "non-durable"),
        (definition.name.starts_with("amq.gen-"), "server-named"),
    ];
    match (asked, refused.into_iter().find(|(applies, _)| *applies)) {
        (Some(QueueType::Quorum | QueueType::Stream), Some((_, property))) => Err(
            AmqpError::precondition_failed(format!("invalid property '{property}' for {what}")),
        ),
        (_, unfit) => Ok(asked
            .or(unfit.is_none().then_some(default))
            .unwrap_or(QueueType::Classic)),
    }
}

pub(super) fn check_same_queue(
    current: &QueueDefinition,
    received: &QueueDefinition,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    check_equivalent("durable", current.durable, received.durable, what)?;
    check_equivalent(
        "auto_delete",
        current.auto_delete,
        received.auto_delete,
        what,
    )?;
    check_queue_arguments_equivalent(
        (current.kind, current.arguments.table()),
        (received.kind, received.arguments.table()),
        what,
    )
}

pub(super) fn check_same_exchange(
    current: &ExchangeDefinition,
    received: &ExchangeDefinition,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    check_equivalent("type", &current.kind, &received.kind, what)?;
    check_equivalent("durable", current.durable, received.durable, what)?;
    check_equivalent("internal", current.internal, received.internal, what)?;
    check_equivalent(
        "auto_delete",
        current.auto_delete,
        received.auto_delete,
        what,
    )?;
    check_exchange_arguments_equivalent(
        &current.kind,
        current.arguments.table(),
        received.arguments.table(),
        what,
    )
}

fn refuse_default(exchange: &str) -> Result<(), AmqpError> {
    if exchange.is_empty() {
        return Err(AmqpError::access_refused(
            "operation not permitted on the default exchange",
        ));
    }
    Ok(())
}
