//! Where a queue lives in a cluster.

use serde::{Deserialize, Serialize};

use super::Id;

/// It is made with a data directory, so a node that has lost its disk is another node.
pub type NodeId = u32;

/// A Raft group by its number, or the queues of one node by its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard(pub u32);

const QUEUE_GROUPS: u32 = 8;
const FIRST_NODE: NodeId = 256;
/// The journal knows the logs of the groups as queues with ids from here on.
const FIRST_LOG: Id = (1 << 63) - FIRST_NODE as Id;

impl Shard {
    pub const CATALOG: Self = Self(0);

    pub fn groups() -> impl Iterator<Item = Self> {
        (0..=QUEUE_GROUPS).map(Self)
    }

    pub fn for_queue(id: Id) -> Self {
        // Fibonacci hashing, which spreads ids that rise in equal steps.
        let mixed = (id ^ id >> 22).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(1 + (((mixed >> 32) * u64::from(QUEUE_GROUPS)) >> 32) as u32)
    }

    pub fn for_node(random: u64) -> Self {
        Self((random as u32 >> 1).max(FIRST_NODE))
    }

    pub fn is_group(self) -> bool {
        self.0 <= QUEUE_GROUPS
    }

    pub fn log_id(self) -> Id {
        FIRST_LOG + Id::from(self.0)
    }

    pub fn of_log(id: Id) -> Option<Self> {
        Some(Self(id.checked_sub(FIRST_LOG)?.try_into().ok()?)).filter(|shard| shard.is_group())
    }
}
