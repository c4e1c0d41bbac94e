//! How messages flow through a virtual host, at a size that a picture can show.

use petgraph::graph::NodeIndex;

use super::prelude::*;
use crate::broker::Destination;
use crate::management::census::Census;
use crate::management::flow::{Flow, Outline, Route};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("flow/{vhost}", Management, show, "Exchanges, queues and the routes between them, with loops marked");
}

/// Either one keeps what leads to it, and what follows from it.
#[derive(Deserialize, JsonSchema)]
struct Focus {
    queue: Option<String>,
    exchange: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct FlowView {
    nodes: Vec<FlowNode>,
    edges: Vec<FlowEdge>,
    /// How many queues and exchanges found no room.
    omitted: usize,
}

#[derive(Serialize, JsonSchema)]
struct FlowNode {
    /// `exchange` or `queue`.
    kind: &'static str,
    name: String,
    r#type: String,
    /// Above 1, it stands for this many queues that are routed alike, and has the name of one.
    count: usize,
    messages: u64,
    messages_parked: u64,
    consumers: u64,
}

/// Between places in `nodes`.
#[derive(Serialize, JsonSchema)]
struct FlowEdge {
    from: usize,
    to: usize,
    #[serde(flatten)]
    route: Route,
}

fn node_view(flow: &Flow, group: &[NodeIndex], census: &Census) -> FlowNode {
    let (kind, r#type) = match &flow.graph[group[0]] {
        None => ("exchange", "direct"),
        Some(Destination::Exchange(exchange)) => ("exchange", &*exchange.definition.kind),
        Some(Destination::Queue(queue)) => ("queue", queue.definition.kind.name()),
    };
    let mut view = FlowNode {
        kind,
        name: flow.name_at(group[0]).into(),
        r#type: r#type.into(),
        count: group.len(),
        messages: 0,
        messages_parked: 0,
        consumers: 0,
    };
    for queue in group
        .iter()
        .filter_map(|node| flow.graph[*node].as_ref()?.queue())
    {
        let stats = census.stats(queue);
        view.messages += stats.messages();
        view.messages_parked += stats.parked;
        view.consumers += stats.consumers;
    }
    view
}

fn show(call: &Call, Query(focus): Query<Focus>) -> Reply<Json<FlowView>> {
    let vhost = call.vhost()?;
    let mut flow = Flow::of(&vhost);
    flow.mark_loops();
    let queues = flow
        .graph
        .node_weights()
        .flatten()
        .filter_map(Destination::queue);
    let census = Census::of(&call.api, queues);
    let queue = (focus.queue).map(|name| flow.node(vhost.find_queue(&name)?.id));
    let focus = queue.or(focus.exchange.map(|name| flow.exchange(&vhost, &name)));
    let focus = focus.map(|found| found.ok_or_else(ApiError::not_found));
    let Outline {
        groups,
        routes,
        omitted,
    } = flow.outline(focus.transpose()?, &census);
    let edge = |((from, to, _), route)| FlowEdge { from, to, route };
    call.item(&FlowView {
        nodes: groups
            .iter()
            .map(|it| node_view(&flow, it, &census))
            .collect(),
        edges: routes.into_iter().map(edge).collect(),
        omitted,
    })
}
