//! Rebuilds the broker from its data directory: the last checkpoint, then the journal.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::runtime::Handle;

use super::archiver::Remnants;
use super::{Node, Queue, Workers};
use crate::catalog::{Change, Id, Shard};
use crate::config::Config;
use crate::store::{self, Position, Recovered, RowChanges, RowKind, Rows, Store, StoreError};

/// What the data directory holds for the cluster.
#[derive(Default)]
pub struct Leftovers {
    pub rows: Rows,
    /// The changes to each group's log, with their payloads.
    pub parts: Vec<(Shard, Vec<u8>, Bytes)>,
}

impl Node {
    /// This blocks on the disk. The workers' upkeep is still to be started.
    pub fn open(config: Config, runtime: Handle) -> store::Result<(Arc<Self>, Workers, Leftovers)> {
        let (store, mut recovered) = Store::open(
            &config.data_dir,
            config.journal_file_size,
            config.message_memory,
        )?;
        let rows = recovered
            .rows
            .extract_if(.., |key, _| key.kind == RowKind::Group)
            .collect();
        let mut leftovers = Leftovers {
            rows,
            parts: Vec::new(),
        };
        if config.cluster_listen.is_none() && !leftovers.rows.is_empty() {
            return Err(StoreError::Clustered(config.data_dir));
        }
        let node = Self::new(config, store, runtime)?;
        let workers = Workers::new(&node)?;
        let mut remnants = Remnants::default();
        let mut queues = node.restore_rows(&mut recovered, &mut remnants)?;
        node.replay(&recovered, &mut queues, &mut remnants, &mut leftovers)?;
        queues.retain(|_, queue| queue.is_direct);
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
        if node.config.load_definitions.is_none() && node.shards.is_none() {
            node.seed();
        }
        // Only now may deadlines act, as a dead letter can go to any queue.
        for queue in queues.values() {
            node.with_queue(queue, node.clock.now(), |state, context| {
                state.renew_lease(context.now)
            });
            node.resume_background_work(queue);
        }
        node.watch_resources();
        node.watch_parking();
        remnants.resume(&node);
        node.watch_archive();
        Ok((node, workers, leftovers))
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
        let restored = self.edit_alone(self.ids.clone()).apply(changes);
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
            self.note_outbox(key.id, &mut queues);
            let queue = match queues.get(&key.id) {
                None => remnants.for_row(self, key, &row)?,
                defined => defined,
            };
            if let Some(queue) = queue {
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

    fn note_outbox(self: &Arc<Self>, id: Id, queues: &mut HashMap<Id, Arc<Queue>>) {
        if let Some((from, to)) = super::outbox::ends(id) {
            queues.entry(id).or_insert_with(|| self.outbox(from, to));
        }
    }

    fn replay(
        self: &Arc<Self>,
        recovered: &Recovered,
        queues: &mut HashMap<Id, Arc<Queue>>,
        remnants: &mut Remnants,
        leftovers: &mut Leftovers,
    ) -> store::Result<()> {
        let mut last_position = Position::default();
        recovered.replay(|position, id, change, payload| {
            // Only between records: a key comes before its message, and would seem to have lapsed.
            if std::mem::replace(&mut last_position, position) != position
                && self.store.memory.is_tight()
            {
                self.spill()?;
            }
            if let Some(group) = Shard::of_log(id) {
                leftovers
                    .parts
                    .push((group, change.into(), Bytes::copy_from_slice(payload)));
                return Ok(());
            }
            self.note_outbox(id, queues);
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
