//! Keeps a bulk publisher from running ahead of consumers that are nearly as fast.
//!
//! Otherwise every message would go to disk and come back, which slows both. Consumers that are
//! really slower hold nobody up: the publisher soon stops waiting for them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Queue;
use crate::queue::State;

/// A publisher that adds less than this at a time never waits.
pub(super) const BULK_BYTES: usize = 16 * 1024;
const CROWDED_BYTES: u64 = 1024 * 1024;
/// One publisher goes on whenever consumers have taken this much. It is twice one read, so that a
/// backlog shrinks.
const STEP_BYTES: u64 = 2 * 1024 * 1024;
/// Consumers that take longer for a step are not waited for, and for longer each time.
const PATIENCE: Duration = Duration::from_millis(16);
const LONGEST_RESPITE: Duration = Duration::from_secs(1);

/// How far a queue's consumers have come.
#[derive(Default)]
pub(super) struct Progress {
    steps: u32,
    bytes: u64,
}

impl Progress {
    /// Tells whether a publisher may go on.
    pub fn note(&mut self, weight_before: u64, weight: u64) -> bool {
        self.bytes += weight_before.saturating_sub(weight);
        let is_step = self.bytes >= STEP_BYTES || (self.bytes > 0 && weight < CROWDED_BYTES / 2);
        if is_step {
            (self.steps, self.bytes) = (self.steps.wrapping_add(1), 0);
        }
        is_step
    }
}

/// Roughly what delivering the ready messages would put on the wire.
pub(super) fn weight(state: &State) -> u64 {
    state.backlog.ready_bytes() + 64 * state.backlog.ready_count()
}

fn is_delivering(state: &State) -> bool {
    state.is_drained() && !state.backlog.is_paused()
}

pub(super) fn is_crowded(state: &State) -> bool {
    is_delivering(state) && weight(state) > CROWDED_BYTES
}

pub(super) fn is_flowing(state: &State) -> bool {
    is_delivering(state)
        && weight(state) <= 4 * CROWDED_BYTES
        && !state.backlog.is_behind_with_errands()
}

/// One publisher's wait.
#[derive(Default)]
pub struct Pacer {
    wait: Option<Pin<Box<dyn Future<Output = bool> + Send>>>,
    /// Until when it does not wait, and how long that was.
    respite: Option<(Instant, Duration)>,
}

impl Pacer {
    pub fn follow(&mut self, queue: Arc<Queue>) {
        if self.respite.is_none_or(|(until, _)| until < Instant::now()) {
            self.wait = Some(Box::pin(consumers_keep_up(queue)));
        }
    }

    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        if let Some(wait) = &mut self.wait {
            let kept_up = ready!(wait.as_mut().poll(context));
            let length = self
                .respite
                .map_or(PATIENCE, |(_, last)| LONGEST_RESPITE.min(2 * last));
            self.respite = (!kept_up).then(|| (Instant::now() + length, length));
            self.wait = None;
        }
        Poll::Ready(())
    }
}

async fn consumers_keep_up(queue: Arc<Queue>) -> bool {
    let steps_if_crowded = || {
        let slot = queue.slot.lock();
        let message_bytes = weight(&slot.state) / slot.state.backlog.ready_count().max(1);
        let patience = PATIENCE * (1 + message_bytes / STEP_BYTES) as u32;
        is_crowded(&slot.state).then_some((slot.progress.steps, patience))
    };
    // Kept across the time-outs, as it is a place in line.
    let mut turn = std::pin::pin!(queue.wake_publisher.notified());
    let mut last_steps = None;
    while let Some((steps, patience)) = steps_if_crowded() {
        if last_steps.replace(steps) == Some(steps) {
            return false;
        }
        if timeout(patience, &mut turn).await.is_ok() {
            break;
        }
    }
    true
}
