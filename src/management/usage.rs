//! Totals over virtual hosts. Each node gives those of its own clients and of the queues that it
//! leads, and they add up.

use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Api;
use super::members::Question;
use super::rates::{Baseline, Counted, Measure, add_each, churn};
use crate::broker::{Totals, Vhost};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub traffic: Counted,
    pub depths: [Measure; 3],
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        add_each(&mut self.depths, other.depths);
        self.connections += other.connections;
        self.channels += other.channels;
        self.consumers += other.consumers;
    }
}

struct Meter<'a> {
    api: &'a Api,
    baseline: Baseline,
    totals: HashMap<Box<str>, Totals>,
}

impl<'a> Meter<'a> {
    fn new(api: &'a Api) -> Self {
        Self {
            api,
            baseline: api.baseline(),
            totals: api.node.clients.totals_by_vhost(),
        }
    }

    /// Without names, it is that of all, with those that have been deleted.
    fn usage(&self, names: Option<&[Box<str>]>) -> Usage {
        let (node, baseline) = (&self.api.node, &self.baseline);
        let [before, now] = [&baseline.sample.vhosts, &self.totals].map(|by_vhost| {
            let mut sum = Totals::default();
            match names {
                None => by_vhost.values().for_each(|totals| sum += totals),
                Some(names) => (names.iter().filter_map(|name| by_vhost.get(name)))
                    .for_each(|totals| sum += totals),
            }
            sum
        });
        let vhosts: Vec<Arc<Vhost>> = match names {
            None => node.vhosts(),
            Some(names) => names.iter().filter_map(|name| node.vhost(name)).collect(),
        };
        let mut depths = [Measure::default(); 3];
        for queue in vhosts.iter().flat_map(|vhost| vhost.queues()) {
            if queue.is_led_here() {
                let own = queue.stats(baseline.now).depths();
                add_each(&mut depths, baseline.depths(queue.id, own));
            }
        }
        Usage {
            traffic: baseline.counted(before.traffic.counts, now.traffic.counts),
            depths,
            connections: now.connections,
            channels: now.channels,
            consumers: now.consumers,
        }
    }
}

/// Of these virtual hosts together, or of all. The churn is always that of all.
#[derive(Serialize, Deserialize)]
pub struct JointUsage(pub Option<Vec<Box<str>>>);

impl Question for JointUsage {
    const PATH: &str = "/usage/joint";
    type Answer = (Usage, [Measure; 7]);

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let meter = Meter::new(api);
        let (before, now) = (meter.baseline.sample.churn, churn(&api.node, &meter.totals));
        let churn = std::array::from_fn(|index| meter.baseline.slow(before[index], now[index]));
        (meter.usage(self.0.as_deref()), churn)
    }
}

#[derive(Serialize, Deserialize)]
pub struct UsageOfEach(pub Vec<Box<str>>);

impl Question for UsageOfEach {
    const PATH: &str = "/usage/each";
    type Answer = Vec<(Box<str>, Usage)>;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let meter = Meter::new(api);
        let of = |name: &[Box<str>]| (name[0].clone(), meter.usage(Some(name)));
        self.0.chunks(1).map(of).collect()
    }
}
