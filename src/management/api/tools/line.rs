//! Reads one line of an export.
//!
//! A header whose AMQP type JSON cannot tell is an object with one key, such as
//! `{"$timestamp": 1700000000}`. The keys are the names of the types.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_codec::{ArrayBuf, Properties, Table, TableBuf, Value};
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::clock::Millis;
use crate::management::api::messages::Encoding;
use crate::management::json::{MAX_NAME_BYTES, text};

#[rustfmt::skip]
const TAGGED_TYPES: [&str; 13] = [
    "byte", "unsignedbyte", "short", "unsignedshort", "signedint", "unsignedint",
    "float", "double", "decimal", "timestamp", "longstr", "binary", "table",
];

/// Fields that only describe the message, such as `reason`, are ignored.
#[derive(Deserialize)]
pub struct Line<'a> {
    #[serde(default)]
    exchange: Owned,
    #[serde(default)]
    routing_key: Owned,
    #[serde(default)]
    properties: Owned,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    #[serde(default)]
    payload_encoding: Encoding,
    /// The items of a page have it, and their payloads may be cut short.
    payload_bytes: Option<usize>,
    pub due_at: Option<Millis>,
}

/// One value, or none.
#[derive(Default)]
struct Owned(ArrayBuf);

/// Reads a value and hands it on.
struct Reader<'a>(&'a mut dyn FnMut(Value));

pub fn is_type_tag(key: &[u8]) -> bool {
    let name = key.strip_prefix(b"$");
    name.is_some_and(|name| TAGGED_TYPES.iter().any(|tagged| tagged.as_bytes() == name))
}

/// The properties that are short strings.
pub fn text_properties<'a, 'b>(
    all: &'b mut Properties<'a>,
) -> [(&'static str, &'b mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut all.content_type),
        ("content_encoding", &mut all.content_encoding),
        ("correlation_id", &mut all.correlation_id),
        ("reply_to", &mut all.reply_to),
        ("expiration", &mut all.expiration),
        ("message_id", &mut all.message_id),
        ("type", &mut all.kind),
        ("user_id", &mut all.user_id),
        ("app_id", &mut all.app_id),
        ("cluster_id", &mut all.cluster_id),
    ]
}

impl<'a> Line<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        if !bytes.starts_with(b"{") {
            return Err("expected a JSON object, with one message on each line".into());
        }
        serde_json::from_slice(bytes).map_err(|error| match error.is_eof() {
            true => "the object does not end on its line; `jq -c` writes one on each line".into(),
            false => (error.to_string())
                .replace(" at line 1 column", " at column")
                .replace("trailing characters", "expected a line feed"),
        })
    }

    /// The exchange and the routing key.
    pub fn way(&self) -> Result<(&[u8], &[u8]), String> {
        Ok((
            short_string("exchange", self.exchange.value())?.unwrap_or_default(),
            short_string("routing_key", self.routing_key.value())?.unwrap_or_default(),
        ))
    }

    pub fn body(&self) -> Result<Cow<'_, [u8]>, String> {
        let body: Cow<[u8]> = match self.payload_encoding {
            Encoding::String => self.payload.as_bytes().into(),
            Encoding::Base64 => (BASE64_STANDARD.decode(&*self.payload))
                .map_err(|error| format!("payload: not base64: {error}"))?
                .into(),
        };
        match self.payload_bytes {
            Some(len) if len != body.len() => Err(format!(
                "payload: it has {} bytes, but payload_bytes is {len}",
                body.len()
            )),
            _ => Ok(body),
        }
    }

    pub fn properties(&self) -> Result<Properties<'_>, String> {
        let mut properties = Properties::default();
        let given = table("properties", self.properties.value())?;
        for (name, value) in given.unwrap_or_default().iter() {
            let name = &*text(name);
            match name {
                "headers" => properties.headers = table(name, value)?,
                "delivery_mode" => properties.delivery_mode = unsigned(name, value)?,
                "priority" => properties.priority = unsigned(name, value)?,
                "timestamp" => properties.timestamp = unsigned(name, value)?,
                _ => {
                    let mut texts = text_properties(&mut properties).into_iter();
                    let known = texts.find(|(known, _)| *known == name);
                    let (_, place) = known.ok_or_else(|| format!("{name}: no such property"))?;
                    *place = short_string(name, value)?;
                }
            }
        }
        Ok(properties)
    }
}

