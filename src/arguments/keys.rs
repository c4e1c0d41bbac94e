//! The one table of what arguments and policies can say.
//!
//! To add a setting: add or change its row here, and read it in `QueueSettings::read`.

use leveret_codec::Value;

use super::QueueType::{self, Classic, Quorum, Stream};
use super::reader::Checked;
use super::rules::*;

pub struct Key {
    /// As a queue's argument.
    pub argument: &'static str,
    /// As a policy's key, if it is one.
    pub policy: Option<&'static str>,
    pub rule: Rule,
    pub declared: Declared,
    /// Of an argument and a policy's value.
    pub merge: Merge,
    /// Whether an operator policy may hold it.
    pub operator: bool,
    /// A policy that holds it does not match queues of these types, as in RabbitMQ 4.2.
    pub skips: &'static [QueueType],
    /// Queues of these types refuse it as an argument, rather than ignore what it asks for.
    pub refused_by: &'static [QueueType],
    /// Whether the broker does anything about it.
    pub acts: bool,
}

pub struct Rule {
    pub check: fn(Value) -> Checked<()>,
    /// Completes "it must be".
    pub allows: &'static str,
}

/// What a declare does with the argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Declared {
    /// A bad value is refused, and a redeclare must repeat it.
    Strict,
    /// A bad value is ignored with a warning, and the first declaration wins.
    Lenient,

    /// It is not an argument.
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    /// A negative number is no limit.
    Lower,
    ArgumentWins,
}

/// The argument `x-name`, which is also the policy key `name`.
const fn key(argument: &'static str, declared: Declared, rule: Rule) -> Key {
    Key {
        argument,
        policy: Some(argument.split_at("x-".len()).1),
        rule,
        declared,
        merge: Merge::ArgumentWins,
        operator: false,
        skips: &[],
        refused_by: match declared {
            Declared::Strict => &[Stream],
            _ => &[],
        },
        acts: true,
    }
}

const fn policy_key(name: &'static str, rule: Rule) -> Key {
    let mut key = key(name, Declared::Never, rule);
    key.policy = Some(name);
    key
}

impl Key {
    const fn argument_only(mut self) -> Self {
        self.policy = None;
        self
    }

    const fn prefixed_in_policy(mut self) -> Self {
        self.policy = Some(self.argument);
        self
    }

    /// The lowest value wins, and an operator policy may set it.
    const fn limit(mut self) -> Self {
        self.merge = Merge::Lower;
        self.operator()
    }

    const fn operator(mut self) -> Self {
        self.operator = true;
        self
    }

    const fn skips(mut self, types: &'static [QueueType]) -> Self {
        self.skips = types;
        self
    }

    const fn also_for_streams(mut self) -> Self {
        self.refused_by = &[];
        self
    }

    const fn only_for_streams(mut self) -> Self {
        self.refused_by = &[Classic, Quorum];
        self.skips(&[Classic, Quorum])
    }

    /// Accepted, so that what works on RabbitMQ loads here, but of no effect.
    const fn inert(mut self) -> Self {
        self.acts = false;
        self
    }

    pub fn of_policy(name: &[u8]) -> Option<&'static Self> {
        KEYS.iter()
            .find(|key| key.policy.is_some_and(|policy| policy.as_bytes() == name))
    }

    pub fn of_argument(name: &[u8]) -> Option<&'static Self> {
        queue_arguments().find(|key| key.argument.as_bytes() == name)
    }
}

pub fn queue_arguments() -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(|key| key.declared != Declared::Never)
}

