//! Takes messages out of the timetable before their time. Runs cannot be edited, so the messages
//! are only marked, at about a bit each, and are left out when they come due or are copied.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{Slot, Timetable};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Withdrawn {
    pub seqs: RoaringTreemap,
    /// The marks are needed until this slot has been released.
    last: Slot,
    /// Messages that arrived before this one are all gone, and need no mark.
    cleared_before: u64,
    /// How many have been marked since the runs were last copied.
    unswept: u64,
}

impl Withdrawn {
    pub fn after_clearing(next_seq: u64) -> Self {
        Self {
            cleared_before: next_seq,
            ..Self::default()
        }
    }

    pub fn note_release(&mut self, before: Slot) {
        if self.last < before {
            *self = Self::after_clearing(self.cleared_before);
        }
    }

    /// Whether to copy the runs now, which is worth it once half of their messages are marked.
    pub fn take_sweep(&mut self, waiting: u64) -> bool {
        let is_time = self.unswept > waiting;
        if is_time {
            self.unswept = 0;
        }
        is_time
    }
}

impl Timetable {
    /// The number that the next message gets.
    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// Whether a message that was once here still is, and is not on its way out.
    pub fn holds(&self, slot: Slot) -> bool {
        slot.due >= self.horizon
            && slot.seq >= self.withdrawn.cleared_before
            && !self.withdrawn.seqs.contains(slot.seq)
    }

    pub fn withdraw(&mut self, slots: &[Slot], body_bytes: u64) {
        let (withdrawn, count) = (&mut self.withdrawn, slots.len() as u64);
        for slot in slots {
            withdrawn.seqs.insert(slot.seq);
            withdrawn.last = withdrawn.last.max(*slot);
        }
        withdrawn.unswept += count;
        self.count -= count;
        self.body_bytes -= body_bytes;
        if self.count == 0 {
            self.clear();
        }
    }
}