fn short_string<'a>(name: &str, value: Value<'a>) -> Result<Option<&'a [u8]>, String> {
    match value {
        Value::Void => Ok(None),
        Value::String(bytes) if bytes.len() <= MAX_NAME_BYTES => Ok(Some(bytes)),
        _ => Err(format!(
            "{name}: expected a string of at most {MAX_NAME_BYTES} bytes"
        )),
    }
}

fn table<'a>(name: &str, value: Value<'a>) -> Result<Option<Table<'a>>, String> {
    match value {
        Value::Void => Ok(None),
        Value::Table(table) => Ok(Some(table)),
        // RabbitMQ writes an empty object so.
        Value::Array(items) if items.iter().next().is_none() => Ok(Some(Table::default())),
        _ => Err(format!("{name}: expected an object")),
    }
}

fn unsigned<T: TryFrom<u64>>(name: &str, value: Value) -> Result<Option<T>, String> {
    let number = match value {
        Value::Void => return Ok(None),
        Value::Timestamp(number) => Some(number),
        Value::String(_) => value.as_str().and_then(|text| text.parse().ok()),
        _ => value.as_integer().and_then(|number| number.try_into().ok()),
    };
    let number = number.and_then(|number| number.try_into().ok());
    (number.map(Some)).ok_or_else(|| format!("{name}: not an integer, or out of range"))
}

impl Owned {
    fn value(&self) -> Value<'_> {
        self.0.as_array().iter().next().unwrap_or(Value::Void)
    }
}

impl<'de> Deserialize<'de> for Owned {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut owned = ArrayBuf::new();
        Reader(&mut |value| owned.push(value)).deserialize(deserializer)?;
        Ok(Self(owned))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Reader<'_> {
    fn give<E>(self, value: Value) -> Result<(), E> {
        self.0(value);
        Ok(())
    }

    fn tagged<'de, A: MapAccess<'de>>(self, tag: &str, map: &mut A) -> Result<(), A::Error> {
        let content = match map.next_value()? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        let bytes = BASE64_STANDARD.decode(&content).ok();
        let decimal = || {
            let (value, scale) = content.split_once("e-")?;
            let (value, scale) = (value.parse().ok()?, scale.parse().ok()?);
            Some(Value::Decimal { scale, value })
        };
        let value = match tag {
            "$byte" => content.parse().ok().map(Value::I8),
            "$unsignedbyte" => content.parse().ok().map(Value::U8),
            "$short" => content.parse().ok().map(Value::I16),
            "$unsignedshort" => content.parse().ok().map(Value::U16),
            "$signedint" => content.parse().ok().map(Value::I32),
            "$unsignedint" => content.parse().ok().map(Value::U32),
            "$float" => content.parse().ok().map(Value::F32),
            "$double" => content.parse().ok().map(Value::F64),
            "$decimal" => decimal(),
            "$timestamp" => content.parse().ok().map(Value::Timestamp),
            "$longstr" => bytes.as_deref().map(Value::String),
            "$binary" => bytes.as_deref().map(Value::Bytes),
            _ => (bytes.as_deref()).and_then(|bytes| Table::parse(bytes).ok().map(Value::Table)),
        };
        self.give(
            value.ok_or_else(|| A::Error::custom(format!("not a valid {tag}: {content:.40}")))?,
        )
    }
}

/// A table keeps its order and its repeated keys, which a JSON object in memory would not.
impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.give(Value::Void)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.give(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.give(number.into())
    }

    /// A timestamp is the only type that holds the largest.
    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.give(i64::try_from(number).map_or(Value::Timestamp(number), Value::I64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.give(Value::F64(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.give(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut array = ArrayBuf::new();
        while (items.next_element_seed(Reader(&mut |value| array.push(value)))?).is_some() {}
        self.give(Value::Array(array.as_array()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut table = TableBuf::new();
        while let Some(key) = map.next_key::<String>()? {
            if table.as_table().is_empty() && is_type_tag(key.as_bytes()) {
                return self.tagged(&key, &mut map);
            }
            if key.len() > MAX_NAME_BYTES {
                return Err(A::Error::custom(format!(
                    "a key is longer than {MAX_NAME_BYTES} bytes"
                )));
            }
            map.next_value_seed(Reader(&mut |value| table.insert(&key, value)))?;
        }
        self.give(Value::Table(table.as_table()))
    }
}
