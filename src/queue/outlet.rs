//! Where queues leave deliveries for one connection, and what bounds them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::consumers::{Consumer, ConsumerId};
use super::cursor::{Parcel, Run};

/// Deliveries stop while this much has not reached the connection's socket.
const WINDOW_BYTES: usize = 1024 * 1024;
/// What framing adds to a message, roughly.
const FRAMING_BYTES: usize = 64;

/// What a delivery takes of the window.
#[inline]
pub fn window_bytes(run: &Run) -> usize {
    run.data.len() + run.parcel.count as usize * FRAMING_BYTES
}

pub struct Event {
    pub channel: u16,
    pub kind: EventKind,
}

pub enum EventKind {
    Deliver {
        consumer: ConsumerId,
        run: Run,
        redelivered: bool,
    },
    /// The consumer's queue was deleted.
    Cancelled(ConsumerId),
    /// Another leader serves the consumer from now on, and has taken back what it held.
    Restarted(ConsumerId),
    /// A `basic.get` that had to wait for the disk can be tried again.
    Loaded,
    /// Something outside the connection has changed that it must look at.
    Alert,
}

#[derive(Default)]
pub struct Outlet(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    events: Vec<Event>,
    /// The window's share of `events`, and of those taken but not yet written.
    waiting_bytes: usize,
    taken_bytes: usize,
    /// Consumers that found no room: each with its channel, and whether it must ack.
    stalled: VecDeque<(u16, ConsumerId, bool)>,
    limits: Vec<SharedLimit>,
    waker: Option<Waker>,
    stopping: bool,
    /// The broker is about to stop, so there are no more deliveries.
    is_shut: bool,
}

/// A prefetch count that all the consumers of a channel share.
struct SharedLimit {
    channel: u16,
    limit: u64,
    used: u64,
}

pub(super) enum Offer {
    /// With whether they are redelivered.
    Delivered(Parcel, bool),
    /// The connection resumes the consumer once it has room.
    Stalled,
    NothingToDeliver,
}

impl Inner {
    fn limit(&mut self, channel: u16) -> Option<&mut SharedLimit> {
        self.limits
            .iter_mut()
            .find(|limit| limit.channel == channel)
    }

    fn free_bytes(&self) -> usize {
        if self.is_shut {
            return 0;
        }
        WINDOW_BYTES.saturating_sub(self.waiting_bytes + self.taken_bytes)
    }

    fn free_count(&self, channel: u16, acks: bool) -> u32 {
        let limit = self
            .limits
            .iter()
            .find(|limit| acks && limit.channel == channel);
        limit.map_or(u32::MAX, |limit| {
            limit.limit.saturating_sub(limit.used) as u32
        })
    }
}

/// Wakes the connection, for a future that it polls.
impl Wake for Outlet {
    fn wake(self: Arc<Self>) {
        self.notify(0, EventKind::Loaded);
    }
}

impl Outlet {
    /// Delivers what `take` finds within a count and a number of bytes.
    pub(super) fn offer(
        &self,
        consumer: &Consumer,
        take: impl FnOnce(u32, usize) -> Option<(Run, bool)>,
    ) -> Offer {
        let mut inner = self.0.lock();
        let (count, bytes) = (
            inner.free_count(consumer.channel, !consumer.no_ack),
            inner.free_bytes(),
        );
        if count == 0 || bytes == 0 {
            inner
                .stalled
                .push_back((consumer.channel, consumer.id, !consumer.no_ack));
            return Offer::Stalled;
        }
        let Some((run, redelivered)) = take(count, bytes) else {
            return Offer::NothingToDeliver;
        };
        let (parcel, count) = (run.parcel, run.parcel.count);
        inner.waiting_bytes += window_bytes(&run);
        if let Some(limit) = inner.limit(consumer.channel).filter(|_| !consumer.no_ack) {
            limit.used += u64::from(count);
        }
        Self::push(
            inner,
            consumer.channel,
            EventKind::Deliver {
                consumer: consumer.id,
                run,
                redelivered,
            },
        );
        Offer::Delivered(parcel, redelivered)
    }

