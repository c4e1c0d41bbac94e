//! What every kind of job needs: its turns, its rights, and a record for each step.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use crate::access::Rights;
use crate::broker::{Batch, Holder, Node, Queue, ScanError, Ticket, Vhost};
use crate::catalog::Id;
use crate::error::AmqpError;
use crate::queue::{Backlog, Context, Control, Job, JobId, JobKind, JobProgress, Message};
use crate::store::{self, Position, StoreError};

/// A step handles no more messages than this, so that it holds up other work only briefly.
pub const STEP_MESSAGES: usize = 1024;
const STEPS_PER_SECOND: u64 = 20;
/// A job waits while this many of its messages are on their way to other shards.
const MOST_UNDER_WAY: u64 = 4 * STEP_MESSAGES as u64;
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

pub struct Runner {
    pub node: Arc<Node>,
    pub queue: Arc<Queue>,
    job: Job,
    next_turn: Instant,
    /// The records of the last two steps. The later may be synced while the next is prepared.
    recent: [Position; 2],
}

pub struct JobError(pub(super) String);

impl JobError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<StoreError> for JobError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

impl From<ScanError> for JobError {
    fn from(error: ScanError) -> Self {
        Self::new(error)
    }
}

impl From<AmqpError> for JobError {
    fn from(error: AmqpError) -> Self {
        Self::new(error.text())
    }
}

/// How many messages a step has dealt with, and how many it has left as they were.
pub(super) struct Step {
    pub done: u64,
    pub skipped: u64,
    pub under_way: u64,
}

impl Runner {
    pub(super) fn new(node: &Arc<Node>, queue: &Arc<Queue>, job: Job) -> Self {
        Self {
            node: node.clone(),
            queue: queue.clone(),
            job,
            next_turn: Instant::now(),
            recent: Default::default(),
        }
    }

    pub fn id(&self) -> JobId {
        self.job.id
    }

    pub fn kind(&self) -> JobKind {
        self.job.kind
    }

    pub fn holder(&self) -> Holder {
        Holder {
            queue: self.queue.clone(),
            is_exchange: self.job.is_of_exchange,
        }
    }

    pub fn task<T: DeserializeOwned>(&self) -> store::Result<T> {
        store::decode(&mut &self.job.task[..])
    }

    /// That of the last step, if there was one.
    pub fn cursor<C: DeserializeOwned>(&self) -> store::Result<Option<C>> {
        let mut cursor = &self.job.progress.cursor[..];
        (!cursor.is_empty())
            .then(|| store::decode(&mut cursor))
            .transpose()
    }

    pub fn total(&self) -> u64 {
        self.job.progress.total
    }

    /// It is stored with the next step.
    pub fn set_total(&mut self, total: u64) {
        self.job.progress.total = total;
    }

    pub fn vhost(&self) -> Result<Arc<Vhost>, JobError> {
        Ok(self.queue.vhost.upgrade().ok_or(ScanError::Deleted)?)
    }

    /// Those that the user who started it has now.
    pub fn rights(&self) -> Result<Rights, JobError> {
        let (user, vhost) = (&self.job.user, &self.vhost()?.name);
        Rights::of(&self.node.entries.read(), user, vhost).ok_or_else(|| {
            JobError::new(format!(
                "user '{user}' has no permissions in vhost '{vhost}'"
            ))
        })
    }

    /// Waits until the next step may be taken, and tells how many messages it may take.
    pub async fn turn(&mut self) -> Result<usize, JobError> {
        if self.next_turn > Instant::now() {
            sleep_until(self.next_turn).await;
        }
        // Deleting is how an alarm is cleared.
        while self.node.alarms.is_raised() && self.kind() != JobKind::Delete {
            self.check_running()?;
            sleep(SLOWEST_POLL).await;
        }
        self.await_verdicts(MOST_UNDER_WAY).await?;
        self.node.synced(self.recent[0]).await?;
        self.node.store.room().await;
        tokio::task::yield_now().await;
        let share = (self.job.rate).map_or(u64::MAX, |rate| rate / STEPS_PER_SECOND);
        Ok(share.clamp(1, STEP_MESSAGES as u64) as usize)
    }

    pub fn check_running(&self) -> Result<(), JobError> {
        self.under_way().map(drop)
    }

    fn under_way(&self) -> Result<u64, JobError> {
        self.holder().reign()?;
        let slot = self.queue.slot.lock();
        let job = slot.state.backlog.running_job(self.job.id);
        Ok(job
            .ok_or_else(|| JobError::new("it has ended"))?
            .progress
            .under_way)
    }

    /// Waits until other shards have answered for all but this many messages.
    pub(super) async fn await_verdicts(&self, most: u64) -> Result<(), JobError> {
        let mut pause = FIRST_POLL;
        while self.under_way()? > most {
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause + pause / 4);
        }
        Ok(())
    }

    /// Puts messages from the archive in the job's queue, as a step that ends at `cursor`.
    pub fn put<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>>,
        cursor: &impl Serialize,
    ) -> Result<(), JobError> {
        let (mut batch, mut count) = (Batch::for_move(), 0);
        for message in messages {
            let (properties, ticket) = (
                message.parsed_properties(),
                Ticket {
                    channel: 0,
                    seq: count,
                },
            );
            batch.put(&self.queue, &message, &properties, true, ticket);
            count += 1;
        }
        let step = |skipped| Step {
            done: count - skipped,
            skipped,
            under_way: 0,
        };
        let start = |backlog: &mut Backlog| {
            backlog.take_replay(true);
            true
        };
        self.commit(batch, cursor, start, |backlog, _, refused| {
            backlog.take_replay(false);
            step(refused.len() as u64)
        })
        .map(drop)
    }

    /// Takes a step as one record, if `may_start` agrees, and tells whether it did. `finish` knows
    /// which of the batch's messages were refused.
    pub(super) fn commit(
        &mut self,
        batch: Batch,
        cursor: &impl Serialize,
        may_start: impl FnOnce(&mut Backlog) -> bool,
        finish: impl FnOnce(&mut Backlog, &mut Context, &[(Ticket, Id)]) -> Step,
    ) -> Result<bool, JobError> {
        let (id, total, mut after) = (self.job.id, self.total(), None);
        let position = batch.commit_move(
            &self.node,
            &self.queue,
            self.node.clock.now(),
            |state, _| state.backlog.running_job(id).is_some() && may_start(&mut state.backlog),
            |state, context, refused| {
                let (backlog, cursor) = (&mut state.backlog, store::encode(cursor));
                let step = finish(backlog, context, refused);
                let job = backlog.running_job(id).expect("it was just seen");
                let mut progress = JobProgress {
                    cursor,
                    ..job.progress.clone()
                };
                progress.done += step.done;
                progress.skipped += step.skipped;
                progress.under_way += step.under_way;
                progress.total = total.max(progress.done + progress.skipped + progress.under_way);
                backlog.control(Control::Advance(id, progress.clone()), context);
                after = Some((progress, step.done + step.under_way));
            },
        );
        let Some((after, moved)) = after else {
            return self.check_running().map(|()| false);
        };
        if let Some(rate) = self.job.rate {
            let pause = Duration::from_secs_f64(moved as f64 / rate as f64);
            // It makes up for a late step, but not for a long stall.
            self.next_turn = (self.next_turn + pause).max(Instant::now());
        }
        (self.job.progress, self.recent) = (after, [self.recent[1], position]);
        Ok(true)
    }
}
