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

#[derive(Clone, Default)]
pub struct Routes {
    pub(super) open: Branch,
    /// Those behind a deduplicating exchange, with its store.
    pub(super) gated: Vec<(Arc<Queue>, Branch)>,
    pub(super) delay_ms: u64,
    /// A delayed exchange on its way has a binding that matches now.
    matches_later: bool,
}

#[derive(Clone, Default)]
pub(super) struct Branch {
    /// Each once, by rising id.
    pub queues: Vec<Arc<Queue>>,
    /// The stores of the delayed exchanges at which it must wait.
    pub waits: Vec<Arc<Queue>>,
}

impl Branch {
    fn sort(&mut self) {
        self.queues.sort_unstable_by_key(|queue| queue.id);
        self.queues.dedup_by_key(|queue| queue.id);
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.waits.is_empty()
    }
}

impl Routes {
    fn branches(&self) -> impl Iterator<Item = &Branch> {
        std::iter::once(&self.open).chain(self.gated.iter().map(|(_, branch)| branch))
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.branches().flat_map(|branch| &branch.queues)
    }

    pub(super) fn waits(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.branches().flat_map(|branch| &branch.waits)
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.queues().chain(self.waits())
    }

    #[inline]
    pub fn queue_count(&self) -> usize {
        self.branches().map(|branch| branch.queues.len()).sum()
    }

    pub fn is_unroutable(&self) -> bool {
        self.queue_count() == 0 && !self.matches_later
    }

    /// Leaves out some queues, and any target among `reached`.
    pub(super) fn without(&self, is_left_out: impl Fn(&Queue) -> bool, reached: &[Id]) -> Self {
        let mut routes = self.clone();
        for branch in std::iter::once(&mut routes.open)
            .chain(routes.gated.iter_mut().map(|(_, branch)| branch))
        {
            branch
                .queues
                .retain(|queue| !is_left_out(queue) && !reached.contains(&queue.id));
            branch.waits.retain(|store| !reached.contains(&store.id));
        }
        routes
    }

    fn clear(&mut self) {
        self.open.queues.clear();
        self.open.waits.clear();
        self.gated.clear();
        self.matches_later = false;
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
    /// Deduplicating exchanges that the search has come to. Any behind one of them is a plain fanout.
    gates: Vec<Arc<Exchange>>,
    is_behind_gate: bool,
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
        self.routes.clear();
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
        self.routed += self.route(vhost, publication).queue_count() as u64;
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
        self.routes.clear();
        self.depends_on = if publication.copies.is_empty() {
            DependsOn::Nothing
        } else {
            DependsOn::Message
        };

        self.visited.clear();
        let source = self.source.take().expect("an exchange is selected");
        match &source {
            Some(exchange) => {
                self.walk(vhost, exchange, exchange.id, &keys, publication.properties)
            }
            None => self.visit_default(vhost, &keys),
        }
        self.routes.open.sort();
        if let Some(source) = source.as_ref().filter(|_| !self.gates.is_empty()) {
            self.walk_behind_gates(vhost, source.id, &keys, publication.properties);
        }
        self.source = Some(source);
        if self.depends_on == DependsOn::Key {
            publication.message.routing_key.clone_into(&mut self.key);
        }
    }

    /// Visits `start` and all that it leads to, but not the exchange that the message came in by.
    fn walk(
        &mut self,
        vhost: &Vhost,
        start: &Arc<Exchange>,
        source: Id,
        keys: &[&[u8]],
        properties: &Properties,
    ) {
        self.visit(vhost, start, keys, properties);
        while let Some(next) = self.pending.pop() {
            if next.id != source && self.visited.insert(next.id) {
                self.visit(vhost, &next, keys, properties);
            }
        }
    }

    fn walk_behind_gates(
        &mut self,
        vhost: &Vhost,
        source: Id,
        keys: &[&[u8]],
        properties: &Properties,
    ) {
        let open = std::mem::take(&mut self.routes.open);
        self.is_behind_gate = true;
        while let Some(gate) = self.gates.pop() {
            self.walk(vhost, &gate, source, keys, properties);
            let mut branch = std::mem::take(&mut self.routes.open);
            branch.sort();
            branch.queues.retain(|queue| {
                !open
                    .queues
                    .iter()
                    .chain(self.routes.queues())
                    .any(|other| other == queue)
            });
            self.routes
                .gated
                .extend(gate.store.clone().map(|store| (store, branch)));
        }
        (self.routes.open, self.is_behind_gate) = (open, false);
    }

    fn visit_default(&mut self, vhost: &Vhost, keys: &[&[u8]]) {
        self.depends_on = self.depends_on.max(DependsOn::Key);
        self.routes.open.queues.extend(
            keys.iter()
                .filter_map(|key| vhost.find_queue(str::from_utf8(key).ok()?)),
        );
    }

    fn visit(
        &mut self,
        vhost: &Vhost,
        exchange: &Arc<Exchange>,
        keys: &[&[u8]],
        properties: &Properties,
    ) {
        let router = exchange.router.read();
        if router.reads_properties() || exchange.is_delayed {
            self.depends_on = DependsOn::Message;
        } else if router.reads_key() {
            self.depends_on = self.depends_on.max(DependsOn::Key);
        }
        let delay = |waiting| Some((waiting, parse_delay(properties.headers?.get("x-delay")?)?));
        if let Some((waiting, delay_ms)) = exchange
            .store
            .as_ref()
            .filter(|_| exchange.is_delayed)
            .and_then(delay)
        {
            self.routes.open.waits.push(Arc::clone(waiting));
            self.routes.delay_ms = delay_ms;
            self.routes.matches_later |= exchange.alternate.read().is_some();
            return router.route(keys, properties, &mut |_| self.routes.matches_later = true);
        }
        if exchange.deduplicates && !self.is_behind_gate {
            return self.gates.push(exchange.clone());
        }
        let mut matched = false;
        router.route(keys, properties, &mut |destination| {
            matched = true;
            match destination {
                Destination::Queue(queue) => self.routes.open.queues.push(queue.clone()),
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
