//! Keeps the spools of queues that are gone, because they were deleted or were not durable.
//!
//! In a cluster such a queue stays in its shard, where it follows and leads as before. Each node
//! learns of a deletion at another point of the shard's log, so a spool's change or row brings back
//! a queue that the catalog no longer has.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tracing::warn;

use crate::arguments::QueueSettings;
use crate::broker::queue::Slot;
use crate::broker::{Node, Queue};
use crate::catalog::{Id, QueueDefinition, Shard};
use crate::policy::Applied;
use crate::queue::{is_local_spool, is_spool_change, is_spool_row};
use crate::store::{self, RowKey};

/// The name of every queue that has been brought back. Its spool knows the real one.
pub(super) const NAME: &str = "";

/// Those that a recovery has come across.
#[derive(Default)]
pub struct Remnants(HashMap<Id, Arc<Queue>>);

impl Remnants {
    /// The queue to restore a row to that no defined queue owns, if the row is still needed.
    pub fn for_row(
        &mut self,
        node: &Node,
        key: RowKey,
        row: &[u8],
    ) -> store::Result<Option<&Arc<Queue>>> {
        let is_local = is_local_spool(key, row)?;
        Ok(is_spool_row(key).then(|| self.revive(node, key.id, is_local)))
    }

    /// The same for a change in the journal, where a group's changes never are.
    pub fn for_change(
        &mut self,
        node: &Node,
        id: Id,
        change: &[u8],
    ) -> store::Result<Option<&Arc<Queue>>> {
        Ok(is_spool_change(change)?.then(|| self.revive(node, id, true)))
    }

    fn revive(&mut self, node: &Node, id: Id, is_local: bool) -> &Arc<Queue> {
        self.0
            .entry(id)
            .or_insert_with(|| node.revive(id, is_local))
    }

    /// Has their spools uploaded, and then forgotten.
    pub fn resume(self, node: &Arc<Node>) {
        for queue in self.0.values() {
            let position = node.store.journal.synced();
            queue.slot.lock().state.journalled_at(position);
            node.with_queues([queue], node.clock.now(), |_, _| ());
            let mut slot = queue.slot.lock();
            if let Some(spool) = slot.state.spool().filter(|spool| spool.has_work())
                && let (None, Some(series)) = (&node.archiver, &spool.progress().series)
            {
                let (vhost, queue) = (&*series.vhost, &*series.queue);
                warn!(
                    vhost,
                    queue, "a deleted queue's history waits for archive.url to be set"
                );
            }
        }
    }
}

impl Node {
    /// Makes a deleted queue, to hold a spool.
    pub(in crate::broker) fn revive(&self, id: Id, is_local: bool) -> Arc<Queue> {
        let make = |place| {
            let definition = QueueDefinition {
                name: NAME.into(),
                ..QueueDefinition::default()
            };
            let (settings, policies, now) = (
                QueueSettings::default(),
                Applied::default(),
                self.clock.now(),
            );
            let queue = Queue::placed(id, definition, settings, policies, Weak::new(), place, now);
            queue.slot.lock().state.delete();
            queue
        };
        match &self.shards {
            None => make((Shard::default(), true)),
            Some(shards) if is_local => shards.add(id, || make((shards.own, true))),
            Some(shards) => shards.add(id, || make((Shard::for_queue(id), false))),
        }
    }

    /// Takes a deleted queue out of its shard, unless it has a spool or may yet be sent one.
    pub(in crate::broker) fn leave_shard(&self, queue: &Queue) {
        let (Some(shards), slot) = (&self.shards, queue.slot.lock()) else {
            return;
        };
        // One that came back before its rows were deleted would take its place in that checkpoint.
        let may_return = self.archiver.is_some() && queue.is_replicated() && slot.state.has_rows();
        if !(slot.state.has_spool() || may_return) {
            shards.remove(queue.id);
        }
    }

    /// For a deleted queue of a shard that has been changed without being led.
    pub(in crate::broker) fn keep_remnant(&self, queue: &Arc<Queue>, slot: &mut Slot) {
        self.shards().add(queue.id, || queue.clone());
        self.unsaved.add(queue);
        (slot.unsaved, slot.resident) = (true, false);
        self.note_resident(queue, slot);
    }

    /// For the deleted queues of a whole checkpoint.
    pub(in crate::broker) fn forget_remnants(&self, deleted: &[Arc<Queue>]) {
        let Some(shards) = &self.shards else {
            return;
        };
        for queue in deleted {
            let mut slot = queue.slot.lock();
            let is_current = shards
                .queue(queue.id)
                .is_some_and(|it| Arc::ptr_eq(&it, queue));
            if is_current && !slot.unsaved && slot.state.spool().is_none_or(|it| it.is_spent()) {
                shards.remove(queue.id);
            }
        }
    }
}
