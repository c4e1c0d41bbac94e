//! Rates: a live count, less what it was five to ten seconds ago.
//!
//! A sample holds only what has ever counted something, and none is taken while nothing happens.
//! In a cluster it is of this node's clients, and of the queues that it leads.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::Api;
use crate::broker::{Node, Totals};
use crate::catalog::Id;
use crate::clock::Millis;
use crate::stats::{Count, Counts};

const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sample {
    taken: Millis,
    /// Of queues, exchanges and channels.
    pub counts: HashMap<Id, Counts>,
    /// Of queues: all their messages, the ready and the unacknowledged.
    pub depths: HashMap<Id, [u64; 3]>,
    /// Their sums, without streams, as what those retain is no backlog.
    pub vhost_depths: HashMap<Box<str>, [u64; 3]>,
    /// Of queues: how many dead letters the storm brake has held back.
    pub braked: HashMap<Id, u64>,
    /// Those that may have counted something since the sample before.
    pub active_queues: Vec<Id>,
    /// Of connections: bytes received and sent.
    pub bytes: HashMap<Id, [u64; 2]>,
    pub vhosts: HashMap<Box<str>, Totals>,
    pub default_exchanges: HashMap<Box<str>, Counts>,
    pub churn: [u64; 7],
}

/// The older and the newer sample, each with the last time at which its counts still held.
pub struct Rates(Mutex<[(Arc<Sample>, Millis); 2]>);

/// What rates are measured from.
pub struct Baseline {
    pub sample: Arc<Sample>,
    pub now: Millis,
    since: Millis,
}

/// A change per second.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Rate {
    rate: f64,
}

/// A number with its change per second, in thousandths. Those of several nodes can be added.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measure {
    pub value: u64,
    rate: i64,
}

/// The same for counts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counted {
    pub counts: Counts,
    pub rates: Counts,
}

impl Rates {
    pub fn new(now: Millis) -> Self {
        let empty = Arc::new(Sample {
            taken: now,
            ..Sample::default()
        });
        Self(Mutex::new([(empty.clone(), now), (empty, now)]))
    }

    pub fn baseline(&self, now: Millis) -> Baseline {
        let (sample, since) = self.0.lock()[0].clone();
        Baseline { sample, now, since }
    }
}

