//! The destinations that one key or pattern leads to. A fanout exchange is a single such set.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::is_sparse;

/// A set that counts the bindings to each destination, since those that differ only in what the
/// exchange ignores are still unbound one by one.
pub enum Destinations<D> {
    None,
    /// A single binding, the usual case, needs no allocation.
    One(D),
    Many(Box<IndexMap<D, usize, RandomState>>),
}

impl<D: Eq + Hash> Destinations<D> {
    pub fn add(&mut self, destination: D) {
        let mut counts = match std::mem::replace(self, Self::None) {
            Self::None => {
                *self = Self::One(destination);
                return;
            }
            Self::One(first) => Box::new(IndexMap::from_iter([(first, 1)])),
            Self::Many(counts) => counts,
        };
        *counts.entry(destination).or_default() += 1;
        *self = Self::Many(counts);
    }

    pub fn remove(&mut self, destination: &D) {
        match self {
            Self::One(only) if only == destination => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(counts) => {
                match counts.get_mut(destination) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => drop(counts.swap_remove(destination)),
                }
                if counts.is_empty() {
                    *self = Self::None;
                } else if is_sparse(counts.len(), counts.capacity()) {
                    counts.shrink_to_fit();
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    #[inline]
    pub fn report(&self, found: &mut impl FnMut(&D)) {
        match self {
            Self::None => {}
            Self::One(destination) => found(destination),
            Self::Many(counts) => counts.keys().for_each(found),
        }
    }
}
