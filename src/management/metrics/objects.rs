//! The metrics of queues and exchanges.

use std::sync::Arc;

use super::text::{Text, Unit, push_labels};
use crate::broker::Vhost;
use crate::clock::Millis;
use crate::queue::{GroupStats, QueueStats};
use crate::stats::{Count, Counts};

/// How many samples go into one piece of a response.
const SAMPLES_PER_CHUNK: usize = 4096;

pub struct Family<T> {
    name: &'static str,
    /// The values of `family=` that choose it, under `/metrics/detailed`.
    groups: &'static [&'static str],
    /// Nothing where it does not apply to the object.
    value: fn(&T) -> Option<u64>,
    help: &'static str,
}

macro_rules! families {
    ($($name:literal, $groups:expr, |$stats:ident| $value:expr, $help:literal;)*) => {
        &[$(Family { name: $name, groups: $groups, value: |$stats| $value.into(), help: $help }),*]
    };
}

const COARSE: &[&str] = &["queue_coarse_metrics"];
const FINE: &[&str] = &["queue_metrics"];
const DELIVERY: &[&str] = &["queue_delivery_metrics"];
const EXCHANGE: &[&str] = &["exchange_metrics"];

static QUEUES: &[Family<QueueStats>] = families! {
    "rabbitmq_queue_messages_ready", COARSE, |queue| queue.ready, "Messages ready to be delivered";
    "rabbitmq_queue_messages_unacked", COARSE, |queue| queue.unacked, "Messages delivered and not yet acknowledged";
    "rabbitmq_queue_messages", COARSE, |queue| queue.messages(), "Ready, unacknowledged and delayed messages";
    "leveret_queue_messages_delayed", COARSE, |queue| queue.delayed, "Messages that wait for a retry or the storm brake";
    "leveret_queue_messages_parked", COARSE, |queue| queue.parked, "Messages that were set aside as undeliverable";
    "leveret_queue_head_message_age_seconds", COARSE, |queue| queue.head_age_ms.unwrap_or(0), "How long the oldest ready message has waited";
    "rabbitmq_queue_consumers", &["queue_consumer_count", "queue_metrics"], |queue| queue.consumers, "Consumers of the queue";
    "rabbitmq_queue_messages_ready_bytes", FINE, |queue| queue.ready_bytes, "Bytes in the bodies of ready messages";
    "rabbitmq_queue_messages_unacked_bytes", FINE, |queue| queue.unacked_bytes, "Bytes in the bodies of unacknowledged messages";
    "rabbitmq_queue_messages_bytes", FINE, |queue| queue.ready_bytes + queue.unacked_bytes, "Bytes in the bodies of ready and unacknowledged messages";
    "rabbitmq_queue_process_memory_bytes", FINE, |queue| queue.memory_bytes, "Memory that the queue holds";
    "rabbitmq_queue_messages_published_total", &["queue_exchange_metrics", "channel_queue_exchange_metrics"], |queue| queue.counts[Count::Publish], "Messages published to the queue";
    "rabbitmq_queue_messages_delivered_ack_total", DELIVERY, |queue| queue.counts[Count::Deliver], "Deliveries to consumers that acknowledge";
    "rabbitmq_queue_messages_delivered_total", DELIVERY, |queue| queue.counts[Count::DeliverNoAck], "Deliveries to consumers that do not acknowledge";
    "rabbitmq_queue_get_ack_total", DELIVERY, |queue| queue.counts[Count::Get], "Messages fetched with basic.get, to be acknowledged";
    "rabbitmq_queue_get_total", DELIVERY, |queue| queue.counts[Count::GetNoAck], "Messages fetched with basic.get, not to be acknowledged";
    "rabbitmq_queue_messages_redelivered_total", DELIVERY, |queue| queue.counts[Count::Redeliver], "Deliveries that were not the first";
    "rabbitmq_queue_messages_acked_total", DELIVERY, |queue| queue.counts[Count::Ack], "Deliveries acknowledged";
    "leveret_queue_messages_requeued_total", DELIVERY, |queue| queue.counts[Count::Requeue], "Deliveries given back to the queue";
    "leveret_queue_messages_rejected_total", DELIVERY, |queue| queue.counts[Count::Reject], "Deliveries rejected without a requeue";
    "leveret_queue_unacked_seconds_total", DELIVERY, |queue| queue.unacked_ms, "Time that all deliveries together have spent unacknowledged";
    "leveret_queue_messages_braked_total", DELIVERY, |queue| queue.fates.braked, "Looping dead letters that the storm brake made wait";
    "leveret_queue_messages_cycle_dropped_total", DELIVERY, |queue| queue.fates.cycles_cut, "Dead letters dropped because they would have gone round for ever";
    "leveret_queue_messages_parked_dropped_total", DELIVERY, |queue| queue.fates.parked_dropped, "Messages dropped from the parking area, or instead of being parked";
    "leveret_queue_messages_duplicate_total", DELIVERY, |queue| queue.fates.repeats, "Messages dropped or refused as duplicates";
};

