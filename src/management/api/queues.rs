//! Queues.

use std::time::{Duration, UNIX_EPOCH};

use leveret_codec::TableBuf;
use serde_json::value::RawValue;

use super::channels::{ConsumerView, consumers_of_queue};
use super::connections::ConnectionDetails;
use super::prelude::*;
use super::streams::StreamView;
use crate::access::{Resource, Right};
use crate::arguments::QueueType;
use crate::broker::{DeleteIf, Queue, Vhost};
use crate::catalog::{Id, QueueDefinition};
use crate::management::census::{Census, Figures, FiguresOf};
use crate::management::members::{Placement, Placements};
use crate::management::rates::{Counted, Depths, MessageStats, QUEUE_COUNTERS};
use crate::policy::Applied;

/// A queue counts as idle once nothing has happened to it for this long.
const IDLE_MS: u64 = 5000;
/// The API is no connection, so another's exclusive queue is locked to it.
pub const NO_CONNECTION: Id = 0;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("queues", Management, list, "The queues");
    routes.get("queues/detailed", Management, list, "The same as /api/queues");
    routes.get("queues/{vhost}", Management, list, "A virtual host's queues");
    routes.get("queues/{vhost}/{queue}", Management, show, "A queue, with its consumers").at(|call, _| find(call).map_or(Place::Here, |(_, queue)| Place::LeaderOrHere(queue.shard)));
    routes.put("queues/{vhost}/{queue}", Management, declare, "Declares a queue");
    routes.delete("queues/{vhost}/{queue}", Management, delete, "Deletes a queue");
    routes.delete("queues/{vhost}/{queue}/contents", Management, purge, "Removes a queue's ready messages");
    routes.answer::<FiguresOf>();
}

#[derive(Serialize, JsonSchema)]
struct QueueView {
    name: Box<str>,
    vhost: Box<str>,
    r#type: &'static str,
    #[serde(flatten)]
    placement: Arc<Placement>,
    /// `running`, `paused`, or `down` if its leader is out of reach. Its numbers are then 0.
    state: &'static str,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    arguments: Fields,
    #[serde(flatten)]
    policies: PoliciesView,
    /// Of a quorum queue: a number, or `unlimited`.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_limit: Option<serde_json::Value>,
    #[serde(flatten)]
    stream: Option<StreamView>,
    consumers: u64,
    /// The share of the last few seconds in which a consumer could have taken a message.
    consumer_utilisation: f32,
    /// The `timestamp` of the next message, if it has one and is in memory.
    head_message_timestamp: Option<u64>,
    #[serde(flatten)]
    depths: Depths,
    messages_delayed: u64,
    messages_parked: u64,
    message_bytes: u64,
    message_bytes_ready: u64,
    message_bytes_unacknowledged: u64,
    /// How long ago the oldest ready message entered the queue, or 0 if there is none.
    head_message_age_ms: u64,
    memory: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_since: Option<String>,
    #[serde(skip_serializing_if = "MessageStats::is_blank")]
    message_stats: MessageStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner_pid_details: Option<ConnectionDetails>,
    /// Not in listings.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<ConsumerView>>")]
    consumer_details: Option<Vec<Box<RawValue>>>,
}

#[derive(Serialize, JsonSchema)]
pub struct PoliciesView {
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_policy: Option<Box<str>>,
    effective_policy_definition: Fields,
}

impl From<Applied> for PoliciesView {
    fn from(applied: Applied) -> Self {
        let mut effective = TableBuf::new();
        if applied != Applied::default() {
            effective = applied
                .sources(Default::default())
                .policy_settings()
                .collect();
        }
        Self {
            policy: applied.policy.map(|policy| policy.name.clone()),
            operator_policy: applied.operator_policy.map(|policy| policy.name.clone()),
            effective_policy_definition: effective.as_table().into(),
        }
    }
}

fn view(census: &Census, placements: &Placements, vhost: &Vhost, queue: &Queue) -> QueueView {
    let (definition, figures) = (&queue.definition, census.figures(queue));
    let is_down = figures.is_none();
    let Figures {
        stats,
        rates,
        depths,
        stream,
        owner,
    } = figures.unwrap_or_default();
    let (counts, is_idle) = (
        stats.counts,
        census.baseline.now >= stats.last_active + IDLE_MS,
    );
    let delivery_limit = || {
        queue
            .settings()
            .delivery_limit
            .map_or("unlimited".into(), Into::into)
    };
    let idle_since = || {
        let time = UNIX_EPOCH + Duration::from_millis(stats.last_active);
        humantime::format_rfc3339_millis(time).to_string()
    };

    QueueView {
        name: definition.name.clone(),
        vhost: vhost.name.clone(),
        r#type: definition.kind.name(),
        placement: placements.of(queue.shard),
        state: match (is_down, stats.is_paused) {
            (true, _) => "down",
            (false, true) => "paused",
            (false, false) => "running",
        },
        durable: definition.durable,
        auto_delete: definition.auto_delete,
        exclusive: definition.owner.is_some(),
        arguments: Fields(definition.arguments.clone()),
        policies: queue.policies().into(),
        delivery_limit: (definition.kind == QueueType::Quorum).then(delivery_limit),
        stream: stream.map(|stream| (*stream).into()),
        consumers: stats.consumers,
        consumer_utilisation: stats.consumer_utilisation,
        head_message_timestamp: stats.head_timestamp,
        depths: depths.into(),
        messages_delayed: stats.delayed,
        messages_parked: stats.parked,
        message_bytes: stats.ready_bytes + stats.unacked_bytes,
        message_bytes_ready: stats.ready_bytes,
        message_bytes_unacknowledged: stats.unacked_bytes,
        head_message_age_ms: stats.head_age_ms.unwrap_or(0),
        memory: stats.memory_bytes,
        idle_since: (is_idle && !is_down).then(idle_since),
        message_stats: Counted { counts, rates }.named(QUEUE_COUNTERS),
        owner_pid_details: owner.map(|owner| *owner),
        consumer_details: None,
    }
}

