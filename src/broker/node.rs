//! What all connections and background tasks of one broker share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::error;

use super::{Queue, Vhost};
use crate::catalog::Id;
use crate::clock::Clock;
use crate::config::Config;
use crate::store::{Store, StoreError};

/// How many pages are read from disk at a time.
const CONCURRENT_LOADS: usize = 4;

pub struct Node {
    pub config: Config,
    pub clock: Clock,
    pub store: Store,
    /// Cancelled when the broker is told to stop, or when storage fails.
    pub stopping: CancellationToken,
    pub(super) vhosts: DashMap<Box<str>, Arc<Vhost>>,
    /// Durable queues that may have changed since the last checkpoint.
    pub(super) unsaved: Roster,
    /// Queues that may hold messages in memory.
    pub(super) resident: Roster,
    /// Queues that may hold messages on disk.
    pub(super) paged: Roster,
    pub(super) runtime: Handle,
    pub(super) janitors: TaskTracker,
    /// Cancelled once the connections are gone, to end all background work.
    pub(super) halted: CancellationToken,
    pub(super) load_permits: Semaphore,
    next_id: AtomicU64,
    failure: OnceLock<String>,
}

impl Node {
    pub(super) fn new(config: Config, store: Store, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            config,
            clock: Clock::start(),
            store,
            stopping: CancellationToken::new(),
            vhosts: DashMap::new(),
            unsaved: Roster::default(),
            resident: Roster::default(),
            paged: Roster::default(),
            runtime,
            janitors: TaskTracker::new(),
            halted: CancellationToken::new(),
            load_permits: Semaphore::new(CONCURRENT_LOADS),
            next_id: AtomicU64::new(1),
            failure: OnceLock::new(),
        })
    }

    pub fn vhost(&self, name: &str) -> Option<Arc<Vhost>> {
        self.vhosts.get(name).map(|vhost| vhost.clone())
    }

    /// For a definition, a connection or a consumer.
    pub fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn note_id_in_use(&self, id: Id) {
        self.next_id.fetch_max(id + 1, Ordering::Relaxed);
    }

    /// Stops the broker. After a failed write or sync nobody can say what the disk holds; a
    /// restart finds out, and carries on from what was confirmed.
    pub(super) fn fail(&self, error: &StoreError) {
        if self.failure.set(error.to_string()).is_ok() {
            error!("storage failed, so the broker stops: {error}");
        }
        self.stopping.cancel();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}

/// The queues that some background work concerns, so that it never has to visit them all.
#[derive(Default)]
pub(super) struct Roster(Mutex<HashMap<Id, Arc<Queue>>>);

impl Roster {
    pub fn add(&self, queue: &Arc<Queue>) {
        self.0
            .lock()
            .entry(queue.id)
            .or_insert_with(|| queue.clone());
    }

    pub fn remove(&self, queue: &Queue) {
        self.0.lock().remove(&queue.id);
    }

    pub fn members(&self) -> Vec<Arc<Queue>> {
        self.0.lock().values().cloned().collect()
    }

    pub fn take(&self) -> HashMap<Id, Arc<Queue>> {
        std::mem::take(&mut self.0.lock())
    }
}
