//! Long work on messages, which can be watched, slowed and cancelled, and outlasts a restart.
//!
//! A job is stored with one queue. Each step is one record that holds both what it did and where
//! it got to, so a crash neither loses nor doubles a message.

mod abroad;
mod runner;
mod sift;

use std::sync::Arc;

use leveret_codec::ReplyCode;
use tracing::{info, warn};

pub(super) use self::abroad::{Redriven, Verdict};
pub use self::runner::{JobError, Runner};
pub use self::sift::Sift;
use super::{Holder, Node, Queue, Ticket, Vhost};
use crate::catalog::Id;
use crate::error::AmqpError;
use crate::queue::{Control, Job, JobEnd, JobId, JobKind, JobProgress};
use crate::store::Position;

const RUNNING_JOBS_PER_QUEUE: usize = 16;
/// The jobs of a deleted queue can be asked about for at least this long after they ended.
const AFTERLIFE_MS: u64 = 3_600_000;

pub struct NewJob {
    pub kind: JobKind,
    pub user: Box<str>,
    pub description: String,
    pub rate: Option<u64>,
    pub total: u64,
    pub task: Vec<u8>,
}

pub struct JobReport {
    pub vhost: Arc<Vhost>,
    pub holder: Holder,
    pub job: Job,
}

async fn work(runner: &mut Runner) -> Result<(), JobError> {
    match runner.kind() {
        JobKind::Redrive | JobKind::Delete => sift::run(runner).await,
        JobKind::Replay => super::archiver::replay::run(runner).await,
    }?;
    runner.await_verdicts(0).await
}

/// A job's tickets are the indexes of its messages in a step.
fn was_refused(refused: &[(Ticket, Id)], index: u64) -> bool {
    refused
        .binary_search_by_key(&index, |(ticket, _)| ticket.seq)
        .is_ok()
}

impl Node {
    pub fn start_job(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        new: NewJob,
    ) -> Result<(JobId, Position), AmqpError> {
        self.forget_deleted_jobs();
        let (id, now) = (JobId(fastrand::u64(..)), self.clock.now());

        let job = Job {
            id,
            kind: new.kind,
            user: new.user,
            description: new.description,
            is_of_exchange: queue.is_store(),
            rate: new.rate,
            started: now,
            task: new.task,
            progress: JobProgress {
                total: new.total,
                ..JobProgress::default()
            },
        };
        let (has_room, position) = self.with_queue(queue, now, |state, context| {
            let running = state.backlog.jobs().iter().filter(|job| job.is_running());
            let has_room = running.count() < RUNNING_JOBS_PER_QUEUE;
            if has_room {
                state.backlog.control(Control::Start(job.clone()), context);
            }
            has_room
        });
        if !has_room.ok_or_else(|| {
            AmqpError::new(
                ReplyCode::ResourceError,
                "the queue has been deleted, or is led by another node",
            )
        })? {
            return Err(AmqpError::precondition_failed(format!(
                "{RUNNING_JOBS_PER_QUEUE} jobs are at work there already; wait for one, or cancel it"
            )));
        }
        self.employed.add(queue);
        self.run_job(queue, job);
        Ok((id, position))
    }

    /// Goes on with the jobs that were running when the queue was last looked after.
    pub(super) fn resume_jobs(self: &Arc<Self>, queue: &Arc<Queue>) {
        let jobs = queue.slot.lock().state.backlog.jobs().to_vec();
        if !jobs.is_empty() {
            self.employed.add(queue);
        }
        for job in jobs.into_iter().filter(Job::is_running) {
            self.run_job(queue, job);
        }
    }

    fn run_job(self: &Arc<Self>, queue: &Arc<Queue>, job: Job) {
        let (id, mut runner) = (job.id, Runner::new(self, queue, job));
        self.spawn_for(queue, async move {
            let outcome = work(&mut runner).await;
            // A stop is no failure: the job goes on at the next start.
            if !runner.node.stopping.is_cancelled() {
                let end = outcome.map_or_else(|error| JobEnd::Failed(error.0), |()| JobEnd::Done);
                runner.node.end_job(&runner.queue, id, end);
            }
        });
    }

    /// Does nothing to a job that has ended. Gives the position of the record that ended it,
    /// unless the queue is led elsewhere.
    pub fn end_job(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        id: JobId,
        end: JobEnd,
    ) -> Option<Position> {
        let (ended, _) = self.with_queue(queue, self.clock.now(), |state, context| {
            let mut progress = state.backlog.running_job(id)?.progress.clone();
            if matches!(end, JobEnd::Done) {
                progress.total = progress.done + progress.skipped;
            }
            progress.end = Some((end.clone(), context.now));
            let counts = (progress.done, progress.skipped);
            state
                .backlog
                .control(Control::Advance(id, progress), context);
            Some(counts)
        });
        if let Some((done, skipped)) = ended.flatten() {
            let (job, queue) = (tracing::field::display(id), queue.name());
            match end {
                JobEnd::Done => info!(job, queue, done, skipped, "a job is done"),
                JobEnd::Cancelled => info!(job, queue, done, skipped, "a job was cancelled"),
                JobEnd::Failed(cause) => warn!(job, queue, done, skipped, cause, "a job failed"),
            }
        }
        queue.is_led_here().then(|| queue.position())
    }

    /// Those of the queues that this node looks after, newest first.
    pub fn jobs(&self, is_wanted: impl Fn(&Job) -> bool) -> Vec<JobReport> {
        let mut reports = Vec::new();
        for queue in self.employed.members() {
            let Some(vhost) = queue.vhost.upgrade().filter(|_| queue.is_led_here()) else {
                continue;
            };
            let slot = queue.slot.lock();
            let jobs = slot.state.backlog.jobs().iter().rev();
            for mut job in jobs.filter(|job| is_wanted(job)).cloned() {
                if slot.state.is_deleted() && job.is_running() {
                    let failure = JobEnd::Failed("its queue or exchange was deleted".into());
                    job.progress.end = Some((failure, job.started));
                }
                let holder = Holder {
                    queue: queue.clone(),
                    is_exchange: job.is_of_exchange,
                };
                let vhost = vhost.clone();
                reports.push(JobReport { vhost, holder, job });
            }
        }
        reports.sort_by_key(|report| std::cmp::Reverse(report.job.started));
        reports
    }

    fn forget_deleted_jobs(&self) {
        let is_recent = |job: &Job| {
            let end = job.progress.end.as_ref();
            end.map_or(job.started, |(_, time)| *time) + AFTERLIFE_MS > self.clock.now()
        };
        for queue in self.employed.members() {
            let slot = queue.slot.lock();
            if slot.state.is_deleted() && !slot.state.backlog.jobs().iter().any(is_recent) {
                self.employed.remove(&queue);
            }
        }
    }

    /// Stops or restarts a queue's deliveries, unless it has been deleted or is led elsewhere.
    pub fn pause(self: &Arc<Self>, queue: &Arc<Queue>, paused: bool) -> Option<Position> {
        let (earlier, position) = self.with_queue(queue, self.clock.now(), |state, context| {
            if state.backlog.is_paused() != paused {
                state.backlog.control(Control::Pause(paused), context);
            }
            state.position()
        });
        Some(position.max(earlier?))
    }
}
