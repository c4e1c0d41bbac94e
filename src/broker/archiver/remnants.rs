//! Recovers the spools of queues that are gone: deleted, or not durable.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use tracing::warn;

use crate::arguments::QueueSettings;
use crate::broker::{Node, Queue};
use crate::catalog::{Id, QueueDefinition};
use crate::policy::Applied;
use crate::queue::{is_spool_change, is_spool_row};
use crate::store::{self, RowKey};

/// The name of every remnant. Its spool knows the real one.
pub(super) const NAME: &str = "";

/// Each is a deleted queue that holds nothing but its spool.
#[derive(Default)]
pub struct Remnants(HashMap<Id, Arc<Queue>>);

impl Remnants {
    /// The queue to restore a row to that no defined queue owns, if the row is still needed.
    pub fn for_row(&mut self, node: &Node, key: RowKey) -> Option<&Arc<Queue>> {
        is_spool_row(key).then(|| self.revive(node, key.id))
    }

    /// The same for a change in the journal.
    pub fn for_change(
        &mut self,
        node: &Node,
        id: Id,
        change: &[u8],
    ) -> store::Result<Option<&Arc<Queue>>> {
        Ok(is_spool_change(change)?.then(|| self.revive(node, id)))
    }

    fn revive(&mut self, node: &Node, id: Id) -> &Arc<Queue> {
        self.0.entry(id).or_insert_with(|| {
            let definition = QueueDefinition {
                name: NAME.into(),
                ..QueueDefinition::default()
            };
            let (settings, policies) = (QueueSettings::default(), Applied::default());
            let (place, now) = ((Default::default(), true), node.clock.now());
            let queue = Queue::placed(id, definition, settings, policies, Weak::new(), place, now);
            queue.slot.lock().state.delete();
            queue
        })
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
