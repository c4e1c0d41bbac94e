//! What all connections and background tasks of one broker share.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use std::time::Duration;

use dashmap::DashMap;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::error;

use super::alarms::Alarms;
use super::archiver::Archiver;
use super::clients::Clients;
use super::command::Ids;
use super::{Queue, Reign, Shards, Vhost};
use crate::catalog::{Entries, GlobalParameter, Id, Shard};
use crate::clock::{Clock, Millis};
use crate::config::Config;
use crate::stats::{Gauge, Logins};
use crate::store::{self, Position, Signal, Store, StoreError};

/// How many pages are read from disk at a time.
const CONCURRENT_LOADS: usize = 4;
const DRAIN_POLL: Duration = Duration::from_millis(10);

pub struct Node {
    pub config: Config,
    pub clock: Clock,
    pub store: Store,
    /// Nothing on a single node.
    pub shards: Option<Shards>,
    /// Over the queues that are direct. It lasts until the broker stops.
    pub own_reign: Arc<Reign>,
    /// Rises under a queue's lock when its state is replaced.
    pub(super) rebuilds: AtomicU64,
    pub(super) wants_checkpoint: AtomicBool,
    pub started_at: Millis,
    /// Nothing else may be locked while this is.
    pub entries: RwLock<Entries>,
    pub clients: Clients,
    pub alarms: Alarms,
    pub archiver: Option<Archiver>,
    pub churn: QueueChurn,
    pub amqp_logins: Logins,
    pub http_logins: Logins,
    /// Rises whenever a user or a permission changes.
    pub rights_generation: Gauge,
    is_draining: AtomicBool,
    /// Some queue's or exchange's counts may have changed.
    is_stirred: AtomicBool,
    pub(super) editing: Mutex<Position>,
    /// Cancelled when the broker is told to stop, or when storage fails.
    pub stopping: CancellationToken,
    pub(super) vhosts: DashMap<Box<str>, Arc<Vhost>>,
    /// Durable queues that may have changed since the last checkpoint.
    pub(super) unsaved: Roster,
    /// Queues that may hold messages in memory.
    pub(super) resident: Roster,
    /// Queues that may hold messages on disk.
    pub(super) paged: Roster,
    /// Queues that may hold messages which are parked for a limited time.
    pub(super) parking: Roster,
    /// Queues that have jobs, running or ended.
    pub(super) employed: Roster,
    /// Queues whose runs should be merged without waiting for the next compaction.
    pub(super) unmerged: Roster,
    pub(super) wake_compaction: Signal,
    pub(super) runtime: Handle,
    pub(super) janitors: TaskTracker,
    /// Cancelled once the connections are gone, to end all background work.
    pub(super) halted: CancellationToken,
    pub(super) load_permits: Semaphore,
    pub(super) ids: Ids,
    failure: OnceLock<String>,
}

/// Since the start. In a cluster, a queue's leader counts its creation and deletion.
#[derive(Default)]
pub struct QueueChurn {
    pub declared: AtomicU64,
    pub created: AtomicU64,
    pub deleted: AtomicU64,
}

impl Node {
    pub(super) fn new(config: Config, store: Store, runtime: Handle) -> store::Result<Arc<Self>> {
        let (clock, halted) = (Clock::start(), CancellationToken::new());
        let own_reign = Reign::new(fastrand::u64(..), 0, &halted);
        let shards = config
            .cluster_listen
            .map(|_| Shards::new(Shard::for_node(store.salt).0));
        if shards.is_some() {
            store.segments.use_unique_ids();
        }
        Ok(Arc::new(Self {
            started_at: clock.now(),
            entries: RwLock::default(),
            clients: Clients::default(),
            alarms: Alarms::new(&config)?,
            archiver: Archiver::new(&config.archive)?,
            churn: QueueChurn::default(),
            amqp_logins: Logins::default(),
            http_logins: Logins::default(),
            rights_generation: Gauge::default(),
            is_draining: AtomicBool::new(false),
            is_stirred: AtomicBool::new(false),
            editing: Mutex::default(),
            config,
            clock,
            store,
            stopping: CancellationToken::new(),
            vhosts: DashMap::new(),
            unsaved: Roster::default(),
            resident: Roster::default(),
            paged: Roster::default(),
            parking: Roster::default(),
            employed: Roster::default(),
            unmerged: Roster::default(),
            wake_compaction: Signal::default(),
            runtime,
            janitors: own_reign.tasks.clone(),
            own_reign,
            halted,
            rebuilds: AtomicU64::new(0),
            wants_checkpoint: AtomicBool::new(false),
            load_permits: Semaphore::new(CONCURRENT_LOADS),
            // In a cluster, those of connections and consumers must differ from any other node's.
            ids: Ids::from(if shards.is_some() {
                fastrand::u64(1 << 60..1 << 62)
            } else {
                1
            }),
            shards,
            failure: OnceLock::new(),
        }))
    }

