//! On which nodes the queues of each shard are.

use std::sync::Arc;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::name_at;
use crate::catalog::{NodeId, Shard};
use crate::management::Api;

#[derive(Default, Serialize, JsonSchema)]
pub struct Placement {
    /// Its leader, or without one its first member.
    node: String,
    #[serde(flatten)]
    replicas: Option<Replicas>,
}

/// Only in a cluster.
#[derive(Serialize, JsonSchema)]
struct Replicas {
    leader: Option<String>,
    members: Vec<String>,
    /// The members that are running.
    online: Vec<String>,
}

pub struct Placements(HashMap<Shard, Arc<Placement>>);

impl Placements {
    pub fn new(api: &Api) -> Self {
        let Some(report) = api.cluster().map(|cluster| cluster.report()) else {
            let (node, replicas) = (api.node_name(), None);
            let only = (Shard::default(), Arc::new(Placement { node, replicas }));
            return Self(HashMap::from_iter([only]));
        };
        let place = |leader: Option<NodeId>, ids: &[NodeId]| {
            let members = || report.members.iter().filter(|it| ids.contains(&it.id));
            let name = |member: &crate::cluster::MemberReport| name_at(&member.address);
            let leader = members().find(|it| Some(it.id) == leader).map(name);
            let first = || members().next().map(name);
            Arc::new(Placement {
                node: leader.clone().or_else(first).unwrap_or_default(),
                replicas: Some(Replicas {
                    leader,
                    members: members().map(name).collect(),
                    online: members().filter(|it| it.is_running).map(name).collect(),
                }),
            })
        };
        let groups = report.groups.iter().map(|group| {
            let ids = Vec::from_iter(group.replicas.iter().map(|replica| replica.id));
            (group.shard, place(group.leader, &ids))
        });
        let nodes = (report.members.iter()).map(|it| {
            (
                Shard(it.id),
                place(it.is_running.then_some(it.id), &[it.id]),
            )
        });
        Self(groups.chain(nodes).collect())
    }

    pub fn of(&self, shard: Shard) -> Arc<Placement> {
        self.0.get(&shard).cloned().unwrap_or_default()
    }
}
