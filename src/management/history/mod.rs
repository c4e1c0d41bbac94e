//! Rates and depths over the last day, in memory. They come from the samples that rates use.

mod roster;
mod series;

use self::roster::Roster;
pub use self::series::{RATES, Range, Reading, Series};
use super::rates::Sample;
use crate::catalog::Id;
use crate::clock::Millis;
use crate::stats::{Count, Counts};

#[derive(Default)]
pub struct History {
    pub node: Series,
    pub vhosts: Roster<Box<str>>,
    pub queues: Roster<Id>,
    /// The time of the latest reading.
    pub latest: Millis,
}

impl History {
    pub fn record(&mut self, before: &Sample, after: &Sample, now: Millis) {
        let seconds = now.saturating_sub(self.latest).max(1) as f32 / 1000.0;
        let of_vhost = |name: &str| {
            let totals = [before, after].map(|sample| sample.vhosts.get(name));
            let counts = totals.map(|totals| totals.map(|totals| &totals.traffic.counts));
            reading(counts, after.vhost_depths.get(name), seconds)
        };
        let of_queue = |id: &Id| {
            let counts = [before, after].map(|sample| sample.counts.get(id));
            reading(counts, after.depths.get(id), seconds)
        };
        let vhosts = || after.vhost_depths.keys();
        let total = vhosts().map(|name| of_vhost(name)).reduce(sum);
        self.node.add(now, total.unwrap_or_default());
        (self.vhosts).record(now, vhosts().cloned(), |name| of_vhost(name));
        (self.queues).record(now, after.active_queues.iter().copied(), of_queue);
        self.latest = now;
    }
}

pub fn sum(a: Reading, b: Reading) -> Reading {
    std::array::from_fn(|index| a[index] + b[index])
}

fn reading(counts: [Option<&Counts>; 2], depths: Option<&[u64; 3]>, seconds: f32) -> Reading {
    use Count::*;
    let [before, after] = counts.map(|counts| counts.copied().unwrap_or_default());
    let counted = after.map_with(&before, u64::saturating_sub);
    let rate = |parts: &[Count]| parts.iter().map(|it| counted[*it]).sum::<u64>() as f32 / seconds;
    let [all, ready, unacked] = depths.copied().unwrap_or_default();
    [
        rate(&[Publish]),
        rate(&[Deliver, DeliverNoAck, Get, GetNoAck]),
        rate(&[Ack]),
        rate(&[Reject]),
        ready as f32,
        unacked as f32,
        (all - ready - unacked) as f32,
    ]
}
