//! The prefix tree under topic and headers exchanges.
//!
//! Invariant: every node but the root has a destination at or below it. Nodes sit in a slab, so
//! neither walking nor dropping a deep tree recurses, and all labelled edges share one table.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;

use hashbrown::{Equivalent, HashMap};
use slab::Slab;

use super::destinations::Destinations;
use super::is_sparse;
use super::label::{Kind, Label};

/// One step of a binding's path.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Exact(Label<'a>),
    /// Any single label.
    AnyOne,
    /// Any number of labels, including none.
    AnyRun,
}

/// A slab key plus one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(NonZeroU32);

pub struct Node<D> {
    pub destinations: Destinations<D>,
    pub any_one: Option<NodeId>,
    pub any_run: Option<NodeId>,
    /// Reached by [`Step::AnyRun`].
    pub repeats: bool,
    exact_children: u32,
}

pub struct Trie<D> {
    /// Empty while there is no binding. Otherwise the root is first.
    nodes: Slab<Node<D>>,
    edges: HashMap<Edge, NodeId>,
}

const ROOT: NodeId = NodeId(NonZeroU32::MIN);

impl<D: Eq + Hash> Trie<D> {
    pub fn new() -> Self {
        Self {
            nodes: Slab::new(),
            edges: HashMap::new(),
        }
    }

    pub fn root(&self) -> Option<NodeId> {
        (!self.nodes.is_empty()).then_some(ROOT)
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node<D> {
        &self.nodes[id.key()]
    }

    #[inline]
    pub fn exact_child(&self, parent: NodeId, label: Label) -> Option<NodeId> {
        if self.node(parent).exact_children == 0 {
            return None;
        }
        self.edges.get(&EdgeRef { parent, label }).copied()
    }

    pub fn insert(&mut self, path: &[Step], destination: D) {
        let mut id = self.root().unwrap_or_else(|| self.add_node(false));
        for &step in path {
            id = self.child(id, step).unwrap_or_else(|| self.link(id, step));
        }
        self.nodes[id.key()].destinations.add(destination);
    }

    pub fn remove(&mut self, path: &[Step], destination: &D) {
        let Some(mut id) = self.root() else { return };
        let mut trail = Vec::with_capacity(path.len());
        for &step in path {
            let Some(child) = self.child(id, step) else {
                return;
            };
            trail.push((id, step));
            id = child;
        }
        self.nodes[id.key()].destinations.remove(destination);
        while self.node(id).is_unused() {
            let Some((parent, step)) = trail.pop() else {
                *self = Self::new();
                return;
            };
            self.nodes.remove(id.key());
            self.unlink(parent, step);
            id = parent;
        }
        if is_sparse(self.edges.len(), self.edges.capacity()) {
            self.edges.shrink_to_fit();
        }
    }

    fn child(&self, parent: NodeId, step: Step) -> Option<NodeId> {
        match step {
            Step::Exact(label) => self.exact_child(parent, label),
            Step::AnyOne => self.node(parent).any_one,
            Step::AnyRun => self.node(parent).any_run,
        }
    }

    fn add_node(&mut self, repeats: bool) -> NodeId {
        let key = self.nodes.insert(Node {
            destinations: Destinations::None,
            any_one: None,
            any_run: None,
            repeats,
            exact_children: 0,
        });
        let id = u32::try_from(key + 1).ok().and_then(NonZeroU32::new);
        NodeId(id.expect("memory runs out long before four billion nodes"))
    }

    fn link(&mut self, parent: NodeId, step: Step) -> NodeId {
        let child = self.add_node(matches!(step, Step::AnyRun));
        let node = &mut self.nodes[parent.key()];
        match step {
            Step::Exact(Label {
                kind,
                number,
                bytes,
            }) => {
                node.exact_children += 1;
                let bytes = bytes.into();
                self.edges.insert(
                    Edge {
                        parent,
                        kind,
                        number,
                        bytes,
                    },
                    child,
                );
            }
            Step::AnyOne => node.any_one = Some(child),
            Step::AnyRun => node.any_run = Some(child),
        }
        child
    }

    fn unlink(&mut self, parent: NodeId, step: Step) {
        let node = &mut self.nodes[parent.key()];
        match step {
            Step::Exact(label) => {
                node.exact_children -= 1;
                self.edges.remove(&EdgeRef { parent, label });
            }
            Step::AnyOne => node.any_one = None,
            Step::AnyRun => node.any_run = None,
        }
    }
}

impl NodeId {
    fn key(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl<D: Eq + Hash> Node<D> {
    pub fn is_leaf(&self) -> bool {
        self.exact_children == 0 && self.any_one.is_none() && self.any_run.is_none()
    }

    fn is_unused(&self) -> bool {
        self.is_leaf() && self.destinations.is_empty()
    }
}

#[derive(PartialEq, Eq)]
struct Edge {
    parent: NodeId,
    kind: Kind,
    number: u64,
    bytes: Box<[u8]>,
}

/// Looks an [`Edge`] up without copying its label.
#[derive(PartialEq, Eq, Hash)]
struct EdgeRef<'a> {
    parent: NodeId,
    label: Label<'a>,
}

impl Edge {
    fn borrowed(&self) -> EdgeRef<'_> {
        let label = Label {
            kind: self.kind,
            number: self.number,
            bytes: &self.bytes,
        };
        EdgeRef {
            parent: self.parent,
            label,
        }
    }
}

impl Hash for Edge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl Equivalent<Edge> for EdgeRef<'_> {
    fn equivalent(&self, edge: &Edge) -> bool {
        *self == edge.borrowed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_a_path_frees_the_nodes_that_only_it_used() {
        let word = Step::Exact(Label::text(b"a"));
        let long = [word, Step::AnyOne, Step::AnyRun, word];
        let mut trie = Trie::new();
        trie.insert(&long[..1], 1);
        trie.insert(&long, 2);
        trie.remove(&long, &2);
        assert_eq!((trie.nodes.len(), trie.edges.len()), (2, 1));
        trie.remove(&long[..1], &1);
        assert_eq!((trie.nodes.capacity(), trie.edges.capacity()), (0, 0));
    }
}
