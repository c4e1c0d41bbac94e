//! A group's queues on this node: they follow its log, lead, or are rebuilt from rows.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::janitor::Janitor;
use super::{Node, Queue, Reign, Shards, Stamp};
use crate::catalog::{Id, Shard};
use crate::clock::Millis;
use crate::queue::{State, is_spool_change, is_spool_row};
use crate::store::{self, Part, Place, RowKey, RowKind, Rows, Store, read_record};

impl Node {
    /// For code that runs only in a cluster.
    pub fn shards(&self) -> &Shards {
        self.shards.as_ref().expect("the node is in a cluster")
    }

    fn members_of(&self, group: Shard) -> Vec<Arc<Queue>> {
        self.shards().queues(|queue| queue.shard == group)
    }

    /// Every entry of the group's log must have been applied.
    pub fn begin_reign(self: &Arc<Self>, group: Shard, id: u64, committed: Stamp) -> Arc<Reign> {
        let reign = Reign::new(id, committed, &self.halted);
        self.shards().set_reign(group, Some(reign.clone()));
        let queues = self.members_of(group);
        // Only once all are led may deadlines act, as a dead letter can go to any of them.
        let now = self.clock.now();
        let led: Vec<_> = (queues.iter())
            .filter(|queue| self.crown(queue, &reign, now))
            .collect();
        led.into_iter().for_each(|queue| self.set_to_work(queue));
        reign
    }

    /// For a queue that has just been created.
    pub(super) fn settle_in(self: &Arc<Self>, queue: &Arc<Queue>) {
        let Some(shards) = &self.shards else {
            return;
        };
        if let Some(reign) = shards.reign(queue.shard)
            && self.crown(queue, &reign, self.clock.now())
        {
            self.set_to_work(queue);
        }
    }

    /// Tells whether it was not led already.
    fn crown(&self, queue: &Queue, reign: &Arc<Reign>, now: Millis) -> bool {
        let mut slot = queue.slot.lock();
        let former = slot.reign.replace(reign.clone());
        let is_new = former.is_none_or(|former| former.id != reign.id);
        if is_new {
            slot.state.take_the_lead(now);
        }
        is_new
    }

    fn set_to_work(self: &Arc<Self>, queue: &Arc<Queue>) {
        self.with_queue(queue, self.clock.now(), |state, context| {
            state.start_reign(context)
        });
        self.resume_background_work(queue);
    }

    /// Stores which messages have been delivered. The reign's tasks must have ended.
    pub fn prepare_hand_over(self: &Arc<Self>, group: Shard) {
        for queue in self.members_of(group) {
            self.with_queue(&queue, self.clock.now(), |state, context| {
                state.hand_over(context)
            });
        }
    }

    /// The reign's tasks must have ended. `rebuild` must follow.
    pub fn end_reign(&self, group: Shard, reign: &Reign) {
        reign.close();
        self.stir();
        self.members_of(group)
            .iter()
            .for_each(|queue| drop(queue.slot.lock()));
        reign.give_up(&self.store.journal);
    }

    /// Returns a group's queues to what the rows say, which must be kept from changing meanwhile.
    pub fn rebuild(self: &Arc<Self>, group: Shard, rows: &Rows) -> store::Result<()> {
        for key in rows.keys() {
            if self.queue_by_id(key.id).is_none() && is_spool_row(*key) {
                self.revive(key.id, false);
            }
        }
        self.shards().set_reign(group, None);
        for queue in self.members_of(group) {
            let mut slot = queue.slot.lock();
            let is_deleted = slot.state.is_deleted();
            self.rebuilds.fetch_add(1, Ordering::SeqCst);
            let settings = slot.state.backlog.settings().clone();
            let fresh = State::new(queue.id, true, settings, self.clock.now());
            std::mem::replace(&mut slot.state, fresh).delete();
            (slot.reign, slot.janitor, slot.uploader) = (None, Janitor::Absent, None);
            queue.is_flowing.store(false, Ordering::Relaxed);
            for (key, row) in rows_of(rows, queue.id) {
                slot.state.restore_row(*key, row, &self.store.segments)?;
                self.paged.add(&queue);
            }
            if is_deleted {
                slot.state.delete();
                self.keep_remnant(&queue, &mut slot);
            }
            // The rows may be another node's.
            slot.state.journalled_at(Default::default());
        }
        Ok(())
    }

