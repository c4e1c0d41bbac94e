//! The data directory: a journal in front of an index of rows, and segments of message pages.
//!
//! The store knows nothing of queues but their ids. `docs/storage.md` describes the formats.

mod checkpoint;
mod directory;
mod index;
mod journal;
mod memory;
mod record;
mod reserve;
mod segments;
mod signal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::checkpoint::Marker;
use self::directory::Directory;
use self::index::Index;
pub use self::journal::{Journal, Position, SyncTimes};
pub use self::memory::{Charge, Memory};

pub use self::record::{Part, Record, RowKey, RowKind, read_record};
use self::reserve::Reserve;
pub use self::segments::{Place, SegmentId, SegmentWriter, Segments, StoredPlace};
pub use self::signal::Signal;

/// sled grows by a few segments of its own at a time.
const INDEX_ROOM_BYTES: u64 = 2 * 1024 * 1024;
/// Room for the pages that one queue keeps.
const LEAST_CACHE_BYTES: usize = 3 * 1024 * 1024;

/// Why the data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The operating system refused a read, a write or a sync.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Another broker holds the lock.
    #[error("the data directory {0:?} is in use by another broker")]
    Locked(PathBuf),
    /// Started alone, a node of a cluster would serve what the others know to be out of date.
    #[error("the data directory {0:?} is that of a cluster's node, and needs the cluster's flags")]
    Clustered(PathBuf),
    /// The directory was written by a later version.
    #[error(
        "{path:?} names storage format {found:?}, but this version reads format {}",
        directory::FORMAT
    )]
    Format {
        /// The file that holds the version.
        path: PathBuf,
        /// What it says.
        found: String,
    },
    /// Something that was synced is missing or does not match its checksum.
    #[error("{path:?} is damaged: {detail}")]
    Damaged {
        /// The file or directory.
        path: PathBuf,
        /// What is wrong with it.
        detail: String,
    },
    /// The index refused an operation.
    #[error("the index failed: {0}")]
    Index(String),
    /// Intact bytes do not hold what they should.
    #[error("stored data cannot be decoded: {0}")]
    Undecodable(String),
    /// An earlier failure stopped the journal.
    #[error("the journal has stopped")]
    Stopped,
}

