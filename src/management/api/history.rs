//! Rates and depths over the last minutes, hour or day.

use std::collections::BTreeMap;

use super::prelude::*;
use super::queues;
use crate::clock::Millis;
use crate::management::history::{Range, Reading, Series, sum};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("history", Management, of_vhosts, "Past rates and depths, over the caller's virtual hosts");
    routes.get("history/{vhost}", Management, of_vhosts, "A virtual host's past rates and depths");
    routes.get("queues/{vhost}/{queue}/history", Management, of_queue, "A queue's past rates and depths").at(queues::at_leader);
    routes.answer::<HistoryOf>();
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

fn steps(range: Range, latest: Millis) -> std::ops::Range<u64> {
    let end = range.step_at(latest) + 1;
    end.saturating_sub(range.steps())..end
}

fn view(range: Range, latest: Millis, at: impl Fn(u64) -> Option<Reading>) -> HistoryView {
    let readings: Vec<_> = steps(range, latest).map(at).collect();
    let column = |index: usize| readings.iter().map(|it| it.map(|it| it[index])).collect();
    HistoryView {
        start: steps(range, latest).start * range.step_ms(),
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

/// A node's share of these virtual hosts together, or of all.
#[derive(Serialize, Deserialize)]
struct HistoryOf(Range, Option<Vec<Box<str>>>);

impl Question for HistoryOf {
    const PATH: &str = "/history";
    /// The time of its latest reading, and the readings by step.
    type Answer = (Millis, BTreeMap<u64, Reading>);

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let (range, mut history) = (self.0, api.history.lock());
        if let Some([only]) = self.1.as_deref() {
            history.vhosts.watch(only.clone());
        }
        let kept: Vec<&Series> = match &self.1 {
            None => vec![&history.node],
            Some(names) => names
                .iter()
                .filter_map(|it| history.vhosts.get(it))
                .collect(),
        };
        let at = |step| {
            Some((
                step,
                kept.iter()
                    .filter_map(|it| it.at(range, step))
                    .reduce(sum)?,
            ))
        };
        (
            history.latest,
            steps(range, history.latest).filter_map(at).collect(),
        )
    }
}

fn of_vhosts(call: &Call, Query(Options { range }): Query<Options>) -> Reply<Json<HistoryView>> {
    let names = call.vhosts()?.iter().map(|it| it.name.clone()).collect();
    let is_all = call.is(Monitoring) && call.optional("vhost").is_none();
    let shares = call
        .api
        .ask_all(HistoryOf(range, (!is_all).then_some(names)));
    // A step that some node has yet to record would show as a dip.
    let latest = shares.iter().map(|(latest, _)| *latest).min().unwrap_or(0);
    let at = |step| {
        shares
            .iter()
            .filter_map(|(_, it)| it.get(&step).copied())
            .reduce(sum)
    };
    call.item(&view(range, latest, at))
}

fn of_queue(call: &Call, Query(Options { range }): Query<Options>) -> Reply<Json<HistoryView>> {
    let ((_, queue), mut history) = (queues::find(call)?, call.api.history.lock());
    let (latest, series) = (history.latest, history.queues.watch(queue.id));
    call.item(&view(range, latest, |step| series.at(range, step)))
}
