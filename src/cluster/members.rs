//! Who is in the cluster: founding it, joining and leaving, and where each group belongs.
//!
//! The members are those of the catalog's group. Each other group's leader brings its own in line.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use openraft::{BasicNode, ChangeMembers};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::Cluster;
use super::group::Group;
use super::wire::{Ask, Lane, Lead, Standing};
use crate::catalog::{NodeId, Shard};
use crate::error::AmqpError;
use crate::store::RowChanges;

const REPLICAS: usize = 3;
/// A replica that is no more entries behind than this has caught up.
const CLOSE_ENTRIES: u64 = 256;

impl Lead {
    pub fn lag_of(&self, id: NodeId) -> Option<u64> {
        let (_, _, matched) = self.replicas.iter().find(|(other, ..)| *other == id)?;
        Some(self.last_index.saturating_sub((*matched)?))
    }

    pub fn is_close(&self, id: NodeId) -> bool {
        self.lag_of(id).is_some_and(|lag| lag <= CLOSE_ENTRIES)
    }
}

impl Cluster {
    /// With their addresses.
    pub fn members(&self) -> BTreeMap<NodeId, String> {
        let membership = self.catalog().membership();
        membership
            .nodes()
            .map(|(id, node)| (*id, node.addr.clone()))
            .collect()
    }

    /// The nodes that a group should live on, the one that should lead it first.
    pub(super) fn replicas_for(&self, group: Shard) -> Vec<NodeId> {
        let membership = self.catalog().membership();
        let mut voters = Vec::from_iter(membership.voter_ids());
        voters.sort_by_key(|id| (membership.get_node(id).map(|node| &node.addr), *id));
        let count = if group == Shard::CATALOG {
            voters.len()
        } else {
            REPLICAS.min(voters.len())
        };
        let (first, lap) = (
            group.0 as usize % voters.len().max(1),
            group.0 as usize / voters.len().max(1),
        );
        voters.rotate_left(first);
        voters.truncate(count);
        // So that the leads of a node that is down do not all go to one other.
        if lap % 2 == 1 {
            voters[1..].reverse();
        }
        voters
    }

    /// For a group that this node leads: a node that should do so instead, and can. Where one link
    /// is down, that is the node which reaches both of its ends.
    pub(super) fn successor(&self, group: &Group) -> Option<NodeId> {
        let (lead, reach) = (group.lead()?, self.sessions().len());
        let is_unused = self.node.shards().reign(group.shard)?.position() == Default::default();
        let is_outreached = self
            .outreached_since
            .lock()
            .is_some_and(|since| since.elapsed() > self.timing.silence);
        let must_leave = self.is_draining() || self.node.is_cut_off();
        let must_go = must_leave || is_outreached;
        let is_fit = |id: NodeId| {
            let Some(session) = self.session(id) else {
                return id == self.id && !must_go;
            };
            let status = session.status.lock();
            let is_proven = is_unused || session.since.elapsed() > self.timing.probation;
            let votes = lead
                .replicas
                .iter()
                .any(|(other, is_voter, _)| *other == id && *is_voter);
            let is_able = votes && lead.is_close(id) && status.is_in_touch && !status.is_draining;
            is_able
                && (must_leave || (is_proven && status.reach >= reach + usize::from(is_outreached)))
        };
        self.replicas_for(group.shard)
            .into_iter()
            .find(|id| is_fit(*id))
            .filter(|id| *id != self.id)
    }

