//! The cluster: its members and groups, and taking a node out of it.

use axum::http::StatusCode;
use foldhash::HashMap;

use super::nodes::at_node;
use super::prelude::*;
use crate::cluster::{Cluster, GroupReport, MemberReport};
use crate::management::members::name_at;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("cluster", Monitoring, show, "The members and the groups, as this node sees them");
    routes.delete("nodes/{node}", Administrator, forget, "Removes a member for good, with the queues that live on it alone");
    routes.post("nodes/{node}/drain", Administrator, drain, "Has a node hand over its leads, close its connections and refuse new ones").at(at_node);
    routes.post("nodes/{node}/revive", Administrator, revive, "Puts a drained node back in service").at(at_node);
}

#[derive(Serialize, JsonSchema)]
struct ClusterView {
    /// The one that answers.
    node: String,
    members: Vec<MemberView>,
    groups: Vec<RaftGroupView>,
}

#[derive(Serialize, JsonSchema)]
struct MemberView {
    name: String,
    address: String,
    running: bool,
    draining: bool,
    /// From the node that answers.
    round_trip_ms: Option<f64>,
    /// How many groups.
    leads: usize,
}

#[derive(Serialize, JsonSchema)]
struct RaftGroupView {
    /// 0 is the catalog's.
    id: u32,
    leader: Option<String>,
    term: u64,
    queues: usize,
    replicas: Vec<ReplicaView>,
}

#[derive(Serialize, JsonSchema)]
struct ReplicaView {
    name: String,
    voter: bool,
    /// How many log entries it lacks, if the leader knows.
    lag: Option<u64>,
}

fn cluster(call: &Call) -> Reply<&Arc<Cluster>> {
    let alone = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "this node is in no cluster",
        )
    };
    call.api.cluster().ok_or_else(alone)
}

fn show(call: &Call, (): ()) -> Reply<Json<ClusterView>> {
    let (report, mut queues) = (cluster(call)?.report(), HashMap::<_, usize>::default());
    for queue in call.node.vhosts().iter().flat_map(|vhost| vhost.queues()) {
        *queues.entry(queue.shard).or_default() += 1;
    }
    let name = |id| report.address_of(id).map(name_at);
    let member = |member: &MemberReport| MemberView {
        name: name_at(&member.address),
        address: member.address.clone(),
        running: member.is_running,
        draining: member.is_draining,
        round_trip_ms: member.round_trip.map(|time| time.as_micros() as f64 / 1e3),
        leads: report.leads_of(member.id),
    };
    let group = |group: &GroupReport| {
        let replicas = group.replicas.iter().filter_map(|replica| {
            Some(ReplicaView {
                name: name(replica.id)?,
                voter: replica.is_voter,
                lag: replica.lag,
            })
        });
        let mut replicas = Vec::from_iter(replicas);
        replicas.sort_by(|a, b| a.name.cmp(&b.name));
        RaftGroupView {
            id: group.shard.0,
            leader: group.leader.and_then(name),
            term: group.term,
            queues: queues.get(&group.shard).copied().unwrap_or(0),
            replicas,
        }
    };
    call.item(&ClusterView {
        node: call.api.node_name(),
        members: report.members.iter().map(member).collect(),
        groups: report.groups.iter().map(group).collect(),
    })
}

fn forget(call: &Call, (): ()) -> Reply<Done> {
    let (cluster, named) = (cluster(call)?, call.api.members_named(call.named("node")));
    let member = named.iter().min_by_key(|member| member.is_running);
    call.block_on(cluster.forget(member.ok_or_else(ApiError::not_found)?.id))?;
    call.log();
    Ok(Done::NO_CONTENT)
}

fn drain(call: &Call, (): ()) -> Reply<Done> {
    let (cluster, clients) = (cluster(call)?, &call.node.clients);
    super::nodes::check_name(call)?;
    call.log();
    clients.refuse_new(true);
    call.block_on(cluster.hand_over());
    // It may have been revived meanwhile.
    if clients.is_refusing() {
        (clients.list().iter()).for_each(|client| client.close("the node is being drained"));
    }
    Ok(Done::NO_CONTENT)
}

fn revive(call: &Call, (): ()) -> Reply<Done> {
    let cluster = cluster(call)?;
    super::nodes::check_name(call)?;
    call.node.clients.refuse_new(false);
    cluster.set_draining(false);
    call.log();
    Ok(Done::NO_CONTENT)
}
