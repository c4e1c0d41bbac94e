//! The rounds of background work that block on the disk: spills, checkpoints and compaction.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::{Node, Queue};
use crate::catalog::Shard;
use crate::queue::{Backlog, Context, Rewrite};
use crate::store::{Record, Result, RowChanges, SegmentId, Store};

/// Pages are written in batches of about this size.
const WRITE_BYTES: usize = 1024 * 1024;

/// Each queue that fills adds this to the budget. Thousands would otherwise write a page per message.
const QUEUE_ALLOWANCE_BYTES: usize = 2048;

const DUE_SOON_MS: u64 = 100;
const LONGEST_MERGE_REST: Duration = Duration::from_millis(5);

impl Node {
    /// The queues that hold any of what `measure` counts, with how much, those with most first.
    fn holders(
        &self,
        measure: impl Fn(&Backlog) -> usize,
    ) -> impl Iterator<Item = (usize, Arc<Queue>)> {
        let mut holders = Vec::new();
        for queue in self.resident.members() {
            let mut slot = queue.slot.lock();
            let bytes = measure(&slot.state.backlog);
            if bytes > 0 {
                drop(slot);
                holders.push((bytes, queue));
            } else if slot.state.backlog.unwritten_bytes() + slot.state.backlog.cached_bytes() == 0
            {
                slot.resident = false;
                self.resident.remove(&queue);
            }
        }
        holders.sort_unstable_by_key(|(bytes, _)| Reverse(*bytes));
        holders.into_iter()
    }

    /// Drops pages that were read back.
    pub(super) fn evict(&self) {
        for (_, queue) in self
            .holders(Backlog::cached_bytes)
            .take_while(|_| !self.store.cache.is_ample())
        {
            queue.slot.lock().state.backlog.sweep_caches();
        }
    }

    /// Moves messages from memory to disk.
    pub(super) fn spill(&self) -> Result<()> {
        let Store {
            memory, transit, ..
        } = &self.store;
        let (flowing, waiting): (Vec<_>, Vec<_>) = self
            .holders(Backlog::unwritten_bytes)
            .partition(|(_, queue)| queue.is_flowing.load(Ordering::Relaxed));
        memory.set_allowance(waiting.len() * QUEUE_ALLOWANCE_BYTES);
        // Memory is given back only once it is written, so the need is reckoned beforehand.
        let mut excess = memory.excess() + transit.excess();
        let (mut writer, mut written) = (self.store.segments.writer(), Vec::new());
        for (bytes, queue) in waiting.into_iter().chain(flowing) {
            if excess == 0 {
                break;
            }
            let mut slot = self.lock_to_change(&queue);
            excess = excess.saturating_sub(bytes);
            if !slot.state.is_deleted() || slot.state.has_spool() {
                slot.state.backlog.spill(&mut writer, self.clock.now());
                self.paged.add(&queue);
                written.push(queue.clone());
            }
        }
        writer.write()?;
        self.join_pages(written)
    }

    /// The last checkpoint also records what each queue has delivered.
    pub fn checkpoint(&self, is_last: bool) -> Result<()> {
        let (cluster, mut written) = (self.cluster(), Vec::new());
        // The logs are in the journal, and nobody is left to carry them forward.
        if self.shards.is_some() && cluster.is_none() {
            return Ok(());
        }
        let deleted = RefCell::new(Vec::new());
        let finish = || {
            self.forget_remnants(&deleted.borrow());
            cluster
                .iter()
                .for_each(|cluster| cluster.finish_checkpoint())
        };
        let collect = |rows: &mut RowChanges| {
            let marks = cluster
                .as_ref()
                .map(|cluster| cluster.start_checkpoint())
                .transpose()?;
            self.let_spools_pass();
            let mut queues = self.unsaved.take();
            if is_last {
                queues.extend(
                    self.paged
                        .take()
                        .into_iter()
                        .filter(|(_, queue)| queue.definition.durable),
                );
            }
            let context = Context {
                now: self.clock.now(),
                record: &mut Record::default(),
                store: &self.store,
                failure: None,
            };
            let mut writer = self.store.segments.writer();
            for queue in queues.into_values() {
                let mut slot = queue.slot.lock();
                slot.unsaved = false;
                slot.state.checkpoint(is_last, &mut writer, rows, &context);
                if slot.state.spool().is_some_and(|spool| spool.is_unsaved()) {
                    self.note_unsaved(&queue, &mut slot);
                }
                if slot.state.is_deleted() {
                    deleted.borrow_mut().push(queue.clone());
                }
                if !slot.state.backlog.is_empty() {
                    self.paged.add(&queue);
                    written.push(queue.clone());
                }
                drop(slot);
                if writer.queued_bytes() >= WRITE_BYTES {
                    writer.write()?;
                    writer = self.store.segments.writer();
                }
            }
            writer.write()?;
            Ok(marks.is_none_or(|marks| self.keep_committed(rows, marks)))
        };
        self.store.checkpoint(is_last, collect, finish)?;
        if is_last {
            Ok(())
        } else {
            self.join_pages(written)
        }
    }

    /// A leader's queues are ahead of its log, so their rows may be kept only once the log has
    /// caught up. Tells whether all could.
    fn keep_committed(&self, rows: &mut RowChanges, marks: RowChanges) -> bool {
        let is_tainted = |group: &Shard| {
            self.shards()
                .reign(*group)
                .is_some_and(|reign| !reign.wait_for_commit(&self.halted))
        };
        let tainted = Vec::from_iter(Shard::groups().filter(is_tainted));
        rows.retain(|key, _| !tainted.iter().any(|group| self.is_row_of(*group, key)));
        if tainted.is_empty() {
            rows.extend(marks);
        }
        tainted.is_empty()
    }

