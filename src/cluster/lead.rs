//! A group's life as leader: begin a reign, propose its records, and hand it over or lose it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::raft::TransferLeaderRequest;
use openraft::vote::RaftLeaderId;
use openraft::{Instant, alias};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tracing::info;

use super::Cluster;
use super::group::{Data, Group, Raft, Types, What};
use crate::broker::Reign;
use crate::catalog::NodeId;

const POLL: Duration = Duration::from_millis(2);
/// No node has this id.
const NOBODY: NodeId = 0;
const HURRIED_ELECTIONS: u32 = 4;

type Leader = alias::CommittedLeaderIdOf<Types>;

impl Cluster {
    /// Returns when the cluster stops, or this node has left the group.
    pub(super) async fn lead_when_elected(&self, group: &Arc<Group>) -> io::Result<()> {
        let raft = &group.raft()?;
        let mut changes = raft.server_metrics();
        while !self.stopping.is_cancelled() && !self.has_left(group) {
            let Ok(leader) = raft
                .as_leader()
                .map(|leader| leader.to_committed_leader_id())
            else {
                // The two kinds of metrics do not change at the same moment.
                let is_elected = changes.borrow_and_update().state.is_leader();
                let wait = timeout(
                    if is_elected {
                        POLL
                    } else {
                        self.timing.probation
                    },
                    changes.changed(),
                );
                if let Some(Ok(Err(_))) = self.stopping.run_until_cancelled(wait).await {
                    return Err(io::Error::other("a Raft group has stopped"));
                }
                continue;
            };
            let successor = self
                .stopping
                .run_until_cancelled(self.reign(group, raft, leader))
                .await;
            if group.serving.lock().take().is_some() {
                self.announce();
            }
            if let Some(successor) = successor.flatten() {
                raft.trigger()
                    .transfer_leader(successor)
                    .await
                    .map_err(io::Error::other)?;
            }
            let mut claim = group.turn.lock().await;
            *claim = None;
            group.abdicate().await?;
            drop(claim);
            sleep(self.timing.heartbeat / 10).await;
        }
        Ok(())
    }

    /// Tells whom to hand over to, if it ends that way.
    async fn reign(&self, group: &Arc<Group>, raft: &Raft, leader: Leader) -> Option<NodeId> {
        let id = fastrand::u64(..);
        *group.turn.lock().await = Some(id);
        let begin = Data {
            what: What::Begin { reign: id },
            bytes: Bytes::new(),
        };
        propose(raft, leader, begin).await?.await?;
        let reign = self.node.shards().reign(group.shard)?;
        info!(group = group.shard.0, term = leader.term(), "leading");
        *group.serving.lock() = Some((leader.term(), id));
        self.announce();
        tokio::select! {
            _ = self.keep_proposing(raft, leader, &reign) => None,
            successor = self.hand_over_when_due(group, &reign) => successor,
        }
    }

    /// Ends when the reign is lost.
    async fn keep_proposing(&self, raft: &Raft, leader: Leader, reign: &Reign) -> Option<()> {
        let (mut outcomes, mut ticks) = (VecDeque::new(), interval(self.timing.heartbeat));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            while let Some(proposal) = reign.next_proposal() {
                let what = What::Records {
                    reign: reign.id,
                    first: proposal.first,
                    last: proposal.last,
                    catalog_index: self.node.shards().catalog_index_under_way(),
                };
                let data = Data {
                    what,
                    bytes: proposal.records.into(),
                };
                outcomes.push_back(Box::pin(propose(raft, leader, data).await?));
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => {}
                () = reign.progress.notified() => continue,
            }
            // They are looked at only now and then, since a commit is seen where it is applied.
            while let Some(outcome) = outcomes
                .front_mut()
                .and_then(|outcome| outcome.now_or_never())
            {
                outcomes.pop_front().and(outcome)?;
            }
            let current = raft
                .as_leader()
                .ok()
                .filter(|current| current.to_committed_leader_id() == leader)?;
            let is_unheard = current
                .last_quorum_acked()
                .is_some_and(|acked| Instant::elapsed(&acked) > self.timing.election);
            if reign.is_over() || self.is_stalled() || (is_unheard && raft.voter_ids().count() > 1)
            {
                return None;
            }
        }
    }

    /// Consumers get a moment to settle what they hold, and all that was accepted is committed,
    /// so that clients lose nothing and see nothing twice.
    async fn hand_over_when_due(&self, group: &Arc<Group>, reign: &Arc<Reign>) -> Option<NodeId> {
        let successor = loop {
            if let Some(successor) = self.successor(group) {
                break successor;
            }
            if timeout(self.timing.heartbeat, reign.ending.cancelled())
                .await
                .is_ok()
            {
                return None;
            }
        };
        reign.is_winding_down.store(true, Ordering::Relaxed);
        let _ = timeout(
            self.timing.election,
            until(|| reign.unacked.load(Ordering::Relaxed) == 0),
        )
        .await;
        reign.ending.cancel();
        reign.tasks.close();
        reign.tasks.wait().await;
        let finish = |group: &Arc<Group>| {
            group.node.prepare_hand_over(group.shard);
            Ok(())
        };
        group.blocking(finish).await.ok()?;
        until(|| reign.is_all_committed()).await;
        let has_all = || {
            group
                .lead()
                .is_some_and(|lead| lead.lag_of(successor) == Some(0))
        };
        let _ = timeout(self.timing.election, until(has_all)).await;
        Some(successor)
    }

    /// A peer's process is gone, so nobody need wait for its lease to run out. A follower that is
    /// wrong about that gets no votes.
    pub(super) fn mourn(self: &Arc<Self>, dead: NodeId) {
        for group in &self.groups {
            let (cluster, group) = (self.clone(), group.clone());
            self.spawn(async move {
                cluster
                    .hurry_election(&group, dead)
                    .await
                    .unwrap_or_default()
            });
        }
        let cluster = self.clone();
        self.spawn(async move { cluster.clear_up_after(dead).await });
    }

    async fn hurry_election(&self, group: &Group, dead: NodeId) -> Option<()> {
        let (raft, vote) = (group.raft().ok()?, group.metrics(|metrics| metrics.vote)?);
        (vote.leader_id.node_id == dead).then_some(())?;
        raft.handle_transfer_leader(TransferLeaderRequest::new(vote, NOBODY, None))
            .await
            .ok()?
            .ok()?;
        let rank = self
            .replicas_for(group.shard)
            .into_iter()
            .filter(|id| *id != dead)
            .position(|id| id == self.id)?;
        // They take turns, as only the one with the longest log can win.
        let turn = self.timing.heartbeat / 5;
        sleep(turn / 5 + turn * rank as u32).await;
        for _ in 0..HURRIED_ELECTIONS {
            (group.metrics(|metrics| metrics.vote)? == vote).then_some(())?;
            raft.trigger().elect(true).await.ok()?;
            sleep(2 * turn).await;
        }
        Some(())
    }
}

/// The inner future tells whether it was applied.
async fn propose(
    raft: &Raft,
    leader: Leader,
    data: Data,
) -> Option<impl Future<Output = Option<()>> + use<>> {
    let (responder, outcome) = ProgressResponder::complete_only();
    raft.write(data)
        .with_leader(leader)
        .responder(responder)
        .await
        .ok()?;
    Some(async { outcome.await.ok()?.ok().map(drop) })
}

async fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        sleep(POLL).await;
    }
}
