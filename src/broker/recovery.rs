//! Rebuilds the broker from its data directory: the last checkpoint, then the journal.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::runtime::Handle;

use super::archiver::Remnants;
use super::{Node, Queue, Workers};
use crate::catalog::{Change, Id};
use crate::config::Config;
use crate::store::{self, Position, Recovered, RowChanges, Store, StoreError};

impl Node {
    /// This blocks on the disk.
    pub fn open(config: Config, runtime: Handle) -> store::Result<(Arc<Self>, Workers)> {
        let (store, mut recovered) = Store::open(
            &config.data_dir,
            config.journal_file_size,
            config.message_memory,
        )?;
        let node = Self::new(config, store, runtime)?;
        let mut workers = Workers::new(&node)?;
        let mut remnants = Remnants::default();
        let queues = node.restore_rows(&mut recovered, &mut remnants)?;
        node.replay(&recovered, &queues, &mut remnants)?;
        node.store.mark_running(&recovered)?;

        let journal_end = node.store.journal.synced();
        for queue in queues.values() {
            queue.slot.lock().state.finish_recovery(
                recovered.stopped_cleanly,
                journal_end,
                node.clock.now(),
            );
        }
        // Definitions that are to be loaded come first, so that a refused file leaves nothing behind.
        if node.config.load_definitions.is_none() {
            node.seed();
        }
        // Only now may deadlines act, as a dead letter can go to any queue.
        for queue in queues.values() {
            node.with_queue(queue, node.clock.now(), |state, context| {
                state.renew_lease(context.now)
            });
            node.resume_jobs(queue);
        }
        node.watch_resources();
        node.watch_parking();
        remnants.resume(&node);
        node.watch_archive();
        workers.start_upkeep()?;
        Ok((node, workers))
    }

    fn restore_rows(
        self: &Arc<Self>,
        recovered: &mut Recovered,
        remnants: &mut Remnants,
    ) -> store::Result<HashMap<Id, Arc<Queue>>> {
        let (mut changes, mut states) = (Vec::new(), Vec::new());
        for (key, row) in std::mem::take(&mut recovered.rows) {
            self.note_id_in_use(key.id);
            match Change::from_row(key, &row)? {
                Some(change) => changes.push(change),
                None => states.push((key, row)),
            }
        }
        let restored = self.edit().apply(changes);
        restored.map_err(|error| StoreError::Undecodable(error.to_string()))?;
        let (mut queues, mut orphans) = (HashMap::default(), RowChanges::new());
        for vhost in self.vhosts() {
            let stores = vhost
                .exchanges()
                .into_iter()
                .filter_map(|exchange| exchange.store.clone());
            queues.extend(
                vhost
                    .queues()
                    .into_iter()
                    .chain(stores)
                    .map(|queue| (queue.id, queue)),
            );
        }
        for (key, row) in states {
            if let Some(queue) = queues.get(&key.id).or_else(|| remnants.for_row(self, key)) {
                queue
                    .slot
                    .lock()
                    .state
                    .restore_row(key, &row, &self.store.segments)?;
                self.paged.add(queue);
            } else {
                orphans.insert(key, None);
            }
        }
        if !orphans.is_empty() {
            self.store.write_rows(orphans);
        }
        Ok(queues)
    }

    fn replay(
        &self,
        recovered: &Recovered,
        queues: &HashMap<Id, Arc<Queue>>,
        remnants: &mut Remnants,
    ) -> store::Result<()> {
        let mut last_position = Position::default();
        recovered.replay(|position, id, change, payload| {
            // Only between records: a key comes before its message, and would seem to have lapsed.
            if std::mem::replace(&mut last_position, position) != position
                && self.store.memory.is_tight()
            {
                self.spill()?;
            }
            self.note_id_in_use(id);
            let queue = match queues.get(&id) {
                None => remnants.for_change(self, id, change)?,
                defined => defined,
            };
            if let Some(queue) = queue {
                let mut slot = self.lock_to_change(queue);
                slot.state
                    .replay(position, change, payload, &self.store.memory)?;
                self.note_unsaved(queue, &mut slot);
                self.note_resident(queue, &mut slot);
            }
            Ok(())
        })
    }
}
