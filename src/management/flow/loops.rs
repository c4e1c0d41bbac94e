//! Finds the routes on which a message can go round.
//!
//! Dead letters with a routing key of their own are followed by that key, so queues that only
//! share an exchange form no loop. Any other message is taken to match every binding.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::Flow;

impl Flow {
    pub fn mark_loops(&mut self) {
        let circle = self.circles();
        let together = |a: NodeIndex, b: NodeIndex| circle[a.index()] == circle[b.index()];
        let mut looping = Vec::new();
        for edge in self.graph.edge_indices() {
            let (from, to) = self.graph.edge_endpoints(edge).expect("it is an edge");
            let Some(reached) = self.keyed.get(&from) else {
                looping.extend(together(from, to).then_some(edge));
                continue;
            };
            let (queues, exchanges): (Vec<_>, Vec<_>) =
                (reached.iter().copied()).partition(|node| self.queue_at(*node).is_some());
            let mut ends: Vec<_> = queues
                .into_iter()
                .filter(|it| together(from, *it))
                .collect();
            if ends.is_empty() {
                continue;
            }
            looping.push(edge);
            // Back from the queues of the loop, through the exchanges that the key passes.
            let mut unvisited = exchanges;
            let passed = unvisited.clone();
            while let Some(end) = ends.pop() {
                let mut sources = self
                    .graph
                    .neighbors_directed(end, petgraph::Incoming)
                    .detach();
                while let Some((edge, source)) = sources.next(&self.graph) {
                    looping.extend(passed.contains(&source).then_some(edge));
                    ends.extend(unvisited.extract_if(.., |it| *it == source));
                }
            }
        }
        for edge in looping {
            self.graph[edge].in_loop = true;
        }
    }

    /// A number for each node, which it shares with those that it can both reach and be reached from.
    fn circles(&self) -> Vec<usize> {
        let mut moves = DiGraph::<(), ()>::new();
        for _ in self.graph.node_indices() {
            moves.add_node(());
        }
        for edge in self.graph.raw_edges() {
            match self.keyed.get(&edge.source()) {
                None => moves.extend_with_edges([(edge.source(), edge.target())]),
                Some(reached) => {
                    let queues = reached.iter().filter(|it| self.queue_at(**it).is_some());
                    moves.extend_with_edges(queues.map(|queue| (edge.source(), *queue)));
                }
            }
        }
        let mut circle = vec![0; moves.node_count()];
        for (number, nodes) in kosaraju_scc(&moves).into_iter().enumerate() {
            nodes.iter().for_each(|node| circle[node.index()] = number);
        }
        circle
    }
}
