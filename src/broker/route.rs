//! Finds the queues for a message, through any number of exchanges.

use std::sync::Arc;

use foldhash::HashSet;
use leveret_codec::{Properties, Table};
use smallvec::SmallVec;

use super::exchange::{Destination, Exchange};
use super::{Node, Queue, Vhost};
use crate::arguments::parse_delay;
use crate::catalog::Id;
use crate::error::AmqpError;
use crate::queue::Message;

/// A message on its way in, with its properties parsed.
pub struct Publication<'a> {
    pub message: Message<'a>,
    pub properties: &'a Properties<'a>,
    /// The keys from `CC` and `BCC`.
    pub copies: &'a [&'a [u8]],
}

impl<'a> Message<'a> {
    /// The keys that `BCC` had, if the message came with that header.
    pub fn blind_copies(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = Table::parse(self.blind_keys)
            .unwrap_or_default()
            .iter()
            .filter_map(|(_, keys)| keys.as_array());
        keys.flat_map(|keys| keys.iter())
            .filter_map(|key| key.as_bytes())
    }
}

#[derive(Default)]
pub struct Routes {
    /// Each once, by rising id.
    pub(super) queues: Vec<Arc<Queue>>,
    /// The stores of the delayed exchanges at which it must wait, and for how long.
    pub(super) waits: Vec<Arc<Queue>>,
    pub(super) delay_ms: u64,
    /// One of those exchanges has a binding that matches now.
    matches_later: bool,
}

impl Routes {
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn is_unroutable(&self) -> bool {
        self.queues.is_empty() && !self.matches_later
    }
}

/// Remembers its last answer, so that a repeated exchange and key cost no look-up.
/// It must be reset before that answer could be out of date.
#[derive(Default)]
pub struct RouteFinder {
    routes: Routes,
    /// The exchange last looked up; the inner `None` is the default exchange.
    source: Option<Option<Arc<Exchange>>>,
    key: Vec<u8>,
    depends_on: DependsOn,
    pending: Vec<Arc<Exchange>>,
    visited: HashSet<Id>,
    /// Not yet added to the source's meter.
    published: u64,
    routed: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum DependsOn {
    Nothing,
    Key,
    #[default]
    Message,
}

impl RouteFinder {
    pub fn reset(&mut self, node: &Node, vhost: &Vhost) {
        if self.published > 0 {
            node.stir();
        }
        self.report(vhost);
        self.source = None;
        self.routes.queues.clear();
        self.routes.waits.clear();
    }

    fn report(&mut self, vhost: &Vhost) {
        if let Some(source) = self.source.as_ref().filter(|_| self.published > 0) {
            let meter = source
                .as_ref()
                .map_or(&vhost.default_meter, |exchange| &exchange.meter);
            meter.add(
                std::mem::take(&mut self.published),
                std::mem::take(&mut self.routed),
            );
        }
    }

    /// Routes what a client publishes.
    #[inline]
    pub fn find(&mut self, vhost: &Vhost, publication: &Publication) -> Result<&Routes, AmqpError> {
        let name = publication.message.exchange;
        if !self.select(vhost, name) {
            return Err(vhost
                .exchange_named(&String::from_utf8_lossy(name))
                .not_found());
        }
        if let Some(Some(exchange)) = &self.source
            && exchange.definition.internal
        {
            let what = vhost.exchange_named(&exchange.definition.name);
            return Err(AmqpError::access_refused(format!(
                "cannot publish to internal {what}"
            )));
        }
        self.routed += self.route(vhost, publication).queues.len() as u64;
        self.published += 1;
        Ok(&self.routes)
    }

    /// Routes what the broker itself publishes. Nothing if the exchange is missing.
    pub(super) fn find_from(
        &mut self,
        vhost: &Vhost,
        exchange: &str,
        publication: &Publication,
    ) -> Option<&Routes> {
        self.select(vhost, exchange.as_bytes())
            .then(|| self.route(vhost, publication))
    }

    /// The exchanges beyond the first that the last search went through.
    pub(super) fn passed(&self) -> impl Iterator<Item = Id> {
        self.visited.iter().copied()
    }