const GROUP: &[&str] = &["stream_group_metrics"];

static STREAM_GROUPS: &[Family<GroupStats>] = families! {
    "leveret_stream_group_lag", GROUP, |group| group.lag, "Messages from a consumer group's offset on";
    "leveret_stream_group_consumers", GROUP, |group| group.consumers, "A group's consumers of the stream, active or standing by";
    "leveret_stream_group_missed_total", GROUP, |group| group.missed, "Messages that retention removed before the group got them";
};

pub struct ExchangeStats {
    counts: Counts,
    delayed_and_parked: Option<(u64, u64)>,
}

static EXCHANGES: &[Family<ExchangeStats>] = families! {
    "rabbitmq_exchange_messages_published_total", EXCHANGE, |exchange| exchange.counts[Count::Publish], "Messages published to the exchange";
    "leveret_exchange_messages_delayed", EXCHANGE, |exchange| exchange.delayed_and_parked.map(|(delayed, _)| delayed), "Messages that wait in a delayed exchange";
    "leveret_exchange_messages_parked", EXCHANGE, |exchange| exchange.delayed_and_parked.map(|(_, parked)| parked), "Delayed messages that no queue took when they were due";
};

/// Shows each queue and exchange to a function, with its virtual host's name and its own.
fn survey(
    vhosts: &[Arc<Vhost>],
    now: Millis,
    mut see_queue: impl FnMut(&str, &str, QueueStats),
    mut see_group: impl FnMut(&str, &str, GroupStats),
    mut see_exchange: impl FnMut(&str, &str, ExchangeStats),
) {
    for vhost in vhosts {
        for queue in vhost.queues().iter().filter(|queue| queue.is_led_here()) {
            see_queue(&vhost.name, queue.name(), queue.stats(now));
            for group in queue.stream_stats().into_iter().flat_map(|it| it.groups) {
                see_group(&vhost.name, queue.name(), group);
            }
        }
        let counts = vhost.default_meter.counts();
        see_exchange(
            &vhost.name,
            "",
            ExchangeStats {
                counts,
                delayed_and_parked: None,
            },
        );
        for exchange in vhost.exchanges() {
            let store = exchange.delayed().filter(|store| store.is_led_here());
            let held = store.map(|store| store.stats(now));
            let stats = ExchangeStats {
                counts: exchange.meter.counts(),
                delayed_and_parked: held.map(|it| (it.delayed, it.parked)),
            };
            see_exchange(&vhost.name, &exchange.definition.name, stats);
        }
    }
}

/// Writes each gauge over all objects. A sum of counters would fall with every deleted queue.
pub fn aggregate(vhosts: &[Arc<Vhost>], now: Millis, text: &mut Text) {
    let (mut queues, mut exchanges) = (Totals::new(QUEUES), Totals::new(EXCHANGES));
    let mut stream_groups = Totals::new(STREAM_GROUPS);
    survey(
        vhosts,
        now,
        |_, _, stats| queues.add(&stats),
        |_, _, stats| stream_groups.add(&stats),
        |_, _, stats| exchanges.add(&stats),
    );
    queues.write(text);
    stream_groups.write(text);
    exchanges.write(text);
}

