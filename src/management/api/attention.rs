//! What an operator should look at, found in one pass over the queues.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::prelude::*;

use crate::broker::{Queue, Vhost};
use crate::management::flow::Flow;
use crate::management::history::{RATES, Range};
use crate::management::rates::{Baseline, Depths, Measure, add_each};
use crate::queue::QueueStats;

/// How many of a concern's queues the summary names.
const NAMED: usize = 3;
/// A backlog whose oldest message is younger than this is only a burst.
const BACKLOG_AGE_MS: u64 = 10_000;
/// Growth is measured over this long, where a queue has a history.
const GROWTH_MS: u64 = 60_000;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("attention", Management, summary, "The alarm, and the queues that need attention, by concern");
    routes.get("attention/{vhost}", Management, summary, "The same within a virtual host");
    routes.get("findings", Management, list, "All queues that need attention, the worst first");
    routes.answer::<FindingsIn>();
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Concern {
    /// The storm brake is holding dead letters back.
    Storm,
    /// Its consumers are falling behind.
    Growing,
    Parked,
    /// It has no consumers, and dead letters or a framework's failures lead to it.
    DeadLetters,
    /// It has messages, and no consumers.
    Unconsumed,
    Paused,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Finding {
    concern: Concern,
    /// `queue`, or `exchange` for what is parked on a delayed one.
    kind: Cow<'static, str>,
    vhost: Box<str>,
    name: Box<str>,
    /// Those that the concern is about.
    messages: u64,
    head_message_age_ms: u64,
}

#[derive(Serialize, JsonSchema)]
struct Attention {
    /// Why publishers are blocked.
    alarm: Option<&'static str>,
    /// The sums over all queues but streams.
    backlog: Depths,
    concerns: Vec<ConcernView>,
}

#[derive(Serialize, JsonSchema)]
struct ConcernView {
    concern: Concern,
    count: usize,
    messages: u64,
    worst: Vec<Finding>,
}

#[derive(Deserialize, JsonSchema)]
struct Selection {
    concern: Option<Concern>,
}

fn summary(call: &Call, (): ()) -> Reply<Json<Attention>> {
    let (Survey { findings, backlog }, mut concerns) = (survey(call)?, BTreeMap::new());
    for finding in findings {
        let view = concerns.entry(finding.concern).or_insert(ConcernView {
            concern: finding.concern,
            count: 0,
            messages: 0,
            worst: Vec::new(),
        });
        view.count += 1;
        view.messages += finding.messages;
        view.worst.extend((view.count <= NAMED).then_some(finding));
    }

    call.item(&Attention {
        backlog: backlog.into(),
        alarm: call.node.alarms.resources().alarm().or(call
            .node
            .alarms
            .is_raised()
            .then_some("another node is low on resources")),
        concerns: concerns.into_values().collect(),
    })
}

fn list(call: &Call, Query(Selection { concern }): Query<Selection>) -> Reply<Listing<Finding>> {
    let mut findings = survey(call)?.findings;
    findings.retain(|finding| concern.is_none_or(|concern| concern == finding.concern));
    call.list_with(findings, |finding| (*finding.name).into(), Finding::clone)
}

#[derive(Default, Serialize, Deserialize)]
struct Survey {
    findings: Vec<Finding>,
    backlog: [Measure; 3],
}

/// Among what a node leads in these virtual hosts.
#[derive(Serialize, Deserialize)]
struct FindingsIn(Vec<Box<str>>);

impl Question for FindingsIn {
    const PATH: &str = "/findings";
    type Answer = Survey;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let (baseline, mut survey) = (api.baseline(), Survey::default());
        for vhost in self.0.iter().filter_map(|name| api.node.vhost(name)) {
            examine(api, &baseline, &vhost, &mut survey);
        }
        survey
    }
}

fn survey(call: &Call) -> Reply<Survey> {
    let names = call.vhosts()?.iter().map(|it| it.name.clone()).collect();
    let Survey {
        mut findings,
        mut backlog,
    } = Survey::default();
    for share in call.api.ask_all(FindingsIn(names)) {
        findings.extend(share.findings);
        add_each(&mut backlog, share.backlog);
    }
    findings.sort_unstable_by(|a, b| {
        (Reverse(a.messages), &a.name).cmp(&(Reverse(b.messages), &b.name))
    });
    Ok(Survey { findings, backlog })
}

fn examine(api: &Api, baseline: &Baseline, vhost: &Vhost, survey: &mut Survey) {
    let mut note = |concern, kind, name: &str, messages, age_ms: Option<u64>| {
        survey.findings.push(Finding {
            concern,
            kind: Cow::Borrowed(kind),
            vhost: vhost.name.clone(),
            name: name.into(),
            messages,
            head_message_age_ms: age_ms.unwrap_or_default(),
        });
    };
    let dead_letter_queues = LazyCell::new(|| Flow::of(vhost).dead_letter_queues());
    for queue in vhost.queues().into_iter().filter(|it| it.is_led_here()) {
        let (stats, name) = (queue.stats(baseline.now), queue.name());
        if !queue.is_stream() {
            add_each(
                &mut survey.backlog,
                baseline.depths(queue.id, stats.depths()),
            );
        }
        if stats.parked > 0 {
            note(Concern::Parked, "queue", name, stats.parked, None);
        }
        let braked_before = baseline.sample.braked.get(&queue.id);
        if stats.fates.braked > braked_before.copied().unwrap_or_default() {
            note(Concern::Storm, "queue", name, stats.messages(), None);
        }
        let concern = match stats.consumers {
            _ if stats.is_paused => Concern::Paused,
            _ if stats.ready == 0 || queue.is_stream() => continue,
            0 if is_a_timer(&queue) => continue,
            0 if is_named_for_errors(name) || dead_letter_queues.contains(&queue.id) => {
                Concern::DeadLetters
            }
            0 => Concern::Unconsumed,
            _ if is_growing(api, baseline, &queue, &stats) => Concern::Growing,
            _ => continue,
        };
        note(concern, "queue", name, stats.ready, stats.head_age_ms);
    }
    for exchange in vhost.exchanges() {
        let store = exchange.delayed().filter(|store| store.is_led_here());
        if let Some(parked @ 1..) = store.map(|store| store.stats(baseline.now).parked) {
            let name = &exchange.definition.name;
            note(Concern::Parked, "exchange", name, parked, None);
        }
    }
}

/// Messages wait in it until they expire and move on, so it needs no consumer.
fn is_a_timer(queue: &Queue) -> bool {
    let settings = queue.settings();
    settings.message_ttl_ms.is_some() && settings.dead_letter.is_some()
}

/// As NServiceBus and MassTransit name the queues to which they move failures themselves.
fn is_named_for_errors(name: &str) -> bool {
    name == "error" || name.ends_with("_error")
}

fn is_growing(api: &Api, baseline: &Baseline, queue: &Queue, stats: &QueueStats) -> bool {
    if stats.head_age_ms < Some(BACKLOG_AGE_MS) {
        return false;
    }
    let step = Range::Minutes.step_at(baseline.now.saturating_sub(GROWTH_MS));
    let history = api.history.lock();
    let past = (history.queues.get(&queue.id)).and_then(|series| series.at(Range::Minutes, step));
    let sampled = || (baseline.sample.depths.get(&queue.id)).map_or(0.0, |it| it[1] as f32);
    stats.ready as f32 > past.map_or_else(sampled, |reading| reading[RATES])
}
