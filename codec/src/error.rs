//! Why input was refused. Each error is a few bytes, so that results stay in registers.

use thiserror::Error;

use crate::{MAX_TABLE_DEPTH, MethodId};

/// A fault in the envelope of a frame, after which the stream cannot be read on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum FrameError {
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    #[error("frame payload of {size} bytes is over the limit of {max}")]
    TooLarge { size: u32, max: u32 },
    #[error("frame ends with {0:#04x} instead of 0xce")]
    BadEnd(u8),
}

/// A fault in the payload of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum DecodeError {
    #[error("a field is cut short")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("a short string is not UTF-8")]
    InvalidUtf8,
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables and arrays nest more than {MAX_TABLE_DEPTH} deep")]
    TooDeep,
}

/// A method frame that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum MethodError {
    #[error("unknown method {0}")]
    Unknown(MethodId),
    /// The id is zero if the payload is too short to hold one.
    #[error("malformed method {0}: {1}")]
    Malformed(MethodId, DecodeError),
}

/// The only way in which the nom parsers in use can fail is by running out of input.
impl nom::error::ParseError<&[u8]> for DecodeError {
    #[inline]
    fn from_error_kind(_: &[u8], _: nom::error::ErrorKind) -> Self {
        Self::Truncated
    }

    #[inline]
    fn append(_: &[u8], _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}
