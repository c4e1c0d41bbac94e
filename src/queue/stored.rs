//! The stored half of a queue: what exists, whoever holds it.
//!
//! Messages come and go only in `apply`, live and in a replay alike. It reads no clock and knows
//! nothing of consumers, so the same changes give the same state anywhere.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::{Block, BlockHead, Payload};
use super::cursor::Parcel;
use super::lane::Lane;
use super::span::Span;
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
    /// These messages are bound for the dead-letter exchange.
    Bury(Parcel, DeathReason),
    /// The messages that were buried first have moved on.
    Depart(Parcel),
    /// The payload's messages wait until they are due, and at least until `not_before`.
    Delay { not_before: Millis },
    /// The waiting messages before this slot are gone.
    Release { before: Slot, count: u64 },
}

#[derive(Default)]
pub struct Stored {
    /// By priority.
    pub lanes: Vec<Lane>,
    pub timetable: Option<Box<Timetable>>,
    /// Alive, but neither ready nor out with a consumer. They leave in this order.
    pub dying: VecDeque<(Parcel, DeathReason)>,
    /// The last journal record that this state reflects.
    pub position: Position,
}

impl Stored {
    pub fn lane_mut(&mut self, lane: u16) -> &mut Lane {
        grow_to_hold(&mut self.lanes, lane)
    }

    pub fn apply(&mut self, change: &Change, payload: Option<&Payload>) {
        match (change, payload) {
            (
                &Change::Enqueue {
                    lane,
                    head,
                    body_bytes,
                    expiry,
                },
                Some(payload),
            ) => {
                let lane = self.lane_mut(lane);
                lane.persistent_bytes += if head.persistent { body_bytes } else { 0 };
                let block = Block {
                    head,
                    data: payload.data.clone(),
                };
                lane.push(Span::in_memory(
                    block,
                    expiry.unwrap_or(NEVER),
                    payload.charge.clone(),
                ));
            }
            (
                Change::Remove {
                    lane,
                    seqs,
                    persistent_bytes,
                },
                _,
            ) => {
                let lane = self.lane_mut(*lane);
                lane.persistent_bytes -= persistent_bytes;
                lane.remove(seqs.clone());
            }
            (Change::Bury(parcel, reason), _) => {
                let last = self.dying.back_mut().filter(|(_, why)| why == reason);
                if !last.is_some_and(|(last, _)| last.extend(parcel)) {
                    self.dying.push_back((*parcel, *reason));
                }
            }
            (Change::Depart(parcel), _) => {
                let mut rest = *parcel;
                while rest.count > 0 {
                    let (first, _) = self.dying.front_mut().expect("they were buried");
                    let common = if first.count < rest.count {
                        *first
                    } else {
                        rest
                    };
                    first.skip(&common);
                    rest.skip(&common);
                    self.dying.pop_front_if(|(first, _)| first.count == 0);
                }
                if self.dying.is_empty() {
                    self.dying.shrink_to(4);
                }
                let lane = self.lane_mut(parcel.lane);
                lane.persistent_bytes -= parcel.persistent_bytes();
                lane.remove(parcel.seqs());
            }
            (&Change::Delay { not_before }, Some(payload)) => {
                self.timetable
                    .get_or_insert_default()
                    .insert(payload, not_before);
            }
            (&Change::Release { before, count }, _) => self
                .timetable
                .get_or_insert_default()
                .release(before, count),
            (Change::Enqueue { .. } | Change::Delay { .. }, None) => {
                unreachable!("messages come with a payload")
            }
        }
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
