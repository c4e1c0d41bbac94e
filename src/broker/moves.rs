//! Carries out a queue's errands: dead letters, retries, and delayed messages that are due.
//! Leaving and arriving are one record, so a crash neither loses nor doubles a message.

use std::ops::Range;
use std::sync::Arc;

use leveret_codec::{Properties, TableBuf, Value};
use smallvec::SmallVec;

use super::dead_letters::keep_undelivered;
use super::route::{Publication, RouteFinder, Routes};
use super::{Batch, Node, Queue, Ticket, Vhost};
use crate::arguments::parse_delay;
use crate::catalog::Id;
use crate::clock::{Millis, wall_time};
use crate::death::{DeathRecorder, cc_keys};
use crate::queue::{Context, Errands, Home, Message, Note, ParkReason, Purpose, State};

pub(super) type Keys<'a> = SmallVec<[&'a [u8]; 4]>;

pub(super) struct Mover<'a> {
    pub vhost: &'a Vhost,
    pub source: &'a Arc<Queue>,
    pub now: Millis,
    pub time_secs: u64,
    pub home: Home,
    pub outbound: Outbound<'a>,
    pub finder: RouteFinder,
    pub recorder: DeathRecorder,
    pub properties: Vec<u8>,
    headers: TableBuf,
}

/// The messages that go to other queues, with what it takes to keep any that are refused.
pub(super) struct Outbound<'a> {
    batch: Batch,
    sent: Vec<Sent<'a>>,
    targets: Vec<Id>,
}

struct Sent<'a> {
    original: Message<'a>,
    /// Only a dead letter has one.
    note: Option<Note>,
    targets: Range<usize>,
}

impl<'a> Outbound<'a> {
    pub fn send(
        &mut self,
        original: Message<'a>,
        note: Option<Note>,
        publication: &Publication,
        routes: &Routes,
        now: Millis,
    ) {
        let (ticket, first) = (
            Ticket {
                channel: 0,
                seq: self.sent.len() as u64,
            },
            self.targets.len(),
        );
        self.batch.publish(publication, routes, now, Some(ticket));
        self.targets.extend(routes.targets().map(|queue| queue.id));
        self.sent.push(Sent {
            original,
            note,
            targets: first..self.targets.len(),
        });
    }
}

impl Node {
    pub(super) fn run_errands(
        self: &Arc<Self>,
        vhost: &Vhost,
        source: &Arc<Queue>,
        errands: &Errands,
        home: Home,
        now: Millis,
    ) {
        let mut mover = Mover {
            vhost,
            source,
            now,
            time_secs: wall_time().as_secs(),
            home,
            outbound: Outbound {
                batch: Batch::for_move(),
                sent: Vec::new(),
                targets: Vec::new(),
            },
            finder: RouteFinder::default(),
            recorder: DeathRecorder::default(),
            properties: Vec::new(),
            headers: TableBuf::new(),
        };
        for (message, note) in errands.outbound(&mut mover.home) {
            match note {
                Some(
                    note @ Note {
                        purpose: Purpose::Resend(target),
                        ..
                    },
                ) => mover.resend(message, note, target),
                Some(note) => mover.dead_letter(message, note),
                None => mover.release(message),
            }
        }
        let Mover {
            mut home,
            outbound:
                Outbound {
                    batch,
                    sent,
                    targets,
                },
            ..
        } = mover;
        let start = |state: &mut State, context: &mut Context| state.start_move(errands, context);
        batch.commit_move(self, source, now, start, |state, context, refused| {
            for refusals in refused.chunk_by(|a, b| a.0 == b.0) {
                let Sent {
                    original,
                    note,
                    targets: range,
                } = &sent[refusals[0].0.seq as usize];
                let targets = targets[range.clone()].iter().copied();
                let takers: Vec<Id> = targets
                    .filter(|id| refusals.iter().all(|(_, refuser)| refuser != id))
                    .collect();
                match note {
                    Some(note) => keep_undelivered(
                        &mut home,
                        original,
                        note,
                        &takers,
                        ParkReason::DeadLetterRefused,
                        now,
                    ),
                    None if takers.is_empty() => {
                        home.park(original, 0, ParkReason::Unroutable, now)
                    }
                    None => {}
                }
            }
            state.finish_move(home, context);
        });
    }
}

impl<'a> Mover<'a> {
    /// The source is a delayed exchange's store, and has that exchange's name.
    fn release(&mut self, original: Message<'a>) {
        let before = original.parsed_properties();
        self.headers.clear();
        for (name, value) in before.headers.unwrap_or_default().iter() {
            // A negative delay shows that the wait is over, and is not waited for again.
            let delay = (name == b"x-delay").then(|| parse_delay(value)).flatten();
            self.headers.insert(
                name,
                delay.map_or(value, |delay| Value::I64(-(delay as i64))),
            );
        }
        let properties = Properties {
            headers: Some(self.headers.as_table()),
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
        let routes = self
            .finder
            .find_from(self.vhost, self.source.name(), &publication);
        match routes.filter(|routes| routes.targets().next().is_some()) {
            Some(routes) => self
                .outbound
                .send(original, None, &publication, routes, self.now),
            None => self
                .home
                .park(&original, 0, ParkReason::Unroutable, self.now),
        }
    }
}

pub(super) fn all_copies<'a>(message: &Message<'a>, properties: &Properties<'a>) -> Keys<'a> {
    cc_keys(properties, message.routing_key, message.dead_lettered)
        .chain(message.blind_copies())
        .collect()
}
