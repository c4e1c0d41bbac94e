//! The kinds of value that settings take.

use leveret_codec::Value;

use super::duration::{age, lifetime, number};
use super::keys::Rule;
use super::reader::{Checked, boolean, integer, non_negative, string, unsupported};
use super::retry::RetryOn;
use super::{Overflow, QueueType};

macro_rules! rules {
    ($($name:ident: $check:expr, $allows:literal;)*) => {$(
        pub const $name: Rule = Rule { check: |value| $check(value).map(drop), allows: $allows };
    )*};
}

rules! {
    ANYTHING: Ok, "anything";
    TEXT: string, "a string";
    FLAG: boolean, "true or false";
    INTEGER: integer, "an integer";
    COUNT: non_negative, "an integer from 0";
    LIFETIME: lifetime, "a whole number of milliseconds from 0 to ten years";
    LEASE: lease, "a whole number of milliseconds from 1 to ten years";
    AGE: age, "a number from 1 and a unit of Y, M, D, h, m or s, such as 7D";
    SEGMENT_SIZE: segment_size, "an integer from 0 to 3000000000";
    ROUTING_KEY: routing_key, "a string of at most 255 bytes";
    PRIORITY: priority, "an integer from 0 to 255";
    OVERFLOW: overflow, "drop-head, reject-publish or reject-publish-dlx";
    TYPE: queue_type, "classic, quorum or stream";
    QUEUE_MODE: queue_mode, "default or lazy";
    QUEUE_VERSION: queue_version, "1 or 2";
    LOCATOR: leader_locator, "client-local or balanced";
    STRATEGY: is_at_least_once, "at-most-once or at-least-once";
    POSITIVE: positive, "an integer from 1";
    RATE: rate, "an integer from 1, or -1 for no limit";
    MULTIPLIER: multiplier, "a number from 1";
    RETRY_TYPE: retry_type, "all, failed, returned or disabled";
    HEADER_NAME: header_name, "a string of 1 to 255 bytes";
}

/// Nothing for `undefined`, which leaves it to the default.
pub fn queue_type(value: Value) -> Checked<Option<QueueType>> {
    match string(value)? {
        b"undefined" => Ok(None),
        _ => (value.as_str().and_then(QueueType::named).map(Some))
            .ok_or_else(|| unsupported("queue type", value)),
    }
}

pub fn lease(value: Value) -> Checked<u64> {
    match lifetime(value)? {
        0 => Err("{value_zero,0}".into()),
        lease_ms => Ok(lease_ms),
    }
}

fn routing_key(value: Value) -> Checked<()> {
    // No delivery could carry a longer one.
    if string(value)?.len() > u8::MAX.into() {
        return Err("\"longer than 255 bytes\"".into());
    }
    Ok(())
}

pub fn priority(value: Value) -> Checked<u8> {
    u8::try_from(non_negative(value)?).map_err(|_| format!("{{max_value_exceeded,{value}}}"))
}

pub fn overflow(value: Value) -> Checked<Overflow> {
    match string(value)? {
        b"drop-head" => Ok(Overflow::DropHead),
        b"reject-publish" => Ok(Overflow::RejectPublish),
        b"reject-publish-dlx" => Ok(Overflow::RejectPublishDlx),
        _ => Err("invalid_overflow".into()),
    }
}

pub fn is_at_least_once(value: Value) -> Checked<bool> {
    match string(value)? {
        b"at-most-once" => Ok(false),
        b"at-least-once" => Ok(true),
        _ => Err("invalid_dlx_strategy".into()),
    }
}

/// Nothing for a negative number.
pub fn optional_limit(value: Value) -> Checked<Option<u64>> {
    integer(value).map(|limit| limit.try_into().ok())
}

fn positive(value: Value) -> Checked<u64> {
    Some(non_negative(value)?)
        .filter(|number| *number > 0)
        .ok_or_else(|| "{value_zero,0}".into())
}

pub fn filter_size(value: Value) -> Checked<()> {
    match integer(value)? {
        16..=255 => Ok(()),
        _ => Err(unsupported("filter size", value)),
    }
}

fn segment_size(value: Value) -> Checked<()> {
    match non_negative(value)? {
        ..=3_000_000_000 => Ok(()),
        _ => Err(format!("{{max_value_exceeded,{value}}}")),
    }
}

fn rate(value: Value) -> Checked<()> {
    if integer(value)? == -1 {
        Ok(())
    } else {
        positive(value).map(drop)
    }
}

pub fn multiplier(value: Value) -> Checked<f64> {
    number(value)
        .filter(|factor| *factor >= 1.0)
        .ok_or_else(|| unsupported("multiplier", value))
}

pub fn retry_type(value: Value) -> Checked<Option<RetryOn>> {
    match string(value)? {
        b"all" => Ok(Some(RetryOn::All)),
        b"failed" => Ok(Some(RetryOn::Failed)),
        b"returned" => Ok(Some(RetryOn::Returned)),
        b"disabled" => Ok(None),
        _ => Err(unsupported("delayed retry type", value)),
    }
}

fn header_name(value: Value) -> Checked<()> {
    if string(value)?.is_empty() {
        Err("empty".into())
    } else {
        routing_key(value)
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
