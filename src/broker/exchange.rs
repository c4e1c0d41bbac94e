//! A live exchange.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Queue, Vhost};
use crate::arguments::{ExchangeSettings, QueueSettings};
use crate::catalog::{ExchangeDefinition, Id, QueueDefinition};
use crate::clock::Millis;
use crate::routing::Router;

/// Delayed messages that no queue takes when due are kept this long, and up to this size.
const PARKED_MS: u64 = 7 * 24 * 3600 * 1000;
const PARKED_BYTES: u64 = 1 << 30;

pub struct Exchange {
    pub id: Id,
    pub definition: ExchangeDefinition,
    pub alternate: Option<Box<str>>,
    pub router: RwLock<Router<Destination>>,
    /// Where a delayed exchange's messages wait: a queue under the exchange's id that no client sees.
    pub waiting: Option<Arc<Queue>>,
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
        now: Millis,
    ) -> Arc<Self> {
        let waiting = settings.delayed.then(|| {
            let definition = QueueDefinition {
                name: definition.name.clone(),
                durable: definition.durable,
                ..QueueDefinition::default()
            };
            let settings = QueueSettings {
                message_ttl_ms: Some(PARKED_MS),
                max_length_bytes: Some(PARKED_BYTES),
                ..QueueSettings::default()
            };
            Queue::new(id, definition, settings, vhost, now)
        });
        let router = RwLock::new(Router::new(&settings.kind));
        Arc::new(Self {
            id,
            definition,
            alternate: settings.alternate,
            router,
            waiting,
        })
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
    /// The queue that stores its messages, if it stores any.
    pub fn queue(&self) -> Option<&Arc<Queue>> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Exchange(exchange) => exchange.waiting.as_ref(),
        }
    }
}
