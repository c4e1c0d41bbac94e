//! Which sorted runs to rewrite as one. Few runs are quick to search, and each is copied few times.

use crate::store::{Place, SegmentId};

pub trait OnDisk: Clone {
    fn places(&self) -> impl Iterator<Item = &Place>;
}

pub struct MergeRule {
    /// Up to this many runs are left as they are.
    pub beyond: usize,
    /// This many runs of a similar size become one.
    pub runs: usize,
    /// Runs up to this size are all similar.
    pub least_bytes: usize,
    pub most_bytes: usize,
}

impl MergeRule {
    /// Picks runs of a similar size, or else one that keeps a wasteful segment alive.
    pub fn choose<R: OnDisk>(
        &self,
        runs: &[R],
        is_wasteful: impl Fn(SegmentId) -> bool,
    ) -> Option<Vec<R>> {
        let mut by_size: Vec<(usize, &R)> = runs
            .iter()
            .map(|run| (run.places().map(Place::len).sum(), run))
            .collect();
        by_size.sort_by_key(|(bytes, _)| *bytes);
        let similar = by_size
            .windows(self.runs)
            .filter(|_| runs.len() > self.beyond)
            .find(|runs| {
                let largest = runs[self.runs - 1].0;
                largest <= 3 * runs[0].0.max(self.least_bytes)
                    && largest * self.runs <= self.most_bytes
            });
        // Rewriting a run is worth it only if a good part of it lies in such segments.
        let pins = |(bytes, run): &&(usize, &R)| {
            let pinned = run.places().filter(|place| is_wasteful(place.segment()));
            pinned.map(Place::len).sum::<usize>() * 4 >= *bytes
        };
        let chosen = similar.or_else(|| by_size.iter().find(pins).map(std::slice::from_ref))?;
        Some(chosen.iter().map(|(_, run)| (*run).clone()).collect())
    }
}
