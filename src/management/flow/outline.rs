//! Cuts a flow down to what a picture can show: queues that are routed alike are folded into one
//! node, and what lies too far off is left out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Flow, Route, RouteKind};
use crate::broker::Destination;
use crate::management::census::Census;

const MAX_NODES: usize = 120;
/// Of more queues than this that are routed alike, the deepest few stand alone.
const MAX_ALIKE: usize = 8;
const UNFOLDED: usize = 3;

pub struct Outline {
    /// Each is one node of the flow, or several queues.
    pub groups: Vec<Vec<NodeIndex>>,
    /// Between places in `groups`.
    pub routes: BTreeMap<(usize, usize, RouteKind), Route>,
    /// How many queues and exchanges found no room.
    pub omitted: usize,
}

impl Flow {
    /// Of what leads to `focus` and what follows from it, or else of everything.
    pub fn outline(&self, focus: Option<NodeIndex>, census: &Census) -> Outline {
        let nodes = match focus {
            Some(focus) => self.around(focus),
            None => self.everything(),
        };
        let mut groups = self.fold(nodes, focus, census);
        let omitted = (groups
            .drain(groups.len().min(MAX_NODES)..)
            .map(|it| it.len()))
        .sum();
        let places: HashMap<_, _> = (groups.iter().enumerate())
            .flat_map(|(place, group)| group.iter().map(move |node| (*node, place)))
            .collect();
        let mut routes = BTreeMap::<_, Route>::new();
        for edge in self.graph.raw_edges() {
            if let Some((from, to)) = places.get(&edge.source()).zip(places.get(&edge.target())) {
                (routes.entry((*from, *to, edge.weight.kind)))
                    .and_modify(|route| route.absorb(&edge.weight))
                    .or_insert_with(|| edge.weight.clone());
            }
        }
        Outline {
            groups,
            routes,
            omitted,
        }
    }

    pub fn name_at(&self, node: NodeIndex) -> &str {
        match &self.graph[node] {
            None => "",
            Some(Destination::Queue(queue)) => queue.name(),
            Some(Destination::Exchange(exchange)) => &exchange.definition.name,
        }
    }

    /// All exchanges come first, so that a picture without room for every queue still has its
    /// skeleton. The built-in ones are left out while nothing uses them.
    fn everything(&self) -> Vec<NodeIndex> {
        let is_idle_builtin = |node| {
            let name = self.name_at(node);
            self.queue_at(node).is_none()
                && (name.is_empty() || name.starts_with("amq."))
                && self.graph.neighbors_undirected(node).next().is_none()
        };
        let mut nodes: Vec<_> = self.graph.node_indices().collect();
        nodes.retain(|node| !is_idle_builtin(*node));
        nodes.sort_unstable_by_key(|node| (self.queue_at(*node).is_some(), self.name_at(*node)));
        nodes
    }

    /// The nearest first. Each search keeps to its direction.
    fn around(&self, focus: NodeIndex) -> Vec<NodeIndex> {
        let mut pending = VecDeque::from([(focus, Incoming), (focus, Outgoing)]);
        let (mut seen, mut found) = (vec![[false; 2]; self.graph.node_count()], Vec::new());
        while let Some((node, way)) = pending.pop_front() {
            let seen = &mut seen[node.index()];
            found.extend((*seen == [false; 2]).then_some(node));
            if !std::mem::replace(&mut seen[way.index()], true) {
                pending.extend(self.graph.neighbors_directed(node, way).map(|it| (it, way)));
            }
        }
        found
    }

    fn fold(
        &self,
        nodes: Vec<NodeIndex>,
        focus: Option<NodeIndex>,
        census: &Census,
    ) -> Vec<Vec<NodeIndex>> {
        let mut alike = indexmap::IndexMap::<_, Vec<_>>::new();
        for node in nodes {
            let stands_alone = self.queue_at(node).is_none() || Some(node) == focus;
            let likeness = match stands_alone {
                true => Err(node),
                false => Ok(self.routes_of(node)),
            };
            alike.entry(likeness).or_default().push(node);
        }
        let mut groups = Vec::new();
        for mut nodes in alike.into_values() {
            let mut rest = Vec::new();
            if nodes.len() > MAX_ALIKE {
                let depth = |node| self.queue_at(node).map(|it| census.stats(it).messages());
                nodes.sort_by_cached_key(|node| Reverse(depth(*node)));
                rest = nodes.split_off(UNFOLDED);
            }
            groups.extend(nodes.into_iter().map(|node| vec![node]));
            groups.extend((!rest.is_empty()).then_some(rest));
        }
        groups
    }

    /// Its routes with the exchanges at their other ends. Which queue lies at one makes no difference,
    /// so that many pairs of a queue and its retry queue fold too.
    fn routes_of(&self, queue: NodeIndex) -> Vec<(Direction, Option<NodeIndex>, bool)> {
        let mut routes = Vec::new();
        for way in [Incoming, Outgoing] {
            routes.extend(self.graph.edges_directed(queue, way).map(|edge| {
                let other = [edge.target(), edge.source()][way.index()];
                let exchange = self.queue_at(other).is_none().then_some(other);
                (way, exchange, edge.weight().in_loop)
            }));
        }
        routes.sort_unstable();
        routes.dedup();
        routes
    }
}
