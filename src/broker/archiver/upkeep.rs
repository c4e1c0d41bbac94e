//! The archive's own housekeeping, which no upload waits for: summaries and expiry.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tracing::warn;

use super::{Archiver, LONGEST_PAUSE, Task};
use crate::archive::Sweeper;
use crate::broker::Node;
use crate::queue::{Progress, Series};

const CONCURRENT_SUMMARIES: usize = 4;

impl Node {
    pub(in crate::broker) fn watch_archive(self: &Arc<Self>) {
        let Some(archiver) = &self.archiver else {
            return;
        };
        let node = self.clone();
        self.spawn_archiving(archiver, async move {
            let archiver = node.archiver.as_ref().expect("it started this task");
            tokio::join!(archiver.keep_summarising(), archiver.keep_sweeping(&node));
        });
    }
}

impl Archiver {
    async fn keep_summarising(&self) {
        loop {
            self.wake_summariser.notified().await;
            let due: Vec<_> = std::mem::take(&mut *self.unsummarised.lock())
                .into_values()
                .collect();
            let summarise = |(series, objects): (Series, u64)| async move {
                // The series' next turn makes up for it.
                if let Err(error) = self.archive.summarise(&series, objects).await {
                    let (vhost, queue) = (&*series.vhost, &*series.queue);
                    warn!(
                        vhost,
                        queue, "cannot write a summary to the archive: {error}"
                    );
                }
            };
            let all = stream::iter(due).for_each_concurrent(CONCURRENT_SUMMARIES, summarise);
            all.await;
        }
    }

    /// It also shows a store that is down while there is nothing to upload.
    async fn keep_sweeping(&self, node: &Node) {
        let mut sweeper = Sweeper::default();
        loop {
            let (cluster, now) = (node.cluster_id(), node.clock.now());
            let progress_of = |series: &Series| self.progress_of(node, series);
            let leads = |shard| {
                node.reign_over(shard)
                    .is_some_and(|it| !it.ending.is_cancelled())
            };
            let sweeping = self
                .archive
                .sweep(&mut sweeper, &cluster, now, leads, progress_of);
            let (error, interval) = (sweeping.await.err(), node.config.archive.upload_interval);
            self.report(Task::Sweep, error.as_ref());
            tokio::time::sleep(error.map_or(interval, |_| interval.min(LONGEST_PAUSE))).await;
        }
    }

    fn progress_of(&self, node: &Node, series: &Series) -> Option<Progress> {
        let queues = self.spooled(node, &series.vhost, &series.queue).into_iter();
        queues
            .filter_map(|queue| Some(queue.slot.lock().state.spool()?.progress().clone()))
            .find(|progress| progress.series.as_ref() == Some(series))
    }
}
