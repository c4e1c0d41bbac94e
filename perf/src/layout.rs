//! Which producer, route, queue and consumer each message of a run belongs to.

use crate::check::MessageId;
use crate::settings::{Exchange, Settings};

/// Decides a message's path from its id alone, so that producer and checker agree without talking.
#[derive(Clone, Copy)]
pub struct Layout {
    pub producers: usize,
    pub consumers: usize,
    pub queues: usize,
    /// Distinct ways to address a message. Route `n` leads to queue `n % queues`.
    pub routes: usize,
    pub priorities: usize,
    pub fanout: bool,
    /// How many of a queue's consumers get each of its messages.
    pub readers: usize,
    /// For order by key. The first `hot` messages share one more, whose number is `keys`.
    pub keys: usize,
    pub hot: u64,
    pub least_delay_ms: u64,
    pub delay_spread_ms: u64,
    pub scatters: bool,
}

impl Layout {
    pub fn new(settings: &Settings) -> Self {
        Self {
            producers: settings.producers.into(),
            consumers: settings.consumers.max(settings.queues),
            queues: settings.queues,
            routes: match settings.exchange {
                Exchange::Fanout => 1,
                Exchange::Default => settings.queues,
                _ => settings.bindings.max(settings.queues),
            },
            priorities: settings.priorities.max(1).into(),
            fanout: settings.exchange == Exchange::Fanout,
            readers: if settings.stream && settings.group.is_empty() {
                settings.consumers.div_ceil(settings.queues)
            } else {
                1
            },
            keys: settings.keys,
            hot: settings.hot,
            least_delay_ms: match settings.exchange {
                Exchange::Delayed => settings.delay.as_millis() as u64,
                _ => 0,
            },
            delay_spread_ms: settings.delay_spread.as_millis() as u64,
            scatters: settings.scatters(),
        }
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> usize {
        if self.fanout { self.queues } else { 1 }
    }

    /// How often each message is delivered.
    pub fn deliveries(&self) -> usize {
        self.copies() * self.readers
    }

    /// A message's place among those of all producers, were they to take turns.
    #[inline]
    pub fn turn_of(&self, id: MessageId) -> u64 {
        id.sequence * self.producers as u64 + id.producer as u64
    }

    /// How many of the first `turns` turns are this producer's.
    pub fn share_of(&self, producer: usize, turns: u64) -> u64 {
        turns
            .saturating_sub(producer as u64)
            .div_ceil(self.producers as u64)
    }

    /// A producer keeps to one route if there are enough producers to use them all.
    pub fn producers_change_route(&self) -> bool {
        self.routes > self.producers
    }

    #[inline]
    pub fn route_of(&self, id: MessageId) -> usize {
        let turn = if self.producers_change_route() {
            self.turn_of(id)
        } else {
            id.producer as u64
        };
        wrap(turn, self.routes)
    }

    #[inline]
    pub fn queue_of(&self, id: MessageId) -> usize {
        if self.queues == 1 {
            0
        } else {
            wrap(self.route_of(id) as u64, self.queues)
        }
    }

    #[inline]
    pub fn queue_of_consumer(&self, consumer: usize) -> usize {
        wrap(consumer as u64, self.queues)
    }

    #[inline]
    pub fn priority_of(&self, id: MessageId) -> usize {
        wrap(id.sequence, self.priorities)
    }

    #[inline]
    pub fn key_of(&self, id: MessageId) -> usize {
        if id.sequence < self.hot {
            self.keys
        } else {
            scatter(id, self.keys as u64) as usize
        }
    }

    #[inline]
    pub fn delay_ms_of(&self, id: MessageId) -> u64 {
        self.least_delay_ms + scatter(id, self.delay_spread_ms)
    }

    /// Whether this is the message that stays unacked, so that the rest of the hot key waits.
    #[inline]
    pub fn is_held(&self, id: MessageId) -> bool {
        self.hot > 0 && id.sequence == 0
    }
}

/// A number below `range`, or zero, that follows from the id but looks random.
#[inline]
fn scatter(id: MessageId, range: u64) -> u64 {
    match range {
        0 => 0,
        _ => fastrand::Rng::with_seed(id.to_word()).u64(..range),
    }
}

/// The remainder, without the cost of a division in the common cases.
#[inline]
fn wrap(value: u64, modulus: usize) -> usize {
    match modulus as u64 {
        1 => 0,
        modulus if value < modulus => value as usize,
        modulus => (value % modulus) as usize,
    }
}
