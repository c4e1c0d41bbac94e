//! The stored half of a queue: what exists, whoever holds it.
//!
//! Messages come and go only in `apply`, live and in a replay alike. It reads no clock and knows
//! nothing of consumers, so the same changes give the same state anywhere.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::{Block, BlockHead, Payload};
use super::controls::{Control, Controls};
use super::cursor::{Parcel, Tally};
use super::keys::Keys;
use super::lane::{Lane, Return};
use super::replication::Replication;
use super::span::Span;
use super::spool::{SPOOL_LANE, Spool, SpoolChange};
use super::stream::{LANE, Log, LogChange};
use super::timetable::{Slot, Timetable};
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;
use crate::store::Position;

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// The payload's messages join the end of a lane.
    Enqueue {
        lane: u16,
        head: BlockHead,
        body_bytes: u64,
        expiry: Option<Millis>,
    },
    /// Whatever is alive among these messages is gone.
    Remove {
        lane: u16,
        seqs: Range<u64>,
        persistent_bytes: u64,
    },
    /// These messages have been given back, and keep their place.
    Return {
        lane: u16,
        seqs: Range<u64>,
        returned: Return,
    },
    /// These messages are to leave their lane.
    SetAside(Parcel, Fate),
    /// The messages that were set aside first have left.
    Depart(Parcel),
    /// The payload's messages wait until they are due, and at least until `not_before`.
    Delay {
        not_before: Millis,
    },
    /// The waiting messages before this slot are gone.
    Release {
        before: Slot,
        count: u64,
        body_bytes: u64,
    },
    /// These waiting messages are gone.
    Withdraw {
        slots: Box<[Slot]>,
        body_bytes: u64,
    },
    /// A pause, or news of a job.
    Control(Box<Control>),
    /// All that wait, or are set aside to come back, are gone.
    CancelWaits,
    /// The payload holds deduplication keys.
    Remember,
    /// How far each lane has been delivered, or that this is no longer known.
    HandOver(Option<Box<[u64]>>),
    /// The number of the next shipment to an outbox's shard.
    Expect(u64),
    Spool(SpoolChange),
    /// Only of a stream.
    Log(LogChange),
}

/// Where messages go that leave their lane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Die(DeathReason),
    Retry {
        until: Millis,
    },
    /// To the end of the queue.
    GoLast,
}

#[derive(Default)]
pub struct Stored {
    pub lanes: Vec<Lane>,
    pub timetable: Option<Box<Timetable>>,
    /// Alive, but neither ready nor out with a consumer. They leave in this order.
    pub leaving: VecDeque<(Parcel, Fate)>,
    pub keys: Option<Box<Keys>>,
    pub spool: Option<Box<Spool>>,
    /// Only of a stream.
    pub log: Option<Box<Log>>,
    pub controls: Controls,
    pub replication: Replication,
    /// Counts `CancelWaits`.
    pub purges: u64,
    /// The last journal record that this state reflects.
    pub position: Position,
}

impl Stored {
    pub fn lane_mut(&mut self, lane: u16) -> &mut Lane {
        match (lane, &mut self.spool) {
            (SPOOL_LANE, Some(spool)) => &mut spool.lane,
            _ => grow_to_hold(&mut self.lanes, lane),
        }
    }

    /// Each with its number, and the spool's too.
    pub fn all_lanes(&self) -> impl Iterator<Item = (usize, &Lane)> {
        let spool = self.spool.iter().map(|it| (SPOOL_LANE.into(), &it.lane));
        self.lanes.iter().enumerate().chain(spool)
    }

    pub fn is_alive(&self, lane: u16, seq: u64) -> bool {
        self.lanes
            .get(usize::from(lane))
            .is_some_and(|lane| lane.first_alive(seq..seq + 1).is_some())
    }

    /// Nothing in the timetable is due before this.
    pub fn next_due(&self) -> Millis {
        self.timetable
            .as_ref()
            .map_or(NEVER, |timetable| timetable.next_due())
    }

    pub fn next_key_number(&self) -> u64 {
        self.keys.as_ref().map_or(0, |keys| keys.next_number)
    }

    pub fn leaving_for(&self, is_counted: impl Fn(Fate) -> bool) -> Tally {
        let mut tally = Tally::default();
        self.leaving
            .iter()
            .filter(|(_, fate)| is_counted(*fate))
            .for_each(|(parcel, _)| tally.add(parcel));
        tally
    }

