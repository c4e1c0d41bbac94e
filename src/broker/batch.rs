//! A batch: the publishes and settlements of one socket read, one transaction or one move.
//!
//! Messages with the same targets share a block. A commit then takes each queue's lock once.

use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::Properties;
use smallvec::SmallVec;

use super::group::{Entrance, Group, Receipt, Sealed, Ticket, all_fit};
use super::route::{Publication, Routes};
use super::{Node, Queue};
use crate::catalog::Id;
use crate::clock::Millis;
use crate::error::AmqpError;
use crate::queue::{ConsumerId, Context, Draft, Message, Outcome, Parcel, Refuse, State};
use crate::store::Position;

const PERSISTENT: u8 = 2;
/// An ordinary commit locks the queues of this many blocks at a time, so that it holds up few others.
const BLOCKS_PER_RECORD: usize = 32;

pub(super) struct Settlement {
    pub queue: Arc<Queue>,
    pub consumer: Option<ConsumerId>,
    pub outcome: Outcome,
    pub parcel: Parcel,
}

#[derive(Default)]
pub struct Batch {
    groups: Vec<Group<Draft>>,
    /// The group that the last message joined.
    recent: usize,
    /// For each lane, the last group that goes there. Only that one may grow, or order would be lost.
    last_group: HashMap<(Id, Entrance), usize>,
    /// These come before `groups`.
    pub(super) sealed: Vec<Sealed>,
    pub(super) settlements: Vec<Settlement>,
    /// It moves messages from a queue, and must learn of every target that does not take one.
    is_move: bool,
    /// A queue that may refuse none of its messages.
    always_taken_by: Option<Id>,
}

impl Batch {
    pub(super) fn for_move() -> Self {
        Self {
            is_move: true,
            ..Self::default()
        }
    }

