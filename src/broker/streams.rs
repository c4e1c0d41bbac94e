//! What a stream needs from outside its lock.

use std::sync::Arc;

use super::queue::Slot;
use super::{Node, Queue, Vhost};
use crate::arguments::QueueType;
use crate::error::AmqpError;
use crate::queue::StreamStats;

impl Queue {
    #[inline]
    pub fn is_stream(&self) -> bool {
        self.definition.kind == QueueType::Stream
    }

    /// Refuses, for a stream, a method that would take messages out.
    pub fn check_not_stream(&self, method: &str, vhost: &Vhost) -> Result<(), AmqpError> {
        if self.is_stream() {
            let what = vhost.queue_named(self.name());
            return Err(AmqpError::not_implemented(format!(
                "{method} not supported by stream queues {what}"
            )));
        }
        Ok(())
    }

    /// Nothing unless it is a stream.
    pub fn stream_stats(&self) -> Option<StreamStats> {
        self.is_stream()
            .then(|| self.slot.lock().state.stream_stats())?
    }
}

impl Node {
    /// Shows a stream's readers its new messages once these are on disk.
    #[inline]
    pub(super) fn reveal_when_synced(self: &Arc<Self>, queue: &Arc<Queue>, slot: &mut Slot) {
        if let Some((position, end)) = slot.state.take_awaited_sync() {
            let (node, queue) = (self.clone(), queue.clone());
            self.spawn_in(slot.reign.as_deref(), async move {
                if node.synced(position).await.is_ok() {
                    node.with_queue(&queue, node.clock.now(), |state, _| state.reveal(end));
                }
            });
        }
    }
}
