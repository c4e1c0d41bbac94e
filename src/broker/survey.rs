//! Answers questions about a virtual host's topology, and changes nothing.

use std::sync::Arc;

use super::exchange::Destination;
use super::{Exchange, Publication, Queue, RouteFinder, Vhost};
use crate::catalog::{Arguments, Binding, Catalog, Id};
use crate::error::AmqpError;

/// A binding with its ends resolved.
pub struct Bound {
    pub source: Arc<Exchange>,
    pub destination: Destination,
    pub key: Box<str>,
    pub arguments: Arguments,
}

/// Where a message would go.
pub struct Itinerary {
    /// Those after the first: bound ones and alternates.
    pub exchanges: Vec<Arc<Exchange>>,
    pub queues: Vec<Arc<Queue>>,
    /// The stores of the delayed exchanges at which it would wait, under their names.
    pub waits_at: Vec<Arc<Queue>>,
    pub delay_ms: u64,
    pub is_routed: bool,
}

impl Vhost {
    pub fn bindings(&self) -> Vec<Bound> {
        let catalog = &self.definitions.lock().catalog;
        catalog
            .bindings()
            .filter_map(|binding| resolve(catalog, binding))
            .collect()
    }

    /// Those that start or end at a queue or an exchange, each once.
    pub fn bindings_of(&self, id: Id) -> Vec<Bound> {
        let catalog = &self.definitions.lock().catalog;
        let mut bindings: Vec<_> = catalog.attached(id).map(|(binding, _)| binding).collect();
        bindings.sort_unstable();
        bindings.dedup();
        bindings
            .into_iter()
            .filter_map(|binding| resolve(catalog, binding))
            .collect()
    }

    /// All from one to the other, or only those with one key.
    pub fn bindings_between(&self, source: Id, destination: Id, key: Option<&str>) -> Vec<Bound> {
        let catalog = &self.definitions.lock().catalog;
        catalog
            .linking(source, destination, key)
            .filter_map(|binding| resolve(catalog, binding))
            .collect()
    }

    pub fn itinerary(
        &self,
        exchange: &str,
        publication: &Publication,
    ) -> Result<Itinerary, AmqpError> {
        let mut finder = RouteFinder::default();
        let routes = finder.find_from(self, exchange, publication);
        let routes = routes.ok_or_else(|| self.exchange_named(exchange).not_found())?;
        let mut itinerary = Itinerary {
            exchanges: Vec::new(),
            queues: routes.queues().cloned().collect(),
            waits_at: routes.waits().cloned().collect(),
            delay_ms: routes.delay_ms,
            is_routed: !routes.is_unroutable(),
        };
        let catalog = &self.definitions.lock().catalog;
        for id in finder.passed() {
            if let Some(Destination::Exchange(exchange)) = catalog.handle(id) {
                itinerary.exchanges.push(exchange.clone());
            }
        }
        Ok(itinerary)
    }
}

fn resolve(catalog: &Catalog<Destination>, binding: &Binding) -> Option<Bound> {
    let Destination::Exchange(source) = catalog.handle(binding.source)? else {
        return None;
    };
    Some(Bound {
        source: source.clone(),
        destination: catalog.handle(binding.destination)?.clone(),
        key: binding.key.clone(),
        arguments: binding.arguments.clone(),
    })
}
