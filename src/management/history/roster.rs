//! Keeps series for a bounded number of subjects: those that are looked at, and then the busiest.

use std::hash::Hash;

use foldhash::HashMap;

use super::series::{RATES, Reading, Series};
use crate::clock::Millis;

/// A full series takes 15 KB.
const CAPACITY: usize = 250;
/// What is left of a score after one reading. It halves in about ten minutes.
const DECAY: f32 = 0.994;
/// A newcomer must be this much busier than the subject that it replaces, so that equals do not
/// take turns and lose their past.
const MARGIN: f32 = 2.0;
/// The score of a subject that was just looked at. It outranks any traffic for a few hours.
const WATCHED: f32 = 1e12;

pub struct Roster<K>(HashMap<K, Kept>);

#[derive(Default)]
struct Kept {
    series: Series,
    /// The recent peak of its traffic.
    score: f32,
}

impl<K> Default for Roster<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Clone + Eq + Hash> Roster<K> {
    pub fn get(&self, subject: &K) -> Option<&Series> {
        self.0.get(subject).map(|kept| &kept.series)
    }

    pub fn watch(&mut self, subject: K) -> &Series {
        if !self.0.contains_key(&subject) && self.0.len() >= CAPACITY {
            self.drop_lowest_below(f32::INFINITY);
        }
        let kept = self.0.entry(subject).or_default();
        kept.score = WATCHED;
        &kept.series
    }

    /// Adds a reading to each series, after admitting those of `active` that earn a place.
    pub fn record(
        &mut self,
        now: Millis,
        active: impl Iterator<Item = K>,
        read: impl Fn(&K) -> Reading,
    ) {
        let mut newcomers: Vec<_> = active
            .filter(|subject| !self.0.contains_key(subject))
            .map(|subject| (traffic(&read(&subject)), subject))
            .filter(|(traffic, _)| *traffic > 0.0)
            .collect();
        newcomers.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        for (score, subject) in newcomers {
            if self.0.len() >= CAPACITY && !self.drop_lowest_below(score / MARGIN) {
                break;
            }
            let series = Series::default();
            self.0.insert(subject, Kept { series, score });
        }
        self.0.retain(|subject, kept| {
            let reading = read(subject);
            kept.series.add(now, reading);
            kept.score = (kept.score * DECAY).max(traffic(&reading));
            kept.score > 1.0 || !kept.series.is_blank()
        });
    }

    fn drop_lowest_below(&mut self, limit: f32) -> bool {
        let below = self.0.iter().filter(|(_, kept)| kept.score < limit);
        let lowest = below.min_by(|a, b| a.1.score.total_cmp(&b.1.score));
        let lowest = lowest.map(|(subject, _)| subject.clone());
        lowest.is_some_and(|subject| self.0.remove(&subject).is_some())
    }
}

fn traffic(reading: &Reading) -> f32 {
    reading[..RATES].iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_busy_as_its_number(subject: &usize) -> Reading {
        [*subject as f32, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    }

    #[test]
    fn the_busiest_and_the_watched_are_kept_and_the_idle_never() {
        let mut roster = Roster::default();
        roster.record(0, 0..10, as_busy_as_its_number);
        assert!(roster.get(&0).is_none() && roster.get(&1).is_some());
        roster.watch(1);
        roster.record(5000, 0..100_000, as_busy_as_its_number);
        assert_eq!(roster.0.len(), CAPACITY);
        assert!(roster.get(&1).is_some() && roster.get(&99_999).is_some());
        assert!(roster.get(&2).is_none());
    }

    #[test]
    fn equals_do_not_take_turns() {
        let mut roster = Roster::default();
        let equally_busy = |_: &usize| as_busy_as_its_number(&5);
        roster.record(0, 0..CAPACITY, equally_busy);
        roster.record(5000, 0..2 * CAPACITY, equally_busy);
        assert!((0..CAPACITY).all(|subject| roster.get(&subject).is_some()));
    }
}
