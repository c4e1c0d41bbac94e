//! What operators have asked of a queue: a pause, and jobs. It is part of the stored half, so that
//! a job's progress is in the same record as the messages that it has moved.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Context};
use super::stored::Change;
use crate::clock::Millis;

/// A queue remembers this many jobs that have ended.
const ENDED_JOBS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Controls {
    paused: bool,
    /// Oldest first.
    jobs: Vec<Job>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Pause(bool),
    Start(Job),
    Advance(JobId, JobProgress),
}

/// Random, so that it is unique among all queues and brokers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub kind: JobKind,
    /// It acts with this user's rights.
    pub user: Box<str>,
    pub description: String,
    /// Its queue is the store of a delayed exchange.
    pub is_of_exchange: bool,
    /// Messages a second.
    pub rate: Option<u64>,
    pub started: Millis,
    /// What to do, in an encoding that belongs to its kind.
    pub task: Vec<u8>,
    pub progress: JobProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Redrive,
    Delete,
    Replay,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobProgress {
    pub done: u64,
    pub skipped: u64,
    /// Sent to another shard, and neither done nor skipped until that has answered.
    pub under_way: u64,
    pub total: u64,
    /// Where to go on from, encoded as the task is. Empty at first.
    pub cursor: Vec<u8>,
    pub end: Option<(JobEnd, Millis)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobEnd {
    Done,
    Failed(String),
    Cancelled,
}

impl Job {
    pub fn is_running(&self) -> bool {
        self.progress.end.is_none()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for JobId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl Controls {
    pub(super) fn apply(&mut self, control: &Control) {
        match control {
            Control::Pause(paused) => self.paused = *paused,
            Control::Start(job) => {
                let ended = self.jobs.iter().filter(|job| !job.is_running()).count();
                let oldest = self.jobs.extract_if(.., |job| !job.is_running());
                oldest.take(ended.saturating_sub(ENDED_JOBS)).for_each(drop);
                self.jobs.push(job.clone());
            }
            Control::Advance(id, progress) => {
                if let Some(job) = self.jobs.iter_mut().find(|job| job.id == *id) {
                    job.progress.clone_from(progress);
                }
            }
        }
    }
}

impl Backlog {
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.stored.controls.paused
    }

    pub fn jobs(&self) -> &[Job] {
        &self.stored.controls.jobs
    }

    pub fn running_job(&self, id: JobId) -> Option<&Job> {
        let mut jobs = self.jobs().iter();
        jobs.find(|job| job.id == id && job.is_running())
    }

    pub fn control(&mut self, control: Control, context: &mut Context) {
        self.change(Change::Control(Box::new(control)), None, true, context);
    }
}
