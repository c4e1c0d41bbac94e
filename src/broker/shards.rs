//! Where queues live in a cluster, and what the broker needs from the cluster around it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::remote::{Failure, Reply, Request};
use super::stream_groups::Rolls;
use super::{Command, Node, Queue, Reign};
use crate::catalog::{Id, NodeId, QueueDefinition, Shard};
use crate::error::AmqpError;
use crate::queue::Outlet;
use crate::store::{self, RowChanges};

pub type Answer = Result<Reply, Failure>;

pub trait Cluster: Send + Sync {
    /// Ends once every node that is up has carried the command out.
    fn submit(self: Arc<Self>, command: Command) -> BoxFuture<'static, Result<(), AmqpError>>;

    /// Sends a connection's request to whoever leads a shard. Its requests arrive in order.
    fn call(&self, shard: Shard, connection: Id, request: Request) -> oneshot::Receiver<Answer>;

    /// As `call`, for a request that means nothing to a later leader.
    fn tell(&self, shard: Shard, connection: Id, request: Request);

    /// Says where the shard's deliveries to a connection go, until it sends `Request::Leave`.
    fn attach(&self, shard: Shard, connection: Id, outlet: &Arc<Outlet>);

    /// The connection has written what the shard delivered to it.
    fn written(&self, shard: Shard, connection: Id);

    /// Journals again the log entries that a checkpoint will not cover, and gives its rows.
    fn start_checkpoint(&self) -> store::Result<RowChanges>;

    /// Those rows are on disk.
    fn finish_checkpoint(&self);
}

pub struct Shards {
    /// The shard of the queues that live on this node alone.
    pub own: Shard,
    /// The index of the last entry of the catalog's log that has been carried out here.
    pub catalog_index: watch::Sender<u64>,
    /// The node has caught up with the catalog, and reaches its leader.
    pub is_in_touch: AtomicBool,
    pub(super) catalog_under_way: AtomicU64,
    /// Of the messages that are on their way to a leader.
    pub forwarded_bytes: AtomicUsize,
    pub(super) rolls: Rolls,
    /// With the stores of exchanges, and outboxes.
    queues: DashMap<Id, Arc<Queue>, RandomState>,
    /// For each group. One that is over stays until what it left uncommitted has been undone.
    reigns: Vec<Mutex<Option<Arc<Reign>>>>,
    cluster: OnceLock<Weak<dyn Cluster>>,
}

impl Shards {
    pub(super) fn new(own: NodeId) -> Self {
        Self {
            own: Shard(own),
            catalog_index: watch::Sender::new(0),
            is_in_touch: AtomicBool::new(false),
            catalog_under_way: AtomicU64::new(0),
            forwarded_bytes: AtomicUsize::new(0),
            rolls: Rolls::default(),
            queues: DashMap::default(),
            reigns: Shard::groups().map(|_| Mutex::default()).collect(),
            cluster: OnceLock::new(),
        }
    }

    pub fn plug_in(&self, cluster: Weak<dyn Cluster>) {
        self.cluster.get_or_init(|| cluster);
    }

    pub fn of(&self, id: Id, definition: &QueueDefinition) -> Shard {
        definition.node.map_or_else(|| Shard::for_queue(id), Shard)
    }

    pub fn queue(&self, id: Id) -> Option<Arc<Queue>> {
        self.queues.get(&id).map(|queue| queue.clone())
    }

    pub fn queues(&self, is_wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        let wanted = self.queues.iter().filter(|queue| is_wanted(queue));
        wanted.map(|queue| queue.clone()).collect()
    }

    pub(super) fn add(&self, id: Id, make: impl FnOnce() -> Arc<Queue>) -> Arc<Queue> {
        self.queues.entry(id).or_insert_with(make).clone()
    }

    pub(super) fn remove(&self, id: Id) {
        self.queues.remove(&id);
    }

    /// Whether it is a node's on which no queue lives any more.
    pub(super) fn is_gone(&self, shard: Shard) -> bool {
        let lives_there = |queue: &Queue| queue.shard == shard && queue.vhost.strong_count() > 0;
        !shard.is_group() && self.queues(lives_there).is_empty()
    }

    pub fn reign(&self, group: Shard) -> Option<Arc<Reign>> {
        self.reigns.get(group.0 as usize)?.lock().clone()
    }

    pub(super) fn set_reign(&self, group: Shard, reign: Option<Arc<Reign>>) {
        *self.reigns[group.0 as usize].lock() = reign;
    }

    /// No definition that can be seen here comes from a later entry.
    pub fn catalog_index_under_way(&self) -> u64 {
        self.catalog_under_way
            .load(Ordering::SeqCst)
            .max(*self.catalog_index.borrow())
    }

    pub async fn reach_catalog(&self, index: u64) {
        if *self.catalog_index.borrow() < index {
            let mut applied = self.catalog_index.subscribe();
            let _ = applied.wait_for(|applied| *applied >= index).await;
        }
    }
}

impl Node {
    /// Nothing on a single node, and once the cluster has stopped.
    pub fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        self.shards.as_ref()?.cluster.get()?.upgrade()
    }

    /// Whether this is a cluster's node that cannot know what the majority does.
    pub fn is_cut_off(&self) -> bool {
        let shards = self.shards.as_ref();
        shards.is_some_and(|shards| !shards.is_in_touch.load(Ordering::Relaxed))
    }

    /// The request is on its way before the answer is awaited.
    pub fn call(
        &self,
        shard: Shard,
        connection: Id,
        request: Request,
    ) -> impl Future<Output = Answer> + Send + use<> {
        let answer = (self.cluster()).map(|cluster| cluster.call(shard, connection, request));
        async move {
            let answer = answer.ok_or(Failure::Unreachable)?;
            answer.await.unwrap_or(Err(Failure::Unreachable))
        }
    }

    pub fn tell(&self, shard: Shard, connection: Id, request: Request) {
        if let Some(cluster) = self.cluster() {
            cluster.tell(shard, connection, request);
        }
    }
}
