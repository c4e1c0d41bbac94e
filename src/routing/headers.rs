//! The headers exchange: a binding's arguments are conditions on a message's headers.
//!
//! A condition is two steps in the trie, a name and then a value. A binding that needs all of its
//! conditions is one path through them, sorted by name; one that needs any is a path for each.
//! Routing thus visits only what the message has matched so far.

use std::hash::Hash;

use leveret_codec::{Table, Value};
use smallvec::SmallVec;

use super::label::Label;
use super::trie::{NodeId, Step, Trie};
use crate::error::AmqpError;

const X_MATCH: &[u8] = b"x-match";

pub struct Headers<D> {
    trie: Trie<D>,
}

impl<D: Clone + Eq + Hash> Headers<D> {
    pub fn new() -> Self {
        Self { trie: Trie::new() }
    }

    pub fn bind(&mut self, arguments: Table, destination: &D) {
        for_each_path(arguments, |path| {
            self.trie.insert(path, destination.clone())
        });
    }

    pub fn unbind(&mut self, arguments: Table, destination: &D) {
        for_each_path(arguments, |path| self.trie.remove(path, destination));
    }

    pub fn route(&self, headers: Table, found: &mut impl FnMut(&D)) {
        let Some(root) = self.trie.root() else { return };
        let mut sorted = SmallVec::<[(&[u8], Value); 32]>::new();
        sorted.extend(headers.iter());
        // The last of a repeated name counts, as in RabbitMQ. No node is then reached twice.
        sorted.reverse();
        sorted.sort_by_key(|&(name, _)| name);
        sorted.dedup_by_key(|&mut (name, _)| name);

        // Each matched node, with the first header that can lead on from it.
        let mut pending = SmallVec::<[(NodeId, usize); 32]>::new();
        pending.push((root, 0));
        while let Some((id, first)) = pending.pop() {
            let node = self.trie.node(id);
            node.destinations.report(found);
            if node.is_leaf() {
                continue;
            }
            for (position, &(name, value)) in sorted.iter().enumerate().skip(first) {
                if let Some(named) = self.trie.exact_child(id, Label::text(name)) {
                    let present = self.trie.node(named).any_one;
                    let equal = self.trie.exact_child(named, value.into());
                    pending.extend(present.into_iter().chain(equal).map(|id| (id, position)));
                }
            }
        }
    }
}

pub fn check_binding(arguments: Table) -> Result<(), AmqpError> {
    Mode::of(arguments).map(drop)
}

/// The meaning of `x-match`.
struct Mode {
    any: bool,
    /// Arguments that start with `x-` are conditions too.
    with_x: bool,
}

impl Mode {
    fn of(arguments: Table) -> Result<Self, AmqpError> {
        let (any, with_x) = match arguments.get(X_MATCH) {
            None | Some(Value::String(b"all")) => (false, false),
            Some(Value::String(b"any")) => (true, false),
            Some(Value::String(b"all-with-x")) => (false, true),
            Some(Value::String(b"any-with-x")) => (true, true),
            Some(Value::String(other)) => {
                return Err(AmqpError::precondition_failed(format!(
                    "Invalid x-match field value <<\"{}\">>; \
                     expected all, any, all-with-x, or any-with-x",
                    String::from_utf8_lossy(other)
                )));
            }
            Some(other) => {
                return Err(AmqpError::precondition_failed(format!(
                    "Invalid x-match field type {} (value {other}); expected longstr",
                    other.type_name()
                )));
            }
        };
        Ok(Self { any, with_x })
    }
}

fn for_each_path(arguments: Table, mut visit: impl FnMut(&[Step])) {
    let Ok(mode) = Mode::of(arguments) else {
        return;
    };
    let mut conditions: Vec<_> = arguments
        .iter()
        .filter(|&(name, _)| name != X_MATCH && (mode.with_x || !name.starts_with(b"x-")))
        .collect();
    conditions.sort_by_key(|&(name, _)| name);
    let steps = conditions.into_iter().map(|(name, value)| {
        let wanted = match value {
            Value::Void => Step::AnyOne,
            _ => Step::Exact(value.into()),
        };
        [Step::Exact(Label::text(name)), wanted]
    });
    if mode.any {
        steps.for_each(|path| visit(&path));
    } else {
        visit(&steps.flatten().collect::<Vec<_>>());
    }
}