    pub fn vhost(&self, name: &str) -> Option<Arc<Vhost>> {
        self.vhosts.get(name).map(|vhost| vhost.clone())
    }

    /// By name.
    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts: Vec<_> = self.vhosts.iter().map(|vhost| vhost.clone()).collect();
        vhosts.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        vhosts
    }

    pub fn cluster_name(&self) -> String {
        self.global_text(GlobalParameter::CLUSTER_NAME)
            .unwrap_or_else(|| self.config.cluster_name.clone())
    }

    /// It stays the same for as long as the data directory does.
    pub fn cluster_id(&self) -> String {
        self.global_text(GlobalParameter::CLUSTER_ID)
            .unwrap_or_default()
    }

    fn global_text(&self, name: &str) -> Option<String> {
        serde_json::from_str(&self.entries.read().get::<GlobalParameter>(&[name])?.json).ok()
    }

    /// Has open connections act on a change of these users' rights, or on a deleted virtual host.
    pub(super) fn renew_rights(&self, users: &BTreeSet<Box<str>>) {
        if users.is_empty() {
            return;
        }
        self.rights_generation.add(1);
        for client in self.clients.list() {
            if users.contains(client.user()) {
                client.alert();
            }
        }
    }

    #[inline]
    pub(super) fn stir(&self) {
        if !self.is_stirred.load(Ordering::Relaxed) {
            self.is_stirred.store(true, Ordering::Relaxed);
        }
    }

    /// Whether any queue or exchange has been used since the last call.
    pub fn take_stirred(&self) -> bool {
        self.is_stirred.swap(false, Ordering::Relaxed)
    }

    /// Whether a stop has begun. There are no more deliveries then.
    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::SeqCst)
    }

    /// The first part of a stop: ends deliveries, and waits a while for what is out to be settled.
    pub async fn drain(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.clients
            .list()
            .iter()
            .for_each(|client| client.end_deliveries());
        let settled = async {
            while self
                .clients
                .list()
                .iter()
                .any(|client| client.holds_deliveries())
            {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let grace = tokio::time::timeout(self.config.shutdown_grace, settled);
        self.stopping.run_until_cancelled(grace).await;
    }

    /// Waits until a record is on disk, or committed by its group. It fails if the broker stops
    /// first, or loses the lead.
    pub async fn synced(&self, position: Position) -> store::Result<()> {
        let journal = &self.store.journal;
        let reached = self
            .stopping
            .run_until_cancelled(journal.reach(position))
            .await;
        reached
            .filter(|()| !journal.is_lost(position))
            .ok_or(StoreError::Stopped)
    }

    /// The same, for work that goes on during a stop, and that ends with its reign.
    pub(super) async fn until_synced(&self, position: Position) {
        self.store.journal.reach(position).await
    }

    pub fn reign_over(&self, shard: Shard) -> Option<Arc<Reign>> {
        let shards = self.shards.as_ref().filter(|shards| shard != shards.own);
        shards.map_or_else(
            || Some(self.own_reign.clone()),
            |shards| shards.reign(shard),
        )
    }

    /// Runs a task for as long as this node looks after a queue, which must not be locked.
    pub(super) fn spawn_for(&self, queue: &Queue, task: impl Future<Output = ()> + Send + 'static) {
        let reign = queue.slot.lock().reign.clone();
        if queue.is_direct || reign.is_some() {
            self.spawn_in(reign.as_deref(), task);
        }
    }

    /// The same, given the reign of a queue that is direct or led here.
    pub(super) fn spawn_in(
        &self,
        reign: Option<&Reign>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let Reign { ending, tasks, .. } = reign.unwrap_or(&self.own_reign);
        tasks.spawn_on(
            ending.clone().run_until_cancelled_owned(task),
            &self.runtime,
        );
    }

    /// For a queue that this node has begun to look after.
    pub(super) fn resume_background_work(self: &Arc<Self>, queue: &Arc<Queue>) {
        self.resume_jobs(queue);
        if self.cluster().is_some() {
            self.resume_courier(queue);
        }
    }

    pub fn request_checkpoint(&self) {
        self.wants_checkpoint.store(true, Ordering::Relaxed);
        self.store.journal.upkeep.raise();
    }

    /// For a definition, a connection or a consumer.
    pub fn new_id(&self) -> Id {
        self.ids.next()
    }

    pub(super) fn note_id_in_use(&self, id: Id) {
        if self.shards.is_none() {
            self.ids.skip(id);
        }
    }

    /// Stops the broker. After a failed write or sync nobody can say what the disk holds; a
    /// restart finds out, and carries on from what was confirmed.
    pub fn fail(&self, error: &StoreError) {
        self.abort(format!("storage failed: {error}"));
    }

    pub fn abort(&self, cause: String) {
        if self.failure.set(cause.clone()).is_ok() {
            error!("the broker stops: {cause}");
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