    /// All that are leaving or in the timetable.
    pub fn aside(&self) -> Tally {
        self.with_timetable(self.leaving_for(|_| true))
    }

    /// The same, but for dead letters that are on their way.
    pub fn postponed(&self) -> Tally {
        self.with_timetable(self.leaving_for(|fate| !matches!(fate, Fate::Die(_))))
    }

    fn with_timetable(&self, mut tally: Tally) -> Tally {
        if let Some(timetable) = &self.timetable {
            tally.count += timetable.count;
            tally.body_bytes += timetable.body_bytes;
        }
        tally
    }

    pub fn apply(&mut self, change: &Change, payload: Option<&Payload>) {
        let (given, payload) = (payload, || {
            payload.expect("this change comes with a payload")
        });
        match *change {
            Change::Enqueue {
                lane,
                head,
                body_bytes,
                expiry,
            } => {
                if let Some(log) = self.log.as_mut().filter(|_| lane == LANE) {
                    log.append(&head, payload().data.len() as u64, body_bytes);
                }
                let (lane, Payload { data, charge }) = (self.lane_mut(lane), payload().clone());
                lane.persistent_bytes += if head.persistent { body_bytes } else { 0 };
                lane.push(Span::in_memory(
                    Block { head, data },
                    expiry.unwrap_or(NEVER),
                    charge,
                ));
            }
            Change::Remove {
                lane,
                ref seqs,
                persistent_bytes,
            } => self.remove(lane, seqs.clone(), persistent_bytes),
            Change::Return {
                lane,
                ref seqs,
                returned,
            } => self.lane_mut(lane).returns.insert(seqs.clone(), returned),
            Change::SetAside(parcel, fate) => {
                let last = self.leaving.back_mut().filter(|(_, other)| *other == fate);
                if !last.is_some_and(|(last, _)| last.extend(&parcel)) {
                    self.leaving.push_back((parcel, fate));
                }
            }
            Change::Depart(parcel) => {
                // A replay lacks the transient messages, so it may have joined what was apart.
                let (first, _) = self.leaving.front_mut().expect("they were set aside");
                first.skip(&parcel);
                self.leaving.pop_front_if(|(first, _)| first.count == 0);
                if self.leaving.is_empty() {
                    self.leaving.shrink_to(4);
                }
                self.remove(parcel.lane, parcel.seqs(), parcel.persistent_bytes());
            }
            Change::Delay { not_before } => self
                .timetable
                .get_or_insert_default()
                .insert(payload(), not_before),
            Change::Release {
                before,
                count,
                body_bytes,
            } => self
                .timetable
                .get_or_insert_default()
                .release(before, count, body_bytes),
            Change::Withdraw {
                ref slots,
                body_bytes,
            } => self
                .timetable
                .get_or_insert_default()
                .withdraw(slots, body_bytes),
            Change::Control(ref control) => self.controls.apply(control),
            Change::HandOver(ref marks) => self.replication.delivered_before.clone_from(marks),
            Change::Expect(number) => self.replication.expected = number,
            Change::CancelWaits => {
                self.purges += 1;
                self.timetable
                    .iter_mut()
                    .for_each(|timetable| timetable.clear());
                for (parcel, fate) in std::mem::take(&mut self.leaving) {
                    match fate {
                        Fate::Die(_) => self.leaving.push_back((parcel, fate)),
                        _ => self.remove(parcel.lane, parcel.seqs(), parcel.persistent_bytes()),
                    }
                }
            }
            Change::Log(ref change) => self.log.get_or_insert_default().apply(change),
            Change::Spool(ref change) => self.spool.get_or_insert_default().apply(change, given),
            Change::Remember => self.keys.get_or_insert_default().insert(payload()),
        }
    }

    fn remove(&mut self, lane: u16, seqs: Range<u64>, persistent_bytes: u64) {
        let lane = self.lane_mut(lane);
        lane.persistent_bytes -= persistent_bytes;
        lane.remove(seqs);
    }
}

/// Most queues have one lane, so this leaves no spare room.
pub fn grow_to_hold<T: Default>(lanes: &mut Vec<T>, lane: u16) -> &mut T {
    let index = usize::from(lane);
    if index >= lanes.len() {
        lanes.reserve_exact(index + 1 - lanes.len());
        lanes.resize_with(index + 1, T::default);
    }
    &mut lanes[index]
}