    /// Whether a row holds some of what a group replicates.
    pub fn is_row_of(&self, group: Shard, key: &RowKey) -> bool {
        let shard = || {
            let known = self.shards().queue(key.id).map(|queue| queue.shard);
            let gone = is_spool_row(*key).then(|| Shard::for_queue(key.id));
            known
                .or_else(|| Some(super::outbox::ends(key.id)?.0))
                .or(gone)
        };
        match key.kind {
            RowKind::Entry | RowKind::Definition => group == Shard::CATALOG,
            RowKind::QueueState | RowKind::LanePages | RowKind::Spool | RowKind::SpoolPages => {
                shard() == Some(group)
            }
            RowKind::Checkpoint | RowKind::Group => false,
        }
    }

    /// The pages that the rows of queues name.
    pub fn pages_of(&self, rows: &Rows) -> store::Result<Vec<Place>> {
        let mut places = Vec::new();
        for id in std::collections::BTreeSet::from_iter(rows.keys().map(|key| key.id)) {
            let mut state = State::new(id, true, Default::default(), 0);
            for (key, row) in rows_of(rows, id) {
                state.restore_row(*key, row, &self.store.segments)?;
            }
            places.extend(state.backlog.disk_use().map(|(place, _)| place.clone()));
        }
        Ok(places)
    }

    /// Applies committed records. A queue skips those that it reflects already.
    pub fn follow(self: &Arc<Self>, first: Stamp, mut records: &[u8]) -> store::Result<()> {
        let (mut parts, mut stamp) = (Vec::new(), first);
        while !records.is_empty() {
            read_record(&mut records, |part| {
                if let Part::Queue {
                    id,
                    change,
                    payload,
                } = part
                {
                    parts.push((id, change, payload));
                }
                Ok(())
            })?;
            parts.sort_by_key(|(id, ..)| *id);
            let mut shared = None;
            for own in parts.chunk_by(|a, b| a.0 == b.0) {
                let (id, mut changes) = (own[0].0, own.iter());
                // If it has been deleted since, only its spool matters.
                let queue = self.queue_by_id(id).or_else(|| {
                    let has_spool =
                        changes.any(|(_, change, _)| matches!(is_spool_change(change), Ok(true)));
                    has_spool.then(|| self.revive(id, false))
                });
                if let Some(queue) = queue {
                    let mut slot = self.lock_to_change(&queue);
                    let changes = own.iter().map(|(_, change, payload)| (*change, *payload));
                    slot.state
                        .follow(stamp, changes, &self.store.transit, &mut shared)?;
                    self.note_resident(&queue, &mut slot);
                    if slot.state.is_deleted() && slot.state.has_spool() {
                        self.keep_remnant(&queue, &mut slot);
                    }
                }
            }
            parts.clear();
            stamp += 1;
        }
        Ok(())
    }

    /// A follower lets go of the pages of a timetable only by reading past them.
    pub(super) fn trail_timetable(&self, queue: &Arc<Queue>) -> store::Result<()> {
        let Store { segments, .. } = &self.store;
        loop {
            let rebuilds = self.rebuilds.load(Ordering::SeqCst);
            let loads = {
                let slot = queue.slot.lock();
                if queue.is_direct || slot.reign.is_some() {
                    return Ok(());
                }
                slot.state.backlog.due_pages(self.clock.now())
            };
            if loads.is_empty() || self.halted.is_cancelled() {
                return Ok(());
            }
            for load in loads {
                let page = load.read(segments)?;
                if let Some(mut slot) = self.lock_unless_rebuilt(queue, rebuilds) {
                    slot.state
                        .backlog
                        .load_due_page(&load, page, self.clock.now())?;
                }
            }
        }
    }
}

fn rows_of(rows: &Rows, id: Id) -> impl Iterator<Item = (&RowKey, &Vec<u8>)> {
    [
        RowKind::QueueState,
        RowKind::LanePages,
        RowKind::Spool,
        RowKind::SpoolPages,
    ]
    .into_iter()
    .flat_map(move |kind| {
        rows.range(RowKey::of(kind, id)..)
            .take_while(move |(key, _)| (key.kind, key.id) == (kind, id))
    })
}
