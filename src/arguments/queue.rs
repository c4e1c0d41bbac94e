//! The arguments of `queue.declare`.

use std::fmt::Display;

use leveret_codec::{Table, Value};

use super::duration::lifetime;
use super::equivalence::check_argument;
use super::reader::{Checked, Reader, boolean, non_negative, string, unsupported};
use crate::error::AmqpError;

const EXPIRES: &str = "x-expires";
const MESSAGE_TTL: &str = "x-message-ttl";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
const MAX_LENGTH: &str = "x-max-length";
const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
const MAX_PRIORITY: &str = "x-max-priority";
const OVERFLOW: &str = "x-overflow";
const QUEUE_MODE: &str = "x-queue-mode";
const QUEUE_VERSION: &str = "x-queue-version";
const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
const QUEUE_TYPE: &str = "x-queue-type";
const MASTER_LOCATOR: &str = "x-queue-master-locator";
const LEADER_LOCATOR: &str = "x-queue-leader-locator";

/// What a redeclare must repeat, in the order in which a difference is reported.
const COMPARED: [&str; 14] = [
    EXPIRES,
    MESSAGE_TTL,
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_ROUTING_KEY,
    MAX_LENGTH,
    MAX_LENGTH_BYTES,
    MAX_PRIORITY,
    OVERFLOW,
    QUEUE_MODE,
    QUEUE_VERSION,
    SINGLE_ACTIVE_CONSUMER,
    QUEUE_TYPE,
    MASTER_LOCATOR,
    LEADER_LOCATOR,
];

const QUORUM_AND_STREAM_ARGUMENTS: [&str; 8] = [
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-initial-cluster-size",
];

/// What a queue's arguments ask of it.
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
    /// Unknown arguments are ignored.
    pub fn from_arguments(arguments: Table, what: &dyn Display) -> Result<Self, AmqpError> {
        let reader = Reader { arguments, what };
        reader.read(QUEUE_TYPE, queue_type)?;
        let settings = Self {
            expires_ms: reader.read(EXPIRES, lease)?,
            message_ttl_ms: reader.read(MESSAGE_TTL, lifetime)?,
            dead_letter: dead_letter_target(&reader)?,
            max_length: reader.read(MAX_LENGTH, non_negative)?,
            max_length_bytes: reader.read(MAX_LENGTH_BYTES, non_negative)?,
            max_priority: reader.read(MAX_PRIORITY, priority)?.unwrap_or(0),
            overflow: reader.read(OVERFLOW, overflow)?.unwrap_or_default(),
            single_active_consumer: reader
                .read(SINGLE_ACTIVE_CONSUMER, boolean)?
                .unwrap_or(false),
        };
        // These choose among RabbitMQ's storage formats and nodes, and change nothing here.
        reader.read(QUEUE_MODE, queue_mode)?;
        reader.read(QUEUE_VERSION, queue_version)?;
        reader.read(LEADER_LOCATOR, leader_locator)?;
        reader.refuse(&QUORUM_AND_STREAM_ARGUMENTS)?;
        Ok(settings)
    }
}

/// Compares the arguments that the broker knows, and ignores the rest.
pub fn check_queue_arguments_equivalent(
    current: Table,
    received: Table,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    COMPARED.into_iter().try_for_each(|name| {
        check_argument(
            name,
            effective(current, name),
            effective(received, name),
            what,
        )
    })
}

fn effective<'a>(arguments: Table<'a>, name: &str) -> Option<Value<'a>> {
    match (name, arguments.get(name)) {
        (QUEUE_TYPE, None | Some(Value::String(b"undefined"))) => Some("classic".into()),
        (_, value) => value,
    }
}

fn dead_letter_target(reader: &Reader) -> Result<Option<DeadLetterTarget>, AmqpError> {
    let exchange = reader.read(DEAD_LETTER_EXCHANGE, string)?;
    let routing_key = reader.read(DEAD_LETTER_ROUTING_KEY, |value| match string(value)? {
        _ if exchange.is_none() => Err("routing_key_but_no_dlx_defined".into()),
        // No delivery could carry it.
        key if key.len() > u8::MAX.into() => Err("\"longer than 255 bytes\"".into()),
        key => Ok(key.into()),
    })?;
    Ok(exchange.map(|name| DeadLetterTarget {
        exchange: String::from_utf8_lossy(name).into(),
        routing_key,
    }))
}

fn queue_type(value: Value) -> Checked<()> {
    match string(value)? {
        b"classic" | b"undefined" => Ok(()),
        b"quorum" | b"stream" => Err(format!("\"queue type '{value}' is not provided yet\"")),
        _ => Err(unsupported("queue type", value)),
    }
}

fn lease(value: Value) -> Checked<u64> {
    match lifetime(value)? {
        0 => Err("{value_zero,0}".into()),
        lease_ms => Ok(lease_ms),
    }
}

fn priority(value: Value) -> Checked<u8> {
    u8::try_from(non_negative(value)?).map_err(|_| format!("{{max_value_exceeded,{value}}}"))
}

fn overflow(value: Value) -> Checked<Overflow> {
    match string(value)? {
        b"drop-head" => Ok(Overflow::DropHead),
        b"reject-publish" => Ok(Overflow::RejectPublish),
        b"reject-publish-dlx" => Ok(Overflow::RejectPublishDlx),
        _ => Err("invalid_overflow".into()),
    }
}

fn queue_mode(value: Value) -> Checked<()> {
    match string(value)? {
        b"default" | b"lazy" => Ok(()),
        _ => Err(unsupported("queue mode", value)),
    }
}

fn queue_version(value: Value) -> Checked<()> {
    match non_negative(value)? {
        1 | 2 => Ok(()),
        _ => Err(unsupported("queue version", value)),
    }
}

fn leader_locator(value: Value) -> Checked<()> {
    match string(value)? {
        b"client-local" | b"balanced" | b"random" | b"least-leaders" | b"min-masters" => Ok(()),
        _ => Err("invalid_queue_locator_arg".into()),
    }
}
