//! A task that empties one queue's spool into the archive. It exists only while there is work.
//!
//! Which messages the next object holds is on disk before its first byte is sent, and they leave
//! the spool only once it has been read back. So whoever goes on after a crash sends the same again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Archiver, LONGEST_PAUSE, Task, UPLOAD_ROOM_BYTES};
use crate::archive::{self, Archive, ArchiveError, Placed};
use crate::broker::queue::Slot;
use crate::broker::{Node, Queue, Reign};
use crate::catalog::Shard;
use crate::clock::Millis;
use crate::queue::{Context, Progress, Series};

/// A spool that is behind makes objects this much larger, and so waits for fewer round trips.
const CATCH_UP_FACTOR: usize = 4;
/// What an upload counts as at least, which limits how many are under way.
const LEAST_UPLOAD_BYTES: usize = 2 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

enum Step {
    Upload,
    Retain,
    WaitUntil(Millis),
}

struct Uploader {
    node: Arc<Node>,
    queue: Arc<Queue>,
    wake: Arc<Notify>,
}

fn new_series(vhost: &str, queue: &str) -> Series {
    Series {
        vhost: vhost.into(),
        queue: queue.into(),
        id: uuid::Uuid::new_v4().as_u64_pair().1,
    }
}

impl Node {
    /// Follows each use of a queue that has a spool and is led here, within the same record.
    pub(in crate::broker) fn tend_spool(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        slot: &mut Slot,
        context: &mut Context,
    ) {
        self.note_unsaved(queue, slot);
        let series = || Some(new_series(&queue.vhost.upgrade()?.name, queue.name()));
        slot.state.complete_spool(context, series);
        let Some(spool) = slot.state.spool() else {
            return;
        };
        spool.set_local(self.is_local(queue));
        let (Some(archiver), progress) = (&self.archiver, spool.progress()) else {
            return;
        };
        let is_urgent = spool.is_pressing(self.config.archive.object_size)
            || progress.retained_ms != progress.settings.max_age_ms;
        match &slot.uploader {
            Some(wake) if is_urgent => wake.notify_one(),
            None if spool.has_work() => {
                let uploader = Uploader {
                    node: self.clone(),
                    queue: queue.clone(),
                    wake: slot.uploader.insert(Arc::default()).clone(),
                };
                archiver.busy.add(queue);
                let Reign { ending, tasks, .. } = slot.reign.as_deref().unwrap_or(&self.own_reign);
                let task = archiver
                    .uploaders
                    .track_future(uploader.run_until(ending.clone()));
                tasks.spawn_on(task, &archiver.runtime);
            }
            _ => {}
        }
    }

    fn is_local(&self, queue: &Queue) -> bool {
        queue.is_direct && self.shards.is_some()
    }
}

impl Uploader {
    fn archiver(&self) -> &Archiver {
        self.node.archiver.as_ref().expect("it started this task")
    }

    /// The next leader goes on from what has been committed.
    async fn run_until(self, ending: CancellationToken) {
        if ending.run_until_cancelled(self.run()).await.is_none() {
            self.sign_off();
        }
    }

    fn sign_off(&self) {
        self.archiver().busy.remove(&self.queue);
        self.archiver().report(Task::Upload(self.queue.id), None);
    }

