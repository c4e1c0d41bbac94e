//! A node's start in the cluster, and its regular rounds: readiness, logs, and orphaned queues.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::Cluster;
use super::group::Group;
use crate::broker::{Command, Queue};
use crate::catalog::{NodeId, Shard};

/// The logs keep this many times `message_memory` in memory.
const RESIDENT_FACTOR: u64 = 8;
/// They keep this much at most for replicas that are behind. These then need a snapshot.
const RETAINED_BYTES: u64 = 1 << 30;
/// Each takes some memory, even on disk.
const RETAINED_ENTRIES: u64 = 200_000;
/// Once they stop growing, a checkpoint frees them if they hold this much.
const IDLE_BYTES: u64 = 1024 * 1024;

impl Cluster {
    pub(super) async fn take_part(self: Arc<Self>) {
        if let Err(problem) = self.start_groups().await {
            return self
                .node
                .abort(format!("cannot take part in the cluster: {problem}"));
        }
        self.spawn(self.clone().keep_watch());
        self.spawn(self.clone().keep_logs());
        self.spawn(self.clone().keep_order());
        self.apply_to_join().await;
        // The first is a barrier. Only then are all the queues known that an earlier start left.
        let stale = || self.queue_ids(|queue| queue.is_direct && !queue.definition.durable);
        while self
            .agree_on(&Command::DeleteQueues(Vec::new()))
            .await
            .is_err()
            || self.delete_queues(stale()).await.is_err()
        {
            warn!("waiting for a majority of the cluster");
        }
        info!("joined the cluster");
        self.joined.cancel();
        self.review_service();
    }

    async fn start_groups(self: &Arc<Self>) -> Result<(), String> {
        self.find_cluster().await?;
        for group in &self.groups {
            group.start(self).await.map_err(|error| error.to_string())?;
            let (cluster, group) = (self.clone(), group.clone());
            self.tasks.spawn(async move {
                if let Err(error) = cluster.look_after(&group).await {
                    cluster.node.abort(format!("the cluster failed: {error}"));
                }
            });
        }
        Ok(())
    }

    /// It cleans up after itself when the cluster stops, so it must not be cancelled.
    async fn look_after(&self, group: &Arc<Group>) -> std::io::Result<()> {
        loop {
            self.lead_when_elected(group).await?;
            if self.stopping.is_cancelled() {
                return Ok(());
            }
            info!(
                group = group.shard.0,
                "the group has moved, so its data here is deleted"
            );
            group.erase().await?;
            group.start(self).await?;
        }
    }

    fn queue_ids(&self, is_wanted: impl Fn(&Queue) -> bool) -> Vec<u64> {
        let queues = self
            .node
            .shards()
            .queues(|queue| !queue.is_outbox() && is_wanted(queue));
        queues.iter().map(|queue| queue.id).collect()
    }

    async fn delete_queues(self: &Arc<Self>, ids: Vec<u64>) -> Result<(), crate::error::AmqpError> {
        if ids.is_empty() {
            Ok(())
        } else {
            self.agree_on(&Command::DeleteQueues(ids)).await
        }
    }

    /// The transient queues of a node go with its process, and their names are free again.
    pub(super) async fn clear_up_after(self: &Arc<Self>, gone: NodeId) {
        let ids = self.queue_ids(|queue| queue.shard == Shard(gone) && !queue.definition.durable);
        // A firewall can refuse connections too, but then others still reach it.
        let give_up = Instant::now() + self.timing.silence;
        while Instant::now() < give_up {
            sleep(self.timing.heartbeat).await;
            if !self.is_outreached() {
                return drop(self.delete_queues(ids).await);
            }
        }
    }

    fn is_outreached(&self) -> bool {
        let sessions = self.sessions();
        sessions
            .iter()
            .any(|peer| peer.status.lock().reach > sessions.len())
    }

    /// Whether clients can use every queue through this node.
    pub fn is_ready(&self) -> bool {
        let is_served = |shard| {
            self.outage(shard)
                .is_none_or(|time| time < self.timing.election)
        };
        !self.is_draining() && !self.node.is_cut_off() && Shard::groups().all(is_served)
    }

    fn review_service(&self) {
        self.review_routes();
        let is_in_touch = self.joined.is_cancelled()
            && !self.is_stalled()
            && self
                .outage(Shard::CATALOG)
                .is_none_or(|time| time < self.timing.stall);
        if self
            .node
            .shards()
            .is_in_touch
            .swap(is_in_touch, Ordering::Relaxed)
            != is_in_touch
        {
            self.news.send_replace(());
            if !is_in_touch {
                warn!("cut off from the majority of the cluster, so nothing is confirmed");
            }
        }
        let (members, sessions) = (self.members(), self.sessions());
        let is_outreached = self.is_outreached();
        let mut since = self.outreached_since.lock();
        *since = is_outreached.then(|| since.unwrap_or_else(Instant::now));
        drop(since);
        let is_alarmed = |session: &Arc<super::peers::Session>| {
            members.contains_key(&session.id) && session.status.lock().has_alarm
        };
        self.node
            .set_alarm_elsewhere(sessions.iter().any(is_alarmed));
    }

