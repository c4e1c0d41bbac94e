//! Checkpoints, after which older journal files and unused segments can go.
//!
//! A checkpoint is one journal record that holds every changed row, so it is atomic. The rows are
//! then copied to the index; if a crash interrupts that, recovery reads them from the journal again.

use serde::{Deserialize, Serialize};

use super::{
    INDEX_ROOM_BYTES, Place, Position, Result, RowChanges, RowKey, RowKind, Rows, Store,
    StoreError, StoredPlace, decode, encode,
};

/// The row that says what the other rows reflect. Its key is the lowest, so it is indexed last.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub replay_from: Position,
    /// Whether the rows know exactly which messages had been delivered.
    pub stopped_cleanly: bool,
}

impl Marker {
    pub const KEY: RowKey = RowKey::of(RowKind::Checkpoint, 0);

    pub fn find(rows: &Rows) -> Result<Self> {
        let none = Self {
            replay_from: Position::FIRST,
            stopped_cleanly: false,
        };
        rows.get(&Self::KEY)
            .map_or(Ok(none), |row| decode(&mut &row[..]))
    }

    fn row(&self) -> (RowKey, Option<Vec<u8>>) {
        (Self::KEY, Some(encode(self)))
    }
}

impl Store {
    /// `collect` must add the rows of every queue that changed before it was called, and write
    /// the pages that they name. If it answers that it left some out, the journal is kept.
    /// `finish` runs once a whole checkpoint is on disk.
    pub fn checkpoint(
        &self,
        is_last: bool,
        collect: impl FnOnce(&mut RowChanges) -> Result<bool>,
        finish: impl FnOnce(),
    ) -> Result<()> {
        let mut open = self.open.lock();
        let (index, _) = open.as_mut().ok_or(StoreError::Stopped)?;
        let unused = self.segments.take_unused(true);
        let replay_from = self.journal.next_position();
        let mut rows = RowChanges::from([Marker {
            replay_from,
            stopped_cleanly: is_last,
        }
        .row()]);
        let is_whole = collect(&mut rows)?;
        if !is_whole {
            rows.remove(&Marker::KEY);
        }
        self.segments.sync()?;

        self.write_rows(rows);
        let unindexed = std::mem::take(&mut *self.unindexed.lock());
        self.journal.sync()?;
        let row_bytes: usize = unindexed.values().flatten().map(Vec::len).sum();
        self.reserve
            .make_room(INDEX_ROOM_BYTES + 2 * row_bytes as u64)?;
        index.write(&unindexed)?;

        if !is_whole {
            self.segments.put_back(unused);
            return Ok(());
        }
        finish();
        self.segments.condemn(unused);
        self.journal.recycle_before(replay_from)
    }

    /// Shows some rows as a start would find them. No checkpoint runs meanwhile.
    pub fn with_rows<T>(
        &self,
        is_wanted: impl Fn(&RowKey) -> bool,
        work: impl FnOnce(Rows) -> Result<T>,
    ) -> Result<T> {
        let open = self.open.lock();
        let mut rows = open
            .as_ref()
            .ok_or(StoreError::Stopped)?
            .0
            .read(&is_wanted)?;
        for (key, row) in self
            .unindexed
            .lock()
            .iter()
            .filter(|(key, _)| is_wanted(key))
        {
            match row {
                Some(row) => rows.insert(*key, row.clone()),
                None => rows.remove(key),
            };
        }
        work(rows)
    }

    /// Gives places to pieces of another node's segments. No checkpoint may be about to free them.
    pub fn adopt(&self, pieces: impl Iterator<Item = StoredPlace>) -> Result<Vec<Place>> {
        let _open = self.open.lock();
        pieces.map(|piece| self.segments.adopt(piece)).collect()
    }

    /// Withdraws the mark of a clean stop, which must happen before anything is delivered again.
    pub fn mark_running(&self, recovered: &super::Recovered) -> Result<()> {
        if recovered.stopped_cleanly {
            self.write_rows(
                [Marker {
                    replay_from: recovered.replay_from,
                    stopped_cleanly: false,
                }
                .row()]
                .into(),
            );
            self.journal.sync()?;
        }
        Ok(())
    }
}
