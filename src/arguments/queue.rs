//! The arguments of `queue.declare`, and the settings that they and policies amount to.

use std::fmt::{self, Display};

use leveret_codec::Table;
use serde::{Deserialize, Serialize};

use super::equivalence::{check_argument, check_equivalent};
use super::keys::{
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, Declared, Key, QUEUE_TYPE, queue_arguments,
};
use super::reader::{Reader, boolean, non_negative, string};
use super::rules::{overflow, priority, queue_type};
use super::{Sources, nearest};
use crate::error::AmqpError;

/// The type that a queue was declared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream]
            .into_iter()
            .find(|kind| kind.name() == name)
    }

    pub fn is_provided(self) -> bool {
        self == Self::Classic
    }

    /// The type that the arguments ask for, if they do.
    pub fn from_arguments(arguments: Table, what: &dyn Display) -> Result<Option<Self>, AmqpError> {
        let asked = Reader { arguments, what }.read(QUEUE_TYPE, queue_type)?;
        Ok(asked.flatten())
    }
}

impl Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a queue's arguments and policies ask of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSettings {
    pub message_ttl_ms: Option<u64>,
    /// The queue is deleted once it has been unused for this long.
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    /// A limit on the sum of the ready messages' bodies.
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterTarget>,
    /// Zero for a queue without priorities.
    pub max_priority: u8,
    pub single_active_consumer: bool,
}

/// What a full queue does with another message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterTarget {
    pub exchange: Box<str>,
    /// Replaces the message's own keys. At most 255 bytes.
    pub routing_key: Option<Box<[u8]>>,
}

impl QueueSettings {
    /// Unknown keys and bad values are ignored.
    pub fn read(sources: &Sources) -> Self {
        let dead_letter = |exchange| DeadLetterTarget {
            exchange: String::from_utf8_lossy(exchange).into(),
            routing_key: sources.read(DEAD_LETTER_ROUTING_KEY, string).map(Box::from),
        };
        Self {
            expires_ms: sources.read("x-expires", non_negative),
            message_ttl_ms: sources.read("x-message-ttl", non_negative),
            dead_letter: sources.read(DEAD_LETTER_EXCHANGE, string).map(dead_letter),
            max_length: sources.read("x-max-length", non_negative),
            max_length_bytes: sources.read("x-max-length-bytes", non_negative),
            max_priority: sources.read("x-max-priority", priority).unwrap_or(0),
            overflow: sources.read("x-overflow", overflow).unwrap_or_default(),
            single_active_consumer: sources
                .read("x-single-active-consumer", boolean)
                .unwrap_or(false),
        }
    }
}

/// Refuses the arguments with which no queue of this type can be made.
pub fn check_queue_arguments(
    kind: QueueType,
    arguments: Table,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    let reader = Reader { arguments, what };
    if !kind.is_provided() {
        let reason = format!("\"queue type '{kind}' is not provided yet\"");
        return Err(reader.invalid(QUEUE_TYPE, &reason));
    }
    for key in queue_arguments() {
        match key.declared {
            Declared::Strict => drop(reader.read(key.argument, key.rule.check)?),
            Declared::Refused => reader.refuse(&[key.argument])?,
            Declared::Lenient | Declared::Never => {}
        }
    }
    if arguments.get(DEAD_LETTER_ROUTING_KEY).is_some()
        && arguments.get(DEAD_LETTER_EXCHANGE).is_none()
    {
        return Err(reader.invalid(DEAD_LETTER_ROUTING_KEY, "routing_key_but_no_dlx_defined"));
    }
    Ok(())
}

/// Explains the arguments that are ignored though they look meant for the broker.
pub fn queue_argument_warnings(arguments: Table) -> impl Iterator<Item = String> {
    arguments.iter().filter_map(|(name, value)| {
        let shown = String::from_utf8_lossy(name);
        match Key::of_argument(name) {
            Some(key) => (key.rule.check)(value).is_err().then(|| {
                let allows = key.rule.allows;
                format!("the argument {shown:?} is ignored, as it must be {allows}")
            }),
            None => nearest(&shown, queue_arguments().map(|key| key.argument)).map(|meant| {
                format!("the argument {shown:?} is unknown and ignored; did you mean {meant:?}?")
            }),
        }
    })
}

/// Compares the arguments that a redeclare must repeat, and ignores the rest.
pub fn check_queue_arguments_equivalent(
    current: (QueueType, Table),
    received: (QueueType, Table),
    what: &dyn Display,
) -> Result<(), AmqpError> {
    queue_arguments()
        .filter(|key| key.declared == Declared::Strict)
        .try_for_each(|key| match key.argument {
            QUEUE_TYPE => check_equivalent(QUEUE_TYPE, current.0, received.0, what),
            name => check_argument(name, current.1.get(name), received.1.get(name), what),
        })
}
