//! A parser for each of the protocol's primitive types. `put` has the encoder of the same name.

use nom::bytes::complete::take;
use nom::number::complete::{be_u8, be_u16, be_u32, be_u64};

use crate::{DecodeError, Table};

pub type Parsed<'a, T> = nom::IResult<&'a [u8], T, DecodeError>;

#[inline]
pub fn octet(input: &[u8]) -> Parsed<'_, u8> {
    be_u8(input)
}

#[inline]
pub fn short(input: &[u8]) -> Parsed<'_, u16> {
    be_u16(input)
}

#[inline]
pub fn long(input: &[u8]) -> Parsed<'_, u32> {
    be_u32(input)
}

#[inline]
pub fn long_long(input: &[u8]) -> Parsed<'_, u64> {
    be_u64(input)
}

#[inline]
pub fn short_bytes(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, len) = octet(input)?;
    take(len)(input)
}

#[inline]
pub fn long_bytes(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, len) = long(input)?;
    take(len)(input)
}

#[inline]
pub fn short_str(input: &[u8]) -> Parsed<'_, &str> {
    let (input, bytes) = short_bytes(input)?;
    let text = str::from_utf8(bytes).map_err(|_| nom::Err::Error(DecodeError::InvalidUtf8))?;
    Ok((input, text))
}

#[inline]
pub fn table(input: &[u8]) -> Parsed<'_, Table<'_>> {
    let (input, bytes) = long_bytes(input)?;
    Ok((input, Table::parse(bytes).map_err(nom::Err::Error)?))
}

/// Turns nom's result into ours.
#[inline]
pub fn finish<T>(parsed: Parsed<'_, T>) -> Result<(&[u8], T), DecodeError> {
    parsed.map_err(|error| match error {
        nom::Err::Error(error) | nom::Err::Failure(error) => error,
        nom::Err::Incomplete(_) => DecodeError::Truncated,
    })
}

/// The value of a parser that must have used all of its input.
#[inline]
pub fn whole<T>(parsed: Parsed<'_, T>) -> Result<T, DecodeError> {
    match finish(parsed)? {
        ([], value) => Ok(value),
        _ => Err(DecodeError::TrailingBytes),
    }
}
