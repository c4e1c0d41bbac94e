//! The rows as of the last checkpoint, in sled.
//!
//! sled 0.34 survives a power cut only with one writer, small batches and an `fdatasync` after
//! each, and never syncs a leaf that outgrows 128 KiB. It can also lose rows to a flipped bit
//! without noticing. Hence the limits here, and a checksum of our own over all rows.

use std::ops::Bound;
use std::path::Path;
use std::time::{Duration, Instant};

use fs_err::File;

use super::directory::sync_path;

use super::{Result, RowChanges, RowKey, Rows, StoreError, checksum, decode, encode};

/// A longer row is stored in pieces.
const PIECE_BYTES: usize = 4000;
const BATCH_ROWS: usize = 499;
const BATCH_BYTES: usize = 256 * 1024;
const CACHE_BYTES: u64 = 256 * 1024;
const CHECKSUM_KEY: &[u8] = b"";
/// sled's own threads may hold its lock for a moment after the last handle is dropped.
const REOPEN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Index {
    db: sled::Db,
    file: File,
    /// The sum of the checksums of all pieces, stored with every batch.
    sum: u64,
    batch: sled::Batch,
    batch_rows: usize,
    batch_bytes: usize,
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::Index(error.to_string())
    }
}

impl Index {
    pub fn open(path: &Path) -> Result<(Self, Rows)> {
        clear_unfinished_start(path)?;
        let db = open_sled(path)?;
        let file = File::open(path.join("db"))?;
        file.sync_data()?;
        sync_path(&path.join("conf"))?;
        sync_path(path)?;

        let (mut rows, mut sum, mut stored_sum) = (Rows::new(), 0u64, 0u64);
        for entry in db.iter() {
            let (key, piece) = entry?;
            if key == CHECKSUM_KEY {
                stored_sum = decode(&mut &piece[..])?;
                continue;
            }
            sum = sum.wrapping_add(piece_checksum(&key, &piece));
            rows.entry(decode(&mut &key[..])?)
                .or_default()
                .extend_from_slice(&piece);
        }
        if sum != stored_sum {
            return Err(StoreError::damaged(
                path,
                "its rows do not match their checksum",
            ));
        }
        Ok((
            Self {
                db,
                file,
                sum,
                batch: sled::Batch::default(),
                batch_rows: 0,
                batch_bytes: 0,
            },
            rows,
        ))
    }

    pub fn read(&self, is_wanted: impl Fn(&RowKey) -> bool) -> Result<Rows> {
        let mut rows = Rows::new();
        for entry in self
            .db
            .range::<&[u8], _>((Bound::Excluded(CHECKSUM_KEY), Bound::Unbounded))
        {
            let (key, piece) = entry?;
            if let Some(row) = Some(decode(&mut &key[..])?).filter(&is_wanted) {
                rows.entry(row).or_default().extend_from_slice(&piece);
            }
        }
        Ok(rows)
    }

    /// Writes and syncs the rows, last key first. A crash may leave only some of them written.
    pub fn write(&mut self, rows: &RowChanges) -> Result<()> {
        for (row, value) in rows.iter().rev() {
            let prefix = encode(row);
            let mut old = self
                .db
                .scan_prefix(&prefix)
                .collect::<sled::Result<std::collections::BTreeMap<_, _>>>()?;
            for (number, piece) in
                (0u32..).zip(value.iter().flat_map(|value| value.chunks(PIECE_BYTES)))
            {
                let key = [&prefix[..], &number.to_be_bytes()].concat();
                let before = old.remove(&key[..]);
                self.replace(&key, before.as_deref(), Some(piece))?;
            }
            for (key, before) in old {
                self.replace(&key, Some(&before), None)?;
            }
        }
        self.commit()
    }

