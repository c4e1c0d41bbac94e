//! A priority queue that costs no more than a plain one for items that come in order.

use std::collections::{BinaryHeap, VecDeque};

/// The greatest goes first.
pub struct Turns<T> {
    in_order: VecDeque<T>,
    others: BinaryHeap<T>,
}

impl<T: Ord> Default for Turns<T> {
    fn default() -> Self {
        Self {
            in_order: VecDeque::new(),
            others: BinaryHeap::new(),
        }
    }
}

impl<T: Ord> Turns<T> {
    pub fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        if self.in_order.back().is_none_or(|last| *last >= item) {
            self.in_order.push_back(item);
        } else {
            self.others.push(item);
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<&T> {
        self.in_order.front().max(self.others.peek())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.in_order.front() > self.others.peek() {
            self.in_order.pop_front()
        } else {
            self.others.pop()
        }
    }
}
