//! The arguments of `basic.consume`.

use std::fmt::Display;

use leveret_codec::Table;

use super::reader::{Reader, integer};
use super::rules::lease;
use crate::error::AmqpError;

const STREAM_ARGUMENTS: [&str; 3] = [
    "x-stream-offset",
    "x-stream-filter",
    "x-stream-match-unfiltered",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ConsumerSettings {
    /// Consumers with a higher priority are filled first.
    pub priority: i64,
    /// Overrides the queue's.
    pub timeout_ms: Option<u64>,
}

impl ConsumerSettings {
    /// `what` names the queue. Unknown arguments are ignored.
    pub fn from_arguments(arguments: Table, what: &dyn Display) -> Result<Self, AmqpError> {
        let reader = Reader { arguments, what };
        let priority = reader.read("x-priority", integer)?.unwrap_or(0);
        reader.refuse(&STREAM_ARGUMENTS)?;
        let timeout_ms = arguments
            .get("x-consumer-timeout")
            .and_then(|value| lease(value).ok());
        Ok(Self {
            priority,
            timeout_ms,
        })
    }
}