    /// Returns once there is a cluster. It is founded only if every peer answers that it is in
    /// none, and then by the one that has data, or else by the first.
    pub(super) async fn find_cluster(self: &Arc<Self>) -> Result<(), String> {
        while self.groups.iter().all(|group| group.is_blank()) {
            let sessions = self.sessions();
            let mut peers = Vec::from_iter(
                sessions
                    .iter()
                    .map(|peer| (peer.status.lock().standing, &peer.address, peer.id)),
            );
            if let Some((_, address, _)) = peers
                .iter()
                .find(|(standing, ..)| *standing == Standing::Member)
            {
                return match self.has_own_data {
                    true => Err(format!(
                        "{address} is in a cluster already, and only a node with an empty data directory can join one"
                    )),
                    false => Ok(()),
                };
            }
            let own = if self.has_own_data {
                Standing::Single
            } else {
                Standing::Empty
            };
            peers.extend(self.address.get().map(|address| (own, address, self.id)));
            let with_data = Vec::from_iter(
                peers
                    .iter()
                    .filter(|(standing, ..)| *standing == Standing::Single)
                    .copied(),
            );
            if self.has_own_data && with_data.len() > 1 {
                return Err(
                    "more than one of the peers has a single node's data, and only one can be kept"
                        .into(),
                );
            }
            if peers.len() == self.node.config.peers.len() {
                if self.address.get().is_none() {
                    return Err("none of the peers is this node".into());
                }
                // One with data starts alone, so that it can serve while the others copy.
                let founders = if with_data.is_empty() {
                    peers
                } else {
                    with_data
                };
                if founders
                    .iter()
                    .min_by_key(|(_, address, _)| address)
                    .is_some_and(|(.., id)| *id == self.id)
                {
                    let voters = founders
                        .iter()
                        .map(|(_, address, id)| (*id, BasicNode::new(address)));
                    return self
                        .found(voters.collect())
                        .await
                        .map_err(|error| error.to_string());
                }
            }
            sleep(self.timing.heartbeat / 5).await;
        }
        Ok(())
    }

    async fn found(self: &Arc<Self>, voters: BTreeMap<NodeId, BasicNode>) -> io::Result<()> {
        info!("founding a cluster");
        let cluster = self.clone();
        let found = move |_: &Arc<Group>| {
            let (node, mut rows) = (&cluster.node, RowChanges::new());
            node.seed();
            node.checkpoint(false)?;
            node.store.with_rows(
                |_| false,
                |_| {
                    cluster
                        .groups
                        .iter()
                        .for_each(|group| group.found(&voters, &mut rows));
                    node.store.write_rows(rows);
                    node.store.journal.sync()
                },
            )
        };
        self.catalog().blocking(found).await?;
        self.news.send_replace(());
        Ok(())
    }

    /// For a node that has never been a member.
    pub(super) async fn apply_to_join(&self) {
        while self.catalog().marks.lock().current.applied.is_none() {
            let leads_catalog = |session: &&Arc<super::peers::Session>| {
                let status = session.status.lock();
                status.leads.first().is_some_and(Option::is_some)
                    && !status.members.contains(&self.id)
            };
            if let Some((leader, address)) = self
                .sessions()
                .iter()
                .find(leads_catalog)
                .zip(self.address.get())
            {
                let _ = leader
                    .ask(Lane::Bulk, Ask::Join(self.id, address.clone()))
                    .await;
            }
            sleep(self.timing.heartbeat).await;
        }
    }