    /// Deletes unused segments, and copies the live messages out of those that were mostly waste
    /// both now and in the round before, which returned `suspects`.
    pub(super) fn compact(&self, suspects: &HashSet<SegmentId>) -> Result<HashSet<SegmentId>> {
        let segments = &self.store.segments;
        let (sizes, queues) = (segments.sizes(), self.paged.members());
        let mut live = HashMap::<SegmentId, u64>::default();
        for queue in &queues {
            let slot = queue.slot.lock();
            let mut pages = slot.state.backlog.disk_use().peekable();
            if pages.peek().is_none() {
                self.paged.remove(queue);
            }
            pages.for_each(|(place, bytes)| {
                *live.entry(place.segment()).or_default() += bytes as u64
            });
        }
        let least_waste = self.config.journal_file_size / 32;
        let is_mostly_waste = |(id, size): &(SegmentId, u64)| {
            live.get(id)
                .is_some_and(|live| *size >= 2 * live + least_waste)
        };
        let wasteful: HashSet<SegmentId> = sizes
            .into_iter()
            .filter(is_mostly_waste)
            .map(|(id, _)| id)
            .collect();
        let is_victim = |id: SegmentId| wasteful.contains(&id) && suspects.contains(&id);

        segments.seal(is_victim);
        for queue in &queues {
            self.trail_timetable(queue)?;
            self.merge_runs(queue, is_victim)?;
        }
        if !wasteful.is_disjoint(suspects) {
            let rebuilds = self.rebuilds.load(Ordering::SeqCst);
            let rewrites = queues.into_iter().flat_map(|queue| {
                let plans = queue.slot.lock().state.backlog.plan_compaction(is_victim);
                plans.into_iter().map(move |plan| (queue.clone(), plan))
            });
            self.rewrite(rewrites, rebuilds)?;
        }
        Ok(wasteful)
    }

    /// For the queues that have written a run since the last time.
    pub(super) fn merge_new_runs(&self) -> Result<()> {
        self.unmerged
            .take()
            .values()
            .try_for_each(|queue| self.merge_runs(queue, |_| false))
    }

    fn merge_runs(
        &self,
        queue: &Arc<Queue>,
        is_wasteful: impl Fn(SegmentId) -> bool + Copy,
    ) -> Result<()> {
        let (segments, rebuilds) = (&self.store.segments, self.rebuilds.load(Ordering::SeqCst));
        let next_merge = || queue.slot.lock().state.backlog.plan_merge(is_wasteful);
        while let Some(merge) = next_merge().filter(|_| !self.halted.is_cancelled()) {
            let mut resumed = Instant::now();
            let go_on = || {
                // A merge computes for seconds, and messages that are due must not wait for a core.
                if queue.slot.lock().state.backlog.next_due() <= self.clock.now() + DUE_SOON_MS {
                    std::thread::sleep((2 * resumed.elapsed()).min(LONGEST_MERGE_REST));
                }
                resumed = Instant::now();
                !self.halted.is_cancelled()
            };
            let Some(places) = merge.write(segments, go_on)? else {
                return Ok(());
            };
            let Some(mut slot) = self.lock_unless_rebuilt(queue, rebuilds) else {
                return Ok(());
            };
            slot.state.backlog.finish_merge(&merge, places);
            drop(slot);
            segments.delete_unused()?;
        }
        let next_merge = || {
            queue
                .slot
                .lock()
                .state
                .backlog
                .plan_key_merge(is_wasteful, self.clock.now())
        };
        while let Some(merge) = next_merge().filter(|_| !self.halted.is_cancelled()) {
            let run = merge.write(segments, |keys| {
                queue
                    .slot
                    .lock()
                    .state
                    .backlog
                    .sift_keys(keys, self.clock.now())
            })?;
            let Some(mut slot) = self.lock_unless_rebuilt(queue, rebuilds) else {
                return Ok(());
            };
            slot.state.backlog.finish_key_merge(&merge, run);
        }
        Ok(())
    }

    /// Follows up on queues that have just written pages.
    fn join_pages(&self, queues: Vec<Arc<Queue>>) -> Result<()> {
        let rebuilds = self.rebuilds.load(Ordering::SeqCst);
        let plans = queues.into_iter().flat_map(|queue| {
            let slot = queue.slot.lock();
            let plans: Vec<_> = slot.state.backlog.plan_joins().collect();
            // Every publish is checked against every run of keys.
            if slot.state.backlog.has_keys() {
                self.unmerged.add(&queue);
                self.wake_compaction.raise();
            }
            drop(slot);
            plans.into_iter().map(move |plan| (queue.clone(), plan))
        });
        self.rewrite(plans, rebuilds)
    }

    fn rewrite(
        &self,
        rewrites: impl IntoIterator<Item = (Arc<Queue>, Rewrite)>,
        rebuilds: u64,
    ) -> Result<()> {
        let mut rewrites = rewrites.into_iter().peekable();
        while rewrites.peek().is_some() && !self.halted.is_cancelled() {
            let (mut pages, mut bytes) = (Vec::new(), 0);
            while let Some((queue, rewrite)) = rewrites.next_if(|_| bytes < WRITE_BYTES) {
                let page = rewrite.read(&self.store.segments)?;
                bytes += page.len();
                pages.push((queue, rewrite, page));
            }
            let mut writer = self.store.segments.writer();
            for (queue, rewrite, page) in pages {
                if let Some(mut slot) = self.lock_unless_rebuilt(&queue, rebuilds) {
                    slot.state
                        .backlog
                        .finish_rewrite(&rewrite, page, &mut writer);
                }
            }
            writer.write()?;
        }
        Ok(())
    }
}
