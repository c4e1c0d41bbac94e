//! A batch: the publishes and settlements of one socket read, one transaction or one move.
//!
//! Messages with the same targets share a block. A commit then takes each queue's lock once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::pace::{BULK_BYTES, is_crowded};
use super::queue::Locked;
use super::route::{Publication, Routes};
use super::{Node, Queue};
use crate::catalog::Id;
use crate::clock::Millis;
use crate::queue::{ConsumerId, Context, Draft, Due, Message, Outcome, Parcel, Payload, Summary};
use crate::store::Position;

const PERSISTENT: u8 = 2;
/// An ordinary commit locks the queues of this many blocks at a time, so that it holds up few others.
const BLOCKS_PER_RECORD: usize = 32;

/// Identifies a publish that awaits a confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub channel: u16,
    pub seq: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entrance {
    Lane(u16),
    Timetable,
}

struct Group<Messages> {
    targets: SmallVec<[(Arc<Queue>, Entrance); 1]>,
    persistent: bool,
    /// By index in the block. Kept only if a target may refuse.
    tickets: Option<Vec<(u32, Ticket)>>,
    messages: Messages,
}

struct Settlement {
    queue: Arc<Queue>,
    consumer: Option<ConsumerId>,
    outcome: Outcome,
    parcel: Parcel,
}

#[derive(Default)]
pub struct Batch {
    groups: Vec<Group<Draft>>,
    /// The group that the last message joined.
    recent: usize,
    /// For each lane, the last group that goes there. Only that one may grow, or order would be lost.
    last_group: HashMap<(Id, Entrance), usize>,
    settlements: Vec<Settlement>,
    release: Option<(Arc<Queue>, Due)>,
}

