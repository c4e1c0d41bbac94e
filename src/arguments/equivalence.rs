//! Whether a redeclare asks for what already exists.

use std::fmt::Display;

use leveret_codec::Value;

use crate::error::AmqpError;

/// Compares one field of a declare, such as `durable`.
pub fn check_equivalent<T: PartialEq + Display>(
    name: &str,
    current: T,
    received: T,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    if current == received {
        return Ok(());
    }
    Err(inequivalent(
        name,
        &format!("'{current}'"),
        &format!("'{received}'"),
        what,
    ))
}

/// Compares one argument. Integers are equal whatever their widths.
pub fn check_argument(
    name: &str,
    current: Option<Value>,
    received: Option<Value>,
    what: &dyn Display,
) -> Result<(), AmqpError> {
    if current.map(widened) == received.map(widened) {
        return Ok(());
    }
    let typed = current.is_none() || received.is_none();
    let describe = |value: Option<Value>| match value {
        None => "none".to_owned(),
        Some(value) if typed => format!("the value '{value}' of type '{}'", value.type_name()),
        Some(value) => format!("'{value}'"),
    };
    Err(inequivalent(
        name,
        &describe(current),
        &describe(received),
        what,
    ))
}

pub fn widened(value: Value) -> Value {
    value.as_integer().map_or(value, Value::I64)
}

fn inequivalent(name: &str, current: &str, received: &str, what: &dyn Display) -> AmqpError {
    AmqpError::precondition_failed(format!(
        "inequivalent arg '{name}' for {what}: received {received} but current is {current}"
    ))
}
