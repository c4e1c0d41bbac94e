//! The cluster: one Raft group for the catalog, a fixed pool for the queues, and the links between
//! nodes. `docs/cluster-design.md` says how the parts fit.

mod commands;
mod forward;
mod group;
mod lead;
mod log;
mod machine;
mod members;
mod network;
mod peers;
mod report;
mod rolls;
mod server;
mod snapshot;
mod steward;
mod tls;
mod wire;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::forward::Route;
use self::group::Group;

use self::peers::Session;
pub use self::report::{GroupReport, MemberReport};
pub use self::tls::Stream;
use self::tls::Tls;
use crate::broker::{self, Answer, Command, Leftovers, Node, Request};
use crate::catalog::{Id, NodeId, Shard};
use crate::config::ConfigError;
use crate::error::AmqpError;
use crate::net::Listener;
use crate::queue::Outlet;
use crate::store::{self, RowChanges};

pub struct Cluster {
    node: Arc<Node>,
    this: Weak<Self>,
    id: NodeId,
    /// Tells this start from any other, of any node.
    boot: u64,
    tls: Tls,
    timing: Timing,
    /// By number; the catalog's is first.
    groups: Vec<Arc<Group>>,
    /// By address, for each that is being dialled.
    sessions: Mutex<BTreeMap<String, Option<Arc<Session>>>>,
    /// When each node last pinged this one.
    pinged_at: Mutex<BTreeMap<NodeId, tokio::time::Instant>>,
    /// Which of the peers this node is.
    address: OnceLock<String>,
    routes: dashmap::DashMap<Shard, Arc<Mutex<Route>>>,
    /// Takes this node's calls to the shards that it leads itself.
    own_calls: OnceLock<mpsc::UnboundedSender<broker::Call>>,
    /// Changed when peers should hear this node's status at once.
    news: watch::Sender<()>,
    status_version: AtomicU64,
    /// The data directory had been a single node's.
    has_own_data: bool,
    /// Since when a peer has reached more nodes than this one.
    outreached_since: Mutex<Option<tokio::time::Instant>>,
    is_draining: AtomicBool,
    /// Cancelled once the node has caught up with the catalog for the first time.
    joined: CancellationToken,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

/// All follows from the election timeout.
#[derive(Clone, Copy)]
struct Timing {
    election: Duration,
    heartbeat: Duration,
    /// A peer that is silent for this long is down.
    silence: Duration,
    /// A node whose sync takes this long, or that has had no leader for this long, is out of service.
    stall: Duration,
    /// A peer must have been up for this long to be handed a lead that is in use.
    probation: Duration,
    /// How long a request waits for a leader.
    patience: Duration,
    /// The transient queues of a peer that has been silent for this long are deleted.
    absence: Duration,
}

impl Timing {
    fn new(election: Duration) -> Self {
        Self {
            election,
            heartbeat: election / 4,
            silence: election * 2,
            stall: election * 4,
            probation: election * 6,
            patience: election * 10,
            absence: election * 40,
        }
    }
}

impl Cluster {
    /// Recovers the groups' logs. This blocks.
    pub fn open(node: &Arc<Node>, leftovers: Leftovers) -> Result<Arc<Self>, crate::Error> {
        let tls = Tls::new(&node.config)?;
        let groups = Group::recover_all(node, leftovers)?;
        let cluster = Arc::new_cyclic(|this| Self {
            node: node.clone(),
            this: this.clone(),
            id: node.shards().own.0,
            boot: fastrand::u64(..),
            tls,
            timing: Timing::new(node.config.election_timeout),
            has_own_data: !node.cluster_id().is_empty()
                && groups.iter().all(|group| group.is_blank()),
            groups,
            sessions: Mutex::default(),
            pinged_at: Mutex::default(),
            address: OnceLock::new(),
            routes: dashmap::DashMap::new(),
            own_calls: OnceLock::new(),
            news: watch::Sender::new(()),
            status_version: AtomicU64::new(0),
            outreached_since: Mutex::default(),
            is_draining: AtomicBool::new(false),
            joined: CancellationToken::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        node.shards().plug_in(Arc::<Self>::downgrade(&cluster));
        Ok(cluster)
    }

    pub fn check_secret(config: &crate::Config) -> Result<(), ConfigError> {
        Tls::new(config).map(drop)
    }

    /// Gives the streams that peers open with `tunnel`.
    pub fn start(self: &Arc<Self>, listener: Listener) -> mpsc::UnboundedReceiver<Stream> {
        let (tunnels, opened) = mpsc::unbounded_channel();
        self.host_own_calls();
        self.spawn(self.clone().accept(listener, tunnels));
        self.dial_all();
        self.spawn(self.clone().take_part());
        self.node.resume_own_couriers();
        opened
    }

    /// Returns once the node has caught up with the catalog, so that clients can be let in.
    pub async fn joined(&self) {
        self.joined.cancelled().await;
    }

    /// A node that is draining hands over its leads, takes none, and fails readiness.
    pub fn set_draining(&self, is_draining: bool) {
        self.is_draining.store(is_draining, Ordering::Relaxed);
        self.announce();
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// Drains the node, and returns once no other could take over any more from it.
    pub async fn hand_over(&self) {
        self.set_draining(true);
        let is_done = || {
            self.groups
                .iter()
                .all(|group| !group.is_leader() || self.successor(group).is_none())
        };
        let handing_over = async {
            while !is_done() {
                tokio::time::sleep(self.timing.heartbeat / 10).await;
            }
        };
        let _ = tokio::time::timeout(self.timing.patience, handing_over).await;
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        for group in &self.groups {
            group.stop().await;
        }
    }

    /// Runs a task until the cluster stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    fn catalog(&self) -> &Arc<Group> {
        &self.groups[Shard::CATALOG.0 as usize]
    }

    /// Acts on a change of this node's own status.
    fn announce(&self) {
        self.news.send_replace(());
        self.review_routes();
    }

    /// Its disk hangs, so it must seem dead to the others.
    fn is_stalled(&self) -> bool {
        self.node.store.journal.sync_under_way_for() > self.timing.stall
    }
}

impl broker::Cluster for Cluster {
    fn submit(self: Arc<Self>, command: Command) -> BoxFuture<'static, Result<(), AmqpError>> {
        async move { self.agree_on(&command).await }.boxed()
    }

    fn call(&self, shard: Shard, connection: Id, request: Request) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        self.route(shard)
            .lock()
            .call(connection, request, Some(answer));
        answered
    }

    fn tell(&self, shard: Shard, connection: Id, request: Request) {
        self.route(shard).lock().call(connection, request, None);
    }

    fn attach(&self, shard: Shard, connection: Id, outlet: &Arc<Outlet>) {
        self.route(shard).lock().attach(connection, outlet);
    }

    fn written(&self, shard: Shard, connection: Id) {
        self.route(shard).lock().written(connection);
    }

    fn start_checkpoint(&self) -> store::Result<RowChanges> {
        let mut rows = RowChanges::new();
        for group in &self.groups {
            group.start_checkpoint(&mut rows)?;
        }
        Ok(rows)
    }

    fn finish_checkpoint(&self) {
        self.groups
            .iter()
            .for_each(|group| group.finish_checkpoint());
    }
}
