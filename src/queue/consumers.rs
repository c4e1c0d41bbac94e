//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Context};
use super::outlet::{EventKind, Offer, Outlet};
use super::stats::Meter;
use crate::stats::Count;

/// Consumers take turns message by message, and from a deeper backlog several at a time.
const STRICT_TURNS_BELOW: u64 = 1024;
const LARGEST_SHARE: u64 = 16;
/// With order by key, no program can count on whose turn it is.
const LARGEST_KEYED_SHARE: u64 = 128;

/// Unique in the broker, and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone)]
pub struct Consumer {
    pub id: ConsumerId,
    pub outlet: Arc<Outlet>,
    pub channel: u16,
    pub no_ack: bool,
    pub exclusive: bool,
    /// 0 is no limit.
    pub prefetch: u16,
    pub priority: i64,
}

impl Consumer {
    /// One of the broker's own, which shares its queue with no other.
    pub fn sole(id: ConsumerId, outlet: Arc<Outlet>) -> Self {
        Self {
            id,
            outlet,
            channel: 0,
            no_ack: false,
            exclusive: true,
            prefetch: 0,
            priority: 0,
        }
    }
}

struct Entry {
    consumer: Consumer,
    unacked: u64,
    status: Status,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    InTurn,
    /// At its prefetch count.
    Full,
    /// Its connection has no room.
    Stalled,
    /// Another is the single active consumer.
    Standby,
    /// About to be removed.
    Halted,
}

impl Entry {
    fn credit(&self) -> u32 {
        match self.consumer.prefetch {
            prefetch if prefetch == 0 || self.consumer.no_ack => u32::MAX,
            prefetch => u64::from(prefetch).saturating_sub(self.unacked) as u32,
        }
    }
}

#[derive(Default)]
pub struct Consumers {
    entries: HashMap<ConsumerId, Entry>,
    /// Those that can take a message, in rotation, by falling priority.
    turns: Vec<(i64, VecDeque<ConsumerId>)>,
    /// Set only where there is a single active consumer.
    active: Option<ConsumerId>,
    standby: VecDeque<ConsumerId>,
    /// Whether priorities choose the single active consumer.
    follows_priority: bool,
}

impl Consumers {
    pub fn new(follows_priority: bool) -> Self {
        Self {
            follows_priority,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The single active consumer, where there is one.
    pub fn active(&self) -> Option<ConsumerId> {
        self.active
    }

    pub fn any_has_room(&self) -> bool {
        self.turns.iter().any(|(_, turn)| !turn.is_empty())
    }

    pub fn has_exclusive(&self) -> bool {
        self.len() == 1 && self.entries.values().any(|entry| entry.consumer.exclusive)
    }

    pub fn add(&mut self, consumer: Consumer, single_active: bool) {
        let id = consumer.id;
        self.entries.insert(
            id,
            Entry {
                consumer,
                unacked: 0,
                status: Status::Standby,
            },
        );
        if single_active {
            self.standby.push_back(id);
            self.choose_active();
        } else {
            self.join_turns(id, Status::Standby);
        }
    }

    /// Stops its deliveries without handing over, so that what it holds can be requeued first.
    pub fn halt(&mut self, id: ConsumerId) {
        self.leave_turns(id, Status::Halted);
        self.standby.retain(|other| *other != id);
    }

    fn leave_turns(&mut self, id: ConsumerId, status: Status) {
        let entry = self.entries.get_mut(&id);
        if entry.is_some_and(|entry| std::mem::replace(&mut entry.status, status) == Status::InTurn)
        {
            self.turns
                .iter_mut()
                .for_each(|(_, turn)| turn.retain(|other| *other != id));
        }
        self.turns.retain(|(_, turn)| !turn.is_empty());
    }

    /// Tells whether it was there.
    pub fn remove(&mut self, id: ConsumerId) -> bool {
        self.halt(id);
        self.active.take_if(|active| *active == id);
        let was_there = self.entries.remove(&id).is_some();
        self.choose_active();
        was_there
    }

    /// The single active consumer gives way to a higher priority only once it holds nothing.
    fn choose_active(&mut self) {
        let rank = |id: &ConsumerId| {
            if self.follows_priority {
                self.entries[id].consumer.priority
            } else {
                0
            }
        };
        let next = self
            .standby
            .iter()
            .copied()
            .enumerate()
            .rev()
            .max_by_key(|(_, id)| rank(id));
        let next = next.filter(|(_, id)| self.active.is_none_or(|active| rank(id) > rank(&active)));
        if let Some((index, next)) = next {
            if let Some(active) = self.active {
                if self.entries[&active].status == Status::Halted {
                    return;
                }
                self.leave_turns(active, Status::Standby);
                if self.entries[&active].unacked > 0 {
                    return;
                }
                self.standby.push_back(active);
            }
            self.standby.remove(index);
            self.active = Some(next);
        }
        if let Some(active) = self.active {
            self.join_turns(active, Status::Standby);
        }
    }

    pub fn cancel_all(&mut self) {
        for entry in std::mem::take(self).entries.into_values() {
            entry.consumer.outlet.notify(
                entry.consumer.channel,
                EventKind::Cancelled(entry.consumer.id),
            );
        }
    }

    pub fn settled(&mut self, id: ConsumerId, count: u32) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.unacked -= u64::from(count);
            if entry.status == Status::Full {
                self.join_turns(id, Status::Full);
            } else if entry.status == Status::Standby && entry.unacked == 0 {
                self.choose_active();
            }
        }
    }

