//! The history that a dead letter carries in its headers, as RabbitMQ 4.2 writes it.
//!
//! `x-death` has one entry for each pair of queue and reason, the most recent first. A repeat
//! raises the entry's count and moves it to the front, and changes nothing else in it.

mod origin;

use leveret_codec::{Array, ArrayBuf, Properties, Table, TableBuf, Value};

pub use self::origin::{Failure, without_history};

const X_DEATH: &str = "x-death";
const FIRST_DEATH: [&str; 3] = [
    "x-first-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
];
const LAST_DEATH: [&str; 3] = [
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
];
const COUNT: &str = "count";
const QUEUE: &str = "queue";
const REASON: &str = "reason";
const ROUTING_KEYS: &str = "routing-keys";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLen,
    DeliveryLimit,
}

impl DeathReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLen => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// One message leaving one queue as a dead letter.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: DeathReason,
    /// The exchange and key with which the message entered the queue.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub time_secs: u64,
    /// The message's death headers are this broker's own. A client's are replaced, not continued.
    pub trusted: bool,
}

/// Writes dead letters' properties. Keep one for many messages, as it reuses its buffers.
#[derive(Default)]
pub struct DeathRecorder {
    entry: TableBuf,
    headers: TableBuf,
}

impl DeathRecorder {
    /// Appends the dead letter's encoded properties to `out`. Its expiration moves into the
    /// history, so that it does not expire again in the next queue.
    pub fn record(&mut self, properties: &Properties, death: &Death, out: &mut Vec<u8>) {
        let earlier = history(properties, death.trusted);
        let is_repeat = |entry: &Table| {
            has(entry, REASON, death.reason.name()) && has(entry, QUEUE, death.queue)
        };
        match entries(earlier).find(is_repeat) {
            Some(entry) => self.count_again(entry),
            None => self.start_entry(properties, death),
        }
        let others = entries(earlier).filter(|entry| !is_repeat(entry));
        let deaths: ArrayBuf = std::iter::once(self.entry.as_table())
            .chain(others)
            .map(Value::Table)
            .collect();

        let summaries = if earlier.is_some() {
            &[LAST_DEATH][..]
        } else {
            &[FIRST_DEATH, LAST_DEATH]
        };
        let is_replaced = |name: &[u8]| {
            name == X_DEATH.as_bytes()
                || summaries
                    .as_flattened()
                    .iter()
                    .any(|own| own.as_bytes() == name)
        };
        self.headers.clear();
        for (name, value) in properties.headers.unwrap_or_default().iter() {
            if !is_replaced(name) {
                self.headers.insert(name, value);
            }
        }
        self.headers
            .insert(X_DEATH, Value::Array(deaths.as_array()));
        for [exchange, queue, reason] in summaries {
            self.headers.insert(exchange, Value::String(death.exchange));
            self.headers.insert(queue, death.queue.into());
            self.headers.insert(reason, death.reason.name().into());
        }
        Properties {
            headers: Some(self.headers.as_table()),
            expiration: None,
            ..*properties
        }
        .encode(out);
    }

    fn start_entry(&mut self, properties: &Properties, death: &Death) {
        let copies = cc_keys(properties, death.routing_key, death.trusted);
        let keys: ArrayBuf = std::iter::once(death.routing_key)
            .chain(copies)
            .map(Value::String)
            .collect();
        let entry = &mut self.entry;
        entry.clear();
        if let Some(expiration) = properties.expiration {
            entry.insert("original-expiration", Value::String(expiration));
        }
        entry.insert(COUNT, Value::I64(1));
        entry.insert(REASON, death.reason.name().into());
        entry.insert(QUEUE, death.queue.into());
        entry.insert("time", Value::Timestamp(death.time_secs));
        entry.insert("exchange", Value::String(death.exchange));
        entry.insert(ROUTING_KEYS, Value::Array(keys.as_array()));
    }

    fn count_again(&mut self, earlier: Table) {
        self.entry.clear();
        for (name, value) in earlier.iter() {
            let value = match value {
                Value::I64(count) if name == COUNT.as_bytes() => {
                    Value::I64(count.saturating_add(1))
                }
                _ => value,
            };
            self.entry.insert(name, value);
        }
    }
}

/// Whether a dead letter, already recorded, has died in `target_queue` with no rejection since.
/// Nothing would ever stop such a loop, so the message must not enter that queue.
pub fn is_cycle(properties: &Properties, target_queue: &str) -> bool {
    entries(history(properties, true))
        .take_while(|entry| !has(entry, REASON, DeathReason::Rejected.name()))
        .any(|entry| has(&entry, QUEUE, target_queue))
}

/// How often a message has been dead-lettered from a queue, for any reason.
pub fn deaths_in(properties: &Properties, trusted: bool, queue: &str) -> u64 {
    let own = entries(history(properties, trusted)).filter(|entry| has(entry, QUEUE, queue));
    own.filter_map(|entry| entry.get(COUNT)?.as_integer())
        .sum::<i64>() as u64
}

/// The keys in the `CC` header that still route a message which is about to die. The arguments
/// are as in [`Death`].
///
/// A dead-letter routing key replaces them for good, though the header stays. That shows in the
/// history as an entry with another routing key than the present one.
pub fn cc_keys<'a>(
    properties: &Properties<'a>,
    routing_key: &[u8],
    trusted: bool,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let has_this_key = |entry: Table| {
        let keys = array(entry, ROUTING_KEYS).unwrap_or_default();
        keys.iter().next() == Some(Value::String(routing_key))
    };
    let copies = properties.headers.and_then(|headers| array(headers, "CC"));
    let in_force = copies.filter(|_| entries(history(properties, trusted)).all(has_this_key));
    in_force
        .unwrap_or_default()
        .iter()
        .filter_map(|key| key.as_bytes())
}

