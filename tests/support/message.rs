//! Messages to send, and readers for those that arrive.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

/// A Rust value that can go in a [`table!`].
pub trait Field {
    fn field(self) -> AMQPValue;
}

impl Field for &str {
    fn field(self) -> AMQPValue {
        AMQPValue::LongString(self.into())
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn field(self) -> AMQPValue {
        AMQPValue::FieldArray(Vec::from(self.map(Field::field)).into())
    }
}

macro_rules! fields_that_lapin_converts {
    ($($kind:ty),*) => {$(
        impl Field for $kind {
            fn field(self) -> AMQPValue {
                self.into()
            }
        }
    )*};
}
fields_that_lapin_converts!(bool, i32, i64, f64, FieldTable, AMQPValue);

/// Builds a field table: `table! { "x-max-length" => 2 }`, or `table! { "key" => 1; others }`.
macro_rules! table {
    () => { lapin::types::FieldTable::default() };
    ($($key:expr => $value:expr),+ $(,)?) => {
        $crate::support::table! { $($key => $value),+; $crate::support::table! {} }
    };
    ($($key:expr => $value:expr),+; $others:expr) => {{
        #[allow(unused_imports, reason = "the caller may have imported it")]
        use $crate::support::Field as _;
        let mut table: lapin::types::FieldTable = $others;
        $(table.insert($key.into(), $value.field());)+
        table
    }};
}
pub(crate) use table;

/// A message on its way to the broker. It is persistent unless told otherwise.
#[derive(Clone)]
pub struct Message {
    pub exchange: String,
    pub routing_key: String,
    pub mandatory: bool,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Message {
    pub fn to(queue: &str, label: impl Display) -> Self {
        Self::via("", queue, label)
    }

    pub fn via(exchange: &str, routing_key: &str, label: impl Display) -> Self {
        Self {
            exchange: exchange.to_owned(),
            routing_key: routing_key.to_owned(),
            mandatory: false,
            properties: BasicProperties::default().with_delivery_mode(2),
            body: label.to_string().into_bytes(),
        }
    }

    /// Appends `len` bytes of noise, which [`Received::label`] checks on arrival.
    pub fn padded(mut self, len: usize) -> Self {
        self.body = padded_body(&self.body, len);
        self
    }

    pub fn mandatory(mut self) -> Self {
        self.mandatory = true;
        self
    }

    pub fn with(mut self, edit: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        self.properties = edit(self.properties);
        self
    }

    pub fn transient(self) -> Self {
        self.with(|properties| properties.with_delivery_mode(1))
    }

    pub fn headers(self, headers: FieldTable) -> Self {
        self.with(|properties| properties.with_headers(headers))
    }

    pub fn priority(self, priority: u8) -> Self {
        self.with(|properties| properties.with_priority(priority))
    }

    pub fn expiration(self, millis: u64) -> Self {
        self.with(|properties| properties.with_expiration(millis.to_string().into()))
    }

    pub fn delay(self, millis: impl Field) -> Self {
        self.headers(table! { "x-delay" => millis })
    }
}

/// `label|len|noise`, where the noise follows from the label and the length.
fn padded_body(label: &[u8], len: usize) -> Vec<u8> {
    let mut body = [label, format!("|{len}|").as_bytes()].concat();
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    let mut noise = vec![0; len];
    fastrand::Rng::with_seed(hasher.finish()).fill(&mut noise);
    body.append(&mut noise);
    body
}

/// What tests read from a delivery.
pub trait Received {
    /// The label it was sent with. Fails if a padded body changed on the way.
    fn label(&self) -> Result<String>;
    fn header(&self, name: &str) -> Option<&AMQPValue>;
    /// Each `x-death` entry as `"QUEUE REASON COUNT"`, newest first.
    fn deaths(&self) -> Result<Vec<String>>;
}

impl Received for Delivery {
    fn label(&self) -> Result<String> {
        let mut parts = self.data.splitn(3, |&byte| byte == b'|');
        let label = str::from_utf8(parts.next().unwrap_or_default())?;
        if let Some(len) = parts.next() {
            let len = str::from_utf8(len)?.parse()?;
            let intact = len < self.data.len() && self.data == padded_body(label.as_bytes(), len);
            ensure!(intact, "the body of message {label:?} is corrupt");
        }
        Ok(label.to_owned())
    }

    fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    fn deaths(&self) -> Result<Vec<String>> {
        let describe = |entry: &AMQPValue| {
            let entry = entry.as_field_table()?.inner();
            let queue = entry.get("queue")?.as_long_string()?;
            let reason = entry.get("reason")?.as_long_string()?;
            let count = entry.get("count")?.as_long_long_int()?;
            Some(format!("{queue} {reason} {count}"))
        };
        let entries = self.header("x-death").and_then(AMQPValue::as_array);
        let entries = entries.context("no x-death header")?.as_slice();
        let deaths: Option<_> = entries.iter().map(describe).collect();
        deaths.with_context(|| format!("malformed x-death: {entries:?}"))
    }
}

pub fn labels(deliveries: &[Delivery]) -> Result<Vec<String>> {
    deliveries.iter().map(Received::label).collect()
}

/// The labels of messages that were sent with these numbers.
pub fn numbers(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|n| n.to_string()).collect()
}
