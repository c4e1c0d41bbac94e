//! A virtual host: its queues and exchanges by name, kept in step with its catalog.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::{Mutex, RwLock};

use super::exchange::{Destination, Exchange, ExchangeMeter};
use super::stream_groups::StreamGroups;
use super::{Node, Queue};
use crate::arguments::{ExchangeSettings, QueueSettings, QueueType};
use crate::catalog::{Binding, Catalog, Definition, Id, Limits, TopologyChange, VhostDefinition};
use crate::error::AmqpError;
use crate::policy::{Policies, Subject};
use crate::routing::{ExchangeKind, Router};
use crate::store::{Position, RowChanges};

pub struct Vhost {
    pub name: Box<str>,
    pub(super) queues: DashMap<Box<str>, Arc<Queue>, RandomState>,
    pub(super) exchanges: DashMap<Box<str>, Arc<Exchange>, RandomState>,
    pub(super) definitions: Arc<Mutex<Definitions>>,
    /// A copy of its entry, until it is deleted. It changes only under the lock of `definitions`.
    pub(super) definition: RwLock<Option<VhostDefinition>>,
    pub(super) stream_groups: StreamGroups,
    /// That of the exchange without a name.
    pub default_meter: ExchangeMeter,
}

#[derive(Default)]
pub(super) struct Definitions {
    pub catalog: Catalog<Destination>,
    pub policies: Policies,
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
            definitions: Arc::default(),
            definition: RwLock::default(),
            stream_groups: StreamGroups::default(),
            default_meter: ExchangeMeter::default(),
        })
    }

    pub fn is_deleted(&self) -> bool {
        self.definition.read().is_none()
    }

    /// A connection can outlive its virtual host for a moment, and must add nothing to it.
    pub(super) fn check_alive(&self) -> Result<(), AmqpError> {
        if self.is_deleted() {
            return Err(AmqpError::not_found(format!("no vhost '{}'", self.name)));
        }
        Ok(())
    }

    pub(super) fn limits(&self) -> Limits {
        let definition = self.definition.read();
        definition
            .as_ref()
            .map(|own| own.limits.clone())
            .unwrap_or_default()
    }

    pub fn default_queue_type(&self, node: &Node) -> QueueType {
        node.default_queue_type(self.definition.read().as_ref())
    }

    /// In no order.
    pub fn queues(&self) -> Vec<Arc<Queue>> {
        self.queues.iter().map(|queue| queue.clone()).collect()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// In no order, and without the default exchange.
    pub fn exchanges(&self) -> Vec<Arc<Exchange>> {
        self.exchanges
            .iter()
            .map(|exchange| exchange.clone())
            .collect()
    }

    pub fn is_topic_exchange(&self, name: &str) -> bool {
        self.exchanges
            .get(name)
            .is_some_and(|exchange| exchange.is_topic)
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

    pub fn find_queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.queues.get(name).map(|queue| queue.clone())
    }

    pub fn find_exchange(&self, name: &str) -> Option<Arc<Exchange>> {
        self.exchanges.get(name).map(|exchange| exchange.clone())
    }

    /// Journals and applies changes that have been checked, and tells what an answer must wait for.
    pub(super) fn commit(
        self: &Arc<Self>,
        node: &Arc<Node>,
        definitions: &mut Definitions,
        changes: Vec<TopologyChange>,
    ) -> Position {
        let position = self.journal(node, definitions, &changes);
        self.apply_all(node, definitions, changes);
        position
    }

    pub(super) fn journal(
        &self,
        node: &Node,
        definitions: &mut Definitions,
        changes: &[TopologyChange],
    ) -> Position {
        let durable = definitions.catalog.durable(changes, node.shards.is_some());
        let rows: RowChanges = durable.map(|change| change.row(&self.name)).collect();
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
        changes: Vec<TopologyChange>,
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
        change: TopologyChange,
    ) -> Result<(), AmqpError> {
        let Definitions {
            catalog,
            owned,
            policies,
            ..
        } = definitions;
        match change {
            TopologyChange::Create(id, Definition::Queue(definition)) => {
                let applied =
                    policies.applied_to(Subject::Queue(definition.kind), &definition.name);
                let settings = QueueSettings::read(
                    definition.kind,
                    &applied.sources(definition.arguments.table()),
                );
                let settings = node.feasible(&definition.name, settings);
                let queue = Queue::new(id, definition, settings, applied, self, node);
                node.churn
                    .created
                    .fetch_add(queue.is_led_here().into(), Ordering::Relaxed);
                owned.extend(queue.definition.owner.map(|owner| (owner, id)));
                catalog.insert(
                    id,
                    Destination::Queue(queue.clone()),
                    queue.definition.durable,
                    false,
                );
                self.queues.insert(queue.definition.name.clone(), queue);
            }
            TopologyChange::Create(id, Definition::Exchange(definition)) => {
                let what = self.exchange_named(&definition.name);
                let settings = ExchangeSettings::from_arguments(
                    &definition.kind,
                    definition.arguments.table(),
                    &what,
                )?;
                let exchange = Exchange::new(id, definition, settings, self, node);
                exchange.apply_policies(policies);
                let definition = &exchange.definition;
                catalog.insert(
                    id,
                    Destination::Exchange(exchange.clone()),
                    definition.durable,
                    definition.auto_delete,
                );
                self.exchanges.insert(definition.name.clone(), exchange);
            }
            TopologyChange::Create(id, Definition::Binding(binding)) => {
                let (source, destination) = ends(catalog, &binding)?;
                source.router.write().bind(
                    &binding.key,
                    binding.arguments.table(),
                    destination.clone(),
                    id,
                );
                catalog.bind(id, binding);
            }
            TopologyChange::Unbind(id, binding) => {
                let (source, destination) = ends(catalog, &binding)?;
                source.router.write().unbind(
                    &binding.key,
                    binding.arguments.table(),
                    destination,
                    id,
                );
                catalog.unbind(&binding);
            }
            TopologyChange::Delete(id) => {
                let removed = catalog.remove(id);
                match &removed {
                    Some(Destination::Queue(queue)) => {
                        queue
                            .definition
                            .owner
                            .map(|owner| owned.remove(&(owner, id)));
                        self.queues.remove(queue.name());
                        node.churn
                            .deleted
                            .fetch_add(queue.is_led_here().into(), Ordering::Relaxed);
                    }
                    Some(Destination::Exchange(exchange)) => {
                        drop(self.exchanges.remove(&exchange.definition.name))
                    }
                    None => {}
                }
                if let Some(queue) = removed.as_ref().and_then(Destination::queue) {
                    let mut slot = node.lock_to_change(queue);
                    if !slot.state.is_deleted() {
                        node.retire(queue, &mut slot.state);
                    }
                    drop(slot);
                    node.with_queue(queue, node.clock.now(), |_, _| ());
                    node.leave_shard(queue);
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

impl Node {
    pub fn default_queue_type(&self, vhost: Option<&VhostDefinition>) -> QueueType {
        let own = vhost.and_then(|vhost| vhost.default_queue_type);
        own.or_else(|| QueueType::named(&self.config.default_queue_type))
            .unwrap_or_default()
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
