//! What a stream stores beside its messages: its segments, and the offsets of its groups.
//!
//! A segment here is a range of offsets that retention removes as a whole. It has nothing to do
//! with the files that hold them, so it is the same wherever the stream is stored.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::queue::block::BlockHead;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LogChange {
    /// The next message starts a segment.
    Roll,
    /// The oldest segment's messages have been removed.
    DropSegment,
    SetGroup(Arc<str>, Progress),
    RemoveGroup(Arc<str>),
}

/// How far a group has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Of the first message that it has not settled.
    pub offset: u64,
    /// How many messages retention has removed before it got them.
    pub missed: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub count: u32,
    pub bytes: u64,
    pub body_bytes: u64,
    /// When its first and its last message entered.
    pub oldest: Millis,
    pub newest: Millis,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Log {
    pub segments: VecDeque<Segment>,
    /// Whether the last segment takes more.
    pub is_open: bool,
    pub first_offset: u64,
    pub next_offset: u64,
    /// Where the last block starts.
    pub last_block: u64,
    /// Of all segments.
    pub bytes: u64,
    pub groups: BTreeMap<Arc<str>, Progress>,
}

impl Log {
    /// Takes note of a block of `bytes` that has entered.
    pub fn append(&mut self, head: &BlockHead, bytes: u64, body_bytes: u64) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.segments.push_back(Segment {
                count: 0,
                bytes: 0,
                body_bytes: 0,
                oldest: head.entered,
                newest: head.entered,
            });
        }
        let last = self.segments.back_mut().expect("a segment is open");
        last.count += head.count;
        last.bytes += bytes;
        last.body_bytes += body_bytes;
        last.newest = head.entered;
        self.bytes += bytes;
        (self.last_block, self.next_offset) = (head.first_seq, head.seqs().end);
    }

    pub fn apply(&mut self, change: &LogChange) {
        match change {
            LogChange::Roll => self.is_open = false,
            LogChange::DropSegment => {
                let oldest = self.segments.pop_front().expect("it has a segment");
                self.first_offset += u64::from(oldest.count);
                self.bytes -= oldest.bytes;
                self.is_open &= !self.segments.is_empty();
            }
            LogChange::SetGroup(name, progress) => _ = self.groups.insert(name.clone(), *progress),
            LogChange::RemoveGroup(name) => _ = self.groups.remove(name),
        }
    }

    /// When the last message that it still holds entered, or 0.
    pub fn newest(&self) -> Millis {
        self.segments.back().map_or(0, |last| last.newest)
    }
}
