//! The arguments of streams and of their consumers.

use std::sync::Arc;

use leveret_codec::Value;

use super::duration::age;
use super::reader::{Checked, Reader, integer, non_negative, string};
use super::{QueueType, Sources};
use crate::clock::Millis;
use crate::error::AmqpError;

const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
const GROUP: &str = "x-stream-group";
pub const CONSUMER_ARGUMENTS: [&str; 4] = [OFFSET, FILTER, MATCH_UNFILTERED, GROUP];

/// How much of a stream is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub max_age_ms: Option<u64>,
    /// Of whole messages, with their properties.
    pub max_bytes: Option<u64>,
    /// How much goes at a time.
    pub segment_bytes: Option<u64>,
}

impl Retention {
    pub(super) fn read(sources: &Sources) -> Self {
        Self {
            max_age_ms: sources.read("x-max-age", age),
            max_bytes: sources.read("x-max-length-bytes", non_negative),
            segment_bytes: sources.read("x-stream-max-segment-size-bytes", non_negative),
        }
    }
}

/// Where in a stream to begin.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    First,
    /// The messages that entered last, together.
    Last,
    #[default]
    Next,
    Offset(u64),
    /// The first message that entered at this time or later.
    Time(Millis),
    /// The same, so many milliseconds ago.
    Ago(u64),
}

impl Start {
    pub fn parse(value: Value) -> Checked<Self> {
        Ok(match value {
            Value::String(b"first") => Self::First,
            Value::String(b"last") => Self::Last,
            Value::String(b"next") => Self::Next,
            Value::String(_) => Self::Ago(age(value).map_err(|_| invalid_offset(value))?),
            Value::Timestamp(seconds) => Self::Time(seconds.saturating_mul(1000)),
            _ => {
                let offset = integer(value).map_err(|_| invalid_offset(value))?;
                Self::Offset(offset.try_into().unwrap_or(0))
            }
        })
    }
}

fn invalid_offset(value: Value) -> String {
    format!("{{invalid_stream_offset_arg,{value}}}")
}

/// Chooses messages by their `x-stream-filter-value` header.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    /// Sorted.
    values: Vec<Box<[u8]>>,
    passes_unfiltered: bool,
}

impl Filter {
    pub const HEADER: &[u8] = b"x-stream-filter-value";

    pub fn passes(&self, header: Option<Value>) -> bool {
        match header.and_then(|value| value.as_bytes()) {
            Some(value) => self
                .values
                .binary_search_by(|own| (**own).cmp(value))
                .is_ok(),
            None => self.passes_unfiltered,
        }
    }
}

/// What a consumer asks of a stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub start: Start,
    pub filter: Option<Filter>,
    pub group: Option<Arc<str>>,
}

impl Reading {
    /// As in RabbitMQ, a filter of another type than string or array is no filter.
    pub(super) fn read(reader: &Reader) -> Result<Self, AmqpError> {
        reader.refuse(&["x-priority"], QueueType::Stream)?;
        let values = match reader.arguments.get(FILTER) {
            Some(Value::String(value)) => Some(vec![value.into()]),
            Some(Value::Array(values)) => {
                let strings = values.iter().filter_map(|value| value.as_bytes());
                Some(strings.map(Box::from).collect())
            }
            _ => None,
        };
        let filter = values.map(|mut values| {
            values.sort_unstable();
            Filter {
                values,
                passes_unfiltered: reader.arguments.get(MATCH_UNFILTERED)
                    == Some(Value::Bool(true)),
            }
        });
        Ok(Self {
            start: reader.read(OFFSET, Start::parse)?.unwrap_or_default(),
            filter,
            group: reader.read(GROUP, group_name)?.map(Into::into),
        })
    }
}

fn group_name(value: Value<'_>) -> Checked<&str> {
    let name = str::from_utf8(string(value)?).ok();
    name.filter(|name| (1..=u8::MAX.into()).contains(&name.len()))
        .ok_or_else(|| "\"expected 1 to 255 bytes of UTF-8\"".into())
}
