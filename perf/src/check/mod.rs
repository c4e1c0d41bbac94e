//! Proof that what was published arrived: all of it, once, in order, intact, at the right queue.

mod body;
mod keys;
mod seen;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

pub use self::body::{BodyFormat, BodyReader, MIN_BODY_SIZE, MessageId};
use self::keys::KeyOrder;
pub use self::seen::Seen;
use crate::layout::Layout;

/// Compares the ids that arrive with those that were published.
pub struct Checker {
    layout: Layout,
    /// How many messages each producer has published.
    published: Vec<u64>,
    published_total: u64,
    /// What has arrived of each copy of each producer's messages.
    arrived: Vec<Seen>,
    delivered: u64,
    /// The lowest sequence that may come next, by consumer, producer and priority. A broker
    /// promises no order beyond that.
    next_in_order: Vec<u64>,
    keys: Option<KeyOrder>,
}

impl Checker {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            published: vec![0; layout.producers],
            published_total: 0,
            arrived: vec![Seen::default(); layout.deliveries() * layout.producers],
            delivered: 0,
            next_in_order: vec![0; layout.consumers * layout.producers * layout.priorities],
            keys: (layout.keys > 0).then(|| KeyOrder::new(layout)),
        }
    }

    pub fn note_published(&mut self, producer: usize, count: u64) {
        self.published[producer] += count;
        self.published_total += count;
    }

    #[inline]
    pub fn note_delivered(&mut self, consumer: usize, id: MessageId) -> Result<()> {
        let layout = &self.layout;
        let published = self.published.get(id.producer).copied().unwrap_or(0);
        ensure!(
            id.sequence < published,
            "{id} arrived but was never published"
        );
        ensure!(
            consumer < layout.consumers,
            "{id} arrived for an unknown consumer"
        );

        let queue = layout.queue_of_consumer(consumer);
        let mut copy = if layout.fanout { queue } else { 0 };
        if layout.readers > 1 {
            copy += consumer / layout.queues * layout.copies();
        }
        ensure!(
            layout.fanout || layout.queue_of(id) == queue,
            "{id} arrived at the wrong queue"
        );
        let is_new = self.arrived[copy * layout.producers + id.producer].insert(id.sequence);
        ensure!(is_new, "{id} arrived twice");
        self.delivered += 1;
        if layout.scatters {
            return self.keys.as_mut().map_or(Ok(()), |keys| keys.note(id));
        }

        let lane = (consumer * layout.producers + id.producer) * layout.priorities;
        let next = &mut self.next_in_order[lane + layout.priority_of(id)];
        ensure!(
            id.sequence >= *next,
            "{id} arrived out of order, after message {}",
            *next - 1
        );
        *next = id.sequence + 1;
        Ok(())
    }

    /// Call it before the acks of the deliveries so far are sent.
    pub fn note_acks(&mut self) {
        if let Some(keys) = &mut self.keys {
            keys.note_acks();
        }
    }

    pub fn has_arrived(&self, id: MessageId) -> bool {
        self.arrived[id.producer].contains(id.sequence)
    }

    pub fn published(&self) -> u64 {
        self.published_total
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// Deliveries still to come.
    pub fn outstanding(&self) -> u64 {
        self.published_total * self.layout.deliveries() as u64 - self.delivered
    }

    pub fn check_nothing_is_missing(&self) -> Result<()> {
        for (index, arrived) in self.arrived.iter().enumerate() {
            let producer = index % self.layout.producers;
            if arrived.len() < self.published[producer] {
                let id = MessageId {
                    producer,
                    sequence: arrived.first_missing(),
                };
                bail!(
                    "{} deliveries never arrived, among them {id}",
                    self.outstanding()
                );
            }
        }
        Ok(())
    }
}
