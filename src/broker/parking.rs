//! Keeps what all queues have parked for a limited time within the node's room for it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tracing::warn;

use super::alarms::Resources;
use super::{Node, Queue};

const ROUND: Duration = Duration::from_secs(1);

impl Node {
    pub(super) fn watch_parking(self: &Arc<Self>) {
        let node = self.clone();
        let watching = self.halted.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(ROUND).await;
                node.limit_parking(node.alarms.resources());
            }
        });
        self.janitors.spawn_on(watching, &self.runtime);
    }

    fn limit_parking(self: &Arc<Self>, resources: Resources) {
        let queues = self.parking.members();
        let parked: u64 = queues.iter().map(|queue| self.review_parking(queue)).sum();
        if parked == 0 {
            return;
        }
        // RabbitMQ would have dropped these, so they must not be why publishers are blocked.

        let margin = resources
            .disk_free_limit
            .saturating_add(2 * self.config.journal_file_size);
        let over_limit = parked.saturating_sub(self.config.parking_max_bytes);
        let mut excess = over_limit.max(margin.saturating_sub(resources.disk_free));
        if excess == 0 {
            return;
        }
        let mut by_age = Vec::new();
        for (index, queue) in queues.iter().enumerate() {
            let slot = queue.slot.lock();
            by_age.extend(
                slot.state
                    .backlog
                    .parked_by_age()
                    .map(|(time, bytes)| (time, index, bytes)),
            );
        }
        by_age.sort_unstable();
        let mut shares = HashMap::<usize, u64>::default();
        for (_, index, bytes) in by_age.into_iter().filter(|(.., bytes)| *bytes > 0) {
            *shares.entry(index).or_default() += bytes.min(excess);
            excess = excess.saturating_sub(bytes);
            if excess == 0 {
                break;
            }
        }
        for (index, bytes) in shares {
            self.with_queue(&queues[index], self.clock.now(), |state, _| {
                state.backlog.shed_parked(bytes)
            });
        }
    }

    /// Logs what the queue has dropped, and tells how much it holds.
    fn review_parking(&self, queue: &Queue) -> u64 {
        let mut slot = queue.slot.lock();
        let (bytes, dropped) = (
            slot.state.backlog.parked_bytes(),
            slot.state.backlog.parked_dropped(),
        );
        let logged = slot.parking.replace(dropped).unwrap_or(dropped);
        if bytes == 0 {
            slot.parking = None;
            self.parking.remove(queue);
        }
        drop(slot);
        if dropped > logged {
            warn!(
                queue = queue.name(),
                count = dropped - logged,
                "dropped the oldest parked messages, for their age or for room"
            );
        }
        bytes
    }
}

#[cfg(test)]
mod tests;
