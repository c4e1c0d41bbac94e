//! The topic exchange: dotted words, where `*` stands for one word and `#` for any number.
//!
//! The trie is run as an automaton: each word moves the set of nodes that match so far. A node is
//! in the set once, however many ways lead to it, so a run of `#` cannot multiply the work.

use std::hash::Hash;

use smallvec::SmallVec;

use super::label::Label;
use super::trie::{NodeId, Step, Trie};

pub struct Topic<D> {
    trie: Trie<D>,
}

type NodeSet = SmallVec<[NodeId; 32]>;

impl<D: Eq + Hash> Topic<D> {
    pub fn new() -> Self {
        Self { trie: Trie::new() }
    }

    pub fn bind(&mut self, pattern: &str, destination: D) {
        self.trie.insert(&path(pattern), destination);
    }

    pub fn unbind(&mut self, pattern: &str, destination: &D) {
        self.trie.remove(&path(pattern), destination);
    }

    pub fn route(&self, key: &[u8], found: &mut impl FnMut(&D)) {
        let (mut matching, mut next) = (&mut NodeSet::new(), &mut NodeSet::new());
        self.enter(self.trie.root(), matching);
        for word in words(key) {
            let mut has_repeats = false;
            for &id in matching.iter() {
                let node = self.trie.node(id);
                if node.repeats {
                    next.push(id);
                    has_repeats = true;
                }
                self.enter(self.trie.exact_child(id, Label::text(word)), next);
                self.enter(node.any_one, next);
            }
            if next.is_empty() {
                return;
            }
            // Only a `#` has two ways in: from its parent and from itself.
            if has_repeats {
                next.sort_unstable();
                next.dedup();
            }
            std::mem::swap(&mut matching, &mut next);
            next.clear();
        }
        for &id in matching.iter() {
            self.trie.node(id).destinations.report(found);
        }
    }

    /// Adds a node, and each `#` that follows it, since those may match no word at all.
    #[inline]
    fn enter(&self, mut node: Option<NodeId>, set: &mut NodeSet) {
        while let Some(id) = node {
            set.push(id);
            node = self.trie.node(id).any_run;
        }
    }
}

/// An empty key has no words, but other empty words do count.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.')
        .skip(usize::from(key.is_empty()))
}

fn path<'a>(pattern: &'a str) -> Vec<Step<'a>> {
    let step = |word: &'a [u8]| match word {
        b"*" => Step::AnyOne,
        b"#" => Step::AnyRun,
        _ => Step::Exact(Label::text(word)),
    };
    words(pattern.as_bytes()).map(step).collect()
}