impl StoreError {
    fn damaged(path: impl Into<PathBuf>, detail: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.into(),
            detail: detail.into(),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;
pub type Rows = BTreeMap<RowKey, Vec<u8>>;
/// New values of rows; `None` deletes.
pub type RowChanges = BTreeMap<RowKey, Option<Vec<u8>>>;

pub struct Store {
    pub journal: Arc<Journal>,
    pub segments: Segments,
    /// Random, and made with the data directory.
    pub salt: u64,
    /// For messages that are not in a segment yet. Publishers wait while it is full.
    pub memory: Arc<Memory>,
    /// The same, for messages that consumers are about to take. It is larger, as they mostly go soon.
    pub transit: Arc<Memory>,
    /// For pages that were read back. Further reads wait while it is full.
    pub cache: Arc<Memory>,
    /// Raised when one of them is tight.
    pub pressure: Arc<Signal>,
    reserve: Arc<Reserve>,
    /// Wakes those who wait in `room`.
    relief: Arc<Notify>,
    /// Rows that are in the journal but not yet in the index.
    unindexed: Mutex<RowChanges>,
    open: Mutex<Option<(Index, Directory)>>,
}

/// What `Store::open` found: the last checkpoint, with every later change of a row.
pub struct Recovered {
    pub rows: Rows,
    pub stopped_cleanly: bool,
    replay_from: Position,
    journal: journal::Reader,
}

impl Recovered {
    /// Visits the changes to queues since the checkpoint: position, queue id, change and payload.
    pub fn replay(
        &self,
        mut visit: impl FnMut(Position, u64, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.journal
            .read(self.replay_from, |position, part| match part {
                Part::Queue {
                    id,
                    change,
                    payload,
                } => visit(position, id, change, payload),
                Part::Row { .. } => Ok(()),
            })?;
        Ok(())
    }
}

impl Store {
    pub fn open(
        path: &Path,
        journal_file_bytes: u64,
        memory_bytes: usize,
    ) -> Result<(Self, Recovered)> {
        let directory = Directory::open(path)?;
        let reserve = Arc::new(Reserve::new(path.into(), journal_file_bytes / 2));
        reserve.make_room(INDEX_ROOM_BYTES)?;
        let (index, mut rows) = Index::open(&directory.index())?;
        let indexed = Marker::find(&rows)?;
        let salt = directory.salt;
        let reader = journal::Reader::open(directory.journal(), directory.salt)?;
        let mut unindexed = RowChanges::new();
        let end = reader.read(indexed.replay_from, |_, part| {
            if let Part::Row { key, value } = part {
                match value {
                    Some(value) => rows.insert(key, value.to_vec()),
                    None => rows.remove(&key),
                };
                unindexed.insert(key, value.map(<[u8]>::to_vec));
            }
            Ok(())
        })?;
        let marker = Marker::find(&rows)?;
        if rows.remove(&Marker::KEY).is_some() && end.next <= marker.replay_from {
            return Err(StoreError::damaged(
                directory.journal(),
                "the last checkpoint's record is missing",
            ));
        }

        let (relief, pressure) = (Arc::new(Notify::new()), Arc::<Signal>::default());
        let budget =
            |tight, full| Arc::new(Memory::new(tight, full, pressure.clone(), relief.clone()));
        let cache_bytes = (memory_bytes / 2).max(LEAST_CACHE_BYTES);
        let store = Self {
            journal: Journal::resume(
                &reader,
                end,
                journal_file_bytes,
                relief.clone(),
                reserve.clone(),
            )?,
            segments: Segments::open(directory.segments(), journal_file_bytes, reserve.clone())?,
            reserve,
            salt,
            memory: budget(memory_bytes / 2, memory_bytes),
            transit: budget(5 * memory_bytes, 7 * memory_bytes),
            cache: budget(cache_bytes, 2 * cache_bytes),
            pressure,
            relief,
            unindexed: Mutex::new(unindexed),
            open: Mutex::new(Some((index, directory))),
        };
        let Marker {
            replay_from,
            stopped_cleanly,
        } = marker;
        Ok((
            store,
            Recovered {
                rows,
                stopped_cleanly,
                replay_from,
                journal: reader,
            },
        ))
    }

    /// Journals `rows` as one record. They reach the index at the next checkpoint.
    pub fn write_rows(&self, rows: RowChanges) -> Position {
        let mut record = Record::default();
        for (key, value) in &rows {
            record.push_row(*key, value.as_deref());
        }
        // Held across the append, so that a checkpoint sees every row that precedes its position.
        let mut unindexed = self.unindexed.lock();
        unindexed.extend(rows);
        self.journal.append(&mut record)
    }

    /// Whether the disk has fallen so far behind that no more messages should be taken in.
    pub fn is_congested(&self) -> bool {
        self.memory.is_full() || self.transit.is_full() || self.journal.is_congested()
    }

    /// Waits until the store is not congested.
    pub async fn room(&self) {
        self.wait_while(|| self.is_congested()).await;
    }

    pub async fn room_in_memory(&self) {
        self.wait_while(|| self.memory.is_full() || self.transit.is_full())
            .await;
    }

    pub async fn room_for_page(&self) {
        self.wait_while(|| self.cache.is_full()).await;
    }

    async fn wait_while(&self, is_full: impl Fn() -> bool) {
        loop {
            let relieved = self.relief.notified();
            if !is_full() {
                return;
            }
            relieved.await;
        }
    }

    pub fn free_disk_bytes(&self) -> Result<u64> {
        Ok(self.reserve.free_bytes()?)
    }

    /// Holds as much disk space ready as the load calls for.
    pub fn prepare_space(&self) -> Result<()> {
        self.reserve.refill()?;
        self.journal.prepare_spare()
    }

    /// Releases the data directory. The journal's thread must have ended.
    pub fn close(&self) {
        self.open.lock().take();
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(value, &mut out);
    out
}

pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("writing to memory does not fail");
}

/// Decodes a value from the front of `bytes` and advances past it.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes)
        .map_err(|error| StoreError::Undecodable(error.to_string()))?;
    *bytes = rest;
    Ok(value)
}

/// Splits `len` bytes off the front of `bytes`.
pub fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes
        .split_off(..len)
        .ok_or_else(|| StoreError::Undecodable("it is cut short".into()))
}

/// CRC-32C.
pub fn checksum<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    pieces.into_iter().for_each(|piece| digest.update(piece));
    digest.finalize() as u32
}
