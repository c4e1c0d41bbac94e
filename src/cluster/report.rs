//! The cluster as this node sees it, for operators.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Cluster;
use crate::catalog::{NodeId, Shard};

pub struct Report {
    /// By address.
    pub members: Vec<MemberReport>,
    pub groups: Vec<GroupReport>,
}

pub struct MemberReport {
    pub id: NodeId,
    pub address: String,
    pub is_running: bool,
    pub is_draining: bool,
    pub round_trip: Option<Duration>,
}

pub struct GroupReport {
    pub shard: Shard,
    pub leader: Option<NodeId>,
    pub term: u64,
    pub replicas: Vec<ReplicaReport>,
}

pub struct ReplicaReport {
    pub id: NodeId,
    pub is_voter: bool,
    /// In entries, as far as the leader knows.
    pub lag: Option<u64>,
    pub has_caught_up: bool,
}

impl Report {
    pub fn address_of(&self, id: NodeId) -> Option<&str> {
        let member = self.members.iter().find(|member| member.id == id);
        member.map(|member| &*member.address)
    }

    pub fn leads_of(&self, id: NodeId) -> usize {
        self.groups
            .iter()
            .filter(|group| group.leader == Some(id))
            .count()
    }

    /// The groups that would have no working majority without this node.
    pub fn groups_that_need(&self, id: NodeId) -> Vec<Shard> {
        let is_running = |id| self.members.iter().any(|it| it.id == id && it.is_running);
        let needs = |group: &&GroupReport| {
            let voters = || group.replicas.iter().filter(|replica| replica.is_voter);
            let left = voters().filter(|it| it.id != id && it.has_caught_up && is_running(it.id));
            voters().any(|voter| voter.id == id) && 2 * left.count() <= voters().count()
        };
        self.groups
            .iter()
            .filter(needs)
            .map(|group| group.shard)
            .collect()
    }
}

impl Cluster {
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Nothing until it has found itself among its peers.
    pub fn address(&self) -> Option<&str> {
        self.address.get().map(String::as_str)
    }

    /// The node that serves a shard, if this one reaches it.
    pub fn leader(&self, shard: Shard) -> Option<NodeId> {
        self.leader_of(shard).map(|leader| leader.id)
    }

    pub fn has_joined(&self) -> bool {
        self.joined.is_cancelled()
    }

    /// Nothing unless it is another node, and within reach. It is cancelled once that ends.
    pub fn link_to(&self, member: NodeId) -> Option<CancellationToken> {
        Some(self.session(member)?.closed.clone())
    }

    /// The same on every node.
    pub fn session_key(&self) -> &[u8] {
        self.tls.session_key.as_ref()
    }

    pub fn report(&self) -> Report {
        let member = |(id, address)| {
            let session = self.session(id);
            let is_draining = session
                .as_ref()
                .map(|session| session.status.lock().is_draining);
            MemberReport {
                id,
                address,
                is_running: id == self.id || session.is_some(),
                is_draining: is_draining.unwrap_or(id == self.id && self.is_draining()),
                round_trip: session.map(|session| *session.round_trip.lock()),
            }
        };
        let group = |shard: Shard| {
            let (own, led) = (&self.groups[shard.0 as usize], self.lead_of(shard));
            let replicas = match &led {
                Some((_, lead)) => {
                    let replica = |&(id, is_voter, _): &_| ReplicaReport {
                        id,
                        is_voter,
                        lag: lead.lag_of(id),
                        has_caught_up: lead.is_close(id),
                    };
                    lead.replicas.iter().map(replica).collect()
                }
                None => {
                    let replica = |id| ReplicaReport {
                        id,
                        is_voter: true,
                        lag: None,
                        has_caught_up: false,
                    };
                    self.replicas_for(shard).into_iter().map(replica).collect()
                }
            };
            let term = led
                .as_ref()
                .map(|(_, lead)| lead.term)
                .or_else(|| own.metrics(|metrics| metrics.current_term));
            GroupReport {
                shard,
                leader: led.map(|(id, _)| id),
                term: term.unwrap_or(0),
                replicas,
            }
        };
        let mut members = Vec::from_iter(self.members().into_iter().map(member));
        members.sort_by(|a, b| a.address.cmp(&b.address));
        Report {
            members,
            groups: Shard::groups().map(group).collect(),
        }
    }

    /// What a group's leader last said of it.
    pub(super) fn lead_of(&self, group: Shard) -> Option<(NodeId, super::wire::Lead)> {
        let (leader, index) = (self.leader_of(group)?, group.0 as usize);
        let lead = match leader.session {
            Some(session) => session.status.lock().leads.get(index)?.clone(),
            None => self.groups[index].lead(),
        };
        Some((leader.id, lead?))
    }
}
