//! Jobs: watching and cancelling them.

use axum::http::StatusCode;
use axum::response::Response;

use super::prelude::*;
use crate::access::Right;
use crate::broker::{JobReport, NewJob, Queue, ScanError};
use crate::clock::Millis;
use crate::management::openapi::Operation;
use crate::management::output::Output;
use crate::queue::{JobEnd, JobId, JobKind};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("jobs", Management, list, "The jobs, newest first");
    routes.get("jobs/{id}", Management, show, "A job's progress").at(|_, _| Place::AnyLeader);
    routes.delete("jobs/{id}", Management, cancel, "Cancels a job; what it has done stays done").at(|_, _| Place::AnyLeader);
}

/// A job that has been started.
#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    id: String,
}

impl Output for Accepted {
    fn respond(self) -> Response {
        Json::of(&self).with_status(StatusCode::ACCEPTED).respond()
    }

    fn describe(operation: &mut Operation) {
        operation.accepted::<Self>();
    }
}

pub fn start(call: &Call, queue: &Arc<Queue>, job: NewJob) -> Reply<Accepted> {
    let (id, position) = call.node.start_job(queue, job)?;
    call.finish(position)?;
    Ok(Accepted { id: id.to_string() })
}

#[derive(Clone, Serialize, JsonSchema)]
struct JobView {
    id: String,
    kind: JobKind,
    vhost: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<Box<str>>,
    description: String,
    user: Box<str>,
    /// `running`, `done`, `failed` or `cancelled`.
    state: &'static str,
    done: u64,
    /// Matches that had no queue to go to, or that it refused.
    skipped: u64,
    /// With a filter on a large queue it starts as an upper bound, and falls.
    total: u64,
    rate: Option<u64>,
    started_at: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

fn view(JobReport { vhost, holder, job }: JobReport) -> JobView {
    let (name, (end, ended_at)) = (holder.queue.name(), job.progress.end.unzip());
    let (state, error) = match end {
        None => ("running", None),
        Some(JobEnd::Done) => ("done", None),
        Some(JobEnd::Failed(cause)) => ("failed", Some(cause)),
        Some(JobEnd::Cancelled) => ("cancelled", None),
    };
    JobView {
        id: job.id.to_string(),
        kind: job.kind,
        vhost: vhost.name.clone(),
        queue: (!holder.is_exchange).then(|| name.into()),
        exchange: holder.is_exchange.then(|| name.into()),
        description: job.description,
        user: job.user,
        state,
        done: job.progress.done,
        skipped: job.progress.skipped,
        total: job.progress.total,
        rate: job.rate,
        started_at: job.started,
        ended_at,
        error,
    }
}

fn may_cancel(call: &Call, report: &JobReport) -> bool {
    call.is(Administrator)
        || call.rights(&report.vhost).is_ok_and(|rights| {
            report.job.user == call.user.name
                || rights.check(Right::Read, report.holder.resource()).is_ok()
        })
}

fn may_see(call: &Call, report: &JobReport) -> bool {
    call.is(Monitoring) || may_cancel(call, report)
}

fn find(call: &Call) -> Reply<JobReport> {
    let id = call.named("id").parse::<JobId>().ok();
    let found = call.node.jobs(|job| Some(job.id) == id).pop();
    (found.filter(|report| may_see(call, report))).ok_or_else(ApiError::not_found)
}

fn list(call: &Call, (): ()) -> Reply<Listing<JobView>> {
    let reports = call.node.jobs(|_| true).into_iter();
    let views = reports.filter(|report| may_see(call, report)).map(view);
    call.list_merged(
        views.collect(),
        |job| {
            (job.queue.as_deref().or(job.exchange.as_deref()))
                .unwrap_or_default()
                .into()
        },
        |job| -(job.started_at as i64),
        JobView::clone,
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<JobView>> {
    let report = find(call)?;
    if !report.job.is_running() {
        // Whoever is told that it has ended may rely on that.
        call.synced(call.node.store.journal.appended())?;
    }
    call.item(&view(report))
}

fn cancel(call: &Call, (): ()) -> Reply<Done> {
    let report = find(call)?;
    if !may_cancel(call, &report) {
        return Err(ApiError::refused(
            "Cancelling another user's job needs read access to its queue",
        ));
    }
    let ended = call
        .node
        .end_job(&report.holder.queue, report.job.id, JobEnd::Cancelled);
    call.finish(ended.ok_or(ScanError::Moved)?)
}
