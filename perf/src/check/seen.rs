//! A set of sequence numbers that stays small as long as its gaps are filled in.

use std::collections::VecDeque;

#[derive(Clone, Default)]
pub struct Seen {
    /// Every number below this one is in the set, and this one is not.
    first_missing: u64,
    /// Whether each number from `first_missing` on is in the set.
    ahead: VecDeque<bool>,
    len: u64,
}

impl Seen {
    /// Returns false if the number was already there.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        let Some(offset) = number.checked_sub(self.first_missing) else {
            return false;
        };
        if offset == 0 && self.ahead.is_empty() {
            self.first_missing += 1;
        } else if !self.insert_ahead(offset as usize) {
            return false;
        }
        self.len += 1;
        true
    }

    pub fn contains(&self, number: u64) -> bool {
        let offset = number.checked_sub(self.first_missing);
        offset.is_none_or(|offset| self.ahead.get(offset as usize) == Some(&true))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn first_missing(&self) -> u64 {
        self.first_missing
    }

    fn insert_ahead(&mut self, offset: usize) -> bool {
        if offset >= self.ahead.len() {
            self.ahead.resize(offset + 1, false);
        }
        let was_there = std::mem::replace(&mut self.ahead[offset], true);
        while self.ahead.pop_front_if(|there| *there).is_some() {
            self.first_missing += 1;
        }
        !was_there
    }
}
