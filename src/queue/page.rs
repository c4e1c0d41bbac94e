//! A page: the blocks of one lane that are written to a segment, and read back, together.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockHead};
use crate::gather::Gather;
use crate::store::{self, Place, Segments};

/// Each page costs about 130 bytes of memory, and any of its messages a read of all of it.
pub const PAGE_BYTES: usize = 512 * 1024;
/// Bounds the bitmap of a page's removed messages.
pub const PAGE_SEQS: u64 = 32 * 1024;

/// Starts every page, so that segments describe themselves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Owner {
    Lane { queue: u64, lane: u16 },
    Timetable { queue: u64 },
    Keys { queue: u64 },
    Line { queue: u64, key: u64 },
}

impl Owner {
    pub fn start_page(self) -> Gather {
        let mut page = Gather::default();
        store::encode_into(&self, &mut page.inline);
        page
    }

    /// What follows the owner in a page.
    pub fn skip(page: &Bytes) -> store::Result<&[u8]> {
        let mut rest = &page[..];
        store::decode::<Self>(&mut rest)?;
        Ok(rest)
    }
}

/// Returns the page and the number of messages in it.
pub fn encode<'a>(owner: Owner, blocks: impl IntoIterator<Item = &'a Block>) -> (Gather, u32) {
    let (mut page, mut held) = (owner.start_page(), 0);
    for block in blocks {
        append(&mut page, block);
        held += block.head.count;
    }
    (page, held)
}

pub fn append(page: &mut Gather, block: &Block) {
    store::encode_into(&(block.head, block.data.len()), &mut page.inline);
    page.push(&block.data, &block.data);
}

pub fn decode(page: &Bytes) -> store::Result<Vec<Block>> {
    let (mut rest, mut blocks) = (Owner::skip(page)?, Vec::new());
    while !rest.is_empty() {
        let (head, len): (BlockHead, usize) = store::decode(&mut rest)?;
        blocks.push(Block {
            head,
            data: page.slice_ref(store::take(&mut rest, len)?),
        });
    }
    Ok(blocks)
}

/// A page that a queue needs in order to go on.
pub struct Load {
    pub(super) owner: Owner,
    pub(super) place: Place,
}

impl Load {
    /// This blocks on the disk.
    pub fn read(&self, segments: &Segments) -> store::Result<Bytes> {
        segments.read(&self.place)
    }
}
