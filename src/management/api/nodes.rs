//! The nodes: their resources, the limits of these, and their logins.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::prelude::*;
use crate::config::{ResourceLimit, parse_size};
use crate::stats::Logins;

/// Tools require all of the categories of an Erlang node. Those without a counterpart are 0.
const MEMORY_CATEGORIES: [&str; 25] = [
    "connection_readers",
    "connection_writers",
    "connection_channels",
    "connection_other",
    "queue_procs",
    "quorum_queue_procs",
    "stream_queue_procs",
    "stream_queue_replica_reader_procs",
    "stream_queue_coordinator_procs",
    "plugins",
    "metadata_store",
    "other_proc",
    "metrics",
    "mgmt_db",
    "mnesia",
    "quorum_ets",
    "metadata_store_ets",
    "other_ets",
    "binary",
    "msg_index",
    "code",
    "atom",
    "other_system",
    "allocated_unused",
    "reserved_unallocated",
];

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("nodes", Monitoring, list, "The nodes");
    routes.get("nodes/{node}", Monitoring, show, "A node");
    routes.get("nodes/{node}/memory", Monitoring, memory, "A node's memory").at(at_node);
    routes.get("auth/attempts/{node}", Monitoring, logins, "How many logins succeeded and failed").at(at_node);
    routes.get("node-limits", Monitoring, limits, "This node's limits, at which alarms block publishers");
    routes.put("node-limits", Administrator, set_limits, "Changes those limits until the next start");
    routes.answer::<Health>();
}

#[derive(Clone, Serialize, JsonSchema)]
struct NodeView {
    name: String,
    r#type: &'static str,
    running: bool,
    #[serde(flatten)]
    vitals: Option<Vitals>,
    rates_mode: &'static str,
    enabled_plugins: Vec<String>,
    partitions: Vec<String>,
}

/// Only of a node that is running.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Vitals {
    being_drained: bool,
    /// In milliseconds.
    uptime: u64,
    os_pid: String,
    processors: usize,
    run_queue: usize,
    /// Tasks, of which there is no limit.
    proc_used: usize,
    proc_total: i32,
    fd_used: u64,
    fd_total: u64,
    sockets_used: u64,
    sockets_total: u64,
    mem_used: u64,
    mem_limit: u64,
    pub mem_alarm: bool,
    disk_free: u64,
    disk_free_limit: u64,
    pub disk_free_alarm: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Health;

impl Question for Health {
    const PATH: &str = "/health";
    /// With the node's name.
    type Answer = (String, Vitals);

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        (api.node_name(), vitals(api))
    }
}

fn vitals(api: &Api) -> Vitals {
    let (node, runtime) = (&api.node, tokio::runtime::Handle::current().metrics());
    let resources = node.alarms.resources();
    let (fd_used, fd_total) = crate::management::open_files();
    Vitals {
        being_drained: node.is_draining() || api.cluster().is_some_and(|it| it.is_draining()),
        uptime: node.clock.now() - node.started_at,
        os_pid: std::process::id().to_string(),
        processors: runtime.num_workers(),
        run_queue: runtime.global_queue_depth(),
        proc_used: runtime.num_alive_tasks(),
        proc_total: i32::MAX,
        fd_used,
        fd_total,
        sockets_used: node.clients.totals().connections,
        sockets_total: fd_total,
        mem_used: resources.memory_used,
        mem_limit: resources.memory_limit,
        mem_alarm: resources.memory_alarm(),
        disk_free: resources.disk_free,
        disk_free_limit: resources.disk_free_limit,
        disk_free_alarm: resources.disk_alarm(),
    }
}

fn views(call: &Call) -> Vec<NodeView> {
    let vitals = BTreeMap::from_iter(call.api.ask_all(Health));
    let view = |(name, running): (String, bool)| NodeView {
        vitals: vitals.get(&name).filter(|_| running).cloned(),
        name,
        r#type: "disc",
        running,
        rates_mode: "basic",
        enabled_plugins: Vec::new(),
        partitions: Vec::new(),
    };
    call.api.roll().into_iter().map(view).collect()
}

