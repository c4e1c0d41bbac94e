//! Reads a lot, and picks out its matches.

use std::collections::VecDeque;
use std::ops::Range;

use object_store::path::Path;

use super::Search;
use super::lots::{Content, Lot};
use crate::archive::format::{Checked, Extent, Head};
use crate::archive::heads::named;
use crate::archive::{ArchiveError, Found, MessageId, Result, records};
use crate::queue::{Message, Piece};

/// Twice the largest message.
const MOST_CHUNK_BYTES: u64 = 1 << 30;
const UNREADABLE: &str = "a chunk does not hold what its head says";

pub struct Loaded {
    records: Vec<u8>,
    key_header: Option<Box<[u8]>>,
    /// Each with where its record starts.
    matches: VecDeque<(MessageId, usize)>,
}

impl Loaded {
    pub fn next_id(&self) -> Option<MessageId> {
        self.matches.front().map(|(id, _)| *id)
    }

    pub fn take(&mut self) -> Option<Found<'_>> {
        let (id, start) = self.matches.pop_front()?;
        let (_, message, properties) = records::read(&mut &self.records[start..])?;
        let key = records::key_of(&properties, self.key_header.as_deref());
        Some(Found { id, message, key })
    }

    pub fn extent(&self) -> Option<Extent> {
        Some(Extent {
            count: self.matches.len() as u64,
            first_time: self.next_id()?.time,
            last_time: self.matches.back()?.0.time,
            ..Extent::default()
        })
    }
}

impl Search<'_> {
    /// Nothing if it is damaged.
    pub(super) async fn load(&self, lot: &Lot<'_>) -> Result<Option<Loaded>> {
        match &lot.content {
            Content::Unopened => Ok(None),
            Content::Piece(piece, unsent) => {
                let key_header = &unsent.progress.settings.key_header;
                let loaded = self.sift(lot, self.read_piece(piece)?, key_header, 0..0);
                Ok(Some(loaded.expect("they were just written")))
            }
            Content::Chunk {
                folder,
                number,
                head,
                chunk,
            } => {
                let (path, unsent) = (folder.object(*number), self.unsent_seqs(lot.series));
                let records = self.read_chunk(&path, head, *chunk).await;
                let sift = |records| self.sift(lot, records, &head.key_header, unsent);
                match records.and_then(|records| named(&path, sift(records))) {
                    Ok(loaded) => Ok(Some(loaded)),
                    Err(error) => self.lose(folder, *number, error).await.map(|()| None),
                }
            }
        }
    }

    fn read_piece(&self, piece: &Piece) -> Result<Vec<u8>> {
        let (mut out, mut time) = (Vec::with_capacity(piece.bytes), *piece.entered.start());
        for (entered, messages) in piece.read(self.segments)? {
            for (message, _) in Message::each(&messages) {
                let before = std::mem::replace(&mut time, entered);
                records::write(&message, entered - before, &mut out);
            }
        }
        Ok(out)
    }

    async fn read_chunk(&self, path: &Path, head: &Head, chunk: usize) -> Result<Vec<u8>> {
        let bytes = self.archive.bucket.get_range(path, head.chunk_range(chunk));
        let bytes = bytes.await?;
        named(path, head.chunks[chunk].check(&bytes))?;
        let raw_bytes = head.extents[chunk].raw_bytes.min(MOST_CHUNK_BYTES);
        zstd::bulk::decompress(&bytes, raw_bytes as usize)
            .map_err(|_| ArchiveError::Damaged(path.clone(), UNREADABLE))
    }

    fn sift(
        &self,
        lot: &Lot,
        records: Vec<u8>,
        key_header: &Option<Box<[u8]>>,
        skipped: Range<u64>,
    ) -> Checked<Loaded> {
        let (mut rest, mut id, mut matches) = (&records[..], lot.ids().start, VecDeque::new());
        for seq in lot.extent.seqs() {
            let start = records.len() - rest.len();
            let (elapsed_ms, _, properties) = records::read(&mut rest).ok_or(UNREADABLE)?;
            (id.time, id.seq) = (id.time.saturating_add(elapsed_ms), seq);
            if !skipped.contains(&seq)
                && self.filter.matches(id, &properties, key_header.as_deref())
            {
                matches.push_back((id, start));
            }
        }
        if !rest.is_empty() || id.time > lot.extent.last_time {
            return Err(UNREADABLE);
        }
        Ok(Loaded {
            records,
            key_header: key_header.clone(),
            matches,
        })
    }
}
