//! Turns the arguments of declares and consumes into settings, and refuses what RabbitMQ 4.2 does.
//!
//! Client libraries match on reply texts, so these are RabbitMQ's, Erlang terms and all. Wherever
//! a function takes `what`, it prints like `queue 'q' in vhost '/'`.

mod consumer;
mod duration;
mod equivalence;
mod exchange;
mod queue;
mod reader;
#[cfg(test)]
mod tests;

use leveret_codec::{Table, TableBuf};

pub use consumer::ConsumerSettings;
pub use duration::{parse_delay, parse_expiration};
pub use equivalence::check_equivalent;
pub use exchange::{ExchangeSettings, check_exchange_arguments_equivalent};
pub use queue::{DeadLetterTarget, Overflow, QueueSettings, check_queue_arguments_equivalent};

/// Sorts arguments by key, so that their order plays no part in a binding's identity.
pub fn canonical(arguments: Table) -> TableBuf {
    let mut fields: Vec<_> = arguments.iter().collect();
    fields.sort_by_key(|&(key, _)| key);
    fields.into_iter().collect()
}
