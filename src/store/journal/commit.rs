//! A commit: the records that one `fdatasync` covers, on a block boundary, behind a header.

use bytes::{Buf, BufMut};

use super::Position;
use crate::store::checksum;

/// Commits never share a block, so a torn write cannot harm one that was synced.
pub const BLOCK_BYTES: usize = 4096;
pub const HEADER_BYTES: usize = 24;

#[derive(Clone, Copy)]
pub struct Header {
    /// Of the first record. Leftovers in a recycled file have lower positions.
    pub first: Position,
    pub len: u64,
    pub checksum: u32,
}

impl Header {
    pub fn encode(&self, salt: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let (fields, own_checksum) = bytes.split_at_mut(HEADER_BYTES - 4);
        let mut out = &mut *fields;
        out.put_u64_le(self.first.0);
        out.put_u64_le(self.len);
        out.put_u32_le(self.checksum);
        own_checksum.copy_from_slice(&checksum([&salt.to_le_bytes()[..], fields]).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], salt: u64) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES)?;
        let mut fields = bytes;
        let header = Self {
            first: Position(fields.get_u64_le()),
            len: fields.get_u64_le(),
            checksum: fields.get_u32_le(),
        };
        (header.len > 0 && header.encode(salt) == bytes).then_some(header)
    }

    /// The room that the commit takes in its file.
    pub fn padded_len(&self) -> u64 {
        (HEADER_BYTES as u64 + self.len).next_multiple_of(BLOCK_BYTES as u64)
    }
}
