//! One Raft group on this node: its log, how far that has been applied, and its rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, RaftMetrics, SnapshotPolicy, alias};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::log::{Log, LogStore};
use super::machine::Machine;
use super::network::Network;
use super::snapshot::{Image, Received};
use super::wire::Lead;
use super::{Cluster, Timing};
use crate::broker::{Leftovers, Node, Stamp};
use crate::catalog::{NodeId, Shard};
use crate::error::AmqpError;
use crate::store::{self, RowChanges, RowKey, RowKind};

/// A follower takes no more entries while it has this much to apply.
const UNAPPLIED_BYTES: u64 = 16 * 1024 * 1024;
const ROOM_POLL: Duration = Duration::from_millis(2);

openraft::declare_raft_types!(
    pub Types:
        D = Data,
        R = Result<(), AmqpError>,
        NodeId = NodeId,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, Option<Box<Image>>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Data {
    pub what: What,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum What {
    Command,
    /// The reign starts when this is applied, since all before it has been too.
    Begin {
        reign: u64,
    },
    /// They count only if `first` is the next stamp, as an earlier proposal may have been refused.
    Records {
        reign: u64,
        first: Stamp,
        last: Stamp,
        catalog_index: u64,
    },
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.what.fmt(f)
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// How far a group's log has been applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mark {
    pub applied: Option<LogId>,
    pub membership: Membership,
    pub stamp: Stamp,
}

#[derive(Default)]
pub struct Marks {
    pub current: Mark,
    /// That of the last checkpoint. The log must keep all after it.
    pub saved: Mark,
    saving: Mark,
}

pub struct Group {
    pub node: Arc<Node>,
    pub shard: Shard,
    pub log: Log,
    pub marks: Mutex<Marks>,
    /// Held while entries are applied or the queues are rebuilt. It has the reign that this node
    /// has proposed to begin.
    pub turn: tokio::sync::Mutex<Option<u64>>,
    /// What a snapshot that is on its way will need.
    pub received: Mutex<Received>,
    raft: Mutex<Option<Raft>>,
    pub stopped: CancellationToken,
    /// The term and id of a reign that is ready for calls.
    pub serving: Mutex<Option<(u64, u64)>>,
}

impl Group {
    pub fn recover_all(
        node: &Arc<Node>,
        mut leftovers: Leftovers,
    ) -> store::Result<Vec<Arc<Self>>> {
        let recover = |shard: Shard| {
            let row = |key| leftovers.rows.get(&key).map(|row| &row[..]);
            let mark: Mark = row(mark_key(shard))
                .map_or(Ok(Mark::default()), |mut row| store::decode(&mut row))?;
            let vote = row(vote_key(shard))
                .map(|mut row| store::decode(&mut row))
                .transpose()?;
            let parts = leftovers
                .parts
                .extract_if(.., |(group, ..)| *group == shard);
            let log = Log::recover(
                node,
                shard,
                mark.applied,
                vote,
                parts.map(|(_, change, payload)| (change, payload)),
            )?;
            if shard == Shard::CATALOG {
                node.shards()
                    .catalog_index
                    .send_replace(mark.applied.map_or(0, |id| id.index));
            }
            Ok(Arc::new(Self {
                node: node.clone(),
                shard,
                log,
                marks: Mutex::new(Marks {
                    current: mark.clone(),
                    saved: mark,
                    saving: Mark::default(),
                }),
                turn: tokio::sync::Mutex::default(),
                received: Mutex::default(),
                raft: Mutex::default(),
                stopped: CancellationToken::new(),
                serving: Mutex::default(),
            }))
        };
        Shard::groups().map(recover).collect()
    }

    /// It has never heard of a cluster.
    pub fn is_blank(&self) -> bool {
        self.log.vote().is_none() && self.marks.lock().current.applied.is_none()
    }

    pub async fn start(self: &Arc<Self>, cluster: &Cluster) -> io::Result<()> {
        let network = Network {
            cluster: cluster.this.clone(),
            group: self.shard,
        };
        let (log, machine) = (LogStore(self.clone()), Machine(self.clone()));
        let raft = Raft::new(
            cluster.id,
            Arc::new(config(cluster.timing)?),
            network,
            log,
            machine,
        )
        .await;
        let raft = raft.map_err(io::Error::other)?;
        *self.raft.lock() = Some(raft);
        Ok(())
    }

    pub async fn stop(&self) {
        self.stopped.cancel();
        self.stop_raft().await;
        // What was being applied must be done before the last checkpoint.
        drop(self.turn.lock().await);
    }

    pub async fn stop_raft(&self) {
        let raft = self.raft.lock().take();
        if let Some(raft) = raft {
            let _ = raft.shutdown().await;
        }
    }

    pub fn raft(&self) -> io::Result<Raft> {
        self.raft
            .lock()
            .clone()
            .ok_or_else(|| io::Error::other("the node has not joined yet"))
    }

    pub fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> Option<T> {
        let metrics = self.raft.lock().as_ref()?.metrics();
        Some(read(&metrics.borrow_watched()))
    }

    pub fn is_leader(&self) -> bool {
        self.raft.lock().as_ref().is_some_and(Raft::is_leader)
    }

    /// The latest that its log has, committed or not.
    pub fn membership(&self) -> Arc<Membership> {
        self.metrics(|metrics| metrics.membership_config.clone())
            .unwrap_or_default()
    }

    pub fn addresses(&self) -> Vec<String> {
        self.membership()
            .nodes()
            .map(|(_, node)| node.addr.clone())
            .collect()
    }

    pub fn lead(&self) -> Option<Lead> {
        let (term, reign) = (*self.serving.lock())?;
        self.metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let matched = |id| Some((*metrics.replication.as_ref()?.get(&id)?)?.index);
            let replicas = membership.nodes().map(|(&id, _)| {
                (
                    id,
                    membership.voter_ids().any(|voter| voter == id),
                    matched(id),
                )
            });
            Lead {
                term,
                reign,
                last_index: metrics.last_log_index.unwrap_or(0),
                replicas: replicas.collect(),
            }
        })
    }

    /// For a peer that has come back.
    pub fn retry_at_once(&self, peer: NodeId) {
        if let Ok(raft) = self.raft() {
            tokio::spawn(async move { raft.trigger().reset_backoff([peer]).await });
        }
    }

    /// Of the entries that have been applied since the last checkpoint.
    pub fn unsaved_bytes(&self) -> u64 {
        let (saved, applied) = {
            let marks = self.marks.lock();
            (marks.saved.applied, marks.current.applied)
        };
        self.log.bytes_between(saved, applied)
    }

    pub async fn room_for_entries(&self) {
        let is_behind = || {
            let applied = self.marks.lock().current.applied;
            let committed = self.metrics(|metrics| metrics.local_committed).flatten();
            self.log.bytes_between(applied, committed) > UNAPPLIED_BYTES
        };
        while is_behind() {
            tokio::time::sleep(ROOM_POLL).await;
        }
    }

    /// Starts a log that has never had an entry after one that nobody has, so that all others
    /// begin with a snapshot of this node's rows.
    pub fn found(&self, voters: &BTreeMap<NodeId, BasicNode>, rows: &mut RowChanges) {
        let first = LogId::new(
            openraft::impls::leader_id_adv::LeaderId {
                term: 0,
                node_id: 0,
            },
            1,
        );
        let membership = openraft::Membership::from(voters.clone());
        let mark = Mark {
            applied: Some(first),
            membership: Membership::new(Some(first), membership),
            stamp: 0,
        };
        rows.insert(mark_key(self.shard), Some(store::encode(&mark)));
        self.log.purge(first);
        self.restart_from(mark);
    }

    pub fn restart_from(&self, mark: Mark) {
        let mut marks = self.marks.lock();
        (marks.current, marks.saved) = (mark.clone(), mark);
    }

    /// The catalog's mark is written with each entry, as its rows are.
    pub fn start_checkpoint(&self, rows: &mut RowChanges) -> store::Result<()> {
        let mut marks = self.marks.lock();
        marks.saving = marks.current.clone();
        let applied = marks.saving.applied;
        if self.shard != Shard::CATALOG && applied != marks.saved.applied {
            rows.insert(mark_key(self.shard), Some(store::encode(&marks.saving)));
        }
        drop(marks);
        self.log.journal_again_after(applied)
    }

    pub fn finish_checkpoint(&self) {
        let mut marks = self.marks.lock();
        marks.saved = std::mem::take(&mut marks.saving);
    }

    /// Runs work that blocks. A failure of the disk stops the broker.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> store::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let group = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&group)).await?;
        self.unless_failed(done)
    }

    pub fn unless_failed<T>(&self, outcome: store::Result<T>) -> io::Result<T> {
        outcome
            .inspect_err(|error| self.node.fail(error))
            .map_err(io::Error::other)
    }
}

pub fn mark_key(group: Shard) -> RowKey {
    RowKey::of(RowKind::Group, group.0.into())
}

pub fn vote_key(group: Shard) -> RowKey {
    RowKey {
        lane: 1,
        ..mark_key(group)
    }
}

fn config(timing: Timing) -> io::Result<openraft::Config> {
    let [election, heartbeat] =
        [timing.election, timing.heartbeat].map(|time| time.as_millis() as u64);
    let config = openraft::Config {
        heartbeat_interval: heartbeat,
        election_timeout_min: election * 3 / 5,
        election_timeout_max: election,
        // Without these two, a node that can send but not hear stops all writes.
        enable_pre_vote: Some(true),
        quorum_loss_probe_interval: Some(3 * election),
        // Checkpoints are the snapshots, and the steward purges.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // Heartbeats must be answered while the queues are rebuilt.
        enable_unbounded_state_machine_buffer: Some(true),
        broadcast_submitted_on_append: Some(true),
        // Otherwise a replica that is added again just as it deletes its copy would stop the leader.
        allow_log_reversion: Some(true),
        backoff: Some(format!("{heartbeat}ms ...{election}ms")),
        ..openraft::Config::default()
    };
    config.validate().map_err(io::Error::other)
}
