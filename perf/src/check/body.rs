//! The body of a message, made so that the receiver can tell whether any byte of it changed.
//!
//! It holds an id, a stamp, noise that is the same in every message, and the id again if there is
//! room, which shows up a body spliced from two messages. The stamp is the time of sending when
//! latency is measured, and otherwise a hash of the id.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

pub const MIN_BODY_SIZE: usize = 2 * WORD;
const WORD: usize = 8;
const SEQUENCE_BITS: u32 = 48;

/// The nth message of one producer, both counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub producer: usize,
    pub sequence: u64,
}

impl MessageId {
    pub fn to_word(self) -> u64 {
        (self.producer as u64) << SEQUENCE_BITS | self.sequence
    }

    fn from_word(word: u64) -> Self {
        let producer = (word >> SEQUENCE_BITS) as usize;
        Self {
            producer,
            sequence: word & ((1 << SEQUENCE_BITS) - 1),
        }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} of producer {}", self.sequence, self.producer)
    }
}

/// What every body of a run has in common.
pub struct BodyFormat {
    template: Vec<u8>,
    /// Where the noise is. Whatever follows it is the second copy of the id.
    noise: Range<usize>,
    timed: bool,
}

/// The parts of a body that differ from message to message.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub head: [u8; MIN_BODY_SIZE],
    pub tail: [u8; WORD],
}

/// Checks a body as its frames arrive, so that a large one is never assembled.
#[derive(Default)]
pub struct BodyReader {
    offset: usize,
    marks: Marks,
}

/// An intact body.
#[derive(Debug, PartialEq, Eq)]
pub struct Arrival {
    pub id: MessageId,
    pub sent_nanos: Option<u64>,
}

impl BodyFormat {
    pub fn new(size: usize, timed: bool) -> Self {
        let mut template = vec![0; size];
        // xorshift, not a library's generator: a backlog may be drained by another version.
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        for chunk in template.chunks_mut(WORD) {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            chunk.copy_from_slice(&state.to_le_bytes()[..chunk.len()]);
        }
        let tail_len = if size >= MIN_BODY_SIZE + WORD {
            WORD
        } else {
            0
        };
        Self {
            template,
            noise: MIN_BODY_SIZE..size - tail_len,
            timed,
        }
    }

    /// A body that lacks only its marks.
    pub fn template(&self) -> &[u8] {
        &self.template
    }

    /// The offset of [`Marks::tail`], unless the body is too small for one.
    pub fn tail_offset(&self) -> Option<usize> {
        (self.noise.end < self.template.len()).then_some(self.noise.end)
    }

    #[inline]
    pub fn marks(&self, id: MessageId, sent_nanos: u64) -> Marks {
        let word = id.to_word();
        let stamp = if self.timed { sent_nanos } else { hash(word) };
        let head = (u128::from(stamp) << 64 | u128::from(word)).to_le_bytes();
        Marks {
            head,
            tail: word.to_le_bytes(),
        }
    }

    pub fn body(&self, id: MessageId, sent_nanos: u64) -> Vec<u8> {
        let marks = self.marks(id, sent_nanos);
        let mut body = self.template.clone();
        body[..MIN_BODY_SIZE].copy_from_slice(&marks.head);
        if let Some(offset) = self.tail_offset() {
            body[offset..].copy_from_slice(&marks.tail);
        }
        body
    }

    /// Checks a body that is in one piece.
    pub fn identify(&self, body: &[u8]) -> Result<MessageId> {
        let arrival = BodyReader::default().feed(self, body)?;
        Ok(arrival.context("a body is cut short")?.id)
    }

    #[inline]
    pub fn check_size(&self, size: u64) -> Result<()> {
        let expected = self.template.len();
        ensure!(
            size == expected as u64,
            "a body of {size} bytes arrived instead of {expected}"
        );
        Ok(())
    }

    #[inline]
    fn check_marks(&self, marks: &Marks) -> Result<Arrival> {
        let head = u128::from_le_bytes(marks.head);
        let (id, stamp) = (MessageId::from_word(head as u64), (head >> 64) as u64);
        let expected = self.marks(id, stamp);
        let tail_matches = self.tail_offset().is_none() || marks.tail == expected.tail;
        ensure!(
            marks.head == expected.head && tail_matches,
            "the body of {id} is corrupt"
        );
        Ok(Arrival {
            id,
            sent_nanos: self.timed.then_some(stamp),
        })
    }
}

impl BodyReader {
    /// Takes the next part of a body, and returns what it was once that is complete.
    #[inline]
    pub fn feed(&mut self, format: &BodyFormat, part: &[u8]) -> Result<Option<Arrival>> {
        let (start, end) = (self.offset, self.offset + part.len());
        ensure!(
            end <= format.template.len(),
            "a body is longer than its header says"
        );

        let noise = format.noise.start.max(start)..format.noise.end.min(end);
        ensure!(
            noise.is_empty()
                || part[noise.start - start..noise.end - start] == format.template[noise.clone()],
            "a body is corrupt between bytes {} and {}",
            noise.start,
            noise.end
        );
        copy_overlap(part, start, &mut self.marks.head, 0);
        copy_overlap(part, start, &mut self.marks.tail, format.noise.end);

        if end < format.template.len() {
            self.offset = end;
            return Ok(None);
        }
        self.offset = 0;
        format.check_marks(&self.marks).map(Some)
    }
}

/// Copies what two runs of bytes have in common, given the offset at which each starts.
#[inline]
fn copy_overlap<const N: usize>(from: &[u8], from_at: usize, to: &mut [u8; N], to_at: usize) {
    let (start, end) = (from_at.max(to_at), (from_at + from.len()).min(to_at + N));
    if start + N == end {
        // The usual case, in which a constant length saves a call to memcpy.
        to.copy_from_slice(&from[start - from_at..][..N]);
    } else if start < end {
        to[start - to_at..end - to_at].copy_from_slice(&from[start - from_at..end - from_at]);
    }
}

/// One to one, and never zero for zero, so that a blank body does not pass.
fn hash(word: u64) -> u64 {
    (!word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
