//! Rates and depths over the last minutes, hour or day.

use super::prelude::*;
use super::queues;
use crate::clock::Millis;
use crate::management::history::{Range, Reading, Series, sum};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("history", Management, of_vhosts, "Past rates and depths, over the caller's virtual hosts");
    routes.get("history/{vhost}", Management, of_vhosts, "A virtual host's past rates and depths");
    routes.get("queues/{vhost}/{queue}/history", Management, of_queue, "A queue's past rates and depths");
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    #[serde(default)]
    range: Range,
}

/// Each list has a value for each step, oldest first, and null where nothing was recorded.
#[derive(Serialize, JsonSchema)]
struct HistoryView {
    /// When the first step began, in milliseconds since the epoch.
    start: Millis,
    step_ms: Millis,
    /// The mean a second, as are the next three.
    publish: Vec<Option<f32>>,
    deliver_get: Vec<Option<f32>>,
    ack: Vec<Option<f32>>,
    reject: Vec<Option<f32>>,
    /// At the end of the step, as are the next two.
    messages_ready: Vec<Option<f32>>,
    messages_unacknowledged: Vec<Option<f32>>,
    messages_delayed: Vec<Option<f32>>,
}

fn view(range: Range, latest: Millis, at: impl Fn(u64) -> Option<Reading>) -> HistoryView {
    let last = range.step_at(latest);
    let first = (last + 1).saturating_sub(range.steps());
    let readings: Vec<_> = (first..=last).map(at).collect();
    let column = |index: usize| readings.iter().map(|it| it.map(|it| it[index])).collect();
    HistoryView {
        start: first * range.step_ms(),
        step_ms: range.step_ms(),
        publish: column(0),
        deliver_get: column(1),
        ack: column(2),
        reject: column(3),
        messages_ready: column(4),
        messages_unacknowledged: column(5),
        messages_delayed: column(6),
    }
}

fn of_vhosts(call: &Call, Query(Options { range }): Query<Options>) -> Reply<Json<HistoryView>> {
    let (vhosts, mut history) = (call.vhosts()?, call.api.history.lock());
    if call.is(Monitoring) && call.optional("vhost").is_none() {
        return call.item(&view(range, history.latest, |step| {
            history.node.at(range, step)
        }));
    }
    if let [only] = &vhosts[..] {
        history.vhosts.watch(only.name.clone());
    }
    let kept = vhosts.iter().filter_map(|it| history.vhosts.get(&it.name));
    let kept: Vec<&Series> = kept.collect();
    let at = |step| kept.iter().filter_map(|it| it.at(range, step)).reduce(sum);
    call.item(&view(range, history.latest, at))
}

fn of_queue(call: &Call, Query(Options { range }): Query<Options>) -> Reply<Json<HistoryView>> {
    let ((_, queue), mut history) = (queues::find(call)?, call.api.history.lock());
    let (latest, series) = (history.latest, history.queues.watch(queue.id));
    call.item(&view(range, latest, |step| series.at(range, step)))
}
