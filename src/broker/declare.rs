//! Declaring, binding and deleting: the checks, which lead to changes of the catalog.
//!
//! Each operation returns the journal position that its answer must wait for.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use leveret_codec::{ReplyCode, Table};

use super::exchange::{Destination, Exchange};
use super::vhost::Definitions;
use super::{Node, Queue, Vhost};
use crate::arguments::{
    ExchangeSettings, QueueType, canonical, check_equivalent, check_exchange_arguments_equivalent,
    check_queue_arguments, check_queue_arguments_equivalent,
};
use crate::catalog::{
    Binding, Definition, ExchangeDefinition, Id, Limit, QueueDefinition, TopologyChange,
};
use crate::error::AmqpError;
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

/// A queue's numbers of ready messages and of consumers.
type Counts = (u64, usize);

#[derive(Clone, Copy, Default)]
pub struct DeleteIf {
    pub unused: bool,
    pub empty: bool,
    pub lease_is_over: bool,
}

/// The destination of a binding, by name.
#[derive(Clone, Copy)]
pub enum Endpoint<'a> {
    Queue { name: &'a str, connection: Id },
    Exchange(&'a str),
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

    /// Also renews the queue's lease.
    pub fn declare_queue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        mut definition: QueueDefinition,
    ) -> Result<(Arc<Queue>, Counts, Position), AmqpError> {
        let mut definitions = self.definitions.lock();
        let name = definition.name.clone();
        let what = self.queue_named(&name);
        definition.kind = queue_type(&definition, self.default_queue_type(node), &what)?;
        node.churn.declared.fetch_add(1, Ordering::Relaxed);
        let existing = self.find_queue(&name);
        if let Some(queue) = &existing {
            let current = &queue.definition;
            if current.owner != definition.owner {
                return Err(self.locked(&name));
            }
            check_same_queue(current, &definition, &what)?;
        } else {
            check_queue_arguments(definition.kind, definition.arguments.table(), &what)?;
            self.check_alive()?;
            if let Some(most) = self.limits().reached(Limit::Queues, self.queues.len()) {
                return Err(self.queue_limit_reached(&name, most));
            }
            self.commit(
                node,
                &mut definitions,
                vec![TopologyChange::Create(
                    node.new_id(),
                    Definition::Queue(definition),
                )],
            );
        }
        let queue = self.find_queue(&name).expect("the catalog is locked");
        if existing.is_none() {
            self.log_warnings(&queue);
        }
        let (counts, position) = (
            self.inspect(node, &queue)?,
            definitions.position_if(queue.definition.durable),
        );
        Ok((queue, counts, position))
    }

    pub(super) fn queue_limit_reached(&self, name: &str, most: usize) -> AmqpError {
        AmqpError::precondition_failed(format!(
            "cannot declare queue '{name}': queue limit in vhost '{}' ({most}) is reached",
            self.name
        ))
    }

    /// Also renews the queue's lease.
    pub fn inspect(&self, node: &Arc<Node>, queue: &Arc<Queue>) -> Result<Counts, AmqpError> {
        let (counts, _) = node.with_queue(queue, node.clock.now(), |state, context| {
            state.renew_lease(context.now);
            state.advance(context);
            (state.message_count(context.now), state.consumer_count())
        });
        counts.ok_or_else(|| self.queue_named(queue.name()).not_found())
    }

    /// Tells how many ready messages went with it. A queue that is gone already is no error.
    pub fn delete_queue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        queue: &Arc<Queue>,
        only_if: DeleteIf,
    ) -> Result<(u64, Position), AmqpError> {
        let mut definitions = self.definitions.lock();
        let changes = definitions.catalog.removal(Some(queue.id), None);
        let (deleted, _) =
            node.with_queue(queue, node.clock.now(), |state: &mut State, context| {
                let count = state.message_count(context.now) + state.delayed_count(context.now);
                let in_use = (only_if.unused && state.consumer_count() > 0)
                    || (only_if.lease_is_over && state.lease_end() > context.now);
                if in_use || (only_if.empty && count > 0) {
                    let cause = if in_use { "in use" } else { "not empty" };
                    return Err(AmqpError::precondition_failed(format!(
                        "{} {cause}",
                        self.queue_named(queue.name())
                    )));
                }
                // Under the queue's lock, so that no checkpoint sees it emptied but still defined.
                let position = self.journal(node, &mut definitions, &changes);
                node.retire(queue, state);
                Ok((count, position))
            });
        match deleted.transpose()? {
            Some(deleted) => {
                self.apply_all(node, &mut definitions, changes);
                Ok(deleted)
            }
            None => Ok((0, definitions.position)),
        }
    }

    /// Where an operation on something that does not exist must wait: its removal may be unsynced.
    pub fn position(&self) -> Position {
        self.definitions.lock().position
    }

    pub fn delete_exclusive_queues(self: &Arc<Self>, node: &Arc<Node>, connection: Id) {
        let mut definitions = self.definitions.lock();
        while let Some(&(_, id)) = definitions
            .owned
            .range((connection, 0)..(connection + 1, 0))
            .next()
        {
            let changes = definitions.catalog.removal(Some(id), None);
            self.commit(node, &mut definitions, changes);
        }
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

    pub fn declare_exchange(
        self: &Arc<Self>,
        node: &Arc<Node>,
        definition: ExchangeDefinition,
    ) -> Result<Position, AmqpError> {
        refuse_default(&definition.name)?;
        let mut definitions = self.definitions.lock();
        let (what, arguments) = (
            self.exchange_named(&definition.name),
            definition.arguments.table(),
        );
        if let Some(exchange) = self.find_exchange(&definition.name) {
            let current = &exchange.definition;
            check_same_exchange(current, &definition, &what)?;
            return Ok(definitions.position_if(current.durable));
        }
        if definition.name.starts_with("amq.") {
            let name = &definition.name;
            return Err(AmqpError::access_refused(format!(
                "exchange name '{name}' contains reserved prefix 'amq.*'"
            )));
        }
        ExchangeSettings::from_arguments(&definition.kind, arguments, &what)?;
        self.check_alive()?;
        Ok(self.commit(
            node,
            &mut definitions,
            vec![TopologyChange::Create(
                node.new_id(),
                Definition::Exchange(definition),
            )],
        ))
    }

    pub fn delete_exchange(
        self: &Arc<Self>,
        node: &Arc<Node>,
        name: &str,
        if_unused: bool,
    ) -> Result<Position, AmqpError> {
        refuse_default(name)?;
        let what = self.exchange_named(name);
        if name.starts_with("amq.") {
            return Err(AmqpError::access_refused(format!(
                "deletion of system {what} not allowed"
            )));
        }
        let mut definitions = self.definitions.lock();
        let Some(exchange) = self.find_exchange(name) else {
            return Ok(definitions.position);
        };
        if if_unused && definitions.catalog.is_source(exchange.id) {
            return Err(AmqpError::precondition_failed(format!("{what} in use")));
        }
        let changes = definitions.catalog.removal(Some(exchange.id), None);
        Ok(self.commit(node, &mut definitions, changes))
    }

    fn binding(
        &self,
        source: &str,
        destination: Endpoint,
        key: &str,
        arguments: Table,
    ) -> Result<Binding, AmqpError> {
        refuse_default(source)?;
        let destination = match destination {
            Endpoint::Queue { name, connection } => {
                self.queue(name, connection).map(|queue| queue.id)
            }
            Endpoint::Exchange(name) => {
                refuse_default(name).map(|()| self.exchange(name).map(|exchange| exchange.id))?
            }
        };
        let (source, destination) = (self.exchange(source)?.id, destination?);
        Ok(Binding {
            source,
            destination,
            key: key.into(),
            arguments: canonical(arguments).as_table().into(),
        })
    }

    pub fn bind(
        self: &Arc<Self>,
        node: &Arc<Node>,
        source: &str,
        destination: Endpoint,
        key: &str,
        arguments: Table,
    ) -> Result<Position, AmqpError> {
        let mut definitions = self.definitions.lock();
        let binding = self.binding(source, destination, key, arguments)?;
        if let Some(Destination::Exchange(source)) = definitions.catalog.handle(binding.source) {
            source.router.read().check_binding(key, arguments)?;
        }
        let catalog = &definitions.catalog;
        if catalog.binding_id(&binding).is_some() {
            let ends = [binding.source, binding.destination];
            return Ok(definitions.position_if(ends.into_iter().all(|id| catalog.is_durable(id))));
        }
        let change = TopologyChange::Create(node.new_id(), Definition::Binding(binding));
        Ok(self.commit(node, &mut definitions, vec![change]))
    }

    pub fn unbind(
        self: &Arc<Self>,
        node: &Arc<Node>,
        source: &str,
        destination: Endpoint,
        key: &str,
        arguments: Table,
    ) -> Result<Position, AmqpError> {
        let mut definitions = self.definitions.lock();
        let changes = match self.binding(source, destination, key, arguments) {
            Ok(binding) => definitions.catalog.removal(None, Some(&binding)),
            Err(error) if error.code() == ReplyCode::NotFound => Vec::new(),
            Err(error) => return Err(error),
        };
        if changes.is_empty() {
            return Ok(definitions.position);
        }
        Ok(self.commit(node, &mut definitions, changes))
    }
}

impl Definitions {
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
