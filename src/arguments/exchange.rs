//! The type and arguments of `exchange.declare`.

use std::fmt::Display;

use leveret_codec::{Table, Value};

use super::duration::{number, parse_delay};
use super::equivalence::check_argument;
use super::{ALTERNATE_EXCHANGE, Sources};
use crate::error::AmqpError;
use crate::routing::{ExchangeKind, HashOn};

const DELAYED: &str = "x-delayed-message";
const DEDUPLICATING: &str = "x-message-deduplication";

/// What an exchange's type and arguments ask of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeSettings {
    /// For a delayed exchange, its `x-delayed-type`.
    pub kind: ExchangeKind,
    pub delayed: bool,
    pub key_cache: Option<KeyCache>,
}

/// What a deduplicating exchange remembers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyCache {
    pub size: u64,
    pub ttl_ms: Option<u64>,
}

impl ExchangeSettings {
    /// Unknown arguments are ignored.
    pub fn from_arguments(
        type_name: &str,
        arguments: Table,
        what: &dyn Display,
    ) -> Result<Self, AmqpError> {
        let delayed = type_name == DELAYED;
        let kind = if delayed {
            delayed_kind(arguments, what)?
        } else {
            kind_named(type_name, arguments, what)?.ok_or_else(|| {
                AmqpError::precondition_failed(format!("unknown exchange type '{type_name}'"))
            })?
        };
        string_argument(arguments, ALTERNATE_EXCHANGE, what)?;
        let routes_as = arguments.get("x-delayed-type").filter(|_| delayed);
        let deduplicates = routes_as
            .and_then(|value| value.as_str())
            .unwrap_or(type_name)
            == DEDUPLICATING;
        let key_cache = deduplicates.then(|| key_cache(arguments)).transpose()?;
        Ok(Self {
            kind,
            delayed,
            key_cache,
        })
    }
}

/// The exchange that takes the messages that match no binding. An argument beats a policy.
pub fn alternate_exchange(sources: &Sources) -> Option<Box<str>> {
    let named = |table: &Table| {
        Some(String::from_utf8_lossy(table.get(ALTERNATE_EXCHANGE)?.as_bytes()?).into())
    };
    [sources.arguments, sources.policy].iter().find_map(named)
}

/// As in RabbitMQ, only the alternate exchange is compared, whatever the type. For the other
/// arguments the first declaration wins.
pub fn check_exchange_arguments_equivalent(
    _type_name: &str,
    current: Table,
    received: Table,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    let name = ALTERNATE_EXCHANGE;
    check_argument(name, current.get(name), received.get(name), what)
}

fn kind_named(
    type_name: &str,
    arguments: Table,
    what: &dyn Display,
) -> Result<Option<ExchangeKind>, AmqpError> {
    Ok(match type_name {
        "direct" => Some(ExchangeKind::Direct),
        "fanout" | DEDUPLICATING => Some(ExchangeKind::Fanout),
        "topic" => Some(ExchangeKind::Topic),
        "headers" => Some(ExchangeKind::Headers),
        "x-consistent-hash" => Some(ExchangeKind::ConsistentHash(hash_on(arguments, what)?)),
        _ => None,
    })
}

fn delayed_kind(arguments: Table, what: &dyn Display) -> Result<ExchangeKind, AmqpError> {
    let type_name = arguments
        .get("x-delayed-type")
        .and_then(|value| value.as_str());
    kind_named(type_name.unwrap_or_default(), arguments, what)?.ok_or_else(|| {
        AmqpError::precondition_failed(match type_name {
            Some(DELAYED) => {
                "Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'"
            }
            _ => "Invalid argument, 'x-delayed-type' must be an existing exchange type",
        })
    })
}

fn key_cache(arguments: Table) -> Result<KeyCache, AmqpError> {
    let size = arguments
        .get("x-cache-size")
        .and_then(number)
        .filter(|size| *size >= 1.0);
    let size = size.ok_or_else(|| {
        AmqpError::precondition_failed(
            "Missing or invalid argument, 'x-cache-size' must be an integer greater than 0",
        )
    })?;
    let ttl_ms = arguments.get("x-cache-ttl").map(|value| {
        parse_delay(value).ok_or_else(|| {
            AmqpError::precondition_failed(
                "Invalid argument, 'x-cache-ttl' must be an integer greater than 0",
            )
        })
    });
    Ok(KeyCache {
        size: size as u64,
        ttl_ms: ttl_ms.transpose()?,
    })
}

fn hash_on(arguments: Table, what: &dyn Display) -> Result<HashOn, AmqpError> {
    let header = string_argument(arguments, "hash-header", what)?;
    let property = string_argument(arguments, "hash-property", what)?;
    match (header, property) {
        (None, None) => Ok(HashOn::RoutingKey),
        (Some(name), None) => Ok(HashOn::Header(name.into())),
        (None, Some(b"message_id")) => Ok(HashOn::MessageId),
        (None, Some(b"correlation_id")) => Ok(HashOn::CorrelationId),
        (None, Some(b"timestamp")) => Ok(HashOn::Timestamp),
        (None, Some(other)) => Err(AmqpError::precondition_failed(format!(
            "Unsupported property: {}",
            String::from_utf8_lossy(other)
        ))),
        (Some(_), Some(_)) => Err(AmqpError::precondition_failed(
            "hash-header and hash-property are mutually exclusive",
        )),
    }
}

fn string_argument<'a>(
    arguments: Table<'a>,
    name: &str,
    what: &dyn Display,
) -> Result<Option<&'a [u8]>, AmqpError> {
    match arguments.get(name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(other) => Err(AmqpError::precondition_failed(format!(
            "invalid type '{}' for arg '{name}' in {what}",
            other.type_name()
        ))),
    }
}
