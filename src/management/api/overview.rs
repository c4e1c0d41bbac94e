//! The broker as a whole, and the caller.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::parameters::put_global;
use super::prelude::*;
use crate::arguments::QueueType;

use crate::catalog::GlobalParameter;
use crate::management::rates::{
    CHANNEL_COUNTERS, CHURN_NAMES, Depths, Measure, MessageStats, add_each,
};
use crate::management::usage::{JointUsage, Usage};
use crate::protocol::VERSION;

const EXCHANGE_TYPES: [&str; 7] = [
    "direct",
    "fanout",
    "headers",
    "topic",
    "x-consistent-hash",
    "x-delayed-message",
    "x-message-deduplication",
];
/// Some frameworks do not start unless these are listed.
const FEATURE_FLAGS: [&str; 2] = ["quorum_queue", "stream_queue"];

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("overview", Management, overview, "Versions, listeners, and totals over the caller's virtual hosts");
    routes.get("whoami", Management, whoami, "The caller");
    routes.get("cluster-name", Management, cluster_name, "The cluster's name");
    routes.put("cluster-name", Administrator, rename_cluster, "Renames the cluster");
    routes.get("feature-flags", Management, feature_flags, "The flags that clients look for");
    routes.get("deprecated-features", Management, none, "Empty, as nothing is deprecated");
    routes.get("deprecated-features/used", Management, none, "Empty, as nothing is deprecated");
    routes.get("federation-links", Monitoring, none, "Empty, as there is no federation");
    routes.answer::<JointUsage>();
}

#[derive(Serialize, JsonSchema)]
struct Overview {
    product_name: &'static str,
    product_version: &'static str,
    /// The level of compatibility.
    rabbitmq_version: &'static str,
    management_version: &'static str,
    erlang_version: &'static str,
    erlang_full_version: &'static str,
    cluster_name: String,
    node: String,
    rates_mode: &'static str,
    disable_stats: bool,
    default_queue_type: &'static str,
    exchange_types: Vec<Value>,
    /// Those of the node that answers.
    listeners: Vec<Listener>,
    message_stats: MessageStats,
    queue_totals: Depths,
    object_totals: ObjectTotals,
    churn_rates: BTreeMap<String, Value>,
}

#[derive(Serialize, JsonSchema)]
struct Listener {
    node: String,
    protocol: &'static str,
    ip_address: String,
    port: u16,
}

#[derive(Serialize, JsonSchema)]
struct ObjectTotals {
    connections: u64,
    channels: u64,
    consumers: u64,
    exchanges: usize,
    queues: usize,
}

fn overview(call: &Call, (): ()) -> Reply<Json<Overview>> {
    let node = &call.node;
    let vhosts = if call.is(Monitoring) {
        node.vhosts()
    } else {
        call.vhosts()?
    };
    let names = || vhosts.iter().map(|vhost| vhost.name.clone()).collect();
    let (mut usage, mut churn) = (Usage::default(), [Measure::default(); 7]);
    for answer in call
        .api
        .ask_all(JointUsage((!call.is(Monitoring)).then(names)))
    {
        usage += answer.0;
        add_each(&mut churn, answer.1);
    }
    let mut churn_rates = BTreeMap::new();
    for (name, count) in CHURN_NAMES.into_iter().zip(churn) {
        churn_rates.insert(name.into(), json!(count.value));
        churn_rates.insert(format!("{name}_details"), json!(count.rate()));
    }
    let listeners = call.api.endpoints.iter().map(|endpoint| Listener {
        node: call.api.node_name(),
        protocol: endpoint.protocol,
        ip_address: endpoint.addr.ip().to_string(),
        port: endpoint.addr.port(),
    });
    call.item(&Overview {
        product_name: "Leveret",
        product_version: env!("CARGO_PKG_VERSION"),
        rabbitmq_version: VERSION,
        management_version: VERSION,
        erlang_version: "none",
        erlang_full_version: "none",
        cluster_name: node.cluster_name(),
        node: call.api.node_name(),
        rates_mode: "basic",
        disable_stats: false,
        default_queue_type: QueueType::name(node.default_queue_type(None)),
        exchange_types: EXCHANGE_TYPES
            .map(|name| json!({ "name": name, "description": name, "enabled": true }))
            .into(),
        listeners: listeners.collect(),
        message_stats: usage.traffic.named(CHANNEL_COUNTERS),
        queue_totals: usage.depths.into(),
        object_totals: ObjectTotals {
            connections: usage.connections,
            channels: usage.channels,
            consumers: usage.consumers,
            exchanges: vhosts.iter().map(|vhost| vhost.exchanges().len() + 1).sum(),
            queues: vhosts.iter().map(|vhost| vhost.queue_count()).sum(),
        },
        churn_rates,
    })
}

#[derive(Serialize, JsonSchema)]
struct Caller {
    name: Box<str>,
    tags: Vec<String>,
}

fn whoami(call: &Call, (): ()) -> Reply<Json<Caller>> {
    call.item(&Caller {
        name: call.user.name.clone(),
        tags: call.user.tags.clone(),
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ClusterName {
    name: Name,
}

fn cluster_name(call: &Call, (): ()) -> Reply<Json<ClusterName>> {
    call.item(&ClusterName {
        name: call.node.cluster_name().as_str().into(),
    })
}

fn rename_cluster(call: &Call, Body(body): Body<ClusterName>) -> Reply<Done> {
    call.edit(|editor| put_global(editor, GlobalParameter::CLUSTER_NAME, &json!(body.name)))?;
    Ok(Done::NO_CONTENT)
}

fn feature_flags(call: &Call, (): ()) -> Reply<Listing<Value>> {
    let flag = |name| {
        json!({
            "name": name,
            "state": "enabled",
            "desc": "Required by RabbitMQ 4",
            "doc_url": "",
            "stability": "required",
            "provided_by": "leveret",
        })
    };
    call.list(FEATURE_FLAGS.map(flag).into())
}

fn none(call: &Call, (): ()) -> Reply<Listing<Value>> {
    call.list(Vec::new())
}
