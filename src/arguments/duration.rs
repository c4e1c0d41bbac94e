//! Lifetimes and delays, all in milliseconds.

use leveret_codec::Value;

use super::reader::{Checked, non_negative, string};
use crate::error::AmqpError;

pub const TEN_YEARS_MS: u64 = 315_360_000_000;

/// Reads a message's `expiration` property.
#[inline]
pub fn parse_expiration(text: &[u8]) -> Result<u64, AmqpError> {
    whole_number(text)
        .and_then(|number| lifetime(Value::I64(number)))
        .map_err(|reason| {
            let text = String::from_utf8_lossy(text);
            AmqpError::precondition_failed(format!("invalid expiration '{text}': {reason}"))
        })
}

/// Reads an `x-delay` or an `x-cache-ttl`. `None` means that there is none.
pub fn parse_delay(value: Value) -> Option<u64> {
    let delay_ms = number(value)?;
    // Rounding up keeps a message from being early.
    (delay_ms > 0.0 && delay_ms <= TEN_YEARS_MS as f64).then(|| delay_ms.ceil() as u64)
}

/// Any integer, float or numeric string.
pub fn number(value: Value) -> Option<f64> {
    Some(match value {
        Value::F32(number) => number.into(),
        Value::F64(number) => number,
        Value::String(_) => value.as_str()?.parse().ok()?,

        _ => value.as_integer()? as f64,
    })
}

pub fn lifetime(value: Value) -> Checked<u64> {
    match non_negative(value)? {
        lifetime_ms @ ..=TEN_YEARS_MS => Ok(lifetime_ms),
        too_large => Err(format!("{{value_too_large,{too_large}}}")),
    }
}

/// A positive number and a unit, such as `7D`.
pub fn age(value: Value) -> Checked<u64> {
    const DAY_MS: u64 = 24 * 3_600_000;
    let text = string(value)?;
    let read = || {
        let (unit, digits) = text.split_last()?;
        let unit_ms = match unit {
            b'Y' => 365 * DAY_MS,
            b'M' => 30 * DAY_MS,
            b'D' => DAY_MS,
            b'h' => 3_600_000,
            b'm' => 60_000,
            b's' => 1000,
            _ => return None,
        };
        let count = whole_number(digits)
            .ok()
            .filter(|count| *count > 0 && digits[0] != b'+')?;
        Some(unit_ms.saturating_mul(count as u64))
    };
    read().ok_or_else(|| "invalid_max_age".into())
}

/// Reads a sign and digits, saturating on overflow.
fn whole_number(text: &[u8]) -> Checked<i64> {
    let (sign, unsigned) = match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    };
    let digit_count = unsigned
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    match unsigned.split_at(digit_count) {
        ([], _) => Err("no_integer".into()),
        (digits, []) => {
            let append = |number: i64, digit: &u8| {
                number
                    .saturating_mul(10)
                    .saturating_add((digit - b'0').into())
            };
            Ok(sign * digits.iter().fold(0, append))
        }
        (_, rest) => Err(format!(
            "{{leftover_string,\"{}\"}}",
            String::from_utf8_lossy(rest)
        )),
    }
}
