//! A virtual host: its queues and exchanges by name, kept in step with its catalog.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::exchange::{Destination, Exchange};
use super::{Node, Queue};
use crate::arguments::{ExchangeSettings, QueueSettings};
use crate::catalog::{Binding, Catalog, Change, Definition, Id};
use crate::error::AmqpError;
use crate::routing::{ExchangeKind, Router};
use crate::store::{self, Position, RowChanges, RowKey, RowKind};

pub struct Vhost {
    pub name: Box<str>,
    pub(super) queues: DashMap<Box<str>, Arc<Queue>, RandomState>,
    pub(super) exchanges: DashMap<Box<str>, Arc<Exchange>, RandomState>,
    pub(super) definitions: Mutex<Definitions>,
}

#[derive(Default)]
pub(super) struct Definitions {
    pub catalog: Catalog<Destination>,
    /// The connection and id of each exclusive queue.
    pub owned: BTreeSet<(Id, Id)>,
    /// Of the last durable change. Even a declare that changes nothing is answered only once this
    /// is synced, as it may repeat one that is still under way.
    pub position: Position,
}

/// Prints as `queue 'jobs' in vhost '/'`.
pub struct Named<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl Named<'_> {
    pub fn not_found(&self) -> AmqpError {
        AmqpError::not_found(format!("no {self}"))
    }
}

impl Vhost {
    pub(super) fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            queues: DashMap::default(),
            exchanges: DashMap::default(),
            definitions: Mutex::default(),
        })
    }

    pub fn queue_named<'a>(&'a self, name: &'a str) -> Named<'a> {
        Named {
            kind: "queue",
            name,
            vhost: &self.name,
        }
    }

    pub fn exchange_named<'a>(&'a self, name: &'a str) -> Named<'a> {
        Named {
            kind: "exchange",
            name,
            vhost: &self.name,
        }
    }

    pub(super) fn find_queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.queues.get(name).map(|queue| queue.clone())
    }

    pub(super) fn find_exchange(&self, name: &str) -> Option<Arc<Exchange>> {
        self.exchanges.get(name).map(|exchange| exchange.clone())
    }

    /// Journals and applies changes that have been checked, and tells what an answer must wait for.
    pub(super) fn commit(
        self: &Arc<Self>,
        node: &Arc<Node>,
        definitions: &mut Definitions,
        changes: Vec<Change>,
    ) -> Position {
        let position = self.journal(node, definitions, &changes);
        self.apply_all(node, definitions, changes);
        position
    }

    pub(super) fn journal(
        &self,
        node: &Node,
        definitions: &mut Definitions,
        changes: &[Change],
    ) -> Position {
        let durable = changes
            .iter()
            .filter(|change| definitions.catalog.is_durable(change));
        let rows: RowChanges = durable
            .map(|change| match change {
                Change::Create(id, definition) => {
                    (*id, Some(store::encode(&(&self.name, definition))))
                }
                Change::Unbind(id, _) | Change::Delete(id) => (*id, None),
            })
            .map(|(id, row)| (RowKey::of(RowKind::Definition, id), row))
            .collect();
        if rows.is_empty() {
            return Position::default();
        }
        definitions.position = node.store.write_rows(rows);
        definitions.position
    }

    pub(super) fn apply_all(
        self: &Arc<Self>,
        node: &Arc<Node>,
        definitions: &mut Definitions,
        changes: Vec<Change>,
    ) {
        for change in changes {
            self.apply(node, definitions, change)
                .expect("the change was checked");
        }
    }

    /// The one way in which definitions change, live and at recovery alike.
    pub(super) fn apply(
        self: &Arc<Self>,
        node: &Arc<Node>,
        definitions: &mut Definitions,
        change: Change,
    ) -> Result<(), AmqpError> {
        let (Definitions { catalog, owned, .. }, now) = (definitions, node.clock.now());
        match change {
            Change::Create(id, Definition::Queue(definition)) => {
                let settings = QueueSettings::from_arguments(
                    definition.arguments.table(),
                    &self.queue_named(&definition.name),
                )?;
                let queue = Queue::new(id, definition, settings, self, now);
                owned.extend(queue.definition.owner.map(|owner| (owner, id)));
                catalog.insert(
                    id,
                    Destination::Queue(queue.clone()),
                    queue.definition.durable,
                    false,
                );
                self.queues.insert(queue.definition.name.clone(), queue);
            }
            Change::Create(id, Definition::Exchange(definition)) => {
                let what = self.exchange_named(&definition.name);
                let settings = ExchangeSettings::from_arguments(
                    &definition.kind,
                    definition.arguments.table(),
                    &what,
                )?;
                let exchange = Exchange::new(id, definition, settings, self, now);
                let definition = &exchange.definition;
                catalog.insert(
                    id,
                    Destination::Exchange(exchange.clone()),
                    definition.durable,
                    definition.auto_delete,
                );
                self.exchanges.insert(definition.name.clone(), exchange);
            }
            Change::Create(id, Definition::Binding(binding)) => {
                let (source, destination) = ends(catalog, &binding)?;
                source.router.write().bind(
                    &binding.key,
                    binding.arguments.table(),
                    destination.clone(),
                    id,
                );
                catalog.bind(id, binding);
            }
            Change::Unbind(id, binding) => {
                let (source, destination) = ends(catalog, &binding)?;
                source.router.write().unbind(
                    &binding.key,
                    binding.arguments.table(),
                    destination,
                    id,
                );
                catalog.unbind(&binding);
            }
            Change::Delete(id) => {
                let removed = catalog.remove(id);
                match &removed {
                    Some(Destination::Queue(queue)) => {
                        queue
                            .definition
                            .owner
                            .map(|owner| owned.remove(&(owner, id)));
                        self.queues.remove(queue.name());
                    }
                    Some(Destination::Exchange(exchange)) => {
                        drop(self.exchanges.remove(&exchange.definition.name))
                    }
                    None => {}
                }
                if let Some(queue) = removed.as_ref().and_then(Destination::queue) {
                    node.with_queue(queue, now, |state, _| node.retire(queue, state));
                }
            }
        }
        Ok(())
    }

    /// Breaks the cycles that bindings between exchanges can form, so that all is freed.
    pub(super) fn dismantle(&self) {
        for exchange in &self.exchanges {
            *exchange.router.write() = Router::new(&ExchangeKind::Fanout);
        }
    }
}

fn ends<'a>(
    catalog: &'a Catalog<Destination>,
    binding: &Binding,
) -> Result<(&'a Exchange, &'a Destination), AmqpError> {
    match (
        catalog.handle(binding.source),
        catalog.handle(binding.destination),
    ) {
        (Some(Destination::Exchange(source)), Some(destination)) => Ok((source, destination)),
        _ => Err(AmqpError::not_found(
            "a binding's source or destination is missing",
        )),
    }
}
