//! The journal: every durable change, of all queues, behind one group commit.
//!
//! Invariant: `confirmed <= synced <= written <= appended`. The middle two differ only in a cluster,
//! where a position is held until a majority has its record. After a failed write or sync, `synced` never
//! moves again, so nothing that may be lost is confirmed.

mod commit;
mod files;
mod holds;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::files::{Appender, Files};
use self::holds::Holds;
use self::reader::End;
pub use self::reader::Reader;
use super::{Record, Reserve, Result, Signal, StoreError};
use crate::gather::Gather;

/// How long a record that nobody waits for may stay in memory.
const LINGER: Duration = Duration::from_millis(100);
/// While syncs are asked for this soon after one another, the thread does not sleep between them:
/// waking it takes a good part of what a sync does on a fast disk.
const STAY_AWAKE: Duration = Duration::from_micros(150);
/// This much is written without waiting for anything.
const EAGER_BYTES: usize = 1024 * 1024;
/// Past either of these, publishers wait. The second bounds the replay at start.
const CONGESTED_BYTES: usize = 2 * 1024 * 1024;
const CONGESTED_FILES: usize = 5;

/// The number of a record. The default precedes them all, and counts as synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(u64);

impl Position {
    pub const FIRST: Self = Self(1);
}

/// How long commits have taken to write and sync.
#[derive(Clone, Copy, Default)]
pub struct SyncTimes {
    /// One for each of `BOUNDS_US`, and one for the slower.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub total: Duration,
}

impl SyncTimes {
    pub const BOUNDS_US: [u64; 10] = [
        100, 250, 500, 1000, 2500, 5000, 10_000, 50_000, 250_000, 1_000_000,
    ];

    fn add(&mut self, time: Duration) {
        self.counts
            [Self::BOUNDS_US.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
        self.total += time;
    }
}

pub struct Journal {
    pending: Mutex<Pending>,
    /// Wakes the thread in `run`.
    work: Condvar,
    /// Wakes threads in `sync`.
    progress: Condvar,
    synced: AtomicU64,
    written: AtomicU64,
    /// The highest position that somebody waits for. It changes under the lock of `pending`.
    wanted: AtomicU64,
    congested: AtomicBool,
    relief: Arc<Notify>,
    files: Files,
    appender: Mutex<Appender>,
    /// Raised when a checkpoint or a spare file may be needed.
    pub upkeep: Signal,
}

#[derive(Default)]
struct Pending {
    records: Gather,
    appended: Position,

    holds: Holds,
    wakers: Vec<(Position, Waker)>,
    /// These wait for this node's disk alone.
    write_wakers: Vec<(Position, Waker)>,
    /// Of the commit that is under way.
    started: Option<Instant>,
    sync_times: SyncTimes,
    /// The thread sleeps without a timeout.
    dormant: bool,
    closing: bool,
    stopped: bool,
}

impl Journal {
    pub(super) fn resume(
        reader: &Reader,
        end: End,
        file_bytes: u64,
        relief: Arc<Notify>,
        reserve: Arc<Reserve>,
    ) -> Result<Arc<Self>> {
        reader.check_nothing_follows(&end)?;
        let appended = Position(end.next.0 - 1);
        let (files, appender) = Files::resume(reader, end, file_bytes, reserve)?;
        Ok(Arc::new(Self {
            pending: Mutex::new(Pending {
                appended,
                ..Pending::default()
            }),
            work: Condvar::new(),
            progress: Condvar::new(),
            synced: AtomicU64::new(appended.0),
            written: AtomicU64::new(appended.0),
            wanted: AtomicU64::new(0),
            congested: AtomicBool::new(false),
            relief,
            files,
            appender: Mutex::new(appender),
            upkeep: Signal::default(),
        }))
    }

    /// Takes the contents of `record`, which reach the disk soon even if nobody waits for them.
    pub fn append(&self, record: &mut Record) -> Position {
        self.append_to(&mut self.pending.lock(), record)
    }

    fn append_to(&self, pending: &mut Pending, record: &mut Record) -> Position {
        record.finish_into(&mut pending.records);
        pending.appended.0 += 1;
        let bytes = pending.records.len();
        if bytes > CONGESTED_BYTES {
            self.congested.store(true, Ordering::Relaxed);
        }
        if std::mem::take(&mut pending.dormant) || bytes >= EAGER_BYTES {
            self.work.notify_one();
        }
        pending.appended
    }

    pub fn synced(&self) -> Position {
        Position(self.synced.load(Ordering::Acquire))
    }

    fn written(&self) -> Position {
        Position(self.written.load(Ordering::Acquire))
    }

    pub fn sync_under_way_for(&self) -> Duration {
        self.pending
            .lock()
            .started
            .map_or(Duration::ZERO, |started| started.elapsed())
    }

    /// Waits until a position is synced.
    pub async fn reach(&self, position: Position) {
        std::future::poll_fn(|context| {
            if position <= self.synced() {
                return Poll::Ready(());
            }
            self.wake_when_synced(position, position, context.waker());
            Poll::Pending
        })
        .await
    }

