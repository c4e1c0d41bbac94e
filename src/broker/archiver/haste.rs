//! The occasions on which messages do not wait for an object to fill.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use crate::broker::remote::{Reply, Request};
use crate::broker::{Node, Queue};
use crate::catalog::Id;
use crate::clock::Millis;
use crate::error::AmqpError;

const FLUSH_POLL: Duration = Duration::from_millis(5);
/// A spool that has gathered this much in this time, and is no further behind, is worth a wait.
const BRISK_BYTES: usize = 1 << 20;
const BRISK_MS: u64 = 50;
const CHECKPOINT_PATIENCE: Duration = Duration::from_millis(30);
const CHECKPOINT_POLL: Duration = Duration::from_micros(500);

impl Node {
    /// Uploads what has entered so far, unless that fails or takes too long.
    pub async fn flush_archive(&self) {
        let Some(archiver) = self.archiver.as_ref().filter(|_| self.failure().is_none()) else {
            return;
        };
        archiver.flushing.cancel();
        archiver.uploaders.close();
        let began = self.clock.now();
        let left = || {
            let mut spools = archiver.pending();
            spools.retain(|spool| spool.oldest.is_none_or(|oldest| oldest <= began));
            spools
        };
        // Before a hand-over, publishers may keep the uploaders busy.
        let caught_up = async {
            while !left().is_empty() || self.stopping.is_cancelled() {
                tokio::time::sleep(FLUSH_POLL).await;
            }
        };
        tokio::select! {
            () = archiver.uploaders.wait() => {}
            () = caught_up => {}
            () = tokio::time::sleep(self.config.archive.stop_timeout) => {}
        }
        let messages: u64 = left().iter().map(|spool| spool.messages).sum();
        if messages > 0 {
            warn!(
                messages,
                "some history is not uploaded yet, and waits for the next start or leader"
            );
        }
    }

    /// For a checkpoint that has begun. Waiting a moment for a store that keeps up is far cheaper
    /// than writing its spools to segments. This blocks.
    pub(in crate::broker) fn let_spools_pass(&self) {
        let busy = self
            .archiver
            .iter()
            .flat_map(|archiver| archiver.busy.members());
        let (now, deadline) = (self.clock.now(), Instant::now() + CHECKPOINT_PATIENCE);
        let brisk = busy.filter(|queue| queue.is_direct).filter_map(|queue| {
            let mut slot = queue.slot.lock();
            let spool = slot.state.spool()?;
            (spool.oldest()? + BRISK_MS >= now && spool.bytes() >= BRISK_BYTES).then_some(())?;
            spool.rely_on_journal();
            let end = spool.urge();
            slot.uploader.as_ref()?.notify_one();
            // It may have changed only since the checkpoint began.
            self.note_unsaved(&queue, &mut slot);
            drop(slot);
            Some((queue, end))
        });
        for (queue, end) in Vec::from_iter(brisk) {
            let is_behind = || {
                let mut slot = queue.slot.lock();
                (slot.state.spool()).is_some_and(|spool| spool.progress().pending.start < end)
            };
            while is_behind() && Instant::now() < deadline {
                std::thread::sleep(CHECKPOINT_POLL);
            }
        }
    }

    /// Has other nodes upload what entered the queues of this name before `time`. This node's
    /// copies of their spools may be behind, or absent.
    pub(super) async fn gather_history(
        self: &Arc<Self>,
        (vhost, name): (&str, &str),
        time: Millis,
    ) -> Result<(), AmqpError> {
        let Some(archiver) = &self.archiver else {
            return Ok(());
        };
        let mut queues = archiver.spooled(self, vhost, name);
        queues.extend(self.vhost(vhost).and_then(|vhost| vhost.find_queue(name)));
        for queue in queues.into_iter().filter(|queue| !queue.is_led_here()) {
            let id = queue.id;
            let asking = self.ask_leader(&queue, Id::default(), move || Request::Upload(id, time));
            asking.get().await?;
        }
        Ok(())
    }

    /// The leader's side of that.
    pub(in crate::broker) fn upload_here(&self, queue: Option<&Queue>, time: Millis) -> Reply {
        let is_waiting = queue.filter(|_| self.archiver.is_some()).and_then(|queue| {
            let mut slot = queue.slot.lock();
            let spool = slot.state.spool()?;
            (spool.oldest()? < time).then(|| spool.urge())?;
            slot.uploader.as_ref().map(|wake| wake.notify_one())
        });
        is_waiting.map_or(Reply::Done, |()| Reply::NotYet)
    }
}
