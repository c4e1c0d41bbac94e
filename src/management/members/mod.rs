//! The other nodes of a cluster, whose own APIs this one calls.
//!
//! A request that concerns one place is forwarded whole (`forward`). One that concerns them all is
//! answered here, from what each says to a `Question`, or from its part of a listing.

mod forward;
mod placement;
mod question;
mod tunnel;

use std::sync::Arc;

pub use self::forward::Place;
pub use self::placement::{Placement, Placements};
pub use self::question::{Question, answering};
use self::tunnel::Tunnels;
pub use self::tunnel::{Forwarded, receive};
use super::Api;
use crate::catalog::NodeId;
use crate::cluster::{Cluster, MemberReport};

pub struct Members {
    pub cluster: Arc<Cluster>,
    tunnels: Tunnels,
}

pub fn name_at(address: &str) -> String {
    format!("leveret@{address}")
}

impl Members {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            tunnels: Tunnels::default(),
        }
    }

    /// Those that this node reaches.
    fn others(&self) -> Vec<NodeId> {
        let members = self.cluster.members().into_keys();
        (members.filter(|id| self.cluster.link_to(*id).is_some())).collect()
    }
}

impl Api {
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.members.as_ref().map(|members| &members.cluster)
    }

    pub fn node_name(&self) -> String {
        let address = self.cluster().and_then(|cluster| cluster.address());
        name_at(address.unwrap_or("localhost"))
    }

    /// Every node's name, and whether it runs.
    pub fn roll(&self) -> Vec<(String, bool)> {
        let Some(cluster) = self.cluster() else {
            return vec![(self.node_name(), true)];
        };
        let members = cluster.report().members.into_iter();
        (members.map(|member| (name_at(&member.address), member.is_running))).collect()
    }

    /// While a node is being replaced, two have its name.
    pub fn members_named(&self, name: &str) -> Vec<MemberReport> {
        let members = self.cluster().map(|cluster| cluster.report().members);
        let members = members.into_iter().flatten();
        (members.filter(|member| name_at(&member.address) == name)).collect()
    }

    /// Why clients should use another node.
    pub fn out_of_service(&self) -> Option<&'static str> {
        let node = &self.node;
        if node.is_draining() || node.stopping.is_cancelled() {
            return Some("the broker is stopping");
        }
        let cluster = self.cluster().filter(|cluster| !cluster.is_ready())?;
        Some(match cluster {
            _ if !cluster.has_joined() => NOT_JOINED,
            _ if cluster.is_draining() => "the node is drained",
            _ if node.is_cut_off() => "the node is cut off from the majority of its cluster",
            _ => "a group has no leader that this node reaches",
        })
    }
}

pub const NOT_JOINED: &str = "the node has not joined its cluster yet";