    /// As the catalog's leader. A member with the same address has lost its disk, and is replaced.
    pub(super) async fn admit(self: &Arc<Self>, id: NodeId, address: String) -> io::Result<()> {
        if self
            .session(id)
            .is_none_or(|session| session.address != address)
        {
            self.dial(address);
            return Err(io::Error::other("the leader has not reached it yet"));
        }
        info!(peer = address, "admitting a node");
        let raft = self.catalog().raft()?;
        let added = raft.add_learner(id, BasicNode::new(address), false);
        timeout(self.timing.stall, added)
            .await?
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Removes a member for good. The queues that lived on it alone are deleted.
    pub async fn forget(self: &Arc<Self>, id: NodeId) -> Result<(), AmqpError> {
        let members = self.members();
        let staying = members.keys().filter(|other| **other != id);
        let running = staying.filter(|other| **other == self.id || self.session(**other).is_some());
        if 2 * running.count() < members.len() {
            return Err(AmqpError::precondition_failed(
                "the nodes that stay and are running would be no majority",
            ));
        }
        self.ask_leader(|| Ask::Forget(id)).await.map(drop)
    }

    /// As the catalog's leader.
    pub(super) async fn dismiss(&self, id: NodeId) -> io::Result<()> {
        let (catalog, id) = (self.catalog(), BTreeSet::from([id]));
        let is_voter = catalog
            .membership()
            .voter_ids()
            .any(|voter| id.contains(&voter));
        self.change(
            catalog,
            if is_voter {
                ChangeMembers::RemoveVoters(id)
            } else {
                ChangeMembers::RemoveNodes(id)
            },
        )
        .await
    }

    async fn change(
        &self,
        group: &Group,
        change: ChangeMembers<NodeId, BasicNode>,
    ) -> io::Result<()> {
        let changed = timeout(
            self.timing.stall,
            group.raft()?.change_membership(change, false),
        )
        .await?;
        changed.map(drop).map_err(io::Error::other)
    }

    /// Whether this node still has the data of a group that has moved to others.
    pub(super) fn has_left(&self, group: &Group) -> bool {
        let is_unlisted =
            |(_, lead): (_, Lead)| lead.replicas.iter().all(|(id, ..)| *id != self.id);
        group.marks.lock().current.applied.is_some()
            && !self.node.is_cut_off()
            && !self.replicas_for(group.shard).contains(&self.id)
            && self.lead_of(group.shard).is_some_and(is_unlisted)
    }

    /// Takes the next step towards the replicas that a group which this node leads should have.
    /// A new one first copies, and votes only once it has caught up.
    pub(super) async fn align(&self, group: &Group) -> io::Result<()> {
        let (Some(lead), membership, members) = (group.lead(), group.membership(), self.members())
        else {
            return Ok(());
        };
        let voters = BTreeSet::from_iter(membership.voter_ids());
        if let [_, .., next] = &membership.membership().get_joint_config()[..] {
            return self
                .change(group, ChangeMembers::ReplaceAllVoters(next.clone()))
                .await;
        }
        let wanted: BTreeSet<NodeId> = if group.shard == Shard::CATALOG {
            let is_new = |id: &NodeId| !voters.contains(id) && lead.is_close(*id);
            let is_replaced = |id: &NodeId| {
                members
                    .iter()
                    .any(|(other, address)| is_new(other) && members[id] == *address)
            };
            members
                .keys()
                .copied()
                .filter(|id| is_new(id) || (voters.contains(id) && !is_replaced(id)))
                .collect()
        } else if self.node.is_cut_off()
            || self
                .catalog()
                .membership()
                .membership()
                .get_joint_config()
                .len()
                > 1
        {
            return Ok(());
        } else {
            self.replicas_for(group.shard).into_iter().collect()
        };
        let has = |id: &NodeId| membership.get_node(id).is_some();
        let missing = wanted.iter().filter(|id| !has(id));
        let missing = BTreeMap::from_iter(
            missing.filter_map(|id| Some((*id, BasicNode::new(members.get(id)?)))),
        );
        let is_stray = |id: &NodeId| match group.shard {
            Shard::CATALOG => self
                .sessions()
                .iter()
                .any(|peer| peer.address == members[id] && peer.id != *id),
            _ => !wanted.contains(id),
        };
        let strays = BTreeSet::from_iter(
            membership
                .membership()
                .non_write_voter_ids()
                .filter(is_stray),
        );

        let change = if !missing.is_empty() {
            ChangeMembers::AddNodes(missing)
        } else if !strays.is_empty() {
            ChangeMembers::RemoveNodes(strays)
        } else if wanted != voters
            && wanted.difference(&voters).all(|id| lead.is_close(*id))
            && !wanted.is_empty()
        {
            info!(group = group.shard.0, "changing the replicas");
            ChangeMembers::ReplaceAllVoters(wanted)
        } else {
            return Ok(());
        };
        self.change(group, change).await
    }
}