    /// How many messages the consumer could be given now, at most.
    pub(super) fn room_for(&self, consumer: &Consumer) -> u32 {
        let inner = self.0.lock();
        if inner.free_bytes() == 0 {
            0
        } else {
            inner.free_count(consumer.channel, !consumer.no_ack)
        }
    }

    pub fn notify(&self, channel: u16, kind: EventKind) {
        Self::push(self.0.lock(), channel, kind);
    }

    fn push(mut inner: MutexGuard<Inner>, channel: u16, kind: EventKind) {
        inner.events.push(Event { channel, kind });
        Self::rouse(inner);
    }

    fn rouse(mut inner: MutexGuard<Inner>) {
        let waker = inner.waker.take();
        drop(inner);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Ends deliveries for good.
    pub fn shut(&self) {
        self.0.lock().is_shut = true;
    }

    /// Tells the connection that the broker is stopping.
    pub fn stop(&self) {
        let mut inner = self.0.lock();
        inner.stopping = true;
        Self::rouse(inner);
    }

    /// Swaps the events into `events`, which must be empty. Tells whether the broker is stopping.
    pub fn take(&self, events: &mut Vec<Event>) -> bool {
        let mut inner = self.0.lock();
        std::mem::swap(&mut inner.events, events);
        inner.taken_bytes += std::mem::take(&mut inner.waiting_bytes);
        inner.stopping
    }

    pub fn take_for_channel(&self, channel: u16) -> Vec<Event> {
        self.0
            .lock()
            .events
            .extract_if(.., |event| event.channel == channel)
            .collect()
    }

    /// Has `waker` woken by the next event, unless there is one already. Tells whether it will be.
    pub fn park(&self, waker: &Waker, knows_of_stop: bool) -> bool {
        let mut inner = self.0.lock();
        let is_idle = inner.events.is_empty() && inner.stopping == knows_of_stop;
        if is_idle && inner.waker.is_none() {
            inner.waker = Some(waker.clone());
        }
        is_idle
    }

    /// Opens the window again, as everything taken has been written.
    pub fn written(&self) {
        let mut inner = self.0.lock();
        inner.taken_bytes = 0;
        if inner.events.is_empty() {
            inner.waiting_bytes = 0;
        }
    }

    /// As `written`, for a part of it.
    pub fn credit(&self, bytes: usize) {
        let mut inner = self.0.lock();
        inner.taken_bytes = inner.taken_bytes.saturating_sub(bytes);
    }

    /// The longest-stalled consumer that has room again, and its channel.
    pub fn next_to_resume(&self) -> Option<(u16, ConsumerId)> {
        let mut inner = self.0.lock();
        if inner.free_bytes() == 0 {
            return None;
        }
        let index = inner
            .stalled
            .iter()
            .position(|(channel, _, acks)| inner.free_count(*channel, *acks) > 0)?;
        inner
            .stalled
            .remove(index)
            .map(|(channel, consumer, _)| (channel, consumer))
    }

    pub fn forget(&self, consumer: ConsumerId) {
        self.0
            .lock()
            .stalled
            .retain(|(_, stalled, _)| *stalled != consumer);
    }

    /// Sets a channel's shared prefetch count; 0 is none. `held` deliveries count against it
    /// already, as do those still in here for which `must_ack` holds.
    pub fn set_limit(
        &self,
        channel: u16,
        limit: u16,
        held: u64,
        must_ack: impl Fn(ConsumerId) -> bool,
    ) {
        let mut inner = self.0.lock();
        inner.limits.retain(|limit| limit.channel != channel);
        if limit > 0 {
            let waiting = inner.events.iter().map(|event| match &event.kind {
                EventKind::Deliver { consumer, run, .. }
                    if event.channel == channel && must_ack(*consumer) =>
                {
                    run.parcel.count.into()
                }
                _ => 0,
            });
            let used = held + waiting.sum::<u64>();
            inner.limits.push(SharedLimit {
                channel,
                limit: limit.into(),
                used,
            });
        }
    }

    pub fn settled(&self, channel: u16, count: u64) {
        if let Some(limit) = self.0.lock().limit(channel) {
            limit.used = limit.used.saturating_sub(count);
        }
    }
}