    pub(super) fn always_taken_by(self, queue: Option<&Arc<Queue>>) -> Self {
        Self {
            always_taken_by: queue.map(|queue| queue.id),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_messages() && self.settlements.is_empty()
    }

    pub fn has_messages(&self) -> bool {
        !self.groups.is_empty() || !self.sealed.is_empty()
    }

    #[inline]
    pub fn publish(
        &mut self,
        publication: &Publication,
        routes: &Routes,
        now: Millis,
        ticket: Option<Ticket>,
    ) {
        let Publication {
            message,
            properties,
            ..
        } = publication;
        let persistent = properties.delivery_mode == Some(PERSISTENT);
        let entrance = |queue: &Queue| Entrance::Level(queue.level_for(properties.priority));
        if !routes.open.queues.is_empty() {
            self.add(
                message,
                None,
                routes
                    .open
                    .queues
                    .iter()
                    .map(|queue| (queue, entrance(queue))),
                persistent,
                ticket,
            );
        }
        if routes.open.waits.is_empty() && routes.gated.is_empty() {
            return;
        }
        // `now` is rounded down, so one more millisecond keeps it from being early.
        let delayed = Message {
            due: Some(now + routes.delay_ms + 1),
            ..*message
        };
        let in_timetable = |queue| (queue, Entrance::Timetable);
        if !routes.open.waits.is_empty() {
            self.add(
                &delayed,
                None,
                routes.open.waits.iter().map(in_timetable),
                true,
                ticket,
            );
        }
        for (gate, branch) in routes.gated.iter().filter(|(_, branch)| !branch.is_empty()) {
            let lanes = branch.queues.iter().map(|queue| (queue, entrance(queue)));
            let targets: SmallVec<[_; 4]> =
                lanes.chain(branch.waits.iter().map(in_timetable)).collect();
            let message = if branch.waits.is_empty() {
                message
            } else {
                &delayed
            };
            self.add(
                message,
                Some(gate),
                targets.iter().copied(),
                persistent,
                ticket,
            );
        }
    }

    /// Adds a message for one queue, without routing. One with a due time waits in the timetable.
    pub fn put(
        &mut self,
        queue: &Arc<Queue>,
        message: &Message,
        properties: &Properties,
        must_persist: bool,
        ticket: Ticket,
    ) {
        let entrance = match message.due {
            Some(_) => Entrance::Timetable,
            None => Entrance::Level(queue.level_for(properties.priority)),
        };
        let persistent = must_persist || properties.delivery_mode == Some(PERSISTENT);
        self.add(
            message,
            None,
            [(queue, entrance)].into_iter(),
            persistent,
            Some(ticket),
        );
    }

    #[inline]
    fn add<'a>(
        &mut self,
        message: &Message,
        gate: Option<&Arc<Queue>>,
        targets: impl ExactSizeIterator<Item = (&'a Arc<Queue>, Entrance)> + Clone,
        persistent: bool,
        ticket: Option<Ticket>,
    ) {
        let accepts = |group: &Group<Draft>| {
            (group.persistent, group.targets.len(), group.gate.as_ref())
                == (persistent, targets.len(), gate)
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
                None => self.start_group(gate, targets, persistent),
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
        gate: Option<&Arc<Queue>>,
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
            gate: gate.cloned(),
            tickets: (targets.clone())
                .filter(|(queue, _)| Some(queue.id) != self.always_taken_by)
                .any(|(queue, _)| self.is_move || queue.may_refuse())
                .then(Vec::new),
            targets: targets
                .map(|(queue, entrance)| (queue.clone(), entrance))
                .collect(),
            persistent,
            is_move: self.is_move,
            messages: Draft::default(),
            abroad: Vec::new(),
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

    /// Applies and journals everything, and leaves the batch empty.
    pub fn commit(&mut self, node: &Arc<Node>, now: Millis) -> Receipt {
        let (groups, mut receipt) = (self.seal_groups(node), Receipt::default());
        let (early, last) =
            groups.split_at(groups.len().saturating_sub(1) / BLOCKS_PER_RECORD * BLOCKS_PER_RECORD);
        for groups in early.chunks(BLOCKS_PER_RECORD) {
            Self::default().commit_with(node, groups, false, now, &mut receipt);
        }
        // Settlements come last, so that a crash cannot keep an ack and lose the publish before it.
        self.commit_with(node, last, false, now, &mut receipt);
        receipt.refused.sort_unstable();
        receipt
    }

    /// Like `commit`, as one record. If a queue has no room, nothing happens.
    pub fn commit_as_one(&mut self, node: &Arc<Node>, now: Millis) -> Result<Position, AmqpError> {
        let (groups, mut receipt) = (self.seal_groups(node), Receipt::default());
        let is_committed = self.commit_with(node, &groups, true, now, &mut receipt);
        let position = is_committed.then_some(receipt.position.max(receipt.publish_position));
        position.ok_or_else(|| {
            AmqpError::precondition_failed("a queue is full, so the transaction was not committed")
        })
    }

    /// Takes messages from `source` and puts these in their targets, as one record, if `start`
    /// agrees. `finish` adds to that record, knowing which were refused.
    pub(super) fn commit_move(
        mut self,
        node: &Arc<Node>,
        source: &Arc<Queue>,
        now: Millis,
        start: impl FnOnce(&mut State, &mut Context) -> bool,
        finish: impl FnOnce(&mut State, &mut Context, &[(Ticket, Id)]),
    ) -> Position {
        let (mut groups, mut receipt) = (self.seal_groups(node), Receipt::default());
        groups
            .iter_mut()
            .for_each(|group| group.confine(node, source.shard, Some(source.id)));
        let queues = groups.iter().flat_map(Sealed::queues).chain([source]);
        let ((), position) = node.with_queues(queues, now, |locked, context| {
            if locked
                .state(source)
                .is_some_and(|state| start(state, context))
            {
                groups.iter().for_each(|group| {
                    group.enter(Refuse::RepeatsAndOverflow, locked, context, &mut receipt)
                });
                receipt.refused.sort_unstable();
                finish(
                    locked.state(source).expect("it is still locked"),
                    context,
                    &receipt.refused,
                );
            }
        });
        position
    }

    pub(super) fn seal_groups(&mut self, node: &Node) -> SmallVec<[Sealed; 2]> {
        self.last_group.clear();
        let newer = self.groups.drain(..).map(|group| group.seal(&node.store));
        self.sealed.drain(..).chain(newer).collect()
    }

    fn commit_with(
        &mut self,
        node: &Arc<Node>,
        groups: &[Sealed],
        all_or_nothing: bool,
        now: Millis,
        receipt: &mut Receipt,
    ) -> bool {
        let settled = self
            .settlements
            .chunk_by(|a, b| a.queue == b.queue)
            .map(|settlements| &settlements[0].queue);
        let queues = groups.iter().flat_map(Sealed::queues).chain(settled);
        let (stores_messages, position) = node.with_queues(queues, now, |locked, context| {
            if all_or_nothing && !all_fit(locked, groups) {
                return None;
            }
            let refuse = if all_or_nothing {
                Refuse::Repeats
            } else {
                Refuse::RepeatsAndOverflow
            };
            for group in groups {
                group.enter(refuse, locked, context, receipt);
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
