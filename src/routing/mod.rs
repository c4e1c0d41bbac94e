//! Matches a message against the bindings of one exchange.
//!
//! Queues, alternate exchanges and hops between exchanges are the broker's concern. Here a
//! destination is only a handle, and neither a bind nor a route scans the other bindings.

mod consistent_hash;
mod destinations;
mod direct;
mod headers;
mod label;
#[cfg(test)]
mod tests;
mod topic;
mod trie;
mod weight_tree;

use std::hash::Hash;

use leveret_codec::{Properties, Table};

use crate::error::AmqpError;
use consistent_hash::ConsistentHash;
pub use consistent_hash::HashOn;
use destinations::Destinations;
use direct::Direct;
use headers::Headers;
use topic::Topic;

/// How an exchange chooses among its bindings.
#[derive(Clone, Debug, PartialEq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash(HashOn),
}

/// The bindings of one exchange. `D` is a cheap handle to a destination.
pub struct Router<D>(Index<D>);

enum Index<D> {
    Direct(Direct<D>),
    Fanout(Destinations<D>),
    Topic(Topic<D>),
    Headers(Headers<D>),
    ConsistentHash(ConsistentHash<D>),
}

impl<D: Clone + Eq + Hash> Router<D> {
    pub fn new(kind: &ExchangeKind) -> Self {
        Self(match kind {
            ExchangeKind::Direct => Index::Direct(Direct::new()),
            ExchangeKind::Fanout => Index::Fanout(Destinations::None),
            ExchangeKind::Topic => Index::Topic(Topic::new()),
            ExchangeKind::Headers => Index::Headers(Headers::new()),
            ExchangeKind::ConsistentHash(on) => {
                Index::ConsistentHash(ConsistentHash::new(on.clone()))
            }
        })
    }

    /// Refuses a binding that means nothing to this type of exchange.
    pub fn check_binding(&self, key: &str, arguments: Table) -> Result<(), AmqpError> {
        match &self.0 {
            Index::Headers(_) => headers::check_binding(arguments),
            Index::ConsistentHash(_) => consistent_hash::parse_weight(key).map(drop),
            Index::Direct(_) | Index::Fanout(_) | Index::Topic(_) => Ok(()),
        }
    }

    /// Adds a new binding that [`Self::check_binding`] has accepted.
    ///
    /// `order` is unique and rises with each new binding. Routing depends on it, and not on the
    /// order of the calls, so recovery may replay bindings in any order.
    pub fn bind(&mut self, key: &str, arguments: Table, destination: D, order: u64) {
        match &mut self.0 {
            Index::Direct(direct) => direct.bind(key, destination),
            Index::Fanout(destinations) => destinations.add(destination),
            Index::Topic(topic) => topic.bind(key, destination),
            Index::Headers(headers) => headers.bind(arguments, &destination),
            Index::ConsistentHash(hash) => hash.bind(key, destination, order),
        }
    }

    /// Removes an existing binding, named by the values that it was bound with.
    pub fn unbind(&mut self, key: &str, arguments: Table, destination: &D, order: u64) {
        match &mut self.0 {
            Index::Direct(direct) => direct.unbind(key, destination),
            Index::Fanout(destinations) => destinations.remove(destination),
            Index::Topic(topic) => topic.unbind(key, destination),
            Index::Headers(headers) => headers.unbind(arguments, destination),
            Index::ConsistentHash(hash) => hash.unbind(destination, order),
        }
    }

    /// Reports every destination that takes the message, possibly more than once.
    ///
    /// `keys` holds the routing key, then those of CC and BCC.
    pub fn route(&self, keys: &[&[u8]], properties: &Properties, found: &mut impl FnMut(&D)) {
        match &self.0 {
            Index::Direct(direct) => keys.iter().for_each(|key| direct.route(key, found)),
            Index::Fanout(destinations) => destinations.report(found),
            Index::Topic(topic) => keys.iter().for_each(|key| topic.route(key, found)),
            Index::Headers(headers) => headers.route(properties.headers.unwrap_or_default(), found),
            Index::ConsistentHash(hash) => {
                hash.route(keys.first().copied().unwrap_or_default(), properties, found);
            }
        }
    }

    /// Whether messages that differ only in their properties can be routed differently.
    pub fn reads_properties(&self) -> bool {
        match &self.0 {
            Index::Headers(_) => true,
            Index::ConsistentHash(hash) => !hash.reads_key(),
            Index::Direct(_) | Index::Fanout(_) | Index::Topic(_) => false,
        }
    }

    /// Whether messages that differ only in their routing keys can be routed differently.
    pub fn reads_key(&self) -> bool {
        match &self.0 {
            Index::Direct(_) | Index::Topic(_) => true,
            Index::ConsistentHash(hash) => hash.reads_key(),
            Index::Fanout(_) | Index::Headers(_) => false,
        }
    }
}

/// Whether a table should give memory back. Waiting for a quarter keeps the cost amortised.
fn is_sparse(len: usize, capacity: usize) -> bool {
    len <= capacity / 4
}