    async fn run(&self) {
        let (archiver, task) = (self.archiver(), Task::Upload(self.queue.id));
        let (mut pause, mut tried_at) = (None, self.node.clock.now());
        while let Some((step, series, progress)) = self.next_step(tried_at) {
            let attempt = async {
                // Nothing is compressed for a store that is still down.
                if pause.is_some() {
                    archiver.archive.probe(&series).await?;
                }
                match step {
                    Step::Upload => self.upload(&series, &progress).await,
                    _ => self.retain(&series, &progress).await,
                }
            };
            if let Step::WaitUntil(time) = step {
                let time = self.node.clock.instant_of(time);
                let waiting = tokio::time::timeout_at(time, self.wake.notified());
                archiver.flushing.run_until_cancelled(waiting).await;
                continue;
            }
            let is_final = archiver.flushing.is_cancelled();
            tried_at = self.node.clock.now();
            let error = attempt.await.err();
            if let Some(ArchiveError::Local(error)) = &error {
                return self.node.fail(error);
            }
            archiver.report(task, error.as_ref());
            pause = error.map(|_| pause.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(2 * last)));
            match pause {
                Some(_) if is_final => return,
                Some(pause) => {
                    let resting = tokio::time::sleep(pause);
                    archiver.flushing.run_until_cancelled(resting).await;
                }
                None => {}
            }
        }
    }

    /// Nothing once the spool needs no more, upon which the task must end.
    fn next_step(&self, since: Millis) -> Option<(Step, Series, Progress)> {
        let (archiver, config) = (self.archiver(), &self.node.config.archive);
        let mut slot = self.queue.slot.lock();
        let Some(spool) = slot.state.spool().filter(|spool| spool.has_work()) else {
            slot.uploader = None;
            self.sign_off();
            return None;
        };
        spool.measure(config.object_size);
        let (progress, now) = (spool.progress().clone(), self.node.clock.now());
        // If the clock has been set back, the oldest seems to come from the future.
        let interval_ms = config.upload_interval.as_millis() as Millis;
        let due = spool.oldest().map(|oldest| oldest.min(since) + interval_ms);
        let is_pressing = progress.sealed_end.is_some()
            || spool.is_pressing(config.object_size)
            || archiver.flushing.is_cancelled();
        let step = match due {
            Some(due) if due <= now || is_pressing => Step::Upload,
            Some(due) if progress.retained_ms == progress.settings.max_age_ms => {
                Step::WaitUntil(due)
            }
            _ => Step::Retain,
        };
        Some((step, progress.series.clone()?, progress))
    }

    fn edit(&self, edit: impl FnOnce(&mut Progress)) {
        let (node, queue) = (&self.node, &self.queue);
        node.with_queues([queue], node.clock.now(), |locked, context| {
            let state = locked.even_if_deleted(queue);
            state.map(|state| state.edit_spool(context, edit))
        });
    }

    fn start_anew(&self, old: &Series) {
        self.edit(|progress| {
            progress.series = Some(new_series(&old.vhost, &old.queue));
            (progress.objects, progress.retained_ms) = (0, None);
        });
    }

    async fn until_synced(&self) {
        let position = self.queue.slot.lock().state.position();
        self.node.until_synced(position).await;
    }

    async fn retain(&self, series: &Series, progress: &Progress) -> Result<(), ArchiveError> {
        self.until_synced().await;
        let (cluster, max_age_ms) = (self.node.cluster_id(), progress.settings.max_age_ms);
        let archive = &self.archiver().archive;
        // A single node's queues keep theirs if it grows into a cluster.
        let shard = match self.node.is_local(&self.queue) {
            true => self.queue.shard,
            false => Shard::for_queue(self.queue.id),
        };
        archive
            .retain((&cluster, shard), series, max_age_ms)
            .await?;
        self.edit(|progress| progress.retained_ms = max_age_ms);
        Ok(())
    }

    async fn upload(&self, series: &Series, progress: &Progress) -> Result<(), ArchiveError> {
        let (archiver, node) = (self.archiver(), &self.node);
        let address = archiver.archive.address();
        if progress.objects > 0 {
            if progress.address != address {
                self.start_anew(series);
                return Ok(());
            }
            archiver.archive.check_mounted(series).await?;
        }
        let most_bytes = CATCH_UP_FACTOR * node.config.archive.object_size;
        let measured =
            (self.queue.slot.lock().state.spool()).map(|spool| spool.measure(most_bytes));
        let (end, bytes) = measured.expect("a spool stays");
        let end = progress.sealed_end.unwrap_or_else(|| {
            self.edit(|progress| progress.sealed_end = Some(end));
            end
        });
        let sealed_at = self.queue.slot.lock().state.position();
        let weight = bytes.clamp(LEAST_UPLOAD_BYTES, UPLOAD_ROOM_BYTES);
        let _room = archiver.room.acquire_many(weight as u32).await;

        let pieces = (self.queue.slot.lock().state.spool()).map(|spool| spool.pieces(end));
        let (pieces, key_header) = (
            pieces.expect("a spool stays"),
            progress.settings.key_header.clone(),
        );
        let (reader, own) = (node.clone(), series.clone());
        let packing = move || archive::pack(&own, key_header, pieces, &reader.store.segments);
        let packed = node.janitors.spawn_blocking(packing).await;
        let object = packed.map_err(|error| ArchiveError::Unavailable(error.to_string()))??;
        node.until_synced(sealed_at).await;

        let (number, stored_bytes) = (progress.objects, object.len() as u64);
        if archiver.archive.upload(series, number, object).await? == Placed::NameIsTaken {
            warn!(
                vhost = &*series.vhost,
                queue = &*series.queue,
                "another copy of this data directory has written to the archive, so this one starts a new series"
            );
            self.start_anew(series);
            return Ok(());
        }
        let objects = number + 1;
        self.edit(|progress| {
            (
                progress.objects,
                progress.pending.start,
                progress.sealed_end,
            ) = (objects, end, None);
            progress.address = address;
        });
        let messages = end - progress.pending.start;
        (archiver.uploaded_messages).fetch_add(messages, Ordering::Relaxed);
        (archiver.uploaded_bytes).fetch_add(stored_bytes, Ordering::Relaxed);
        if Archive::needs_summary(objects) {
            let mut unsummarised = archiver.unsummarised.lock();
            unsummarised.insert(series.id, (series.clone(), objects));
            archiver.wake_summariser.notify_one();
        }
        Ok(())
    }
}