fn history<'a>(properties: &Properties<'a>, trusted: bool) -> Option<Array<'a>> {
    array(properties.headers.filter(|_| trusted)?, X_DEATH)
}

fn entries(history: Option<Array<'_>>) -> impl Iterator<Item = Table<'_>> {
    history
        .unwrap_or_default()
        .iter()
        .filter_map(|entry| entry.as_table())
}

fn array<'a>(table: Table<'a>, name: &str) -> Option<Array<'a>> {
    table.get(name)?.as_array()
}

fn has(entry: &Table, field: &str, text: &str) -> bool {
    entry.get(field) == Some(text.into())
}

#[cfg(test)]
mod tests {
    use super::DeathReason::{Expired, MaxLen, Rejected};
    use super::*;

    /// Takes a message through deaths of (queue, reason, routing key), one a second from time 0.
    fn after(published: Properties, deaths: &[(&str, DeathReason, &str)]) -> Vec<u8> {
        let (mut recorder, mut encoded) = (DeathRecorder::default(), Vec::new());
        published.encode(&mut encoded);
        for (time_secs, &(queue, reason, key)) in (0..).zip(deaths) {
            let (routing_key, trusted) = (key.as_bytes(), time_secs > 0);
            let death = Death {
                queue,
                reason,
                exchange: b"x",
                routing_key,
                time_secs,
                trusted,
            };
            let before = std::mem::take(&mut encoded);
            recorder.record(&Properties::parse(&before).unwrap(), &death, &mut encoded);
        }
        encoded
    }

    fn with_headers(headers: &TableBuf) -> Properties<'_> {
        Properties {
            headers: Some(headers.as_table()),
            ..Properties::default()
        }
    }

    /// One field of each entry of the history.
    fn column(encoded: &[u8], field: &str) -> Vec<String> {
        let history = history(&Properties::parse(encoded).unwrap(), true);
        entries(history)
            .map(|entry| entry.get(field).unwrap().to_string())
            .collect()
    }

    #[test]
    fn first_death_adds_headers_and_takes_only_the_expiration() {
        let own = TableBuf::from_iter([("own", Value::U16(1))]);
        let kept = Properties {
            priority: Some(3),
            ..Properties::default()
        };
        let published = Properties {
            expiration: Some(b"50"),
            headers: Some(own.as_table()),
            ..kept
        };
        let encoded = after(published, &[("q", MaxLen, "k")]);
        let mut dead = Properties::parse(&encoded).unwrap();
        assert_eq!(
            Value::Table(dead.headers.take().unwrap()).to_string(),
            "{own: 1, x-death: [{original-expiration: 50, count: 1, reason: maxlen, queue: q, \
             time: 0, exchange: x, routing-keys: [k]}], \
             x-first-death-exchange: x, x-first-death-queue: q, x-first-death-reason: maxlen, \
             x-last-death-exchange: x, x-last-death-queue: q, x-last-death-reason: maxlen}"
        );
        assert_eq!(dead, kept);
    }

    #[test]
    fn repeat_is_counted_and_moves_to_the_front_with_its_first_time() {
        let (a, b) = (("a", Rejected, "k"), ("b", Expired, "k"));
        let encoded = after(Properties::default(), &[a, b, ("a", Expired, "k"), b]);
        assert_eq!(column(&encoded, QUEUE), ["b", "a", "a"]);
        assert_eq!(column(&encoded, COUNT), ["2", "1", "1"]);
        assert_eq!(column(&encoded, "time"), ["1", "2", "0"]);
        let headers = Properties::parse(&encoded).unwrap().headers.unwrap();
        assert!(
            has(&headers, "x-first-death-queue", "a") && has(&headers, "x-last-death-queue", "b")
        );
        assert_eq!(headers.iter().count(), 7);
    }

    #[test]
    fn history_that_a_client_published_is_replaced() {
        let death = ("a", Rejected, "k");
        let consumed = after(Properties::default(), &[("b", Expired, "k"), death]);
        let republished = Properties::parse(&consumed).unwrap();
        assert_eq!(
            after(republished, &[death]),
            after(Properties::default(), &[death])
        );
    }

    #[test]
    fn cc_is_listed_until_a_dead_letter_key_replaces_it() {
        let copies = ArrayBuf::from_iter([Value::I8(1), "cc".into()]);
        let headers = TableBuf::from_iter([("CC", Value::Array(copies.as_array()))]);
        let deaths = [("a", "k"), ("b", "k"), ("c", "dead"), ("d", "k")];
        let encoded = after(
            with_headers(&headers),
            &deaths.map(|(queue, key)| (queue, Expired, key)),
        );
        assert_eq!(
            column(&encoded, ROUTING_KEYS),
            ["[k]", "[dead]", "[k, cc]", "[k, cc]"]
        );
    }

    #[test]
    fn only_a_loop_without_a_rejection_is_a_cycle() {
        let deaths = [
            ("a", Expired, ""),
            ("b", Rejected, ""),
            ("c", MaxLen, ""),
            ("d", Expired, ""),
        ];
        let encoded = after(Properties::default(), &deaths);
        let dead = Properties::parse(&encoded).unwrap();
        let cycles = ["a", "b", "c", "d", "e"].map(|queue| is_cycle(&dead, queue));
        assert_eq!(cycles, [false, false, true, true, false]);
    }
}