pub fn by_name(vhost: &Vhost) -> Vec<Arc<Queue>> {
    let mut queues = vhost.queues();
    queues.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    queues
}

/// The one in the path.
pub fn find(call: &Call) -> Reply<(Arc<Vhost>, Arc<Queue>)> {
    let vhost = call.vhost()?;
    let queue = vhost
        .find_queue(call.named("queue"))
        .ok_or_else(ApiError::not_found)?;
    Ok((vhost, queue))
}

pub fn at_leader(call: &Call, _: &[u8]) -> Place {
    find(call).map_or(Place::Here, |(_, queue)| Place::Leader(queue.shard))
}

pub fn find_to(call: &Call, right: Right) -> Reply<(Arc<Vhost>, Arc<Queue>)> {
    let (vhost, queue) = find(call)?;
    call.rights(&vhost)?
        .check(right, Resource::Queue(queue.name()))?;
    let queue = vhost.queue(queue.name(), NO_CONNECTION)?;
    Ok((vhost, queue))
}

#[derive(Deserialize, JsonSchema)]
struct Kind {
    /// Keeps these types, with commas between them.
    r#type: Option<String>,
}

fn list(call: &Call, Query(kind): Query<Kind>) -> Reply<Listing<QueueView>> {
    let (vhosts, placements) = (call.vhosts()?, Placements::new(&call.api));
    let queues = vhosts
        .iter()
        .flat_map(|vhost| by_name(vhost).into_iter().map(move |queue| (vhost, queue)));
    let types = (kind.r#type.iter().flat_map(|names| names.split(',')))
        .map(QueueType::named)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| ApiError::bad_field("type", "expected classic, quorum or stream"))?;
    let is_wanted = |queue: &Queue| types.is_empty() || types.contains(&queue.definition.kind);
    call.list_fetching(
        queues.filter(|(_, queue)| is_wanted(queue)).collect(),
        |(_, queue)| queue.name().into(),
        |queues| Census::of(&call.api, queues.iter().map(|(_, queue)| queue)),
        |census, (_, queue), field| super::queue_order::sort_key(census, queue, field),
        |census, (vhost, queue)| view(census, &placements, vhost, queue),
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<QueueView>> {
    let (vhost, queue) = find(call)?;
    let (census, placements) = (Census::of(&call.api, [&queue]), Placements::new(&call.api));
    let mut view = view(&census, &placements, &vhost, &queue);
    view.consumer_details = Some(match view.consumers {
        0 => Vec::new(),
        _ => consumers_of_queue(call, &vhost, &queue),
    });
    call.item(&view)
}

/// `name` and `vhost` count only in a definitions file.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueSpec {
    #[serde(default)]
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Name>,
    pub durable: Option<Flag>,
    pub auto_delete: Option<Flag>,
    #[serde(default)]
    pub arguments: Fields,
}

impl QueueSpec {
    pub fn definition(self, name: &str, durable_by_default: bool) -> Reply<QueueDefinition> {
        Ok(QueueDefinition {
            name: new_name(name)?,
            durable: self.durable.map_or(durable_by_default, |flag| flag.0),
            auto_delete: Flag::is_set(self.auto_delete),
            arguments: self.arguments.0,
            ..QueueDefinition::default()
        })
    }
}

fn declare(call: &Call, Body(spec): Body<QueueSpec>) -> Reply<Done> {
    let (vhost, name) = (call.vhost()?, call.named("queue"));
    let definition = spec.definition(name, false)?;
    call.rights(&vhost)?
        .check_declare(Resource::Queue(name), definition.arguments.table())?;
    if name.starts_with("amq.") {
        return Err(ApiError::refused(format!(
            "queue name '{name}' contains reserved prefix 'amq.*'"
        )));
    }
    let is_new = !vhost.has_queue(name);
    let (_, position) = call.wait(vhost.declare_queue(&call.node, definition)?)?;
    call.synced(position)?;
    Ok(Done::created_if(is_new))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Conditions {
    pub if_unused: Option<Flag>,
    if_empty: Option<Flag>,
}

fn delete(call: &Call, Query(conditions): Query<Conditions>) -> Reply<Done> {
    let (vhost, queue) = find_to(call, Right::Configure)?;
    let only_if = DeleteIf {
        unused: Flag::is_set(conditions.if_unused),
        empty: Flag::is_set(conditions.if_empty),
        ..DeleteIf::default()
    };
    call.finish(
        call.wait(vhost.delete_queue(&call.node, &queue, only_if)?)?
            .1,
    )
}

fn purge(call: &Call, (): ()) -> Reply<Done> {
    let ((vhost, queue), node) = (find_to(call, Right::Read)?, &call.node);
    queue.check_not_stream("queue.purge", &vhost)?;
    call.finish(call.wait(node.purge(&queue)?)?.1)
}