#[derive(Default)]
pub struct Receipt {
    /// Of the last record written, if any.
    pub position: Position,
    /// Of the last one that holds a message, which is all that a confirm waits for.
    pub publish_position: Position,
    /// Sorted, each once.
    pub refused: Vec<Ticket>,
    /// A queue whose consumers the publisher has run ahead of.
    pub crowded: Option<Arc<Queue>>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.settlements.is_empty() && self.release.is_none()
    }

    pub fn has_messages(&self) -> bool {
        !self.groups.is_empty()
    }

    #[inline]
    pub fn publish(
        &mut self,
        publication: &Publication,
        routes: &Routes,
        now: Millis,
        ticket: Option<Ticket>,
    ) {
        self.publish_to(publication, &routes.queues, ticket);
        self.delay(publication, routes, now);
    }

    #[inline]
    pub(super) fn publish_to(
        &mut self,
        publication: &Publication,
        queues: &[Arc<Queue>],
        ticket: Option<Ticket>,
    ) {
        let priority = publication.properties.priority.unwrap_or(0);
        let targets = queues.iter().map(|queue| {
            (
                queue,
                Entrance::Lane(priority.min(queue.max_priority).into()),
            )
        });
        self.add(
            &publication.message,
            targets,
            publication.properties.delivery_mode == Some(PERSISTENT),
            ticket,
        );
    }

    #[inline]
    pub(super) fn delay(&mut self, publication: &Publication, routes: &Routes, now: Millis) {
        if !routes.waits.is_empty() {
            // `now` is rounded down, so one more millisecond keeps it from being early.
            let message = Message {
                due: Some(now + routes.delay_ms + 1),
                ..publication.message
            };
            self.add(
                &message,
                routes
                    .waits
                    .iter()
                    .map(|queue| (queue, Entrance::Timetable)),
                true,
                None,
            );
        }
    }

    /// Keeps a message in the store of the delayed exchange that could not route it.
    pub(super) fn park(&mut self, message: &Message, waiting: &Arc<Queue>) {
        self.add(
            &Message {
                ttl_ms: None,
                ..*message
            },
            [(waiting, Entrance::Lane(0))].into_iter(),
            true,
            None,
        );
    }

    #[inline]
    fn add<'a>(
        &mut self,
        message: &Message,
        targets: impl ExactSizeIterator<Item = (&'a Arc<Queue>, Entrance)> + Clone,
        persistent: bool,
        ticket: Option<Ticket>,
    ) {
        if targets.len() == 0 {
            return;
        }
        let accepts = |group: &Group<Draft>| {
            (group.persistent, group.targets.len()) == (persistent, targets.len())
                && group.messages.has_room_for(message)
                && group
                    .targets
                    .iter()
                    .zip(targets.clone())
                    .all(|((a, x), (b, y))| Arc::ptr_eq(a, b) && *x == y)
        };
        if !self.groups.get(self.recent).is_some_and(accepts) {
            // A batch of one group, which is common, needs no map.
            if let [only] = &self.groups[..] {
                self.last_group.extend(
                    only.targets
                        .iter()
                        .map(|(queue, entrance)| ((queue.id, *entrance), 0)),
                );
            }
            let mut last = targets
                .clone()
                .map(|(queue, entrance)| self.last_group.get(&(queue.id, entrance)).copied());
            let first = last.next().flatten();
            self.recent = match first
                .filter(|index| last.all(|other| other == first) && accepts(&self.groups[*index]))
            {
                Some(index) => index,
                None => self.start_group(targets, persistent),
            };
        }
        let group = &mut self.groups[self.recent];
        if let (Some(tickets), Some(ticket)) = (&mut group.tickets, ticket) {
            tickets.push((group.messages.count(), ticket));
        }
        group.messages.push(message);
    }

    fn start_group<'a>(
        &mut self,
        targets: impl Iterator<Item = (&'a Arc<Queue>, Entrance)> + Clone,
        persistent: bool,
    ) -> usize {
        let index = self.groups.len();
        if index > 0 {
            self.last_group.extend(
                targets
                    .clone()
                    .map(|(queue, entrance)| ((queue.id, entrance), index)),
            );
        }
        self.groups.push(Group {
            tickets: targets
                .clone()
                .any(|(queue, _)| queue.may_refuse())
                .then(Vec::new),
            targets: targets
                .map(|(queue, entrance)| (queue.clone(), entrance))
                .collect(),
            persistent,
            messages: Draft::default(),
        });
        index
    }

    #[inline]
    pub fn settle(
        &mut self,
        queue: &Arc<Queue>,
        consumer: Option<ConsumerId>,
        parcel: Parcel,
        outcome: Outcome,
    ) {
        let joins_last = self.settlements.last_mut().is_some_and(|last| {
            Arc::ptr_eq(&last.queue, queue)
                && (last.consumer, last.outcome) == (consumer, outcome)
                && last.parcel.extend(&parcel)
        });
        if !joins_last {
            self.settlements.push(Settlement {
                queue: queue.clone(),
                consumer,
                outcome,
                parcel,
            });
        }
    }

    pub(super) fn release(&mut self, waiting: &Arc<Queue>, due: Due) {
        self.release = Some((waiting.clone(), due));
    }

    /// Applies and journals everything, and leaves the batch empty.
    pub fn commit(&mut self, node: &Arc<Node>, now: Millis) -> Receipt {
        let (groups, mut receipt) = (self.finish_groups(node), Receipt::default());
        let (early, last) =
            groups.split_at(groups.len().saturating_sub(1) / BLOCKS_PER_RECORD * BLOCKS_PER_RECORD);
        for groups in early.chunks(BLOCKS_PER_RECORD) {
            Self::default().commit_with(node, groups, false, now, &mut receipt);
        }
        // Settlements come last, so that a crash cannot keep an ack and lose the publish before it.
        self.commit_with(node, last, false, now, &mut receipt);
        receipt.refused.sort_unstable();
        receipt.refused.dedup();
        receipt
    }

    /// Like `commit`, as one record. If `all_or_nothing` and a queue would refuse, nothing happens.
    pub fn commit_as_one(
        &mut self,
        node: &Arc<Node>,
        all_or_nothing: bool,
        now: Millis,
    ) -> Option<Position> {
        let (groups, mut receipt) = (self.finish_groups(node), Receipt::default());
        self.commit_with(node, &groups, all_or_nothing, now, &mut receipt)
            .then_some(receipt.position)
    }

    fn finish_groups(&mut self, node: &Node) -> SmallVec<[Group<(Payload, Summary)>; 2]> {
        self.last_group.clear();
        let finish = |group: Group<Draft>| {
            let is_flowing =
                |(queue, _): &(Arc<Queue>, _)| queue.is_flowing.load(Ordering::Relaxed);
            let budget = if group.targets.iter().all(is_flowing) {
                &node.store.transit
            } else {
                &node.store.memory
            };
            Group {
                messages: group.messages.finish(budget, group.targets.len()),
                targets: group.targets,
                persistent: group.persistent,
                tickets: group.tickets,
            }
        };
        self.groups.drain(..).map(finish).collect()
    }

    fn commit_with(
        &mut self,
        node: &Arc<Node>,
        groups: &[Group<(Payload, Summary)>],
        all_or_nothing: bool,
        now: Millis,
        receipt: &mut Receipt,
    ) -> bool {
        let release = self.release.take();
        let targets = groups
            .iter()
            .flat_map(|group| &group.targets)
            .map(|(queue, _)| queue);
        let settled = self
            .settlements
            .chunk_by(|a, b| a.queue == b.queue)
            .map(|settlements| &settlements[0].queue);
        let queues = targets
            .chain(settled)
            .chain(release.iter().map(|(queue, _)| queue));
        let (stores_messages, position) = node.with_queues(queues, now, |locked, context| {
            if all_or_nothing && !all_fit(locked, groups) {
                return None;
            }
            for group in groups {
                group.enter(locked, context, receipt);
            }
            let stores_messages = !context.record.is_empty();
            for Settlement {
                queue,
                consumer,
                outcome,
                parcel,
            } in &self.settlements
            {
                if let Some(state) = locked.state(queue) {
                    state.settle(*consumer, parcel, *outcome, context);
                }
            }
            if let Some((state, due)) = release
                .as_ref()
                .and_then(|(queue, due)| Some((locked.state(queue)?, due)))
            {
                state.backlog.release(due, context);
            }
            Some(stores_messages)
        });
        self.settlements.clear();
        receipt.position = receipt.position.max(position);
        if stores_messages == Some(true) {
            receipt.publish_position = position;
        }
        stores_messages.is_some()
    }
}

impl Group<(Payload, Summary)> {
    fn enter(&self, locked: &mut Locked, context: &mut Context, receipt: &mut Receipt) {
        for (queue, entrance) in &self.targets {
            match (locked.state(queue), entrance) {
                (Some(state), Entrance::Lane(lane)) => {
                    let refuse = self.tickets.as_deref().map(|tickets| {
                        let refused = &mut receipt.refused;
                        move |index| {
                            let found = tickets.binary_search_by_key(&index, |(index, _)| *index);
                            refused.extend(found.map(|at| tickets[at].1));
                        }
                    });
                    state.publish(*lane, &self.messages, self.persistent, context, refuse);
                    if self.messages.0.data.len() >= BULK_BYTES && is_crowded(state) {
                        receipt.crowded = Some(queue.clone());
                    }
                }
                (Some(state), Entrance::Timetable) => {
                    state.backlog.delay(&self.messages.0, context)
                }
                (None, _) => {}
            }
        }
    }
}

fn all_fit(locked: &mut Locked, groups: &[Group<(Payload, Summary)>]) -> bool {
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
