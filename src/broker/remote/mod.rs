//! What a connection asks of the leader of a shard, and how the leader serves it.
//!
//! A replicated queue is reached this way even from the node that leads it, so that a failover
//! looks the same to every client.

mod guest;
mod held;
mod host;

use std::sync::Arc;

use bytes::Bytes;
use leveret_codec::ReplyCode;
use serde::{Deserialize, Serialize};

pub use self::host::host;
use super::group::Entrance;
use super::{DeleteIf, Subscription, Ticket};
use crate::catalog::{Id, Shard};
use crate::error::AmqpError;
use crate::queue::{ConsumerId, Outcome, Parcel, Run, Summary};

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub shard: Shard,
    /// The reign that it is meant for. One that has refused a call refuses all after it.
    pub reign: u64,
    pub connection: Id,
    /// How far the caller has followed the catalog.
    pub catalog_index: u64,
    pub wants_reply: bool,
    pub request: Arc<Request>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Commit {
        consignments: Vec<Consignment>,
        settlements: Vec<Settled>,
        /// All of it, or nothing if a queue is full.
        is_transaction: bool,
    },
    Subscribe(Id, Subscription),
    Cancel(ConsumerId),
    /// Ends a channel's consumers, and takes back what it holds.
    Release(u16, Outcome),
    /// The same for all channels.
    Leave(Outcome),
    /// So many bytes of deliveries have been written.
    Credit(usize),
    /// A channel's shared prefetch count.
    Limit(u16, u16),
    Get {
        queue: Id,
        channel: u16,
        no_ack: bool,
    },
    Inspect(Id),
    Purge(Id),
    /// Checks whether a queue may be deleted.
    Condemn(Id, DeleteIf),
    /// Has a queue's spool uploaded, as far as it entered before that time.
    Upload(Id, crate::clock::Millis),
    /// What another shard's outbox holds for this one, by number.
    Ship(Shard, Vec<(u64, Bytes)>),
}

/// A block of messages with its targets.
#[derive(Serialize, Deserialize)]
pub struct Consignment {
    pub(super) gate: Option<Id>,
    pub(super) targets: Vec<(Id, Entrance)>,
    pub(super) persistent: bool,
    pub(super) tickets: Option<Vec<(u32, Ticket)>>,
    pub(super) summary: Summary,
    pub(super) data: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct Settled {
    pub(super) queue: Id,
    pub(super) consumer: Option<ConsumerId>,
    pub(super) outcome: Outcome,
    pub(super) parcel: Parcel,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// On a stream, with the offset at which the consumer starts.
    Subscribed(Option<u64>),
    /// The publishes that a queue did not take.
    Refused(Vec<Ticket>),
    /// Ready messages, and consumers.
    Counts(u64, usize),
    /// The auto-delete queues that have lost their last consumer.
    Abandoned(Vec<Id>),
    /// With whether it is redelivered, and how many more are ready.
    Message(Run, bool, u64),
    /// The message must first be read from disk.
    NotYet,
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    Error(AmqpError),
    /// The reign was over, and nothing was done.
    NotLeader,
    /// The leader was lost, and the request may or may not have taken effect.
    Unknown,
    /// There has been no leader for too long.
    Unreachable,
}

#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub shard: Shard,
    pub reign: u64,
    pub news: News,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// To the oldest call that has none yet.
    Reply(Result<Reply, Failure>),
    Deliver {
        connection: Id,
        consumer: ConsumerId,
        run: Run,
        redelivered: bool,
    },
    Cancelled {
        connection: Id,
        consumer: ConsumerId,
    },
}

impl Request {
    /// Of the messages in it.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Commit { consignments, .. } => {
                consignments.iter().map(|each| each.data.len()).sum()
            }
            Self::Ship(_, shipments) => shipments.iter().map(|(_, bytes)| bytes.len()).sum(),
            _ => 0,
        }
    }

    /// Whether it may be sent again, though it may have taken effect.
    pub fn can_repeat(&self) -> bool {
        !matches!(self, Self::Commit { .. })
    }
}

impl From<AmqpError> for Failure {
    fn from(error: AmqpError) -> Self {
        Self::Error(error)
    }
}

impl Failure {
    /// As in RabbitMQ, a queue whose only node is down is not found.
    pub fn into_error(self, shard: Shard) -> AmqpError {
        match self {
            Self::Error(error) => error,
            Self::Unknown => AmqpError::precondition_failed(
                "a leader was lost, so the transaction may or may not have been committed",
            ),
            _ if shard.is_group() => AmqpError::new(
                ReplyCode::ResourceError,
                "this node cannot reach a majority of the queue's replicas",
            ),
            _ => AmqpError::not_found("the queue's home node is down or inaccessible"),
        }
    }
}
