//! The arguments of `queue.declare`, and the settings that they and policies amount to.

use std::fmt::{self, Display};

use leveret_codec::Table;
use serde::{Deserialize, Serialize};

use super::archive::ArchiveSettings;
use super::equivalence::{check_argument, check_equivalent};
use super::exchange::KeyCache;
use super::keys::{
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, Declared, FILTER_SIZE, Key, QUEUE_TYPE,
    queue_arguments,
};
use super::reader::{Reader, boolean, non_negative, string};
use super::retry::Retry;
use super::rules::{filter_size, is_at_least_once, optional_limit, overflow, priority, queue_type};
use super::{Retention, Sources, nearest};
use crate::error::AmqpError;

const QUORUM_DELIVERY_LIMIT: u64 = 20;
const STORM_RATE: u64 = 1000;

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
    /// A dead letter that no target takes is tried again, not parked.
    pub at_least_once: bool,
    /// A message that has been dead-lettered from the queue this often is parked instead.
    pub dead_letter_limit: Option<u64>,
    /// How many looping messages are dead-lettered in a second.
    pub storm_rate: Option<u64>,
    pub drops_instead_of_parking: bool,
    pub priorities: Priorities,
    pub single_active_consumer: bool,
    pub consumer_timeout_ms: Option<u64>,
    /// How many redeliveries are allowed.
    pub delivery_limit: Option<u64>,
    pub retry: Option<Retry>,
    /// For this long, a repeat is confirmed and dropped.
    pub window_ms: Option<u64>,
    /// A repeat is refused until the first is settled.
    pub refuses_unsettled_keys: bool,
    /// Only for the store of a deduplicating exchange.
    pub key_cache: Option<KeyCache>,
    pub group_header: Option<Box<[u8]>>,
    pub archive: Option<ArchiveSettings>,
    pub is_quorum: bool,
    /// Only for a stream.
    pub stream: Option<Retention>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priorities {
    UpTo(u8),
    /// Those above 4 get two turns in three.
    HighAndNormal,
}

impl Default for Priorities {
    fn default() -> Self {
        Self::UpTo(0)
    }
}

impl Priorities {
    #[inline]
    pub fn level(self, priority: Option<u8>) -> u8 {
        match self {
            Self::UpTo(highest) => priority.unwrap_or(0).min(highest),
            Self::HighAndNormal => u8::from(priority > Some(4)),
        }
    }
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
    pub fn read(kind: QueueType, sources: &Sources) -> Self {
        let is_quorum = kind == QueueType::Quorum;
        let is_stream = kind == QueueType::Stream;
        let usual_priorities = if is_quorum {
            Priorities::HighAndNormal
        } else {
            Priorities::default()
        };
        let dead_letter = |exchange| DeadLetterTarget {
            exchange: String::from_utf8_lossy(exchange).into(),
            routing_key: sources.read(DEAD_LETTER_ROUTING_KEY, string).map(Box::from),
        };
        Self {
            expires_ms: sources.read("x-expires", non_negative),
            message_ttl_ms: sources.read("x-message-ttl", non_negative),
            dead_letter: sources.read(DEAD_LETTER_EXCHANGE, string).map(dead_letter),
            max_length: sources.read("x-max-length", non_negative),
            max_length_bytes: sources
                .read("x-max-length-bytes", non_negative)
                .filter(|_| !is_stream),
            priorities: sources
                .read("x-max-priority", priority)
                .map_or(usual_priorities, Priorities::UpTo),
            at_least_once: sources.read("x-dead-letter-strategy", is_at_least_once) == Some(true),
            dead_letter_limit: sources
                .read("x-dead-letter-limit", optional_limit)
                .flatten(),
            storm_rate: sources
                .read("x-storm-rate", optional_limit)
                .unwrap_or(Some(STORM_RATE)),
            drops_instead_of_parking: sources.read("x-parking", boolean) == Some(false),
            consumer_timeout_ms: sources.read("x-consumer-timeout", non_negative),
            delivery_limit: sources
                .read("x-delivery-limit", optional_limit)
                .unwrap_or(is_quorum.then_some(QUORUM_DELIVERY_LIMIT)),
            retry: Retry::read(sources),
            window_ms: sources.read("x-deduplication-window", non_negative),
            refuses_unsettled_keys: sources.read("x-message-deduplication", boolean) == Some(true),
            key_cache: None,
            archive: ArchiveSettings::read(sources),
            group_header: sources
                .read("x-group-header", string)
                .filter(|_| !is_stream)
                .map(Box::from),
            is_quorum,
            stream: is_stream.then(|| Retention::read(sources)),
            overflow: sources.read("x-overflow", overflow).unwrap_or_default(),
            single_active_consumer: sources
                .read("x-single-active-consumer", boolean)
                .unwrap_or(false),
        }
    }

    pub fn counts_deliveries(&self) -> bool {
        self.is_quorum || self.delivery_limit.is_some() || self.retry.is_some()
    }

    pub fn may_refuse(&self) -> bool {
        self.overflow != Overflow::DropHead || self.refuses_unsettled_keys
    }
}

/// Refuses the arguments with which no queue of this type can be made.
pub fn check_queue_arguments(
    kind: QueueType,
    arguments: Table,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    let reader = Reader { arguments, what };
    for key in queue_arguments().filter(|key| key.declared == Declared::Strict) {
        reader.read(key.argument, key.rule.check)?;
        if key.refused_by.contains(&kind) {
            reader.refuse(&[key.argument], kind)?;
        }
    }
    if kind == QueueType::Stream {
        reader.read(FILTER_SIZE, filter_size)?;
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

pub fn wants_one_replica(sources: &Sources) -> bool {
    let sizes = ["x-quorum-initial-group-size", "x-initial-cluster-size"];
    sizes
        .into_iter()
        .any(|name| sources.read(name, non_negative) == Some(1))
}
