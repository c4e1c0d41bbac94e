//! What the broker writes on a message that it has taken out of its place in a queue.

use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::death::DeathReason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// It stands in for every time to live.
    pub deadline: Millis,
    /// How often the message has been given back.
    pub deliveries: u32,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// To be delivered again, from this lane.
    Redeliver { lane: u16, persistent: bool },
    DeadLetter {
        reason: DeathReason,
        /// The queues that have it already.
        reached: Vec<u64>,
        /// It is waiting for the turn that the storm brake gave it.
        has_turn: bool,
    },
    /// A dead letter, with its death recorded, that this queue of another shard sent back.
    Resend(u64),
    /// Since its block entered the queue.
    Parked(ParkReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParkReason {
    DeliveryLimit,
    DeadLetterUnroutable,
    DeadLetterRefused,
    DeadLetterLimit,
    /// No queue took a delayed message when it was due.
    Unroutable,
}