    #[inline]
    fn select(&mut self, vhost: &Vhost, name: &[u8]) -> bool {
        let is_selected = |source: &Option<Arc<Exchange>>| match source {
            Some(exchange) => exchange.definition.name.as_bytes() == name,
            None => name.is_empty(),
        };
        if !self.source.as_ref().is_some_and(is_selected) {
            self.report(vhost);
            self.depends_on = DependsOn::Message;
            self.source = match name {
                [] => Some(None),
                _ => str::from_utf8(name)
                    .ok()
                    .and_then(|name| vhost.find_exchange(name))
                    .map(Some),
            };
        }
        self.source.is_some()
    }

    #[inline]
    fn route(&mut self, vhost: &Vhost, publication: &Publication) -> &Routes {
        let is_known = match self.depends_on {
            DependsOn::Nothing => true,
            DependsOn::Key => {
                publication.copies.is_empty() && self.key == publication.message.routing_key
            }
            DependsOn::Message => false,
        };
        if !is_known {
            self.search(vhost, publication);
        }
        &self.routes
    }

    fn search(&mut self, vhost: &Vhost, publication: &Publication) {
        let mut keys = SmallVec::<[&[u8]; 4]>::from_slice(&[publication.message.routing_key]);
        keys.extend_from_slice(publication.copies);
        self.routes.queues.clear();
        self.routes.waits.clear();
        self.routes.matches_later = false;
        self.depends_on = if publication.copies.is_empty() {
            DependsOn::Nothing
        } else {
            DependsOn::Message
        };

        self.visited.clear();
        let source = self.source.take().expect("an exchange is selected");
        match &source {
            Some(exchange) => {
                self.visit(vhost, exchange, &keys, publication.properties);
                while let Some(next) = self.pending.pop() {
                    if next.id != exchange.id && self.visited.insert(next.id) {
                        self.visit(vhost, &next, &keys, publication.properties);
                    }
                }
            }
            None => self.visit_default(vhost, &keys),
        }
        self.source = Some(source);

        self.routes.queues.sort_unstable_by_key(|queue| queue.id);
        self.routes.queues.dedup_by_key(|queue| queue.id);
        if self.depends_on == DependsOn::Key {
            publication.message.routing_key.clone_into(&mut self.key);
        }
    }

    fn visit_default(&mut self, vhost: &Vhost, keys: &[&[u8]]) {
        self.depends_on = self.depends_on.max(DependsOn::Key);
        self.routes.queues.extend(
            keys.iter()
                .filter_map(|key| vhost.find_queue(str::from_utf8(key).ok()?)),
        );
    }

    fn visit(
        &mut self,
        vhost: &Vhost,
        exchange: &Exchange,
        keys: &[&[u8]],
        properties: &Properties,
    ) {
        let router = exchange.router.read();
        if router.reads_properties() || exchange.waiting.is_some() {
            self.depends_on = DependsOn::Message;
        } else if router.reads_key() {
            self.depends_on = self.depends_on.max(DependsOn::Key);
        }
        let delay = |waiting| Some((waiting, parse_delay(properties.headers?.get("x-delay")?)?));
        if let Some((waiting, delay_ms)) = exchange.waiting.as_ref().and_then(delay) {
            self.routes.waits.push(Arc::clone(waiting));
            self.routes.delay_ms = delay_ms;
            self.routes.matches_later |= exchange.alternate.read().is_some();
            return router.route(keys, properties, &mut |_| self.routes.matches_later = true);
        }
        let mut matched = false;
        router.route(keys, properties, &mut |destination| {
            matched = true;
            match destination {
                Destination::Queue(queue) => self.routes.queues.push(queue.clone()),
                Destination::Exchange(exchange) => self.pending.push(exchange.clone()),
            }
        });
        if matched {
            return;
        }
        match exchange.alternate.read().as_deref() {
            Some("") => self.visit_default(vhost, keys),
            Some(alternate) => self.pending.extend(vhost.find_exchange(alternate)),
            None => {}
        }
    }
}
