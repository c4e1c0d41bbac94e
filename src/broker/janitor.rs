//! A task that does for one queue what cannot be done under its lock: read the disk, move messages
//! to other queues, and wait for a deadline. It exists only while there is such work.

use std::sync::Arc;

use super::declare::DeleteIf;

use super::queue::Slot;
use super::{Node, Queue};
use crate::clock::{Millis, NEVER};
use crate::queue::{Chores, Load};
use crate::store::{self, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Janitor {
    Absent,
    /// With the time of the next chores, as last reported.
    Busy(Millis),
    SleepingUntil(Millis),
}

impl Node {
    pub(super) fn call_janitor(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        slot: &mut Slot,
        chores_at: Millis,
    ) {
        match slot.janitor {
            Janitor::Absent if chores_at == NEVER => return,
            Janitor::SleepingUntil(time) if time <= chores_at => return,
            Janitor::Busy(_) => {}
            Janitor::SleepingUntil(_) => queue.wake_janitor.notify_one(),
            Janitor::Absent => {
                let (node, queue) = (self.clone(), queue.clone());
                self.spawn_in(slot.reign.as_deref(), async move {
                    if let Err(error) = node.look_after(&queue).await {
                        node.fail(&error);
                    }
                });
            }
        }
        slot.janitor = Janitor::Busy(chores_at);
    }

    /// It awaits nothing between taking messages and moving them, so it can be cancelled.
    async fn look_after(self: &Arc<Self>, queue: &Arc<Queue>) -> store::Result<()> {
        loop {
            let chores_at = {
                let mut slot = queue.slot.lock();
                let chores_at = if let Janitor::Busy(time) = slot.janitor {
                    time
                } else {
                    0
                };
                if chores_at == NEVER || slot.state.is_deleted() {
                    slot.janitor = Janitor::Absent;
                    return Ok(());
                }
                let later = Some(chores_at).filter(|time| *time > self.clock.now());
                slot.janitor = later.map_or(Janitor::Busy(0), Janitor::SleepingUntil);
                later
            };
            match chores_at {
                Some(time) => drop(
                    tokio::time::timeout_at(
                        self.clock.instant_of(time),
                        queue.wake_janitor.notified(),
                    )
                    .await,
                ),
                None => Box::pin(self.do_chores(queue)).await?,
            }
        }
    }

    async fn do_chores(self: &Arc<Self>, queue: &Arc<Queue>) -> store::Result<()> {
        if queue
            .slot
            .lock()
            .state
            .backlog
            .has_errands(self.clock.now())
        {
            self.store.room().await;
        }
        let now = self.clock.now();
        let (chores, _) = self.with_queue(queue, now, |state, context| {
            let chores = state.take_chores(context);
            if chores.loads.is_empty() {
                state.wake_getters();
            }
            chores
        });
        let Some(Chores {
            loads,
            errands,
            lease_is_over,
        }) = chores
        else {
            return Ok(());
        };
        // An outbox has none, and needs only its pages.
        if let Some(vhost) = queue.vhost.upgrade() {
            if let Some((errands, home)) = errands {
                self.run_errands(&vhost, queue, &errands, home, now);
            }
            let only_if = DeleteIf {
                lease_is_over,
                ..DeleteIf::default()
            };
            // It fails if the queue has been used meanwhile, and then rightly stays.
            if lease_is_over && let Ok(deletion) = vhost.delete_queue(self, queue, only_if) {
                let _ = deletion.get().await;
            }
        }
        if loads.is_empty() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        self.load(queue, loads).await
    }

    async fn load(self: &Arc<Self>, queue: &Arc<Queue>, loads: Vec<Load>) -> store::Result<()> {
        let _permit = self.load_permits.acquire().await;
        self.store.room_for_page().await;
        let reign = queue.slot.lock().reign.clone();
        let (node, queue) = (self.clone(), queue.clone());
        let read = move || {
            loads.iter().try_for_each(|load| {
                let page = load.read(&node.store.segments)?;
                let (loaded, _) = node.with_queue(&queue, node.clock.now(), |state, context| {
                    state.wake_getters();
                    state.backlog.loaded(load, page, context)
                });
                loaded.unwrap_or(Ok(()))
            })
        };
        reign
            .as_ref()
            .unwrap_or(&self.own_reign)
            .tasks
            .spawn_blocking(read)
            .await
            .map_err(|_| StoreError::Stopped)?
    }
}
