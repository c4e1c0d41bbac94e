//! A record is a list of parts that a crash keeps or loses together.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Result, decode, encode_into, take};
use crate::gather::Gather;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RowKind {
    Checkpoint,
    /// Of Raft.
    Group,
    Entry,
    Definition,
    QueueState,
    LanePages,
    Spool,
    SpoolPages,
}

/// Rows sort so that each comes after those it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RowKey {
    pub kind: RowKind,
    /// Big-endian, so that sled keeps rows in the order in which they are written.
    #[serde(with = "postcard::fixint::be")]
    pub id: u64,
    pub lane: u16,
    pub section: u64,
}

impl RowKey {
    pub const fn of(kind: RowKind, id: u64) -> Self {
        Self {
            kind,
            id,
            lane: 0,
            section: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Head {
    /// Followed by the value, unless the row is deleted.
    Row {
        key: RowKey,
        len: Option<usize>,
    },
    /// Followed by the change and the payload. Without a length, the record's last payload repeats.
    Queue {
        id: u64,
        change_len: usize,
        payload_len: Option<usize>,
    },
    End,
}

pub enum Part<'a> {
    Row {
        key: RowKey,
        value: Option<&'a [u8]>,
    },
    Queue {
        id: u64,
        change: &'a [u8],
        payload: &'a [u8],
    },
}

#[derive(Default)]
pub struct Record {
    bytes: Gather,
    last_payload: Bytes,
    change: Vec<u8>,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push_row(&mut self, key: RowKey, value: Option<&[u8]>) {
        encode_into(
            &Head::Row {
                key,
                len: value.map(<[u8]>::len),
            },
            &mut self.bytes.inline,
        );
        self.bytes
            .inline
            .extend_from_slice(value.unwrap_or_default());
    }

    /// A payload that goes to several queues in a row is stored once.
    pub fn push_change(&mut self, id: u64, change: &impl Serialize, payload: &Bytes) {
        self.change.clear();
        encode_into(change, &mut self.change);
        let repeats = !payload.is_empty() && std::ptr::eq(&payload[..], &self.last_payload[..]);
        let payload_len = (!repeats).then_some(payload.len());
        encode_into(
            &Head::Queue {
                id,
                change_len: self.change.len(),
                payload_len,
            },
            &mut self.bytes.inline,
        );
        self.bytes.inline.extend_from_slice(&self.change);
        if !repeats && !payload.is_empty() {
            self.bytes.push(payload, payload);
            self.last_payload = payload.clone();
        }
    }

    /// As `finish_into`, for a record that goes into a log entry.
    pub fn finish_into_bytes(&mut self, out: &mut Vec<u8>) {
        out.reserve(self.bytes.len() + 1);
        self.bytes
            .pieces()
            .for_each(|piece| out.extend_from_slice(piece));
        encode_into(&Head::End, out);
        self.last_payload = Bytes::new();
        self.bytes.clear();
    }

    /// Ends the record and moves it to `out`, leaving this one empty for reuse.
    pub(super) fn finish_into(&mut self, out: &mut Gather) {
        encode_into(&Head::End, &mut self.bytes.inline);
        self.last_payload = Bytes::new();
        out.append(&mut self.bytes);
    }
}

/// Visits the parts of the record at the front of `bytes`, and advances past it.
pub fn read_record<'a>(
    bytes: &mut &'a [u8],
    mut visit: impl FnMut(Part<'a>) -> Result<()>,
) -> Result<()> {
    let mut last_payload: &[u8] = &[];
    loop {
        match decode(bytes)? {
            Head::Row { key, len } => {
                let value = len.map(|len| take(bytes, len)).transpose()?;
                visit(Part::Row { key, value })?;
            }
            Head::Queue {
                id,
                change_len,
                payload_len,
            } => {
                let change = take(bytes, change_len)?;
                let payload = payload_len.map_or(Ok(last_payload), |len| take(bytes, len))?;
                if !payload.is_empty() {
                    last_payload = payload;
                }
                visit(Part::Queue {
                    id,
                    change,
                    payload,
                })?;
            }
            Head::End => return Ok(()),
        }
    }
}
