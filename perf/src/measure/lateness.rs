//! How late delayed messages are, apart from the time that their publisher waited.
//!
//! A delay starts when the broker reads the message, which a client cannot see: it lies between the
//! send and the confirm. Counting from the send never flatters the broker, and is tightest for the
//! messages that were confirmed soonest. Their delays are as random as the others'.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::report::Latency;

/// A delayed message that has come.
pub struct Delayed {
    pub sequence: u64,
    pub sent: Duration,
    /// Counted from the send.
    pub late: Duration,
}

#[derive(Serialize)]
pub struct Lateness {
    /// From send to confirm.
    pub confirm_us: Latency,
    /// Of the half that was confirmed soonest.
    pub prompt_latency_us: Latency,
}

impl Lateness {
    pub fn of(messages: &[Delayed], confirmed_at: impl Fn(u64) -> Duration) -> Option<Self> {
        let wait = |message: &Delayed| confirmed_at(message.sequence).saturating_sub(message.sent);
        let mut times = Vec::from_iter(messages.iter().map(|each| (wait(each), each.late)));
        // By the wait alone, so that a tie does not favour the punctual.
        times.sort_by_key(|(wait, _)| *wait);
        let prompt = &times[..times.len().div_ceil(2)];
        Some(Self {
            confirm_us: quantiles(times.iter().map(|(wait, _)| *wait))?,
            prompt_latency_us: quantiles(prompt.iter().map(|(_, late)| *late))?,
        })
    }
}

fn quantiles(times: impl Iterator<Item = Duration>) -> Option<Latency> {
    let mut nanos = Histogram::new(3).expect("three digits are allowed");
    times.for_each(|time| nanos += time.as_nanos() as u64);
    Latency::of(&nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prompt_half_is_chosen_by_its_confirms_and_not_by_its_lateness() {
        let micros = Duration::from_micros;
        let (waits, lates) = ([900, 10, 800, 20], [950, 700, 1, 30]);
        let messages = Vec::from_iter((0..).zip(lates).map(|(sequence, late)| Delayed {
            sequence,
            sent: micros(5000),
            late: micros(late),
        }));
        let confirmed_at = |sequence| micros(5000 + waits[sequence as usize]);
        let lateness = Lateness::of(&messages, confirmed_at).unwrap();
        assert_eq!(
            [lateness.confirm_us, lateness.prompt_latency_us].map(|it| it.to_string()),
            [
                "p50 20, p99 900, p99.9 900, max 900 µs",
                "p50 30, p99 700, p99.9 700, max 700 µs"
            ]
        );
    }
}
