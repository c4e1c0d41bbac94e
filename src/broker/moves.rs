//! Moves messages from one queue to others: dead letters, and delayed messages that are due.
//! Leaving and arriving are one record, so a crash neither loses nor doubles a message.

use std::sync::Arc;

use leveret_codec::{Properties, TableBuf, Value};
use smallvec::SmallVec;

use super::route::{Publication, RouteFinder};
use super::{Batch, Node, Queue, Vhost};
use crate::arguments::{DeadLetterTarget, parse_delay};
use crate::clock::{Millis, wall_time};
use crate::death::{Death, DeathReason, DeathRecorder, cc_keys, is_cycle};
use crate::queue::{Due, Message, Outcome, Run};

type Keys<'a> = SmallVec<[&'a [u8]; 4]>;

pub(super) struct Mover<'a> {
    vhost: &'a Vhost,
    source: &'a Arc<Queue>,
    now: Millis,
    batch: Batch,
    finder: RouteFinder,
    properties: Vec<u8>,
}

impl<'a> Mover<'a> {
    pub fn new(vhost: &'a Vhost, source: &'a Arc<Queue>, now: Millis) -> Self {
        Self {
            vhost,
            source,
            now,
            batch: Batch::default(),
            finder: RouteFinder::default(),
            properties: Vec::new(),
        }
    }

    pub fn dead_letter(&mut self, target: &DeadLetterTarget, dying: &[(Run, DeathReason)]) {
        let (mut recorder, mut queues, time_secs) =
            (DeathRecorder::default(), Vec::new(), wall_time().as_secs());
        for (run, reason) in dying {
            for (original, _) in Message::each(&run.data) {
                let Message {
                    exchange,
                    routing_key,
                    dead_lettered: trusted,
                    ..
                } = original;
                let before = parsed(original.properties);
                let death = Death {
                    queue: self.source.name(),
                    reason: *reason,
                    exchange,
                    routing_key,
                    time_secs,
                    trusted,
                };
                self.properties.clear();
                recorder.record(&before, &death, &mut self.properties);

                let keeps_keys = target.routing_key.is_none();
                let copies: Keys = if keeps_keys {
                    all_copies(&original, &before)
                } else {
                    Keys::new()
                };
                let message = Message {
                    exchange: target.exchange.as_bytes(),
                    routing_key: target.routing_key.as_deref().unwrap_or(routing_key),
                    properties: &self.properties,
                    body: original.body,
                    blind_keys: if keeps_keys { original.blind_keys } else { &[] },
                    dead_lettered: true,
                    ..Message::default()
                };
                let publication = Publication {
                    message,
                    properties: &parsed(&self.properties),
                    copies: &copies,
                };
                let Some(routes) =
                    self.finder
                        .find_from(self.vhost, &target.exchange, &publication)
                else {
                    continue;
                };
                self.batch.delay(&publication, routes, self.now);
                let closes_cycle = |queue: &Arc<Queue>| {
                    *reason != DeathReason::Rejected
                        && is_cycle(publication.properties, queue.name())
                };
                if routes.queues.iter().any(closes_cycle) {
                    queues.clear();
                    queues.extend(
                        routes
                            .queues
                            .iter()
                            .filter(|queue| !closes_cycle(queue))
                            .cloned(),
                    );
                    self.batch.publish_to(&publication, &queues, None);
                } else {
                    self.batch.publish_to(&publication, &routes.queues, None);
                }
            }
            self.batch
                .settle(self.source, None, run.parcel, Outcome::Depart);
        }
    }

    /// The source is a delayed exchange's store, and has that exchange's name.
    pub fn release(&mut self, due: Due) {
        let mut headers = TableBuf::new();
        for (original, _) in due
            .messages
            .iter()
            .flat_map(|encoded| Message::each(encoded))
        {
            let before = parsed(original.properties);
            headers.clear();
            for (name, value) in before.headers.unwrap_or_default().iter() {
                // A negative delay shows that the wait is over, and is not waited for again.
                let delay = (name == b"x-delay").then(|| parse_delay(value)).flatten();
                headers.insert(
                    name,
                    delay.map_or(value, |delay| Value::I64(-(delay as i64))),
                );
            }
            let properties = Properties {
                headers: Some(headers.as_table()),
                ..before
            };
            self.properties.clear();
            properties.encode(&mut self.properties);

            let message = Message {
                properties: &self.properties,
                due: None,
                ..original
            };
            let publication = Publication {
                message,
                properties: &properties,
                copies: &all_copies(&original, &before),
            };
            match self
                .finder
                .find_from(self.vhost, self.source.name(), &publication)
            {
                Some(routes) if !routes.queues.is_empty() => {
                    self.batch.publish_to(&publication, &routes.queues, None)
                }
                _ => self.batch.park(&message, self.source),
            }
        }
        self.batch.release(self.source, due);
    }

    pub fn commit(mut self, node: &Arc<Node>) {
        self.batch.commit_as_one(node, false, self.now);
    }
}

fn parsed(properties: &[u8]) -> Properties<'_> {
    Properties::parse(properties).expect("they were checked when published")
}

fn all_copies<'a>(message: &Message<'a>, properties: &Properties<'a>) -> Keys<'a> {
    cc_keys(properties, message.routing_key, message.dead_lettered)
        .chain(message.blind_copies())
        .collect()
}
