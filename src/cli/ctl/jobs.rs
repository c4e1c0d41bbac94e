//! Verbs for jobs, and the progress bar that follows one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::api::api_path;
use super::output::cell;
use super::progress::Measure;
use super::{Ctl, name};

const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// List the jobs that move or delete messages, newest first
    ListJobs,
    /// Show a job's progress until it ends
    WatchJob {
        #[arg(value_parser = name)]
        id: String,
    },
    /// Stop a job; what it has done stays done
    CancelJob {
        #[arg(value_parser = name)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Pace {
    /// At most this many messages a second
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// Print the job's id, and do not wait for its end
    #[arg(long)]
    detach: bool,
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        match self {
            Self::ListJobs => list(ctl),
            Self::WatchJob { id } => watch(ctl, &id),
            Self::CancelJob { id } => {
                let cancelled = ctl.api.delete(&api_path!("jobs/{}", id));
                cancelled.with_context(|| format!("cannot cancel job {id:?}"))?;
                ctl.out.done(outcome(&show(ctl, &id)?))
            }
        }
    }
}

fn list(ctl: &Ctl) -> Result<()> {
    let mut jobs = ctl.api.list(&api_path!("jobs"))?;
    jobs.retain(|job| ctl.named_vhost.is_none_or(|vhost| job["vhost"] == vhost));
    if ctl.out.is_json() {
        return ctl.out.json(&jobs.into());
    }
    #[rustfmt::skip]
    let columns = ["id", "kind", "vhost", "queue", "state", "done", "skipped", "total", "description"];
    let field = |job: &Value, column: &str| match column {
        "queue" => job.get("exchange").unwrap_or(&job["queue"]).clone(),
        _ => job[column].clone(),
    };
    let row = |job| columns.map(|column| field(job, column)).into();
    ctl.out.table(&columns, jobs.iter().map(row))
}

/// Takes the answer that started a job.
pub fn follow(ctl: &Ctl, accepted: &Value, pace: &Pace) -> Result<()> {
    let id = cell(&accepted["id"]);
    match (pace.detach, ctl.out.is_json()) {
        (false, _) => watch(ctl, &id),
        (true, true) => ctl.out.json(accepted),
        (true, false) => ctl.out.lines(vec![vec![id]]),
    }
}

fn show(ctl: &Ctl, id: &str) -> Result<Value> {
    let job = ctl.api.get(&api_path!("jobs/{}", id));
    job.with_context(|| format!("cannot follow job {id:?}; `list_jobs` shows how it goes on"))
}

fn watch(ctl: &Ctl, id: &str) -> Result<()> {
    let (mut job, mut pause) = (show(ctl, id)?, FIRST_POLL);
    let count = |job: &Value, field: &str| job[field].as_u64().unwrap_or_default();
    let handled = |job: &Value| count(job, "done") + count(job, "skipped");
    let bar = ctl
        .out
        .progress(Measure::Messages, Some(count(&job, "total")));
    bar.set_message(format!("job {}, which outlasts Ctrl-C", cell(&job["id"])));
    bar.set_position(handled(&job));
    bar.reset_eta();
    let mut last_seen = Instant::now();
    while job["state"] == "running" {
        std::thread::sleep(pause);
        pause = SLOWEST_POLL.min(2 * pause);
        match show(ctl, id) {
            Ok(news) => (job, last_seen) = (news, Instant::now()),
            // A job outlasts a restart and a change of leader.
            Err(_) if last_seen.elapsed() < ctl.api.timeout => {}
            Err(error) => return Err(error),
        }
        bar.set_length(count(&job, "total"));
        bar.set_position(handled(&job));
    }
    drop(bar);
    if ctl.out.is_json() {
        ctl.out.json(&job)?;
    }
    if job["state"] != "done" {
        bail!("{}", outcome(&job));
    }
    if count(&job, "skipped") > 0 {
        eprintln!(
            "warning: {} messages stayed, as they had no queue that you may write to, or it refused them",
            job["skipped"]
        );
    }
    ctl.out.done(outcome(&job))
}

fn outcome(job: &Value) -> String {
    let [id, kind, state, done, skipped, total] =
        ["id", "kind", "state", "done", "skipped", "total"].map(|field| cell(&job[field]));
    let cause = job.get("error").map(|error| format!(": {}", cell(error)));
    let cause = cause.unwrap_or_default();
    format!(
        "Job {id} ({kind}): {state}, with {done} of {total} messages done and {skipped} skipped{cause}"
    )
}
