//! Which messages a request is about. It may say so in its query or in a JSON body.
//!
//! A parameter that is unknown or repeated is refused: were a misspelt filter ignored, a delete
//! would take every message.

use std::collections::BTreeSet;

use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::broker::Filter;
use crate::management::api::prelude::*;
use crate::management::input::{Input, parse_object};
use crate::management::json::text;
use crate::management::openapi::Operation;
use crate::queue::Stage;

/// A job's filter is stored with each checkpoint.
const MAX_PARAMETER_BYTES: usize = 8192;

pub struct Selection {
    pub stage: Stage,
    pub filter: Filter,
}

/// A selection, and the other parameters of its request. `IN_BODY` is where they are described.
pub struct Select<T, const IN_BODY: bool = false>(pub Selection, pub T);

#[derive(Deserialize, JsonSchema)]
pub struct NothingElse {}

/// All filters that are given must match. There is also `header.NAME`, for a header's value.
#[derive(JsonSchema)]
#[expect(
    dead_code,
    reason = "filters are bytes, so they are read by hand and only described here"
)]
struct Parameters<T> {
    /// By default `ready`, and for an exchange `delayed`.
    state: Option<Stage>,
    id: Option<String>,
    message_id: Option<String>,
    routing_key: Option<String>,
    /// Empty for messages without one.
    reason: Option<String>,
    /// Empty for messages without one.
    origin: Option<String>,
    /// Bytes that the body must contain.
    contains: Option<String>,
    #[serde(flatten)]
    rest: T,
}

impl<T: DeserializeOwned + JsonSchema + 'static, const IN_BODY: bool> Input for Select<T, IN_BODY> {
    fn read(call: &Call, body: &[u8]) -> Reply<Self> {
        let (mut filter, mut rest, mut seen) = (Filter::default(), Map::new(), BTreeSet::new());
        let (schema, mut bytes) = (schemars::schema_for!(Parameters<T>), 0);
        let known = schema.get("properties").and_then(Value::as_object);
        let known = known.expect("it is a struct");
        for (name, value) in pairs(&call.query, body)? {
            bytes += name.len() + value.len();
            if bytes > MAX_PARAMETER_BYTES {
                return Err(ApiError::bad_request(format!(
                    "the parameters are longer than {MAX_PARAMETER_BYTES} bytes"
                )));
            }
            if !seen.insert(name.clone()) {
                return Err(ApiError::bad_field(&name, "it is given twice"));
            }
            match (&*name, name.strip_prefix("header.")) {
                (_, Some(header)) => filter.headers.push((header.into(), value)),
                ("id", _) => filter.id = Some(text(&value).into()),
                ("message_id", _) => filter.message_id = Some(value),
                ("routing_key", _) => filter.routing_key = Some(value),
                ("reason", _) => filter.reason = Some(value),
                ("origin", _) => filter.origin = Some(value),
                ("contains", _) => filter.contains = Some(value),
                _ if known.contains_key(&name) => drop(rest.insert(name, text(&value).into())),
                _ => {
                    let known = Vec::from_iter(known.keys().map(String::as_str)).join(", ");
                    let problem = format!("unknown; the parameters are {known} and header.NAME");
                    return Err(ApiError::bad_field(&name, problem));
                }
            }
        }
        let stage = match rest.remove("state").map(Stage::deserialize) {
            Some(stage) => stage.map_err(|error| ApiError::bad_field("state", error))?,
            None if call.optional("queue").is_some() => Stage::Ready,
            None => Stage::Delayed,
        };
        let rest = serde_path_to_error::deserialize(Value::Object(rest));
        let rest = rest.map_err(|error| ApiError::bad_request(error.to_string()))?;
        Ok(Self(Selection { stage, filter }, rest))
    }

    fn describe(operation: &mut Operation) {
        match IN_BODY {
            true => operation.body::<Parameters<T>>(),
            false => operation.query::<Parameters<T>>(),
        }
    }
}

fn pairs(query: &str, body: &[u8]) -> Reply<Vec<(String, Vec<u8>)>> {
    let decoded = |part: &str| Vec::from_iter(percent_decode(part.replace('+', " ").as_bytes()));
    let mut pairs = Vec::from_iter(query.split('&').filter(|it| !it.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (text(&decoded(name)).into(), decoded(value))
    }));
    if body.is_empty() {
        return Ok(pairs);
    }
    for (name, value) in parse_object::<Map<_, _>>(body).map_err(ApiError::bad_request)? {
        let value = match value {
            Value::String(text) => text,
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            Value::Null if matches!(&*name, "state" | "to_queue" | "rate") => continue,
            // As in a row of the summary.
            Value::Null if matches!(&*name, "origin" | "reason") => String::new(),
            _ => return Err(ApiError::bad_field(&name, "expected a string or a number")),
        };
        pairs.push((name, value.into_bytes()));
    }
    Ok(pairs)
}
