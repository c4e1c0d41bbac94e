//! The arguments of `basic.consume`.

use std::fmt::Display;

use leveret_codec::Table;

use super::QueueType;
use super::reader::{Reader, integer};
use super::rules::lease;
use super::stream::{CONSUMER_ARGUMENTS, Reading};
use crate::error::AmqpError;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConsumerSettings {
    /// Consumers with a higher priority are filled first.
    pub priority: i64,
    /// Overrides the queue's.
    pub timeout_ms: Option<u64>,
    /// Only on a stream.
    pub reading: Option<Reading>,
}

impl ConsumerSettings {
    /// `what` names the queue. Unknown arguments are ignored.
    pub fn from_arguments(
        kind: QueueType,
        arguments: Table,
        what: &dyn Display,
    ) -> Result<Self, AmqpError> {
        let reader = Reader { arguments, what };
        let priority = reader.read("x-priority", integer)?.unwrap_or(0);
        let reading = match kind {
            QueueType::Stream => Some(Reading::read(&reader)?),
            _ => reader.refuse(&CONSUMER_ARGUMENTS, kind).map(|()| None)?,
        };
        let timeout_ms = arguments
            .get("x-consumer-timeout")
            .and_then(|value| lease(value).ok());
        Ok(Self {
            priority,
            timeout_ms,
            reading,
        })
    }
}