pub(super) async fn keep_sampling(api: Arc<Api>) {
    let mut is_first = true;
    loop {
        let (node, mut sample) = (api.node.clone(), api.rates.0.lock()[1].0.clone());
        let now = node.clock.now();
        if node.take_stirred() || sample.misses_remote_traffic(&node) {
            let taking = tokio::task::spawn_blocking(move || Sample::take(&node, now));
            sample = taking.await.map_or(sample, Arc::new);
        }
        {
            let mut samples = api.rates.0.lock();
            // What a restart recovered did not arrive in its first seconds.
            samples[0] = if is_first {
                (sample.clone(), now)
            } else {
                samples[1].clone()
            };
            samples[1] = (sample, now);
        }
        let [(before, _), (after, _)] = api.rates.0.lock().clone();
        api.history.lock().record(&before, &after, now);
        drop((before, after));
        is_first = false;
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Sample {
    /// Deliveries from queues that are led elsewhere stir nothing here.
    fn misses_remote_traffic(&self, node: &Node) -> bool {
        node.shards.is_some() && {
            let mut sampled = Counts::default();
            self.vhosts
                .values()
                .for_each(|totals| sampled += &totals.traffic.counts);
            sampled != node.clients.totals().traffic.counts
        }
    }

    fn take(node: &Node, now: Millis) -> Self {
        let vhosts = node.clients.totals_by_vhost();
        let mut sample = Self {
            taken: now,
            churn: churn(node, &vhosts),
            vhosts,
            ..Self::default()
        };
        let mut keep = |id, counts| {
            if counts != Counts::default() {
                sample.counts.insert(id, counts);
            }
        };
        for vhost in node.vhosts() {
            let mut sums = [0; 3];
            for queue in vhost.queues().iter().filter(|queue| queue.is_led_here()) {
                let stats = queue.stats(now);
                if !queue.is_stream() {
                    sums = std::array::from_fn(|index| sums[index] + stats.depths()[index]);
                }
                if stats.fates.braked > 0 {
                    sample.braked.insert(queue.id, stats.fates.braked);
                }
                if now < stats.last_active + 2 * INTERVAL.as_millis() as Millis {
                    sample.active_queues.push(queue.id);
                }
                keep(queue.id, stats.counts);
                if stats.messages() > 0 {
                    sample.depths.insert(queue.id, stats.depths());
                }
            }
            sample.vhost_depths.insert(vhost.name.clone(), sums);
            vhost
                .exchanges()
                .iter()
                .for_each(|exchange| keep(exchange.id, exchange.meter.counts()));
            sample
                .default_exchanges
                .insert(vhost.name.clone(), vhost.default_meter.counts());
        }
        for client in node.clients.list() {
            client
                .channels()
                .iter()
                .for_each(|channel| keep(channel.id, channel.traffic.read().counts));
            sample.bytes.insert(
                client.id,
                [client.received_bytes.get(), client.sent_bytes.get()],
            );
        }
        sample
    }
}

pub const CHURN_NAMES: [&str; 7] = [
    "connection_created",
    "connection_closed",
    "channel_created",
    "channel_closed",
    "queue_declared",
    "queue_created",
    "queue_deleted",
];

/// In the order of [`CHURN_NAMES`].
pub fn churn(node: &Node, vhosts: &HashMap<Box<str>, Totals>) -> [u64; 7] {
    let mut all = Totals::default();
    vhosts.values().for_each(|totals| all += totals);
    [
        all.connections_opened,
        all.connections_opened - all.connections,
        all.channels_opened,
        all.channels_opened - all.channels,
        node.churn.declared.load(Ordering::Relaxed),
        node.churn.created.load(Ordering::Relaxed),
        node.churn.deleted.load(Ordering::Relaxed),
    ]
}

impl Baseline {
    /// For what can change without causing a sample, such as the bytes of heartbeats.
    pub fn slow(&self, before: u64, now: u64) -> Measure {
        Measure::over(self.now.saturating_sub(self.sample.taken), before, now)
    }

    fn measure(&self, before: u64, now: u64) -> Measure {
        Measure::over(self.now.saturating_sub(self.since), before, now)
    }

    pub fn counts_of(&self, id: Id) -> Counts {
        self.sample.counts.get(&id).copied().unwrap_or_default()
    }

    pub fn counted(&self, before: Counts, counts: Counts) -> Counted {
        let rate = |now, before: u64| self.measure(before.min(now), now).rate as u64;
        Counted {
            counts,
            rates: counts.map_with(&before, rate),
        }
    }

    /// Of one queue.
    pub fn depths(&self, id: Id, now: [u64; 3]) -> [Measure; 3] {
        let before = self.sample.depths.get(&id).copied().unwrap_or_default();
        std::array::from_fn(|index| self.measure(before[index], now[index]))
    }
}

impl Measure {
    fn over(elapsed: Millis, before: u64, value: u64) -> Self {
        let rate = (value as f64 - before as f64) * 1e6 / elapsed.max(1000) as f64;
        Self {
            value,
            rate: rate.round() as i64,
        }
    }

    pub fn rate(self) -> Rate {
        Rate::of(self.rate)
    }
}

pub fn add_each<const N: usize>(sums: &mut [Measure; N], others: [Measure; N]) {
    for (sum, other) in sums.iter_mut().zip(others) {
        sum.value += other.value;
        sum.rate += other.rate;
    }
}

impl Counted {
    pub fn named(self, names: &'static [Counter]) -> MessageStats {
        MessageStats {
            names,
            counted: self,
        }
    }
}

impl AddAssign for Counted {
    fn add_assign(&mut self, other: Self) {
        self.counts += &other.counts;
        self.rates += &other.rates;
    }
}

impl Rate {
    fn of(thousandths: i64) -> Self {
        Self {
            rate: (thousandths as f64 / 100.0).round() / 10.0,
        }
    }
}

/// The names of a counter and of its rate, and what it sums.
pub struct Counter(&'static str, &'static str, &'static [Count]);

macro_rules! counters {
    ($($name:literal: $($count:ident)+,)*) => {
        &[$(Counter($name, concat!($name, "_details"), &[$(Count::$count),*]),)*]
    };
}

pub const EXCHANGE_COUNTERS: &[Counter] = counters! {
    "publish_in": Publish,
    "publish_out": Route,
};

/// Also those of a virtual host and of the whole broker.
pub const CHANNEL_COUNTERS: &[Counter] = counters! {
    "confirm": Confirm,
    "return_unroutable": ReturnUnroutable,
    "drop_unroutable": DropUnroutable,
    "publish": Publish,
    "deliver": Deliver,
    "deliver_no_ack": DeliverNoAck,
    "get": Get,
    "get_no_ack": GetNoAck,
    "get_empty": GetEmpty,
    "deliver_get": Deliver DeliverNoAck Get GetNoAck,
    "redeliver": Redeliver,
    "ack": Ack,
    "requeue": Requeue,
    "reject": Reject,
};

/// All but what only a publisher sees.
pub const QUEUE_COUNTERS: &[Counter] = CHANNEL_COUNTERS.split_at(3).1;

/// Counters such as `publish`, each with its rate in `publish_details`.
#[derive(JsonSchema)]
#[schemars(with = "serde_json::Map<String, serde_json::Value>")]
pub struct MessageStats {
    names: &'static [Counter],
    counted: Counted,
}

impl MessageStats {
    pub fn is_blank(&self) -> bool {
        self.counted.counts == Counts::default()
    }
}

impl Serialize for MessageStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for Counter(name, details, parts) in self.names {
            let sum = |counts: &Counts| parts.iter().map(|part| counts[*part]).sum::<u64>();
            map.serialize_entry(name, &sum(&self.counted.counts))?;
            map.serialize_entry(details, &Rate::of(sum(&self.counted.rates) as i64))?;
        }
        map.end()
    }
}

/// How many messages one queue holds, or many do.
#[derive(Serialize, JsonSchema)]
pub struct Depths {
    messages: u64,
    messages_details: Rate,
    messages_ready: u64,
    messages_ready_details: Rate,
    messages_unacknowledged: u64,
    messages_unacknowledged_details: Rate,
}

impl From<[Measure; 3]> for Depths {
    fn from([all, ready, unacked]: [Measure; 3]) -> Self {
        Self {
            messages: all.value,
            messages_details: all.rate(),
            messages_ready: ready.value,
            messages_ready_details: ready.rate(),
            messages_unacknowledged: unacked.value,
            messages_unacknowledged_details: unacked.rate(),
        }
    }
}
