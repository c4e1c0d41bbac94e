//! Connects queues to the archive: uploads their spools, searches both, and replays.
//!
//! All of it runs on threads of its own, at a low priority, and takes nothing that a publisher
//! needs. A broker without an archive has none of it.

mod haste;
mod remnants;
pub(super) mod replay;

mod upkeep;
mod uploader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

pub(super) use self::remnants::Remnants;
pub use self::replay::Replay;

use super::node::Roster;
use super::workers::give_way;
use super::{Node, Queue};
use crate::archive::{Archive, ArchiveError, Filter, Search, Unsent};
use crate::arguments::QueueSettings;
use crate::catalog::Id;
use crate::clock::Millis;
use crate::config::ArchiveConfig;
use crate::queue::Series;

/// The bytes of messages that all uploads together work on.
const UPLOAD_ROOM_BYTES: usize = 64 << 20;
/// Between two tries of a store that fails.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const BLOCKING_THREADS: usize = 32;
const CONCURRENT_SEARCHES: usize = 16;

pub struct Archiver {
    pub archive: Archive,
    /// Since the start, and as stored.
    pub uploaded_messages: AtomicU64,
    pub uploaded_bytes: AtomicU64,
    /// Limits those that callers of the API wait for.
    pub searches: Semaphore,
    /// The queues, deleted ones too, that have an uploader.
    busy: Roster,
    /// The last error of each task whose last try failed.
    failures: Mutex<BTreeMap<Task, String>>,
    room: Semaphore,
    uploaders: TaskTracker,
    /// Cancelled at a clean stop: from then on no message waits for an object to fill.
    flushing: CancellationToken,
    /// Series that may need a summary, with how many objects each has.
    unsummarised: Mutex<HashMap<u64, (Series, u64)>>,
    wake_summariser: Notify,
    runtime: Handle,
    threads: Option<Runtime>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Upload(Id),
    Sweep,
}

/// What one spool holds.
pub struct Pending {
    pub series: Series,
    pub messages: u64,
    pub bytes: u64,
    pub oldest: Option<Millis>,
}

impl Archiver {
    pub(super) fn new(config: &ArchiveConfig) -> std::io::Result<Option<Self>> {
        let Some(archive) = Archive::new(config) else {
            return Ok(None);
        };
        let threads = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name("archive")
            .on_thread_start(give_way)
            .enable_all()
            .build()?;
        Ok(Some(Self {
            archive,
            uploaded_messages: AtomicU64::new(0),
            uploaded_bytes: AtomicU64::new(0),
            searches: Semaphore::new(CONCURRENT_SEARCHES),
            busy: Roster::default(),
            failures: Mutex::default(),
            room: Semaphore::new(UPLOAD_ROOM_BYTES),
            uploaders: TaskTracker::new(),
            flushing: CancellationToken::new(),
            unsummarised: Mutex::default(),
            wake_summariser: Notify::new(),
            runtime: threads.handle().clone(),
            threads: Some(threads),
        }))
    }

    /// Why the store is failing, if it is.
    pub fn failure(&self) -> Option<String> {
        self.failures.lock().values().next().cloned()
    }

    /// Logs the start and the end of an outage.
    fn report(&self, task: Task, error: Option<&ArchiveError>) {
        let mut failures = self.failures.lock();
        let was_well = failures.is_empty();
        match error {
            Some(error) => failures.insert(task, error.to_string()),
            None => failures.remove(&task),
        };
        match (was_well, error) {
            (true, Some(error)) => {
                warn!("the archive fails, so history waits on this disk: {error}")
            }
            (false, None) if failures.is_empty() => info!("the archive works again"),
            _ => {}
        }
    }

    /// They include all whose spools have work.
    fn candidates(&self, node: &Node, is_wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        match &node.shards {
            Some(shards) => shards.queues(is_wanted),
            None => Vec::from_iter(self.busy.members().into_iter().filter(|it| is_wanted(it))),
        }
    }

    /// What this node is to upload.
    pub fn pending(&self) -> Vec<Pending> {
        let spools = self.busy.members().into_iter().filter_map(|queue| {
            let mut slot = queue.slot.lock();
            let spool = slot.state.spool().filter(|spool| spool.has_work())?;
            let progress = spool.progress();
            Some(Pending {
                series: progress.series.clone()?,
                messages: progress.pending.end - progress.pending.start,
                bytes: spool.bytes() as u64,
                oldest: spool.oldest(),
            })
        });
        spools.collect()
    }

    /// This blocks until `work` is done, or the broker stops.
    pub fn wait_for<T>(
        &self,
        node: &Node,
        work: impl Future<Output = Result<T, ArchiveError>>,
    ) -> Result<T, ArchiveError> {
        let outcome = self
            .runtime
            .block_on(node.stopping.run_until_cancelled(work));
        outcome.unwrap_or_else(|| Err(ArchiveError::Unavailable("the broker is stopping".into())))
    }

    /// Gives `work` a search of one queue's history. This blocks.
    pub fn search<T>(
        &self,
        node: &Node,
        (vhost, name): (&str, &str),
        filter: &Filter,
        work: impl AsyncFnOnce(&Search) -> Result<T, ArchiveError>,
    ) -> Result<T, ArchiveError> {
        let (mut unsent, mut positions) = (Vec::new(), Vec::new());
        for queue in self.spooled(node, vhost, name) {
            let mut slot = queue.slot.lock();
            positions.push(slot.state.position());
            unsent.extend(slot.state.spool().map(|spool| Unsent {
                progress: spool.progress().clone(),
                pieces: spool.pieces(u64::MAX),
            }));
        }
        let segments = &node.store.segments;
        let search = Search::new(&self.archive, segments, (vhost, name), &unsent, filter);
        self.wait_for(node, async {
            // Nothing is shown that a crash or a failover could take back.
            for position in positions {
                let lost = |_| ArchiveError::Unavailable("the queue's leader is changing".into());
                node.synced(position).await.map_err(lost)?;
            }
            work(&search).await
        })
    }

    /// The queues of this name that have spools: the one that exists, and deleted ones.
    fn spooled(&self, node: &Node, vhost: &str, name: &str) -> Vec<Arc<Queue>> {
        let mut queues = self.candidates(node, |it| [name, remnants::NAME].contains(&it.name()));
        let current = node.vhost(vhost).and_then(|vhost| vhost.find_queue(name));
        queues.extend(current.filter(|current| !queues.contains(current)));
        queues.retain(|queue| {
            let is_named = |series: &Series| (&*series.vhost, &*series.queue) == (vhost, name);
            (queue.slot.lock().state.spool())
                .is_some_and(|spool| spool.progress().series.as_ref().is_some_and(is_named))
        });
        queues
    }
}

impl Drop for Archiver {
    /// The last owner of the node may be one of these very threads.
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}

impl Node {
    /// Without an archive, a spool would only fill the disk. Direct replies are for one reader.
    pub(super) fn feasible(&self, queue: &str, mut settings: QueueSettings) -> QueueSettings {
        settings
            .archive
            .take_if(|_| self.archiver.is_none() || queue.starts_with(super::REPLY_TO));
        settings
    }

    fn spawn_archiving(
        &self,
        archiver: &Archiver,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = self.halted.clone().run_until_cancelled_owned(task);
        self.janitors.spawn_on(task, &archiver.runtime);
    }
}