pub const QUEUE_TYPE: &str = "x-queue-type";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
pub const FILTER_SIZE: &str = "x-stream-filter-size-bytes";
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// In the order in which a declare reports a bad or a different value.
#[rustfmt::skip]
pub static KEYS: &[Key] = {
    use Declared::{Lenient, Strict};
    const MIRRORING: &[QueueType] = &[Quorum, Stream];
    &[
        key("x-expires", Strict, LEASE).limit().skips(&[Stream]),
        key("x-message-ttl", Strict, LIFETIME).limit().skips(&[Stream]),
        key(DEAD_LETTER_EXCHANGE, Strict, TEXT).skips(&[Stream]),
        key(DEAD_LETTER_ROUTING_KEY, Strict, ROUTING_KEY).skips(&[Stream]),
        key("x-max-length", Strict, COUNT).limit().skips(&[Stream]),
        key("x-max-length-bytes", Strict, COUNT).limit().also_for_streams(),
        key("x-max-priority", Strict, PRIORITY).argument_only(),
        key("x-overflow", Strict, OVERFLOW).operator().skips(&[Stream]),
        key("x-queue-mode", Strict, QUEUE_MODE).skips(&[Quorum, Stream]).inert(),
        key("x-queue-version", Strict, QUEUE_VERSION).operator().inert(),
        key("x-single-active-consumer", Strict, FLAG).argument_only(),
        key(QUEUE_TYPE, Strict, TYPE).argument_only().also_for_streams(),
        key("x-queue-master-locator", Strict, ANYTHING).skips(&[Quorum, Stream]).inert(),
        key("x-queue-leader-locator", Strict, LOCATOR).also_for_streams().inert(),
        key("x-consumer-timeout", Lenient, LEASE),
        key("x-dead-letter-strategy", Strict, STRATEGY).skips(&[Classic, Stream]),
        key("x-delivery-limit", Strict, INTEGER).limit().skips(&[Classic, Stream]),
        key("x-max-in-memory-length", Strict, COUNT).limit().skips(&[Classic, Stream]).inert(),
        key("x-max-in-memory-bytes", Strict, COUNT).limit().skips(&[Classic, Stream]).inert(),
        key("x-quorum-initial-group-size", Strict, POSITIVE),

        key("x-delayed-retry-min", Lenient, LEASE),
        key("x-delayed-retry-max", Lenient, LEASE),
        key("x-delayed-retry-multiplier", Lenient, MULTIPLIER),
        key("x-delayed-retry-type", Lenient, RETRY_TYPE),
        key("x-dead-letter-limit", Lenient, INTEGER).limit(),
        key("x-storm-rate", Lenient, RATE).limit(),
        key("x-parking", Lenient, FLAG).operator(),
        key("x-deduplication-window", Lenient, LEASE),
        key("x-message-deduplication", Lenient, FLAG).prefixed_in_policy(),
        key("x-group-header", Lenient, HEADER_NAME),
        key("x-archive", Lenient, FLAG).operator(),
        key("x-archive-key-header", Lenient, HEADER_NAME),
        key("x-archive-max-age", Lenient, AGE).operator(),

        key("x-max-age", Strict, AGE).only_for_streams(),
        key("x-stream-max-segment-size-bytes", Strict, SEGMENT_SIZE).only_for_streams(),
        key("x-initial-cluster-size", Strict, POSITIVE).only_for_streams(),
        key(FILTER_SIZE, Lenient, COUNT).inert(),

        policy_key(ALTERNATE_EXCHANGE, TEXT),
        policy_key("target-group-size", COUNT).operator().skips(&[Classic, Stream]).inert(),
        
        policy_key("federation-upstream", TEXT).inert(),
        policy_key("federation-upstream-set", TEXT).inert(),
        policy_key("ha-mode", TEXT).operator().skips(MIRRORING).inert(),
        policy_key("ha-params", ANYTHING).operator().skips(MIRRORING).inert(),
        policy_key("ha-sync-mode", TEXT).operator().skips(MIRRORING).inert(),
        policy_key("ha-sync-batch-size", COUNT).inert(),
        policy_key("ha-promote-on-shutdown", TEXT).skips(MIRRORING).inert(),
        policy_key("ha-promote-on-failure", TEXT).skips(MIRRORING).inert(),
    ]
};
