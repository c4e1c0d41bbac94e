//! What queues, exchanges and channels count.

use std::ops::{AddAssign, Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering};

/// The upper bounds of the classes of body size. One more class takes the rest.
pub const SIZE_BOUNDS: [u64; 8] = [
    100,
    1_000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    50_000_000,
    100_000_000,
];
const SIZE_CLASSES: usize = SIZE_BOUNDS.len() + 1;
const COUNTS: usize = Count::Reject as usize + 1;

/// Things that happen to messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Publish,
    /// Published on a channel in confirm mode.
    PublishToConfirm,
    /// Once for each queue that a publish reached.
    Route,
    /// Acked or nacked to the publisher.
    Confirm,
    ReturnUnroutable,
    DropUnroutable,
    /// To a consumer that must ack.
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    /// Those of the deliveries and gets that were flagged `redelivered`.
    Redeliver,
    Ack,
    Requeue,
    /// Rejected or nacked without a requeue.
    Reject,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Counts([u64; COUNTS]);

impl Counts {
    pub fn map_with(mut self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = combine(*own, other);
        }
        self
    }
}

impl Index<Count> for Counts {
    type Output = u64;

    #[inline]
    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl IndexMut<Count> for Counts {
    #[inline]
    fn index_mut(&mut self, count: Count) -> &mut u64 {
        &mut self.0[count as usize]
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        *self = self.map_with(other, u64::wrapping_add);
    }
}

/// All that went over one channel, or over many.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub counts: Counts,
    /// How many publishes fell in each class of [`SIZE_BOUNDS`].
    pub sizes: [u64; SIZE_CLASSES],
    pub published_bytes: u64,
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        for (own, other) in self.sizes.iter_mut().zip(other.sizes) {
            *own += other;
        }
        self.published_bytes += other.published_bytes;
    }
}

#[derive(Default)]
pub struct Logins {
    succeeded: AtomicU64,
    failed: AtomicU64,
}

impl Logins {
    pub fn count(&self, has_succeeded: bool) {
        (if has_succeeded {
            &self.succeeded
        } else {
            &self.failed
        })
        .fetch_add(1, Ordering::Relaxed);
    }

    /// How many succeeded, and how many failed.
    pub fn read(&self) -> (u64, u64) {
        (
            self.succeeded.load(Ordering::Relaxed),
            self.failed.load(Ordering::Relaxed),
        )
    }
}

/// A number that one task writes and any may read, at the cost of a plain variable.
#[derive(Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// A channel's [`Traffic`] as it happens. Only the channel's own task writes it.
#[derive(Default)]
pub struct TrafficMeter {
    counts: [Gauge; COUNTS],
    sizes: [Gauge; SIZE_CLASSES],
    published_bytes: Gauge,
}

impl TrafficMeter {
    #[inline]
    pub fn published(&self, body_len: usize, queues: usize) {
        let size = body_len as u64;
        self[Count::Publish].add(1);
        self[Count::Route].add(queues as u64);
        self.sizes[SIZE_BOUNDS.iter().take_while(|most| size > **most).count()].add(1);
        self.published_bytes.add(size);
    }

    pub fn read(&self) -> Traffic {
        Traffic {
            counts: Counts(self.counts.each_ref().map(Gauge::get)),
            sizes: self.sizes.each_ref().map(Gauge::get),
            published_bytes: self.published_bytes.get(),
        }
    }
}

impl Index<Count> for TrafficMeter {
    type Output = Gauge;

    #[inline]
    fn index(&self, count: Count) -> &Gauge {
        &self.counts[count as usize]
    }
}
