//! One subject's rates and depths over time, at three resolutions.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::clock::Millis;

pub const RATES: usize = 4;
/// Published, delivered, acked and rejected a second, then ready, unacknowledged and delayed.
pub type Reading = [f32; RATES + 3];

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Range {
    /// The last ten.
    Minutes,
    #[default]
    Hour,
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    pub fn step_ms(self) -> Millis {
        [5_000, 30_000, 600_000][self as usize]
    }

    pub fn steps(self) -> u64 {
        [120, 120, 144][self as usize]
    }

    /// Counted from the epoch.
    pub fn step_at(self, time: Millis) -> u64 {
        time / self.step_ms()
    }
}

#[derive(Default)]
pub struct Series([Track; Range::ALL.len()]);

/// A point holds until the next one, so what does not change takes no room.
#[derive(Default)]
struct Track {
    points: VecDeque<(u64, Reading)>,
    /// The step of the latest reading, and how many readings it has had.
    open: (u64, f32),
}

impl Series {
    pub fn add(&mut self, now: Millis, reading: Reading) {
        for (track, range) in self.0.iter_mut().zip(Range::ALL) {
            track.add(range, range.step_at(now), reading);
        }
    }

    /// Nothing for a step before the first reading.
    pub fn at(&self, range: Range, step: u64) -> Option<Reading> {
        let points = &self.0[range as usize].points;
        let after = points.partition_point(|(start, _)| *start <= step);
        Some(points[after.checked_sub(1)?].1)
    }

    /// Whether it has had nothing but zeros for a day.
    pub fn is_blank(&self) -> bool {
        let mut points = self.0.iter().flat_map(|track| &track.points);
        points.all(|(_, reading)| *reading == Reading::default())
    }
}

impl Track {
    /// A step has the mean of its rates, and the last of its depths.
    fn add(&mut self, range: Range, step: u64, mut reading: Reading) {
        let earlier = if self.open.0 == step {
            self.open.1
        } else {
            0.0
        };
        self.open = (step, earlier + 1.0);
        if let Some(&(start, last)) = self.points.back() {
            for (rate, mean) in reading.iter_mut().zip(last).take(RATES) {
                *rate = (mean * earlier + *rate) / (earlier + 1.0);
            }
            if start == step {
                self.points.pop_back();
            }
        }
        let oldest = (step + 1).saturating_sub(range.steps());
        while (self.points.get(1)).is_some_and(|(start, _)| *start <= oldest) {
            self.points.pop_front();
        }
        if self.points.back().is_none_or(|(_, last)| *last != reading) {
            self.points.reserve_exact(1);
            self.points.push_back((step, reading));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: Millis = 24 * 60 * 60 * 1000;

    fn reading(rate: f32, ready: f32) -> Reading {
        [rate, 0.0, 0.0, 0.0, ready, 0.0, 0.0]
    }

    fn points(series: &Series) -> usize {
        series.0.iter().map(|track| track.points.capacity()).sum()
    }

    #[test]
    fn a_step_has_the_mean_rate_and_the_last_depth() {
        let mut series = Series::default();
        for (second, rate) in [(30, 60.0), (35, 0.0), (40, 30.0)] {
            series.add(second * 1000, reading(rate, second as f32));
        }
        assert_eq!(series.at(Range::Hour, 0), None);
        assert_eq!(series.at(Range::Hour, 1), Some(reading(30.0, 40.0)));
        assert_eq!(series.at(Range::Minutes, 7), Some(reading(0.0, 35.0)));
    }

    #[test]
    fn memory_is_bounded_and_a_quiet_day_leaves_nothing() {
        let mut series = Series::default();
        for now in (0..3 * DAY_MS).step_by(5000) {
            series.add(now, reading(1.0, now as f32));
        }
        assert!(points(&series) <= 120 + 120 + 144);
        assert!(series.at(Range::Day, 2 * 144).is_some());
        assert_eq!(series.at(Range::Day, 2 * 144 - 1), None);
        for now in (3 * DAY_MS..4 * DAY_MS).step_by(5000) {
            assert!(!series.is_blank() || now >= 4 * DAY_MS - 600_000);
            series.add(now, Reading::default());
        }
        assert!(series.is_blank());
    }

    #[test]
    fn what_does_not_change_takes_one_point() {
        let mut series = Series::default();
        for now in (0..DAY_MS).step_by(5000) {
            series.add(now, reading(0.0, 7.0));
        }
        assert_eq!(points(&series), 3);
    }
}
