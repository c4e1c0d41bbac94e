//! A live exchange.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use super::{Node, Queue, Vhost};
use crate::arguments::{ExchangeSettings, QueueSettings};
use crate::catalog::{ExchangeDefinition, Id, QueueDefinition};
use crate::policy::Applied;
use crate::routing::{ExchangeKind, Router};
use crate::stats::{Count, Counts};

pub struct Exchange {
    pub id: Id,
    pub definition: ExchangeDefinition,
    pub(super) is_topic: bool,
    pub meter: ExchangeMeter,
    pub(super) alternate: RwLock<Option<Box<str>>>,
    pub(super) policies: Mutex<Applied>,
    pub(super) router: RwLock<Router<Destination>>,
    /// Holds its delayed messages and its deduplication keys: a queue under its id that no client sees.
    pub(super) store: Option<Arc<Queue>>,
    pub(super) is_delayed: bool,
    pub(super) deduplicates: bool,
}

/// What clients have published to an exchange. It is added to once per batch.
#[derive(Default)]
pub struct ExchangeMeter {
    published: AtomicU64,
    routed: AtomicU64,
}

impl ExchangeMeter {
    pub(super) fn add(&self, published: u64, routed: u64) {
        self.published.fetch_add(published, Ordering::Relaxed);
        self.routed.fetch_add(routed, Ordering::Relaxed);
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        counts[Count::Publish] = self.published.load(Ordering::Relaxed);
        counts[Count::Route] = self.routed.load(Ordering::Relaxed);
        counts
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    Queue(Arc<Queue>),
    Exchange(Arc<Exchange>),
}

impl Exchange {
    pub fn new(
        id: Id,
        definition: ExchangeDefinition,
        settings: ExchangeSettings,
        vhost: &Arc<Vhost>,
        node: &Arc<Node>,
    ) -> Arc<Self> {
        let store = (settings.delayed || settings.key_cache.is_some()).then(|| {
            let definition = QueueDefinition {
                name: definition.name.clone(),
                durable: definition.durable || node.shards.is_some(),
                ..QueueDefinition::default()
            };
            let settings = QueueSettings {
                key_cache: settings.key_cache,
                ..QueueSettings::default()
            };
            Queue::new(id, definition, settings, Applied::default(), vhost, node)
        });
        let router = RwLock::new(Router::new(&settings.kind));
        Arc::new(Self {
            id,
            definition,
            is_topic: settings.kind == ExchangeKind::Topic,
            meter: ExchangeMeter::default(),
            alternate: RwLock::default(),
            policies: Mutex::default(),
            router,
            store,
            is_delayed: settings.delayed,
            deduplicates: settings.key_cache.is_some(),
        })
    }

    pub fn alternate(&self) -> Option<Box<str>> {
        self.alternate.read().clone()
    }

    /// The queue that holds a delayed exchange's messages.
    pub fn delayed(&self) -> Option<&Arc<Queue>> {
        self.store.as_ref().filter(|_| self.is_delayed)
    }
}

impl PartialEq for Exchange {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Exchange {}

impl Hash for Exchange {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Destination {
    pub fn id(&self) -> Id {
        match self {
            Self::Queue(queue) => queue.id,
            Self::Exchange(exchange) => exchange.id,
        }
    }

    /// The queue that stores its messages, if it stores any.
    pub fn queue(&self) -> Option<&Arc<Queue>> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Exchange(exchange) => exchange.store.as_ref(),
        }
    }
}
