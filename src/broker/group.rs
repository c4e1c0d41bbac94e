//! The messages of a batch that have the same targets, and how they enter those.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Queue;
use super::consign::Abroad;
use super::pace::{BULK_BYTES, is_crowded};
use super::queue::Locked;
use crate::arguments::QueueType;
use crate::catalog::Id;
use crate::queue::{Context, Draft, Message, Payload, Refuse, Summary};
use crate::store::{Memory, Position, Store};

/// Identifies a publish that awaits a confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket {
    pub channel: u16,
    pub seq: u64,
}

#[derive(Default)]
pub struct Receipt {
    /// Of the last record written, if any.
    pub position: Position,
    /// Of the last one that holds a message, which is all that a confirm waits for.
    pub publish_position: Position,
    /// Sorted, each with a queue that refused it.
    pub refused: Vec<(Ticket, Id)>,
    /// How many copies were dropped for a deduplication window.
    pub repeats: u64,
    /// A queue whose consumers the publisher has run ahead of.
    pub crowded: Option<Arc<Queue>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Entrance {
    /// Of priority.
    Level(u8),
    Timetable,
}

#[derive(Clone)]
pub(super) struct Group<Messages> {
    /// The store of a deduplicating exchange that the messages must pass.
    pub gate: Option<Arc<Queue>>,
    pub targets: SmallVec<[(Arc<Queue>, Entrance); 1]>,
    pub persistent: bool,
    pub is_move: bool,
    /// By index in the block. Kept only if a target may refuse.
    pub tickets: Option<Vec<(u32, Ticket)>>,
    pub messages: Messages,
    /// The targets that are in other shards.
    pub abroad: Vec<Abroad>,
}

pub(super) type Sealed = Group<(Payload, Summary)>;

impl Group<Draft> {
    pub fn seal(self, store: &Store) -> Sealed {
        Group {
            messages: self
                .messages
                .finish(Sealed::budget(&self.targets, store), self.targets.len()),
            gate: self.gate,
            targets: self.targets,
            persistent: self.persistent,
            is_move: self.is_move,
            tickets: self.tickets,
            abroad: self.abroad,
        }
    }
}

impl Sealed {
    pub fn budget<'a>(targets: &[(Arc<Queue>, Entrance)], store: &'a Store) -> &'a Arc<Memory> {
        let is_flowing = |(queue, _): &(Arc<Queue>, _)| queue.is_flowing.load(Ordering::Relaxed);
        if targets.iter().all(is_flowing) {
            &store.transit
        } else {
            &store.memory
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.targets
            .iter()
            .map(|(queue, _)| queue)
            .chain(&self.gate)
            .chain(self.abroad.iter().map(|abroad| &abroad.outbox))
    }

    pub fn enter(
        &self,
        refuse: Refuse,
        locked: &mut Locked,
        context: &mut Context,
        receipt: &mut Receipt,
    ) {
        let Some(gate) = self
            .gate
            .as_ref()
            .filter(|gate| locked.state(gate).is_some())
        else {
            return drop(self.enter_targets(refuse, locked, context, receipt));
        };
        let state = locked.state(gate).expect("it was just seen");
        let are_new = state.screen(&self.messages.0, context);
        let without_repeats = are_new.contains(&false).then(|| {
            receipt.publish_position = receipt.publish_position.max(state.position());
            self.only(&are_new, context.store)
        });
        let passed = without_repeats.as_ref().unwrap_or(self);
        if passed.messages.1.count > 0 {
            // The key of a refused message is not kept, so that it can be sent again.
            let mut refused = passed.enter_targets(refuse, locked, context, receipt);
            refused.sort_unstable();
            let taken = (0..)
                .zip(Message::each(&passed.messages.0.data))
                .filter(|(index, _)| refused.binary_search(index).is_err());
            let state = locked.state(gate).expect("it is still locked");
            state.cache_keys(
                taken.map(|(_, (message, _))| message),
                self.is_stored(),
                context,
            );
        }
    }

    fn is_stored(&self) -> bool {
        let stores_all = |(queue, entrance): &(Arc<Queue>, Entrance)| {
            *entrance == Entrance::Timetable || queue.definition.kind != QueueType::Classic
        };
        self.persistent
            || self.gate.iter().any(|gate| gate.is_replicated())
            || self.targets.iter().any(stores_all)
    }

    fn only(&self, are_kept: &[bool], store: &Store) -> Self {
        let (mut draft, mut tickets) = (Draft::default(), Vec::new());
        for (index, (message, _)) in (0..).zip(Message::each(&self.messages.0.data)) {
            if are_kept[index as usize] {
                tickets.extend(self.ticket(index).map(|ticket| (draft.count(), ticket)));
                draft.push(&message);
            }
        }
        Self {
            tickets: self.tickets.is_some().then_some(tickets),
            messages: draft.finish(&store.memory, self.targets.len()),
            ..self.clone()
        }
    }

    fn ticket(&self, index: u32) -> Option<Ticket> {
        let tickets = self.tickets.as_ref()?;
        Some(
            tickets[tickets
                .binary_search_by_key(&index, |(index, _)| *index)
                .ok()?]
            .1,
        )
    }

    /// Tells the indexes of the messages that any target refused.
    fn enter_targets(
        &self,
        refuse: Refuse,
        locked: &mut Locked,
        context: &mut Context,
        receipt: &mut Receipt,
    ) -> Vec<u32> {
        let (payload, summary) = &self.messages;
        let mut refused = Vec::new();
        self.ship(locked, context);
        for (queue, entrance) in &self.targets {
            let before = refused.len();
            match (locked.state(queue), entrance) {
                (Some(state), Entrance::Level(level)) => {
                    let admission = state.publish(
                        *level,
                        &self.messages,
                        self.persistent || queue.is_replicated(),
                        if self.tickets.is_some() {
                            refuse
                        } else {
                            Refuse::Nothing
                        },
                        context,
                    );
                    // A publisher is told of those too, but a moved message has found its place.
                    let counted = admission
                        .refused
                        .into_iter()
                        .filter(|(_, is_dead_lettered)| !(self.is_move && *is_dead_lettered));
                    refused.extend(counted.map(|(index, _)| index));
                    if admission.repeats > 0 {
                        receipt.repeats += admission.repeats;
                        receipt.publish_position = receipt.publish_position.max(state.position());
                    }
                    if payload.data.len() >= BULK_BYTES && is_crowded(state) {
                        receipt.crowded = Some(queue.clone());
                    }
                }
                (Some(state), Entrance::Timetable) => state.backlog.delay(payload, context),
                (None, _) if self.is_move => refused.extend(0..summary.count),
                (None, _) => {}
            }
            let tickets = refused[before..]
                .iter()
                .filter_map(|index| self.ticket(*index));
            receipt
                .refused
                .extend(tickets.map(|ticket| (ticket, queue.id)));
        }
        refused
    }
}

pub(super) fn all_fit(locked: &mut Locked, groups: &[Sealed]) -> bool {
    let count = groups
        .iter()
        .map(|group| u64::from(group.messages.1.count))
        .sum();
    let mut rooms = HashMap::default();
    groups.iter().all(|group| {
        group
            .targets
            .iter()
            .filter(|(queue, _)| queue.may_refuse())
            .all(|(queue, _)| {
                let room = rooms
                    .entry(queue.id)
                    .or_insert_with(|| locked.state(queue).and_then(|state| state.room(count)));
                room.as_mut().is_none_or(|room| {
                    Message::each(&group.messages.0.data).all(|(message, _)| room.admit(&message))
                })
            })
    })
}
