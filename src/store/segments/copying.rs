//! Copies pieces of segments from one node to the same places on another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fs_err::os::unix::fs::FileExt;

use super::{Place, Segment, Segments, StoredPlace};
use crate::store::Result;
use crate::store::directory::{numbered_path, private_file};

impl Place {
    /// They need not be whole pages.
    pub fn pieces(&self, most_bytes: u32) -> impl Iterator<Item = Self> {
        (0..self.len)
            .step_by(most_bytes as usize)
            .map(move |start| Self {
                segment: self.segment.clone(),
                offset: self.offset + start,
                len: most_bytes.min(self.len - start),
            })
    }
}

impl Segments {
    /// From now on, new segments get ids that no other node or start gives out.
    pub fn use_unique_ids(&self) {
        self.tail.lock().next_id = fastrand::u64(1 << 40..1 << 63);
    }

    pub fn read_raw(&self, place: &Place) -> Result<Vec<u8>> {
        let mut bytes = vec![0; place.len()];
        self.file(place.segment.id)?
            .read_exact_at(&mut bytes, place.offset.into())?;
        Ok(bytes)
    }

    pub fn write_raw(&self, place: &Place, bytes: &[u8]) -> Result<()> {
        self.reserve.make_room(bytes.len() as u64)?;
        let file = private_file().open(numbered_path(&self.folder, place.segment.id))?;
        file.write_all_at(bytes, place.offset.into())?;
        self.note_unsynced(place.segment.id);
        Ok(())
    }

    fn note_unsynced(&self, id: u64) {
        let unsynced = &mut self.tail.lock().unsynced;
        if !unsynced.contains(&id) {
            unsynced.push(id);
        }
    }

    /// The segment may be unknown, in use, or one that was about to be deleted.
    pub(in crate::store) fn adopt(&self, piece: StoredPlace) -> Result<Place> {
        let id = piece.segment;
        self.seal(|open| open == id);
        self.condemned.lock().retain(|condemned| *condemned != id);
        private_file().open(numbered_path(&self.folder, id))?;
        self.note_unsynced(id);
        let new = || {
            Arc::new(Segment {
                id,
                durable: true,
                written: 0.into(),
            })
        };
        let segment = self.all.lock().entry(id).or_insert_with(new).clone();
        segment.written.fetch_max(
            u64::from(piece.offset) + u64::from(piece.len),
            Ordering::Release,
        );
        self.resolve(piece)
    }
}
