//! What the broker was asked and what it promised, and the check of a recovery against that.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::topology::{REJECTED, Route};

/// The queues among which one copy of a message may move. It must be in exactly one of them.
pub type Place = &'static [&'static str];

/// A message's route, and its number along that route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    pub route: &'static str,
    pub number: u64,
}

impl Id {
    pub fn parse(label: &str) -> Result<Self> {
        let id = label.split_once('.').and_then(|(name, number)| {
            Some(Self {
                route: Route::named(name)?.name,
                number: number.parse().ok()?,
            })
        });
        id.with_context(|| format!("nobody sent a message labelled {label:?}"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.route, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Definition {
    Exchange,
    Queue,
    Binding,
}

/// What a broker turned out to hold.
#[derive(Default)]
pub struct Found {
    /// Each message with its queue, in the order of delivery.
    pub messages: Vec<(&'static str, Id)>,
    pub definitions: HashSet<(String, Definition)>,
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    /// Confirmed and never acked, yet absent.
    Lost(Id, Place),
    Doubled(Id, Place),
    /// Never sent to this queue.
    Invented(Id, &'static str),
    /// Delivered after a later message of its route that it should have come before.
    OutOfOrder(Id, &'static str),
    /// Still in the queue, though its settlement was answered.
    Resurrected(Id, &'static str),
    /// Only part of the transaction or fan-out that starts with this message is there.
    Torn(Id),
    DefinitionLost(String, Definition),
    DefinitionResurrected(String, Definition),
}

/// Messages that are stored all together or not at all: one publish, or one transaction.
struct Batch {
    ids: Vec<Id>,
    places: &'static [Place],
    confirmed: bool,
}

#[derive(Clone, Copy)]
pub struct BatchId(usize);

pub type SharedLedger = Arc<Mutex<Ledger>>;

#[derive(Default)]
pub struct Ledger {
    is_cluster: bool,
    /// These may arrive after later messages of their route.
    unordered: HashSet<Id>,
    batches: Vec<Batch>,
    next_numbers: HashMap<&'static str, u64>,
    /// An ack was sent, so the message may be gone.
    acked: HashSet<Id>,
    /// A settlement was answered, so the message must be gone from that queue.
    settled: HashSet<(&'static str, Id)>,
    /// Whether each must exist, or `None` if its last change went unanswered.
    definitions: BTreeMap<(String, Definition), Option<bool>>,
}

impl Ledger {
    /// A cluster promises less in three ways. A batch is atomic only within each queue. A settlement
    /// is ignored if the leader has changed since the delivery. And what one connection left
    /// unconfirmed may arrive after what the next one sends.
    pub fn of_a_cluster() -> Self {
        Self {
            is_cluster: true,
            ..Self::default()
        }
    }

    /// Call it when a route's publisher loses its connection, or is about to repeat itself.
    pub fn abandon(&mut self, route: &str) {
        if self.is_cluster {
            let is_open = |batch: &&Batch| batch.ids[0].route == route && !batch.confirmed;
            let open = self.batches.iter().filter(is_open);
            self.unordered.extend(open.flat_map(|batch| &batch.ids));
        }
    }

    /// Numbers a batch of messages. Call it before sending them.
    pub fn send(
        &mut self,
        route: &'static str,
        places: &'static [Place],
        count: u64,
    ) -> (BatchId, Vec<Id>) {
        let next = self.next_numbers.entry(route).or_default();
        let ids: Vec<_> = (*next..*next + count)
            .map(|number| Id { route, number })
            .collect();
        *next += count;
        self.batches.push(Batch {
            ids: ids.clone(),
            places,
            confirmed: false,
        });
        (BatchId(self.batches.len() - 1), ids)
    }

    /// The messages of a route that went unconfirmed, oldest first, and any that `also` picks.
    pub fn to_repeat(&self, route: &str, mut also: impl FnMut() -> bool) -> Vec<(BatchId, Id)> {
        let batches = self.batches.iter().enumerate();
        batches
            .filter(|(_, batch)| batch.ids[0].route == route && (!batch.confirmed || also()))
            .map(|(index, batch)| (BatchId(index), batch.ids[0]))
            .collect()
    }

    pub fn confirm(&mut self, batch: BatchId) {
        self.batches[batch.0].confirmed = true;
    }

    /// Call it before sending the ack.
    pub fn ack(&mut self, id: Id) {
        self.acked.insert(id);
    }

    pub fn settle(&mut self, queue: &'static str, ids: impl IntoIterator<Item = Id>) {
        if !self.is_cluster {
            self.settled.extend(ids.into_iter().map(|id| (queue, id)));
        }
    }

    pub fn is_settled(&self, queue: &'static str, id: Id) -> bool {
        self.settled.contains(&(queue, id))
    }

    pub fn define(&mut self, name: &str, kinds: &[Definition], exists: Option<bool>) {
        for &kind in kinds {
            self.definitions.insert((name.to_owned(), kind), exists);
        }
    }

    pub fn answered_definitions(&self) -> Vec<(String, Definition)> {
        let answered = self
            .definitions
            .iter()
            .filter(|(_, exists)| exists.is_some());
        answered.map(|(definition, _)| definition.clone()).collect()
    }

    pub fn check(&self, found: &Found) -> Vec<Violation> {
        let mut violations = Vec::new();
        self.check_copies(found, &mut violations);
        self.check_deliveries(found, &mut violations);
        self.check_definitions(found, &mut violations);
        violations
    }

    /// Matches what was found against what was sent. Whatever is left over was invented.
    fn check_copies(&self, found: &Found, violations: &mut Vec<Violation>) {
        let mut unclaimed = HashMap::<_, usize>::new();
        for &copy in &found.messages {
            *unclaimed.entry(copy).or_default() += 1;
        }
        for batch in &self.batches {
            let (mut present, mut missing) = (Vec::new(), Vec::new());
            for &id in &batch.ids {
                for &place in batch.places {
                    let copies: usize = place
                        .iter()
                        .filter_map(|&queue| unclaimed.remove(&(queue, id)))
                        .sum();
                    present.extend((copies > 0).then_some(place));
                    match copies {
                        0 if !self.acked.contains(&id) => missing.push((id, place)),
                        0 | 1 => {}
                        _ => violations.push(Violation::Doubled(id, place)),
                    }
                }
            }
            let is_torn = |(_, place): &(Id, Place)| {
                present.contains(place) || !(self.is_cluster || present.is_empty())
            };
            if batch.confirmed {
                violations.extend(
                    missing
                        .iter()
                        .map(|&(id, place)| Violation::Lost(id, place)),
                );
            } else if missing.iter().any(is_torn) {
                violations.push(Violation::Torn(batch.ids[0]));
            }
        }
        violations.extend(
            unclaimed
                .into_keys()
                .map(|(queue, id)| Violation::Invented(id, queue)),
        );
    }

    fn check_deliveries(&self, found: &Found, violations: &mut Vec<Violation>) {
        let mut latest = HashMap::new();
        for &(queue, id) in &found.messages {
            // In a cluster, a consumer can go on while a lost one still holds earlier messages.
            let is_unordered =
                self.unordered.contains(&id) || (self.is_cluster && queue == REJECTED);
            if let Some(lanes) = Route::named(id.route).and_then(|route| route.order)
                && !is_unordered
                && latest.insert((queue, id.route, id.number % lanes), id.number) > Some(id.number)
            {
                violations.push(Violation::OutOfOrder(id, queue));
            }
            if self.is_settled(queue, id) {
                violations.push(Violation::Resurrected(id, queue));
            }
        }
    }

    fn check_definitions(&self, found: &Found, violations: &mut Vec<Violation>) {
        for (definition, expected) in &self.definitions {
            let (name, kind) = definition.clone();
            match (expected, found.definitions.contains(definition)) {
                (Some(true), false) => violations.push(Violation::DefinitionLost(name, kind)),
                (Some(false), true) => {
                    violations.push(Violation::DefinitionResurrected(name, kind))
                }
                _ => {}
            }
        }
    }
}