struct Totals<T: 'static>(Vec<(&'static Family<T>, Unit, u64)>);

impl<T> Totals<T> {
    fn new(families: &'static [Family<T>]) -> Self {
        let gauges = families
            .iter()
            .filter(|family| !family.name.ends_with("_total"));
        Self(
            gauges
                .map(|family| (family, Unit::of(family.name), 0))
                .collect(),
        )
    }

    fn add(&mut self, stats: &T) {
        for (family, unit, total) in &mut self.0 {
            let value = (family.value)(stats).unwrap_or(0);
            *total = match unit {
                Unit::Whole => *total + value,
                Unit::Milliseconds => value.max(*total),
            };
        }
    }

    fn write(self, text: &mut Text) {
        for (family, _, total) in self.0 {
            text.single(family.name, "", total, family.help);
        }
    }
}

/// Reads every object's numbers now, and gives their text piece by piece as it is asked for.
/// With `groups`, only those families are written, under the names of `/metrics/detailed`.
pub fn per_object(
    vhosts: &[Arc<Vhost>],
    now: Millis,
    groups: Option<&[String]>,
) -> impl Iterator<Item = String> + use<> {
    let (mut queues, mut exchanges) = (
        Snapshot::new(QUEUES, groups),
        Snapshot::new(EXCHANGES, groups),
    );
    let mut stream_groups = Snapshot::new(STREAM_GROUPS, groups);
    survey(
        vhosts,
        now,
        |vhost, name, stats| queues.add(&[("vhost", vhost), ("queue", name)], stats),
        |vhost, name, stats| {
            let group = stats.name.clone();
            stream_groups.add(
                &[("vhost", vhost), ("queue", name), ("group", &group)],
                stats,
            )
        },
        |vhost, name, stats| exchanges.add(&[("vhost", vhost), ("exchange", name)], stats),
    );
    queues.chain(stream_groups).chain(exchanges)
}

struct Snapshot<T: 'static> {
    /// Those still to be written, last first, each with its name.
    families: Vec<(String, &'static Family<T>)>,
    /// All objects' labels, one after the other.
    labels: String,
    objects: Vec<(std::ops::Range<usize>, T)>,
    /// How many of them the current family has covered.
    written: usize,
}

impl<T> Snapshot<T> {
    fn new(families: &'static [Family<T>], groups: Option<&[String]>) -> Self {
        let named = |family: &'static Family<T>| match groups {
            None => Some((family.name.into(), family)),
            Some(groups) => {
                let is_chosen = groups
                    .iter()
                    .any(|group| family.groups.contains(&group.as_str()));
                is_chosen.then(|| (family.name.replacen('_', "_detailed_", 1), family))
            }
        };
        Self {
            families: families.iter().rev().filter_map(named).collect(),
            labels: String::new(),
            objects: Vec::new(),
            written: 0,
        }
    }

    fn add(&mut self, labels: &[(&str, &str)], stats: T) {
        let start = self.labels.len();
        push_labels(&mut self.labels, labels);
        self.objects.push((start..self.labels.len(), stats));
    }
}

impl<T> Iterator for Snapshot<T> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let (name, family) = self.families.last()?;
        let rest = &self.objects[self.written..];
        let chunk = &rest[..rest.len().min(SAMPLES_PER_CHUNK)];
        let mut text = Text(String::with_capacity(chunk.len() * 128));
        if self.written == 0 {
            text.family(name, family.help);
        }
        let unit = Unit::of(name);
        for (labels, stats) in chunk {
            if let Some(value) = (family.value)(stats) {
                text.sample(name, &self.labels[labels.clone()], value, unit);
            }
        }
        self.written += chunk.len();
        if self.written == self.objects.len() {
            self.written = 0;
            self.families.pop();
        }
        Some(text.0)
    }
}