    fn replace(&mut self, key: &[u8], before: Option<&[u8]>, after: Option<&[u8]>) -> Result<()> {
        if before == after {
            return Ok(());
        }
        let checksum_of =
            |piece: Option<&[u8]>| piece.map_or(0, |piece| piece_checksum(key, piece));
        self.sum = self
            .sum
            .wrapping_sub(checksum_of(before))
            .wrapping_add(checksum_of(after));
        match after {
            Some(piece) => self.batch.insert(key, piece),
            None => self.batch.remove(key),
        }
        self.batch_rows += 1;
        self.batch_bytes += after.map_or(0, <[u8]>::len);
        if self.batch_rows == BATCH_ROWS || self.batch_bytes >= BATCH_BYTES {
            self.commit()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.batch.insert(CHECKSUM_KEY, encode(&self.sum));
        (self.batch_rows, self.batch_bytes) = (0, 0);
        self.db.apply_batch(std::mem::take(&mut self.batch))?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }
}

/// sled writes files as it opens, and cannot open again if it was killed meanwhile.
fn clear_unfinished_start(path: &Path) -> Result<()> {
    let has_data = path.join("db").try_exists()?;
    if has_data {
        // The snapshot that sled is about to sync must not describe writes that a power cut can undo.
        sync_path(&path.join("db"))?;
    }
    for entry in fs_err::read_dir(path)? {
        let file = entry?.path();
        if file.extension() == Some("generating".as_ref()) || (file.ends_with("conf") && !has_data)
        {
            fs_err::remove_file(file)?;
        }
    }
    Ok(())
}

fn open_sled(path: &Path) -> Result<sled::Db> {
    let config = sled::Config::new()
        .path(path)
        .flush_every_ms(None)
        .cache_capacity(CACHE_BYTES);
    let give_up = Instant::now() + REOPEN_PATIENCE;
    loop {
        match config.open() {
            Err(sled::Error::Io(error))
                if error.to_string().contains("lock") && Instant::now() < give_up =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            opened => return opened.map_err(|error| StoreError::damaged(path, error.to_string())),
        }
    }
}

fn piece_checksum(key: &[u8], piece: &[u8]) -> u64 {
    checksum([key, piece]).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::RowKind;

    fn key(id: u64) -> RowKey {
        RowKey::of(RowKind::Definition, id)
    }

    #[test]
    fn long_rows_shrink_and_come_back_whole_without_blob_files() {
        let folder = tempfile::tempdir().unwrap();
        let (mut index, _) = Index::open(folder.path()).unwrap();
        let long: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
        index
            .write(&(1..4).map(|id| (key(id), Some(long.clone()))).collect())
            .unwrap();
        index
            .write(&[(key(1), None), (key(2), Some(vec![1]))].into())
            .unwrap();
        drop(index);
        let (_, rows) = Index::open(folder.path()).unwrap();
        assert!(rows == Rows::from([(key(2), vec![1]), (key(3), long)]));
        assert_eq!(
            std::fs::read_dir(folder.path().join("blobs"))
                .unwrap()
                .count(),
            0
        );
    }

    #[test]
    fn files_from_a_start_that_was_killed_do_not_stop_the_next() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("conf"), "segment_size: 52").unwrap();
        let (mut index, _) = Index::open(folder.path()).unwrap();
        index.write(&[(key(1), Some(vec![1]))].into()).unwrap();
        drop(index);
        std::fs::write(folder.path().join("snap.7FFFFFFFFFFFFFFF.generating"), "").unwrap();
        let (_, rows) = Index::open(folder.path()).unwrap();
        assert_eq!(rows, Rows::from([(key(1), vec![1])]));
    }

    #[test]
    fn a_lost_row_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (mut index, _) = Index::open(folder.path()).unwrap();
        index
            .write(&[(key(1), Some(vec![1])), (key(2), Some(vec![2]))].into())
            .unwrap();
        index.db.pop_max().unwrap();
        index.db.flush().unwrap();
        drop(index);
        assert!(matches!(
            Index::open(folder.path()),
            Err(StoreError::Damaged { .. })
        ));
    }
}