    pub fn resume(&mut self, id: ConsumerId) {
        self.join_turns(id, Status::Stalled);
    }

    fn join_turns(&mut self, id: ConsumerId, from: Status) {
        let Some(entry) = self
            .entries
            .get_mut(&id)
            .filter(|entry| entry.status == from)
        else {
            return;
        };
        if entry.credit() == 0 {
            entry.status = Status::Full;
            return;
        }
        entry.status = Status::InTurn;
        let priority = entry.consumer.priority;
        let index = self
            .turns
            .binary_search_by(|(other, _)| priority.cmp(other))
            .unwrap_or_else(|index| {
                self.turns.insert(index, (priority, VecDeque::new()));
                index
            });
        self.turns[index].1.push_back(id);
    }

    /// How many messages could be delivered at once, counted no further than `enough`.
    pub fn credit(&self, enough: u64) -> u64 {
        let mut credit = 0;
        for entry in self
            .turns
            .iter()
            .flat_map(|(_, turn)| turn)
            .map(|id| &self.entries[id])
        {
            credit += u64::from(
                entry
                    .credit()
                    .min(entry.consumer.outlet.room_for(&entry.consumer)),
            );
            if credit >= enough {
                break;
            }
        }
        credit
    }

    /// Delivers ready messages for as long as a consumer has room.
    pub(super) fn dispatch(
        &mut self,
        backlog: &mut Backlog,
        meter: &mut Meter,
        context: &mut Context,
    ) {
        for (_, turn) in &mut self.turns {
            while let Some(&id) = turn.front() {
                if backlog.ready_count() == 0 {
                    return;
                }
                let entry = self
                    .entries
                    .get_mut(&id)
                    .expect("a consumer in turn exists");
                let share = match (turn.len() as u64, backlog.ready_count()) {
                    (1, _) => u32::MAX,
                    (consumers, ready) if backlog.groups.is_some() => {
                        (ready / consumers).clamp(1, LARGEST_KEYED_SHARE) as u32
                    }
                    (_, ready) if ready < STRICT_TURNS_BELOW => 1,
                    (consumers, ready) => (ready / consumers).clamp(1, LARGEST_SHARE) as u32,
                }
                .min(entry.credit());
                let consumer = &entry.consumer;
                match consumer.outlet.offer(consumer, |count, bytes| {
                    backlog.take(share.min(count), bytes, context)
                }) {
                    Offer::NothingToDeliver => return,
                    Offer::Stalled => entry.status = Status::Stalled,
                    Offer::Delivered(parcel, redelivered) if consumer.no_ack => {
                        meter.handed_out(Count::DeliverNoAck, &parcel, redelivered, context.now);
                        backlog.remove(&parcel, context);
                    }
                    Offer::Delivered(parcel, redelivered) => {
                        meter.handed_out(Count::Deliver, &parcel, redelivered, context.now);
                        entry.unacked += u64::from(parcel.count);
                    }
                }
                if entry.credit() == 0 {
                    entry.status = Status::Full;
                }
                turn.pop_front();
                if entry.status == Status::InTurn {
                    turn.push_back(id);
                }
            }
        }
    }
}
