//! Owners laid end to end by their order, each as long as its weight.
//!
//! A treap whose nodes know their subtree's weight: every operation takes logarithmic time. The
//! priorities are random, so no sequence of bindings makes it deep, and its shape affects no answer.

use std::cmp::Ordering;

pub struct WeightTree<D> {
    root: Subtree<D>,
}

type Subtree<D> = Option<Box<Node<D>>>;

struct Node<D> {
    order: u64,
    weight: u32,
    priority: u32,
    subtree_weight: u64,
    owner: D,
    before: Subtree<D>,
    after: Subtree<D>,
}

impl<D> WeightTree<D> {
    pub fn new() -> Self {
        Self { root: None }
    }

    pub fn total(&self) -> u64 {
        weight_of(&self.root)
    }

    pub fn insert(&mut self, order: u64, weight: u32, owner: D) {
        let node = Box::new(Node {
            order,
            weight,
            priority: fastrand::u32(..),
            subtree_weight: weight.into(),
            owner,
            before: None,
            after: None,
        });
        let (before, after) = split(self.root.take(), order);
        self.root = join(join(before, Some(node)), after);
    }

    pub fn remove(&mut self, order: u64) {
        let (before, after) = split(self.root.take(), order);
        self.root = join(before, after);
    }

    /// The owner of a position, counted from zero.
    pub fn owner(&self, mut position: u64) -> Option<&D> {
        let mut node = self.root.as_ref()?;
        loop {
            let start = weight_of(&node.before);
            let end = start + u64::from(node.weight);
            if position < start {
                node = node.before.as_ref()?;
            } else if position < end {
                return Some(&node.owner);
            } else {
                position -= end;
                node = node.after.as_ref()?;
            }
        }
    }
}

fn weight_of<D>(tree: &Subtree<D>) -> u64 {
    tree.as_ref().map_or(0, |node| node.subtree_weight)
}

fn reweighed<D>(mut node: Box<Node<D>>) -> Subtree<D> {
    node.subtree_weight = weight_of(&node.before) + u64::from(node.weight) + weight_of(&node.after);
    Some(node)
}

/// Returns what lies before `order` and what lies after it, dropping the node at it.
fn split<D>(tree: Subtree<D>, order: u64) -> (Subtree<D>, Subtree<D>) {
    let Some(mut node) = tree else {
        return (None, None);
    };
    match node.order.cmp(&order) {
        Ordering::Equal => (node.before, node.after),
        Ordering::Less => {
            let (before, after) = split(node.after.take(), order);
            node.after = before;
            (reweighed(node), after)
        }
        Ordering::Greater => {
            let (before, after) = split(node.before.take(), order);
            node.before = after;
            (before, reweighed(node))
        }
    }
}

fn join<D>(before: Subtree<D>, after: Subtree<D>) -> Subtree<D> {
    match (before, after) {
        (None, tree) | (tree, None) => tree,
        (Some(mut before), Some(after)) if before.priority > after.priority => {
            before.after = join(before.after.take(), Some(after));
            reweighed(before)
        }
        (before, Some(mut after)) => {
            after.before = join(before, after.before.take());
            reweighed(after)
        }
    }
}
