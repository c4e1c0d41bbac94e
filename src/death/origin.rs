//! Reads from a message's headers where it failed and why, and takes its history off again.

use std::borrow::Cow;

use leveret_codec::{Properties, Table, TableBuf, Value};

use super::{
    DeathReason, FIRST_DEATH, LAST_DEATH, QUEUE, REASON, ROUTING_KEYS, X_DEATH, array, entries, has,
};

const DELIVERY_COUNT: &str = "x-delivery-count";

#[derive(Default)]
pub struct Failure<'a> {
    /// The queue where it failed.
    pub origin: Option<Cow<'a, [u8]>>,
    pub reason: Option<&'a [u8]>,
    /// The entry of `x-death` that tells of it.
    death: Option<Table<'a>>,
}

impl<'a> Failure<'a> {
    pub fn at(queue: &'a str, reason: &'a str) -> Self {
        Self {
            origin: Some(queue.as_bytes().into()),
            reason: Some(reason.as_bytes()),
            death: None,
        }
    }

    /// Anyone can write these headers, so they must never decide what is permitted.
    pub fn told_by(headers: Table<'a>) -> Self {
        let (mut history, mut named, mut addressed) = (None, None, None);
        for (name, value) in headers.iter() {
            match name {
                b"NServiceBus.FailedQ" => named = value.as_bytes().map(Cow::from),
                b"MT-Fault-InputAddress" => addressed = value.as_bytes().and_then(last_segment),
                _ if name == X_DEATH.as_bytes() => history = value.as_array(),
                _ => {}
            }
        }
        // The later deaths of a rejected message are mostly those in the queues of a retry loop.
        let is_fault = |entry: &Table| {
            has(entry, REASON, DeathReason::Rejected.name())
                || has(entry, REASON, DeathReason::DeliveryLimit.name())
        };
        let death = (entries(history).find(is_fault)).or_else(|| entries(history).next());
        let text = |field: &str| death?.get(field)?.as_bytes();
        Self {
            origin: named.or(addressed).or_else(|| text(QUEUE).map(Cow::from)),
            reason: text(REASON),
            death,
        }
    }

    /// The exchange and routing key with which it came to `queue`, if that is where it died.
    pub fn way_into(&self, queue: &str) -> Option<(&'a [u8], &'a [u8])> {
        let death = self.death.filter(|death| has(death, QUEUE, queue))?;
        let short = |value: Value<'a>| value.as_bytes().filter(|it| it.len() <= u8::MAX.into());
        let key = array(death, ROUTING_KEYS)?.iter().next()?;
        short(death.get("exchange")?).zip(short(key))
    }
}

fn last_segment(uri: &[u8]) -> Option<Cow<'_, [u8]>> {
    let path = uri.split(|byte| matches!(byte, b'?' | b'#')).next()?;
    let segment = (path.rsplit(|byte| *byte == b'/')).find(|segment| !segment.is_empty())?;
    // The short form of an address has no path.
    let name = segment.strip_prefix(b"queue:").unwrap_or(segment);
    Some(percent_encoding::percent_decode(name).into())
}

/// The properties without death headers and delivery count. `kept` is room for the other headers.
pub fn without_history<'a>(properties: &Properties<'a>, kept: &'a mut TableBuf) -> Properties<'a> {
    let Some(headers) = properties.headers.filter(|headers| !headers.is_empty()) else {
        return *properties;
    };
    let history = || {
        FIRST_DEATH
            .iter()
            .chain(&LAST_DEATH)
            .chain(&[X_DEATH, DELIVERY_COUNT])
    };
    kept.clear();
    for (name, value) in headers.iter() {
        if !history().any(|own| own.as_bytes() == name) {
            kept.insert(name, value);
        }
    }
    Properties {
        headers: Some(kept.as_table()).filter(|kept| !kept.is_empty()),
        ..*properties
    }
}
