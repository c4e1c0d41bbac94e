//! The threads that write to the disk, and the order in which they stop.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::Node;
use crate::store::Result;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

const UPKEEP_NICENESS: i32 = 5;
/// Memory can stay tight after a round, as with a page that has yet to be read.
const SPILL_RETRY: Duration = Duration::from_millis(1);

/// Dropping this stops the threads and releases the data directory, without a last checkpoint.
pub struct Workers {
    node: Arc<Node>,
    journal: Option<JoinHandle<()>>,
    upkeep: Vec<JoinHandle<()>>,
}

impl Workers {
    pub(super) fn new(node: &Arc<Node>) -> Result<Self> {
        let journal = Some(spawn(node, "journal", |node| node.store.journal.run())?);
        Ok(Self {
            node: node.clone(),
            journal,
            upkeep: Vec::new(),
        })
    }

    pub fn start_upkeep(&mut self) -> Result<()> {
        self.repeat("spill", |node| {
            let store = &node.store;
            let must_spill = || store.memory.is_tight() || store.transit.is_tight();
            let is_tight = must_spill() || store.cache.is_tight();
            store.pressure.wait(if is_tight {
                SPILL_RETRY
            } else {
                UPKEEP_INTERVAL
            });
            if must_spill() {
                node.spill()?;
            }
            if store.cache.is_tight() {
                node.evict();
            }
            Ok(())
        })?;

        self.repeat("checkpoint", |node| {
            let journal = &node.store.journal;

            if node.wants_checkpoint.swap(false, Ordering::Relaxed)
                || journal.needs_checkpoint()
                || node.store.segments.any_unused()
            {
                node.checkpoint(false)?;

                node.wake_compaction.raise();
            }
            node.store.prepare_space()?;
            journal.upkeep.wait(UPKEEP_INTERVAL);
            Ok(())
        })?;
        let (mut suspects, mut next_round) = (HashSet::default(), Instant::now());
        self.repeat("compact", move |node| {
            node.store.segments.delete_unused()?;
            node.merge_new_runs()?;
            if Instant::now() >= next_round {
                suspects = node.compact(&suspects)?;
                next_round = Instant::now() + UPKEEP_INTERVAL;
            }
            node.wake_compaction
                .wait(next_round.saturating_duration_since(Instant::now()));
            Ok(())
        })
    }

    fn repeat(
        &mut self,
        name: &str,
        mut round: impl FnMut(&Node) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.upkeep.push(spawn(&self.node, name, move |node| {
            give_way();
            while !node.halted.is_cancelled() {
                round(node)?;
            }
            Ok(())
        })?);
        Ok(())
    }

    /// Stores everything and releases the data directory. The connections must have ended.
    pub async fn stop(mut self) {
        let node = self.node.clone();
        node.flush_archive().await;
        node.halted.cancel();
        node.janitors.close();
        node.janitors.wait().await;
        let finish = move || {
            self.stop_upkeep();
            let node = &self.node;
            if node.failure().is_none()
                && let Err(error) = node
                    .checkpoint(true)
                    .and_then(|()| node.store.segments.delete_unused())
            {
                node.fail(&error);
            }
        };
        let _ = tokio::task::spawn_blocking(finish).await;
    }

    fn stop_upkeep(&mut self) {
        self.node.halted.cancel();
        for signal in [
            &self.node.store.pressure,
            &self.node.store.journal.upkeep,
            &self.node.wake_compaction,
        ] {
            signal.raise();
        }
        self.upkeep.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop_upkeep();
        self.node.store.journal.close();
        self.journal.take().map(JoinHandle::join);
        self.node.store.close();
        self.node.vhosts.iter().for_each(|vhost| vhost.dismantle());
    }
}

fn spawn(
    node: &Arc<Node>,
    name: &str,
    work: impl FnOnce(&Node) -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let node = node.clone();
    let run = move || work(&node).unwrap_or_else(|error| node.fail(&error));
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

/// Lets connections and the journal take the processor from this thread at once. Only on Linux does
/// a thread have a priority of its own.
pub(super) fn give_way() {
    if cfg!(target_os = "linux") {
        // A sandbox may forbid it, which costs only some latency.
        let _ = rustix::process::nice(UPKEEP_NICENESS);
    }
}
