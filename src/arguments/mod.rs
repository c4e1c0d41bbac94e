//! Turns the arguments of declares and consumes into settings, and refuses what RabbitMQ 4.2 does.
//!
//! Client libraries match on reply texts, so these are RabbitMQ's, Erlang terms and all. Wherever
//! a function takes `what`, it prints like `queue 'q' in vhost '/'`.

mod archive;
mod consumer;
mod duration;
mod equivalence;
mod exchange;
mod keys;
mod queue;
mod reader;
mod retry;
mod rules;
mod sources;
mod stream;
#[cfg(test)]
mod tests;

use leveret_codec::{Table, TableBuf};

pub use archive::ArchiveSettings;
pub use consumer::ConsumerSettings;
pub use duration::{TEN_YEARS_MS, parse_delay, parse_expiration};
pub use equivalence::check_equivalent;
pub use exchange::{ExchangeSettings, alternate_exchange, check_exchange_arguments_equivalent};
pub use keys::{ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE, KEYS, Key, QUEUE_TYPE};
#[cfg(test)]
pub use queue::DeadLetterTarget;
pub use queue::{
    Overflow, Priorities, QueueSettings, QueueType, check_queue_arguments,
    check_queue_arguments_equivalent, queue_argument_warnings, wants_one_replica,
};
#[cfg(test)]
pub use retry::{Retry, RetryOn};
pub use sources::{Origin, Sources};
pub use stream::{Filter, Reading, Retention, Start};

/// The known name that `name` is probably a misspelling of. `x-` may be missing, or too many.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |name: &str| {
        let name = name.to_lowercase().replace('_', "-");
        name.strip_prefix("x-").unwrap_or(&name).to_owned()
    };
    let name = bare(name);
    let distances = known.map(|known| (strsim::osa_distance(&name, &bare(known)), known));
    let (distance, known) = distances.min()?;
    (distance <= 2).then_some(known)
}

/// Sorts arguments by key and widens their integers, so that a binding has the same identity
/// whichever client, or JSON, made it.
pub fn canonical(arguments: Table) -> TableBuf {
    let widened = |(key, value)| (key, equivalence::widened(value));
    let mut fields: Vec<_> = arguments.iter().map(widened).collect();
    fields.sort_by_key(|&(key, _)| key);
    fields.into_iter().collect()
}
