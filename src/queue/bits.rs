//! A set of small numbers that takes no memory while it is empty.

use std::ops::Range;

#[derive(Clone, Default)]
pub struct Bits(Box<[u64]>);

impl Bits {
    /// Adds a range within `0..len`, and tells how many of its numbers were new.
    pub fn insert(&mut self, range: Range<u32>, len: u32) -> u32 {
        if range.is_empty() {
            return 0;
        }
        if self.0.is_empty() {
            self.0 = vec![0; len.div_ceil(64) as usize].into();
        }
        let mut added = 0;
        for index in range.start / 64..range.end.div_ceil(64) {
            let mask =
                mask(range.start.saturating_sub(index * 64)..(range.end - index * 64).min(64));
            let word = &mut self.0[index as usize];
            added += (mask & !*word).count_ones();
            *word |= mask;
        }
        added
    }

    /// The first run of numbers within `range` that are all present, or all absent.
    pub fn first_run(&self, present: bool, range: Range<u32>) -> Option<Range<u32>> {
        let start = self.find(present, range.clone());
        (start < range.end).then(|| start..self.find(!present, start..range.end))
    }

    pub fn runs(&self, present: bool, mut range: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        std::iter::from_fn(move || {
            self.first_run(present, range.clone())
                .inspect(|run| range.start = run.end)
        })
    }

    /// The first such number in `range`, or else its end.
    fn find(&self, present: bool, range: Range<u32>) -> u32 {
        if self.0.is_empty() {
            return if present { range.end } else { range.start };
        }
        let mut at = range.start;
        while at < range.end {
            let word = self.0[at as usize / 64];
            let matches = if present { word } else { !word } >> (at % 64);
            if matches != 0 {
                return range.end.min(at + matches.trailing_zeros());
            }
            at = (at + 1).next_multiple_of(64);
        }
        range.end
    }
}

/// The bits of a non-empty range within `0..64`.
pub fn mask(range: Range<u32>) -> u64 {
    (u64::MAX >> (64 - range.len())) << range.start
}
