//! The ways that messages can take through a virtual host, as a graph.

mod loops;
mod outline;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use leveret_codec::Properties;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::outline::Outline;
use super::json::text;

use crate::broker::{Destination, Publication, Queue, Vhost};
use crate::catalog::Id;
use crate::queue::Message;

/// How many of the keys between two ends are named.
const NAMED_KEYS: usize = 5;

/// What each routing key reaches from each exchange, as many queues share both.
type Reaches = HashMap<(NodeIndex, Box<[u8]>), Option<Arc<[NodeIndex]>>>;

pub struct Flow {
    /// A node without a destination is the default exchange.
    pub graph: DiGraph<Option<Destination>, Route>,
    nodes: HashMap<Id, NodeIndex>,
    default_exchange: NodeIndex,
    /// For each queue that gives its dead letters a routing key: the exchanges that they pass,
    /// and the queues that they reach.
    keyed: HashMap<NodeIndex, Arc<[NodeIndex]>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RouteKind {
    Binding,
    Alternate,
    DeadLetter,
}

/// All that leads from one node to another in the same way.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Route {
    pub kind: RouteKind,
    /// The first few routing keys.
    pub keys: Vec<String>,
    /// How many bindings, or queues, it stands for.
    pub count: usize,
    /// Whether a message that takes it can come round to it again.
    pub in_loop: bool,
}

impl Route {
    fn new(kind: RouteKind, key: Option<&str>) -> Self {
        Self {
            kind,
            keys: key.into_iter().map(String::from).collect(),
            count: 1,
            in_loop: false,
        }
    }

    fn absorb(&mut self, other: &Self) {
        self.keys.extend_from_slice(&other.keys);
        self.keys.sort_unstable();
        self.keys.dedup();
        self.keys.truncate(NAMED_KEYS);
        self.count += other.count;
        self.in_loop |= other.in_loop;
    }
}

impl Flow {
    pub fn of(vhost: &Vhost) -> Self {
        let mut graph = DiGraph::new();
        let default_exchange = graph.add_node(None);
        let (exchanges, queues) = (vhost.exchanges(), vhost.queues());
        let all = (exchanges.iter().cloned().map(Destination::Exchange))
            .chain(queues.iter().cloned().map(Destination::Queue));
        let nodes = all.map(|it| (it.id(), graph.add_node(Some(it)))).collect();
        let mut flow = Self {
            graph,
            nodes,
            default_exchange,
            keyed: HashMap::default(),
        };
        flow.add_bindings(vhost);
        for exchange in &exchanges {
            let alternate = exchange.alternate();
            if let Some(to) = alternate.and_then(|name| flow.exchange(vhost, &name)) {
                let route = Route::new(RouteKind::Alternate, None);
                flow.graph.add_edge(flow.nodes[&exchange.id], to, route);
            }
        }
        let mut known = HashMap::default();
        for queue in &queues {
            if let Some(target) = queue.settings().dead_letter {
                let target = (&*target.exchange, target.routing_key.as_deref());
                flow.add_dead_letters(vhost, flow.nodes[&queue.id], target, &mut known);
            }
        }
        flow
    }

    pub fn exchange(&self, vhost: &Vhost, name: &str) -> Option<NodeIndex> {
        match name {
            "" => Some(self.default_exchange),
            name => self.node(vhost.find_exchange(name)?.id),
        }
    }

    /// Nothing for what was declared after the graph was made.
    pub fn node(&self, id: Id) -> Option<NodeIndex> {
        self.nodes.get(&id).copied()
    }

    pub fn queue_at(&self, node: NodeIndex) -> Option<&Arc<Queue>> {
        match &self.graph[node] {
            Some(Destination::Queue(queue)) => Some(queue),
            _ => None,
        }
    }

    fn add_bindings(&mut self, vhost: &Vhost) {
        let mut routes = BTreeMap::<_, Route>::new();
        for bound in vhost.bindings() {
            if let Some(ends) = (self.node(bound.source.id)).zip(self.node(bound.destination.id()))
            {
                let route = Route::new(RouteKind::Binding, Some(&bound.key));
                (routes.entry(ends).and_modify(|it| it.absorb(&route))).or_insert(route);
            }
        }
        for ((from, to), route) in routes {
            self.graph.add_edge(from, to, route);
        }
    }

    fn add_dead_letters(
        &mut self,
        vhost: &Vhost,
        from: NodeIndex,
        (name, key): (&str, Option<&[u8]>),
        known: &mut Reaches,
    ) {
        let Some(exchange) = self.exchange(vhost, name) else {
            return;
        };

        let reached = key.and_then(|key| {
            let known = known.entry((exchange, key.into()));
            (known.or_insert_with(|| self.reached(vhost, name, key))).clone()
        });
        // The default exchange would be a detour in the picture, as the key names the queue.
        let to = match reached.as_deref() {
            Some(&[_, queue]) if exchange == self.default_exchange => queue,
            _ => exchange,
        };
        let route = Route::new(RouteKind::DeadLetter, key.map(text).as_deref());
        self.graph.add_edge(from, to, route);
        self.keyed.extend(reached.map(|reached| (from, reached)));
    }

    /// Nothing if the key alone does not decide it.
    fn reached(&self, vhost: &Vhost, exchange: &str, key: &[u8]) -> Option<Arc<[NodeIndex]>> {
        let publication = Publication {
            message: Message {
                routing_key: key,
                ..Message::default()
            },
            properties: &Properties::default(),
            copies: &[],
        };
        let found = vhost.itinerary(exchange, &publication).ok()?;
        let first = vhost.find_exchange(exchange);
        if (first.iter().chain(&found.exchanges)).any(|it| &*it.definition.kind == "headers") {
            return None;
        }
        let ids =
            (found.exchanges.iter().map(|it| it.id)).chain(found.queues.iter().map(|it| it.id));
        let onward = ids.filter_map(|id| self.node(id));
        Some(
            self.exchange(vhost, exchange)
                .into_iter()
                .chain(onward)
                .collect(),
        )
    }

    /// The queues that dead letters can enter.
    pub fn dead_letter_queues(&self) -> HashSet<Id> {
        let mut reached: Vec<_> = self
            .keyed
            .values()
            .flat_map(|it| it.iter().copied())
            .collect();
        let mut search = Dfs::empty(&self.graph);
        let unkeyed = self.graph.raw_edges().iter().filter(|edge| {
            edge.weight.kind == RouteKind::DeadLetter && !self.keyed.contains_key(&edge.source())
        });
        search.stack.extend(unkeyed.map(|edge| edge.target()));
        let within_exchanges = petgraph::visit::EdgeFiltered::from_fn(&self.graph, |edge| {
            edge.weight().kind != RouteKind::DeadLetter
        });
        reached.extend(std::iter::from_fn(|| search.next(&within_exchanges)));
        let queues = reached.into_iter().filter_map(|node| self.queue_at(node));
        queues.map(|queue| queue.id).collect()
    }
}
