//! Messages encoded once and then only patched, so that sending one costs a few stores.

use leveret_codec::{FRAME_HEADER_LEN, FRAME_OVERHEAD, encode_body};

use super::envelope::Envelope;
use crate::check::{BodyFormat, MessageId};
use crate::client::CHANNEL;

const BATCH_BYTES: usize = 64 * 1024;

pub struct Batch {
    /// As many whole messages as fit `BATCH_BYTES`, and at least one.
    bytes: Vec<u8>,
    message_len: usize,
    envelope_len: usize,
    /// Where each byte of the body's tail lies in a message, since a frame may end among them.
    tail_at: Option<[usize; 8]>,
    scratch: Vec<u8>,
}

impl Batch {
    pub fn new(
        producer: usize,
        envelope: &mut Envelope,
        format: &BodyFormat,
        frame_max: u32,
    ) -> Self {
        let mut message = Vec::new();
        envelope.encode(
            MessageId {
                producer,
                sequence: 0,
            },
            &mut message,
        );
        let envelope_len = message.len();
        encode_body(CHANNEL, format.template(), frame_max, &mut message);
        let position = |offset: usize| {
            let frames_before = offset / (frame_max as usize - FRAME_OVERHEAD);
            envelope_len + frames_before * FRAME_OVERHEAD + FRAME_HEADER_LEN + offset
        };
        Self {
            bytes: message.repeat((BATCH_BYTES / message.len()).max(1)),
            message_len: message.len(),
            envelope_len,
            tail_at: format
                .tail_offset()
                .map(|tail| std::array::from_fn(|n| position(tail + n))),
            scratch: Vec::new(),
        }
    }

    /// How many messages it holds.
    pub fn capacity(&self) -> u64 {
        (self.bytes.len() / self.message_len) as u64
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Turns its first messages into `count` that start at `first`, and returns their length.
    pub fn patch(
        &mut self,
        first: MessageId,
        count: u64,
        envelope: &mut Envelope,
        format: &BodyFormat,
        sent_nanos: impl Fn(MessageId) -> u64,
    ) -> usize {
        let varies = envelope.varies();
        let head_at = self.envelope_len + FRAME_HEADER_LEN;
        let sequences = first.sequence..first.sequence + count;
        for (message, sequence) in self.bytes.chunks_exact_mut(self.message_len).zip(sequences) {
            let id = MessageId { sequence, ..first };
            if varies {
                self.scratch.clear();
                envelope.encode(id, &mut self.scratch);
                message[..self.envelope_len].copy_from_slice(&self.scratch);
            }
            let marks = format.marks(id, sent_nanos(id));
            message[head_at..][..marks.head.len()].copy_from_slice(&marks.head);
            if let Some(tail_at) = &self.tail_at {
                tail_at
                    .iter()
                    .zip(marks.tail)
                    .for_each(|(&at, byte)| message[at] = byte);
            }
        }
        count as usize * self.message_len
    }
}
