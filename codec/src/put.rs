//! An encoder for each of the protocol's primitive types. `parse` has the parser of the same name.

use crate::Table;

const SHORT_STRING_MAX: usize = 255;

#[inline]
pub fn octet(out: &mut Vec<u8>, value: u8) {
    out.push(value);
}

#[inline]
pub fn short(out: &mut Vec<u8>, value: u16) {
    out.extend_from_slice(&value.to_be_bytes());
}

#[inline]
pub fn long(out: &mut Vec<u8>, value: u32) {
    out.extend_from_slice(&value.to_be_bytes());
}

#[inline]
pub fn long_long(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(&value.to_be_bytes());
}

/// Cuts a value that does not fit.
#[inline]
pub fn short_bytes(out: &mut Vec<u8>, mut value: &[u8]) {
    if value.len() > SHORT_STRING_MAX {
        value = cut_to_short(value);
    }
    out.push(value.len() as u8);
    out.extend_from_slice(value);
}

#[inline]
pub fn long_bytes(out: &mut Vec<u8>, value: &[u8]) {
    let value = &value[..value.len().min(u32::MAX as usize)];
    long(out, value.len() as u32);
    out.extend_from_slice(value);
}

#[inline]
pub fn short_str(out: &mut Vec<u8>, value: &str) {
    short_bytes(out, value.as_bytes());
}

#[inline]
pub fn table(out: &mut Vec<u8>, value: Table<'_>) {
    long_bytes(out, value.as_bytes());
}

/// Even fields held as bytes are text to most clients, so the cut never splits a UTF-8 character.
#[cold]
fn cut_to_short(value: &[u8]) -> &[u8] {
    let starts_character = |&at: &usize| value[at] & 0b1100_0000 != 0b1000_0000;
    let end = (SHORT_STRING_MAX - 3..=SHORT_STRING_MAX).rfind(starts_character);
    &value[..end.unwrap_or(SHORT_STRING_MAX)]
}
