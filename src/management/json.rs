//! JSON values as tools really send them, and field tables as JSON.

use std::borrow::Cow;
use std::ops::Deref;

use leveret_codec::{ArrayBuf, Table, TableBuf, Value};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Any};

use super::error::{ApiError, Reply};
use crate::catalog::{Arguments, Pattern};

pub const MAX_NAME_BYTES: usize = u8::MAX as usize;
const MAX_TABLE_DEPTH: usize = 32;

/// Lets a type be read from any JSON value, or else say what was expected. The value is not
/// repeated in the error, as it may be a secret.
macro_rules! lenient {
    ($type:ty, $expected:literal, |$value:ident| $convert:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let convert = |$value: Any| $convert;
                let converted = convert(Any::deserialize(deserializer)?);
                converted
                    .map(Self)
                    .ok_or_else(|| D::Error::custom(concat!("expected ", $expected)))
            }
        }
    };
}

/// A boolean, which may be in quotes.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Flag(pub bool);

lenient!(Flag, "true or false", |value| value
    .as_bool()
    .or_else(|| value.as_str()?.to_lowercase().parse().ok()));

impl Flag {
    pub fn is_set(flag: Option<Self>) -> bool {
        flag.is_some_and(|flag| flag.0)
    }
}

/// An integer, which may be in quotes.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Integer(pub i64);

lenient!(Integer, "an integer", |value| value
    .as_i64()
    .or_else(|| value.as_str()?.parse().ok()));

impl Integer {
    pub fn within<T: TryFrom<i64>>(self, field: &str) -> Reply<T> {
        T::try_from(self.0)
            .map_err(|_| ApiError::bad_field(field, format!("{} is out of range", self.0)))
    }
}

/// A list of tags, or one string with commas between them.
#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Tags(pub Vec<String>);

lenient!(
    Tags,
    "a list of strings, or one string with commas",
    |value| {
        let listed: Vec<&str> = match &value {
            Any::String(text) => text.split(',').collect(),
            other => other
                .as_array()?
                .iter()
                .map(Any::as_str)
                .collect::<Option<_>>()?,
        };
        let tags = listed
            .into_iter()
            .map(str::trim)
            .filter(|tag| !tag.is_empty());
        Some(tags.map(String::from).collect())
    }
);

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Secret(pub String);

lenient!(Secret, "a string", |value| value.as_str().map(String::from));

/// A string of at most 255 bytes.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Name(pub Box<str>);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_NAME_BYTES {
            return Err(format!("longer than {MAX_NAME_BYTES} bytes"));
        }
        Ok(Self(text.into()))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// For something that is being created. AMQP strips line breaks, so it could never name such a thing.
pub fn new_name(name: &str) -> Reply<Box<str>> {
    if name.is_empty() || name.contains(['\r', '\n']) {
        return Err(ApiError::bad_field(
            "name",
            "it is empty, or has a line break",
        ));
    }
    Ok(name.into())
}

pub fn pattern(field: &str, source: &str) -> Reply<Pattern> {
    Pattern::new(source).map_err(|problem| ApiError::bad_field(field, problem))
}

/// A field table.
#[derive(Clone, Default, JsonSchema)]
#[schemars(inline, with = "Map<String, Any>")]
pub struct Fields(pub Arguments);

impl From<Table<'_>> for Fields {
    fn from(table: Table) -> Self {
        Self(table.into())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Any::deserialize(deserializer)? {
            Any::Object(object) => {
                table_of(&object, MAX_TABLE_DEPTH).map(|table| table.as_table().into())
            }
            // RabbitMQ writes an empty object so.
            Any::Array(items) if items.is_empty() => Ok(Self::default()),
            Any::Null => Ok(Self::default()),
            _ => Err("expected an object"),
        }
        .map_err(D::Error::custom)
    }
}

fn table_of(object: &Map<String, Any>, depth: usize) -> Result<TableBuf, &'static str> {
    let mut table = TableBuf::new();
    for (key, value) in object {
        if key.len() > MAX_NAME_BYTES {
            return Err("a key is longer than 255 bytes");
        }
        convert(value, depth, &mut |value| table.insert(key, value))?;
    }
    Ok(table)
}

fn convert(json: &Any, depth: usize, take: &mut dyn FnMut(Value)) -> Result<(), &'static str> {
    let depth = depth.checked_sub(1).ok_or("it is nested too deeply")?;
    match json {
        Any::Null => take(Value::Void),
        Any::Bool(flag) => take(Value::Bool(*flag)),
        Any::Number(number) => take(
            number
                .as_i64()
                .map_or(Value::F64(number.as_f64().unwrap_or_default()), Value::I64),
        ),
        Any::String(text) => take(text.as_str().into()),
        Any::Object(object) => take(Value::Table(table_of(object, depth)?.as_table())),
        Any::Array(items) => {
            let mut array = ArrayBuf::new();
            items
                .iter()
                .try_for_each(|item| convert(item, depth, &mut |value| array.push(value)))?;
            take(Value::Array(array.as_array()));
        }
    }
    Ok(())
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Shown(Value::Table(self.0.table())).serialize(serializer)
    }
}

/// A table's value as JSON.
pub struct Shown<'a>(pub Value<'a>);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Void => serializer.serialize_unit(),
            Value::Bool(flag) => serializer.serialize_bool(flag),
            Value::F32(number) => serializer.serialize_f32(number),
            Value::F64(number) => serializer.serialize_f64(number),
            Value::Decimal { scale, value } => {
                serializer.serialize_f64(f64::from(value) / 10f64.powi(scale.into()))
            }
            Value::Timestamp(seconds) => serializer.serialize_u64(seconds),
            Value::String(bytes) | Value::Bytes(bytes) => serializer.serialize_str(&text(bytes)),
            Value::Array(array) => serializer.collect_seq(array.iter().map(Shown)),
            Value::Table(table) => {
                serializer.collect_map(table.iter().map(|(key, value)| (text(key), Shown(value))))
            }
            integer => integer.as_integer().serialize(serializer),
        }
    }
}

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
