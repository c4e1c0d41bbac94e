//! A fixed schedule, on which a late turn does not delay those after it.

use std::time::Duration;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Pace {
    per_second: u128,
}

impl Pace {
    /// A rate of zero is no pace at all.
    pub fn new(per_second: u64) -> Option<Self> {
        (per_second > 0).then_some(Self {
            per_second: per_second.into(),
        })
    }

    /// When a turn, counted from zero, is due.
    pub fn due(self, turn: u64) -> Duration {
        Duration::from_nanos((u128::from(turn) * NANOS_PER_SECOND).div_ceil(self.per_second) as u64)
    }

    /// How many turns are due by this time.
    pub fn turns_due(self, elapsed: Duration) -> u64 {
        u64::try_from(elapsed.as_nanos() * self.per_second / NANOS_PER_SECOND + 1)
            .unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_becomes_due_at_its_time_and_no_sooner() {
        let pace = Pace::new(7).unwrap();
        assert_eq!(pace.due(14), Duration::from_secs(2));
        for turn in 1..100 {
            assert_eq!(pace.turns_due(pace.due(turn)), turn + 1);
            assert_eq!(
                pace.turns_due(pace.due(turn) - Duration::from_nanos(1)),
                turn
            );
        }
    }
}
