//! What handlers take from the query and the body. An error names the field.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::call::Call;
use super::error::{ApiError, Reply};
use super::openapi::Operation;
use crate::config::Config;

const MIB: usize = 1 << 20;

pub trait Input: Sized + 'static {
    /// It takes the body from the call as that arrives, so no limit applies.
    const IS_STREAMED: bool = false;

    fn read(call: &Call, body: &[u8]) -> Reply<Self>;

    fn describe(operation: &mut Operation);

    fn body_limit(_: &Config) -> usize {
        MIB
    }
}

impl Input for () {
    fn read(_: &Call, _: &[u8]) -> Reply<Self> {
        Ok(())
    }

    fn describe(_: &mut Operation) {}
}

impl<A: Input, B: Input> Input for (A, B) {
    fn read(call: &Call, body: &[u8]) -> Reply<Self> {
        Ok((A::read(call, body)?, B::read(call, body)?))
    }

    fn describe(operation: &mut Operation) {
        A::describe(operation);
        B::describe(operation);
    }

    fn body_limit(config: &Config) -> usize {
        A::body_limit(config).max(B::body_limit(config))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned + JsonSchema + 'static> Input for Query<T> {
    fn read(call: &Call, _: &[u8]) -> Reply<Self> {
        let pairs = url::form_urlencoded::parse(call.query.as_bytes());
        let parsed = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        parsed
            .map(Self)
            .map_err(|error| ApiError::bad_request(error.to_string()))
    }

    fn describe(operation: &mut Operation) {
        operation.query::<T>();
    }
}

/// JSON, whatever the content type says. It may take `MAX_MIB`; 0 is room for the largest message.
pub struct Body<T, const MAX_MIB: usize = 1>(pub T);

impl<T: DeserializeOwned + JsonSchema + 'static, const MAX_MIB: usize> Input for Body<T, MAX_MIB> {
    fn read(_: &Call, body: &[u8]) -> Reply<Self> {
        // An empty definitions file is what a failed export leaves, so a large body is required.
        let body = if body.is_empty() && MAX_MIB == 1 {
            b"{}"
        } else {
            body
        };
        parse_object(body).map(Self).map_err(ApiError::bad_request)
    }

    fn describe(operation: &mut Operation) {
        operation.body::<T>();
    }

    fn body_limit(config: &Config) -> usize {
        match MAX_MIB {
            0 => 2 * config.max_message_size + MIB,
            _ => MAX_MIB * MIB,
        }
    }
}

/// Follows a byte order mark.
pub fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (text, encoding, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    if is_garbled {
        return Err(format!("body: not valid {}", encoding.name()));
    }
    if !text.trim_start().starts_with('{') {
        return Err("body: empty, or not a JSON object".into());
    }
    let mut parser = serde_json::Deserializer::from_str(&text);
    let parsed = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        match error.path().to_string().as_str() {
            "." | "?" => format!("body: {}", error.inner()),
            _ => error.to_string(),
        }
    })?;
    parser.end().map_err(|error| format!("body: {error}"))?;
    Ok(parsed)
}
