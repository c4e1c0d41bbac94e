//! The cluster as this node sees it, for operators.

use std::time::Duration;

use super::Cluster;
use crate::catalog::{NodeId, Shard};

pub struct Report {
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
                    };
                    lead.replicas.iter().map(replica).collect()
                }
                None => {
                    let replica = |id| ReplicaReport {
                        id,
                        is_voter: true,
                        lag: None,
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
        Report {
            members: self.members().into_iter().map(member).collect(),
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