pub fn at_node(call: &Call, _: &[u8]) -> Place {
    let named = call.api.members_named(call.named("node"));
    let member = named.iter().max_by_key(|member| member.is_running);
    member.map_or(Place::Here, |member| Place::Node(member.id))
}

pub fn check_name(call: &Call) -> Reply<()> {
    (call.named("node") == call.api.node_name())
        .then_some(())
        .ok_or_else(ApiError::not_found)
}

fn list(call: &Call, (): ()) -> Reply<Listing<NodeView>> {
    call.list(views(call))
}

fn show(call: &Call, (): ()) -> Reply<Json<NodeView>> {
    let named = views(call)
        .into_iter()
        .filter(|view| view.name == call.named("node"));
    call.item(
        &named
            .max_by_key(|view| view.running)
            .ok_or_else(ApiError::not_found)?,
    )
}

fn memory(call: &Call, (): ()) -> Reply<Json<Value>> {
    check_name(call)?;
    let used = call.node.alarms.resources().memory_used;
    let mut memory = BTreeMap::from(MEMORY_CATEGORIES.map(|name| (name, json!(0))));
    memory.extend([
        ("other_system", json!(used)),
        ("strategy", json!("rss")),
        (
            "total",
            json!({ "rss": used, "allocated": used, "erlang": used }),
        ),
    ]);
    call.item(&json!({ "memory": memory }))
}

#[derive(Clone, Serialize, JsonSchema)]
struct Attempts {
    protocol: &'static str,
    auth_attempts: u64,
    auth_attempts_succeeded: u64,
    auth_attempts_failed: u64,
}

fn logins(call: &Call, (): ()) -> Reply<Listing<Attempts>> {
    check_name(call)?;
    let attempts = |protocol, logins: &Logins| {
        let (succeeded, failed) = logins.read();
        Attempts {
            protocol,
            auth_attempts: succeeded + failed,
            auth_attempts_succeeded: succeeded,
            auth_attempts_failed: failed,
        }
    };
    call.list(vec![
        attempts("amqp091", &call.node.amqp_logins),
        attempts("http", &call.node.http_logins),
    ])
}

/// In bytes.
#[derive(Serialize, JsonSchema)]
struct NodeLimits {
    disk_free_limit: u64,
    memory_limit: u64,
}

fn limits(call: &Call, (): ()) -> Reply<Json<NodeLimits>> {
    let resources = call.node.alarms.resources();
    call.item(&NodeLimits {
        disk_free_limit: resources.disk_free_limit,
        memory_limit: resources.memory_limit,
    })
}

/// Each is bytes, a size such as `"2GB"`, `{"absolute": size}`, or a multiple of the memory as
/// `{"relative": 0.6}`.
#[derive(Deserialize, JsonSchema)]
struct NewNodeLimits {
    disk_free_limit: Option<Value>,
    memory_limit: Option<Value>,
}

fn set_limits(call: &Call, Body(body): Body<NewNodeLimits>) -> Reply<Done> {
    let read = |field, value: Option<Value>, most| {
        let problem = r#"expected bytes, a size such as "2GB", or {"relative": 0.5}"#;
        value
            .map(|value| limit(&value, most).ok_or_else(|| ApiError::bad_field(field, problem)))
            .transpose()
    };
    let disk_free = read("disk_free_limit", body.disk_free_limit, f64::MAX)?;
    let memory = read("memory_limit", body.memory_limit, 1.0)?;
    if disk_free.or(memory).is_none() {
        return Err(ApiError::bad_field(
            "body",
            "it needs disk_free_limit or memory_limit",
        ));
    }
    call.node.set_resource_limits(disk_free, memory);
    call.log();
    Ok(Done::NO_CONTENT)
}

fn limit(value: &Value, largest_factor: f64) -> Option<ResourceLimit> {
    if let Some(factor) = value.get("relative") {
        let factor = factor
            .as_f64()
            .filter(|factor| (0.0..=largest_factor).contains(factor));
        return factor.map(ResourceLimit::Relative);
    }
    let size = value.get("absolute").unwrap_or(value);
    size.as_u64()
        .or_else(|| parse_size(size.as_str()?))
        .map(ResourceLimit::Absolute)
}