    pub fn sync_times(&self) -> SyncTimes {
        self.pending.lock().sync_times
    }

    pub fn appended(&self) -> Position {
        self.pending.lock().appended
    }

    pub fn next_position(&self) -> Position {
        Position(self.appended().0 + 1)
    }

    /// Asks for a sync up to `last`, and wakes `waker` once `first` is synced.
    pub fn wake_when_synced(&self, first: Position, last: Position, waker: &Waker) {
        let mut pending = self.pending.lock();
        let is_asked = self.want(&pending, last);
        if first <= self.synced() {
            waker.wake_by_ref();
        } else {
            pending.wakers.push((first, waker.clone()));
        }
        drop(pending);
        if is_asked {
            self.work.notify_one();
        }
    }

    pub fn request_sync(&self, position: Position) {
        if self.want(&self.pending.lock(), position) {
            self.work.notify_one();
        }
    }

    /// A position that is held is covered by the sync of its log entry, which is still to come.
    fn want(&self, pending: &Pending, position: Position) -> bool {
        let is_asked = !pending.holds.has(position);
        if is_asked {
            self.wanted.fetch_max(position.0, Ordering::Relaxed);
        }
        is_asked
    }

    /// Blocks until all that has been appended is on this node's disk.
    pub fn sync(&self) -> Result<()> {
        let mut pending = self.pending.lock();
        let position = pending.appended;
        self.wanted.fetch_max(position.0, Ordering::Relaxed);
        self.work.notify_one();
        self.progress.wait_while(&mut pending, |pending| {
            self.written() < position && !pending.stopped
        });
        if self.written() < position {
            Err(StoreError::Stopped)
        } else {
            Ok(())
        }
    }

    pub(super) fn is_congested(&self) -> bool {
        self.congested.load(Ordering::Relaxed)
    }

    /// Whether a checkpoint would free a file.
    pub fn needs_checkpoint(&self) -> bool {
        self.files.live_count() > 1
    }

    pub(super) fn prepare_spare(&self) -> Result<()> {
        self.files.prepare_spare()
    }

    pub(super) fn recycle_before(&self, position: Position) -> Result<()> {
        self.files.recycle_before(position)?;
        self.update_congestion(&self.pending.lock());
        Ok(())
    }

    /// Makes `run` write what is left and return.
    pub fn close(&self) {
        self.pending.lock().closing = true;
        self.work.notify_one();
    }

    /// Writes and syncs commits until closed. It needs a thread of its own.
    pub fn run(&self) -> Result<()> {
        let result = self.commit_until_closed();
        self.pending.lock().stopped = true;
        self.progress.notify_all();
        result
    }

    fn commit_until_closed(&self) -> Result<()> {
        let mut appender = self.appender.lock();
        let (mut records, mut woken) = (Gather::default(), Vec::new());
        let mut last_pause = Duration::MAX;
        loop {
            let idle_since = Instant::now();
            while last_pause < STAY_AWAKE && !self.is_wanted() && idle_since.elapsed() < STAY_AWAKE
            {
                std::thread::yield_now();
            }
            let mut pending = self.pending.lock();
            self.wait_for_work(&mut pending);
            last_pause = idle_since.elapsed();
            if pending.records.is_empty() {
                return Ok(());
            }
            std::mem::swap(&mut records, &mut pending.records);
            let (last, started) = (pending.appended, Instant::now());
            pending.started = Some(started);
            self.update_congestion(&pending);
            drop(pending);

            if self
                .files
                .commit(&mut appender, Position(self.written().0 + 1), &records)?
            {
                self.upkeep.raise();
            }
            let mut pending = self.pending.lock();
            self.written.store(last.0, Ordering::Release);
            pending.started = None;
            pending.sync_times.add(started.elapsed());
            woken.extend(
                pending
                    .write_wakers
                    .extract_if(.., |(position, _)| *position <= last),
            );
            self.advance_synced(&mut pending, &mut woken);
            drop(pending);
            self.progress.notify_all();
            woken.drain(..).for_each(|(_, waker)| waker.wake());
            records.clear();
            records.inline.shrink_to(2 * EAGER_BYTES);
        }
    }

    fn is_wanted(&self) -> bool {
        Position(self.wanted.load(Ordering::Relaxed)) > self.written()
    }

    /// Returns when there are records to write, or with none when closing.
    fn wait_for_work(&self, pending: &mut MutexGuard<Pending>) {
        loop {
            let can_wait = |pending: &mut Pending| {
                !self.is_wanted() && pending.records.len() < EAGER_BYTES && !pending.closing
            };
            self.work.wait_while_for(pending, can_wait, LINGER);
            if !pending.records.is_empty() || pending.closing {
                return;
            }
            pending.dormant = true;
            self.work
                .wait_while(pending, |pending| pending.dormant && !pending.closing);
        }
    }

    fn update_congestion(&self, pending: &Pending) {
        let congested = pending.records.len() > CONGESTED_BYTES
            || pending.holds.is_full()
            || self.files.live_count() > CONGESTED_FILES;
        if self.congested.swap(congested, Ordering::Relaxed) && !congested {
            self.relief.notify_waiters();
        }
    }
}
