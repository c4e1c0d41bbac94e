//! Reads one queue or consumer argument at a time, and words the refusal of a bad one.

use std::fmt::Display;

use leveret_codec::{Table, Value};

use super::QueueType;
use crate::error::AmqpError;

/// A checked value, or the reason that ends the reply text.
pub type Checked<T> = Result<T, String>;

pub struct Reader<'a> {
    pub arguments: Table<'a>,
    pub what: &'a dyn Display,
}

impl<'a> Reader<'a> {
    pub fn read<T>(
        &self,
        name: &str,
        check: impl FnOnce(Value<'a>) -> Checked<T>,
    ) -> Result<Option<T>, AmqpError> {
        self.arguments
            .get(name)
            .map(check)
            .transpose()
            .map_err(|reason| self.invalid(name, &reason))
    }

    pub fn invalid(&self, name: &str, reason: &str) -> AmqpError {
        let what = self.what;
        AmqpError::precondition_failed(format!("invalid arg '{name}' for {what}: {reason}"))
    }

    /// Refuses arguments that belong to other queue types, rather than ignore what they ask for.
    pub fn refuse(&self, names: &[&str], kind: QueueType) -> Result<(), AmqpError> {
        match names.iter().find(|name| self.arguments.get(name).is_some()) {
            None => Ok(()),
            Some(name) => Err(AmqpError::precondition_failed(format!(
                "invalid arg '{name}' for {} of queue type rabbit_{kind}_queue",
                self.what
            ))),
        }
    }
}

pub fn integer(value: Value) -> Checked<i64> {
    let wrong_type = || format!("\"expected integer, got {}\"", value.type_name());
    value.as_integer().ok_or_else(wrong_type)
}

pub fn non_negative(value: Value) -> Checked<u64> {
    let number = integer(value)?;
    u64::try_from(number).map_err(|_| format!("{{value_negative,{number}}}"))
}

pub fn boolean(value: Value) -> Checked<bool> {
    value.as_bool().ok_or_else(|| unacceptable_type(value))
}

pub fn string(value: Value<'_>) -> Checked<&[u8]> {
    value.as_bytes().ok_or_else(|| unacceptable_type(value))
}

pub fn unsupported(subject: &str, value: impl Display) -> String {
    format!("\"unsupported {subject} '{value}'\"")
}

fn unacceptable_type(value: Value) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}
