//! Blocks: messages that entered a queue together, encoded back to back.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Message;
use crate::clock::{Millis, NEVER};
use crate::store::{Charge, Memory};

/// Small enough that finding one message in a block, by walking it, stays cheap.
const BLOCK_MESSAGES: u32 = 512;
const BLOCK_BYTES: usize = 128 * 1024;
/// What a block costs in memory beside its messages: its allocations, and a span in each queue.
const BLOCK_OVERHEAD_BYTES: usize = 128;
const SPAN_OVERHEAD_BYTES: usize = 192;

/// What a queue needs to know of a run of messages without reading them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub count: u32,
    pub body_bytes: u64,
    shortest_ttl_ms: Option<u64>,
    /// In a lane's block, all messages have notes or none has.
    first_noted_deadline: Option<Millis>,
}

impl Summary {
    #[inline]
    pub fn add(&mut self, message: &Message) {
        self.count += 1;
        self.body_bytes += message.body.len() as u64;
        self.shortest_ttl_ms = shorter(self.shortest_ttl_ms, message.ttl_ms);
        if let Some(note) = message.note() {
            self.first_noted_deadline = shorter(self.first_noted_deadline, Some(note.deadline));
        }
    }

    pub fn first_deadline(&self, head: &BlockHead) -> Millis {
        self.first_noted_deadline
            .unwrap_or_else(|| head.deadline_after(self.shortest_ttl_ms))
    }
}

/// A block that is being filled.
#[derive(Default)]
pub struct Draft {
    data: Vec<u8>,
    summary: Summary,
}

impl Draft {
    pub fn count(&self) -> u32 {
        self.summary.count
    }

    pub fn has_room_for(&self, message: &Message) -> bool {
        self.summary.count < BLOCK_MESSAGES
            && self.data.len() + message.encoded_len() <= BLOCK_BYTES
    }

    #[inline]
    pub fn push(&mut self, message: &Message) {
        let len = message.encoded_len();
        if self.data.capacity() - self.data.len() < len {
            // Most blocks hold one message or fill up, so skip the steps between.
            let wanted = (self.data.len() * 8).min(BLOCK_BYTES.saturating_sub(self.data.len()));
            self.data.reserve_exact(wanted.max(len));
        }
        message.encode(&mut self.data);
        self.summary.add(message);
    }

    pub fn finish(mut self, memory: &Arc<Memory>, queues: usize) -> (Payload, Summary) {
        self.data.shrink_to_fit();
        (Payload::new(self.data.into(), memory, queues), self.summary)
    }
}

/// Encoded messages on their way into one or more queues, which share the memory.
#[derive(Clone)]
pub struct Payload {
    pub data: Bytes,
    pub charge: Arc<Charge>,
}

impl Payload {
    pub fn new(data: Bytes, memory: &Arc<Memory>, queues: usize) -> Self {
        let charge =
            memory.charge(data.len() + BLOCK_OVERHEAD_BYTES + queues * SPAN_OVERHEAD_BYTES);
        Self { data, charge }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockHead {
    pub first_seq: u64,
    pub count: u32,
    /// The messages are to survive a restart.
    pub persistent: bool,
    pub entered: Millis,
    /// The queue's time to live when they entered; a later setting does not move their deadlines.
    pub queue_ttl_ms: Option<u64>,
}

impl BlockHead {
    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + u64::from(self.count)
    }

    #[inline]
    pub fn deadline(&self, message: &Message) -> Millis {
        message
            .note()
            .map_or_else(|| self.deadline_after(message.ttl_ms), |note| note.deadline)
    }

    #[inline]
    fn deadline_after(&self, message_ttl_ms: Option<u64>) -> Millis {
        shorter(self.queue_ttl_ms, message_ttl_ms).map_or(NEVER, |ttl| self.entered + ttl)
    }
}

#[derive(Clone)]
pub struct Block {
    pub head: BlockHead,
    pub data: Bytes,
}

impl Block {
    /// Roughly the memory that it takes in one queue.
    pub fn footprint(&self) -> usize {
        self.data.len() + SPAN_OVERHEAD_BYTES
    }
}

#[inline]
fn shorter(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