    async fn keep_watch(self: Arc<Self>) {
        Shard::groups().for_each(|shard| drop(self.route(shard)));
        loop {
            self.dial_all();
            self.review_service();
            sleep(self.timing.heartbeat).await;
        }
    }

    async fn keep_logs(self: Arc<Self>) {
        let total = |measure: fn(&Group) -> u64| {
            self.groups.iter().map(|group| measure(group)).sum::<u64>()
        };
        let (mut last_unsaved, mut since) = (0, Instant::now());
        loop {
            sleep(self.timing.heartbeat).await;
            let room = RETAINED_BYTES.min(self.node.alarms.resources().disk_free / 4);
            let is_full = total(|group| group.log.bytes()) > room
                || total(|group| group.log.len()) > RETAINED_ENTRIES;
            for group in &self.groups {
                self.purge(group, is_full).await;
            }
            while total(|group| group.log.resident_bytes())
                > RESIDENT_FACTOR * self.node.config.message_memory as u64
            {
                let largest = self
                    .groups
                    .iter()
                    .max_by_key(|group| group.log.resident_bytes());
                if largest
                    .expect("there are groups")
                    .blocking(|group| group.log.spill())
                    .await
                    .is_err()
                {
                    return;
                }
            }
            let unsaved = total(Group::unsaved_bytes);
            if std::mem::replace(&mut last_unsaved, unsaved) != unsaved {
                since = Instant::now();
            } else if unsaved > IDLE_BYTES && since.elapsed() > self.timing.silence {
                self.node.request_checkpoint();
            }
        }
    }

    /// A follower keeps as much as its leader, in case it becomes the leader.
    async fn purge(&self, group: &Group, is_full: bool) -> Option<()> {
        let saved = group.marks.lock().saved.applied;
        let (purged, snapshot) = group.metrics(|metrics| (metrics.purged, metrics.snapshot))?;
        (purged < saved).then_some(())?;
        let raft = group.raft().ok()?;
        let trigger = raft.trigger();
        if snapshot < saved {
            trigger.snapshot().await.ok()?;
        }
        let everyone_has = || {
            let (_, lead) = self.lead_of(group.shard)?;
            lead.replicas.iter().map(|(.., matched)| *matched).min()?
        };
        let through = if is_full {
            saved?.index
        } else {
            everyone_has()?.min(saved?.index)
        };
        (through >= purged.next_index()).then_some(())?;
        trigger.purge_log(through).await.ok()
    }

    async fn keep_order(self: Arc<Self>) {
        let mut last_seen = HashMap::<NodeId, Instant>::default();
        let (mut next_sweep, mut swept_members) = (Instant::now(), Vec::new());
        loop {
            sleep(2 * self.timing.heartbeat).await;
            for group in &self.groups {
                if let Err(error) = self.align(group).await {
                    debug!(group = group.shard.0, "cannot change the replicas: {error}");
                }
            }
            let (members, now) = (self.members(), Instant::now());
            last_seen.retain(|id, _| members.contains_key(id));
            for id in members.keys() {
                let seen = last_seen.entry(*id).or_insert(now);
                if *id == self.id || self.session(*id).is_some() || self.node.is_cut_off() {
                    *seen = now;
                }
            }
            let is_due = now >= next_sweep || !members.keys().eq(&swept_members);
            if is_due && !self.node.is_cut_off() {
                (next_sweep, swept_members) =
                    (now + self.timing.patience, members.into_keys().collect());
                let _ = self.delete_queues(self.orphans(&last_seen)).await;
            }
        }
    }

    /// Exclusive queues whose deletion failed, and the queues of nodes that are gone.
    fn orphans(&self, last_seen: &HashMap<NodeId, Instant>) -> Vec<u64> {
        let leads = self.catalog().serving.lock().is_some();
        self.queue_ids(
            |queue| match (queue.definition.node, queue.definition.owner) {
                (None, _) => false,
                (Some(_), owner) if queue.is_direct => {
                    owner.is_some_and(|owner| self.node.clients.get(owner).is_none())
                }
                (Some(home), _) => {
                    let is_absent = |seen: &Instant| {
                        !queue.definition.durable && seen.elapsed() > self.timing.absence
                    };
                    leads
                        && last_seen
                            .get(&home)
                            .map_or_else(|| !self.members().contains_key(&home), is_absent)
                }
            },
        )
    }
}
