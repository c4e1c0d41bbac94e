//! The values of tables and arrays, with the type tags of RabbitMQ's errata to the specification.

use std::fmt;

use nom::Parser;

use crate::parse::{self, Parsed};
use crate::{Array, DecodeError, Table, put};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `value` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        value: u32,
    },
    /// Usually UTF-8, but not checked.
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// An integer of any width.
    #[inline]
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = *self {
            Some(flag)
        } else {
            None
        }
    }

    /// The bytes of a `String`.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let Self::String(bytes) = *self {
            Some(bytes)
        } else {
            None
        }
    }

    /// A `String` that is UTF-8.
    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    #[inline]
    pub fn as_table(&self) -> Option<Table<'a>> {
        if let Self::Table(table) = *self {
            Some(table)
        } else {
            None
        }
    }

    #[inline]
    pub fn as_array(&self) -> Option<Array<'a>> {
        if let Self::Array(array) = *self {
            Some(array)
        } else {
            None
        }
    }

    /// The name that RabbitMQ gives this type in its error messages.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::String(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Array(_) => "array",
            Self::Timestamp(_) => "timestamp",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }

    /// Reads a tag and its value without looking inside a table or an array.
    #[inline]
    pub(crate) fn parse_shallow(input: &'a [u8]) -> Parsed<'a, Self> {
        use parse::{long, long_bytes, long_long, octet, short};

        let (input, tag) = octet(input)?;
        match tag {
            b't' => octet.map(|n| Self::Bool(n != 0)).parse(input),
            b'b' => octet.map(|n| Self::I8(n.cast_signed())).parse(input),
            b'B' => octet.map(Self::U8).parse(input),
            b's' => short.map(|n| Self::I16(n.cast_signed())).parse(input),
            b'u' => short.map(Self::U16).parse(input),
            b'I' => long.map(|n| Self::I32(n.cast_signed())).parse(input),
            b'i' => long.map(Self::U32).parse(input),
            // The specification and the errata disagree on the tag, and RabbitMQ takes both.
            b'l' | b'L' => long_long.map(|n| Self::I64(n.cast_signed())).parse(input),
            b'f' => long.map(|n| Self::F32(f32::from_bits(n))).parse(input),
            b'd' => long_long.map(|n| Self::F64(f64::from_bits(n))).parse(input),
            b'D' => (octet, long)
                .map(|(scale, value)| Self::Decimal { scale, value })
                .parse(input),
            b'S' => long_bytes.map(Self::String).parse(input),
            b'x' => long_bytes.map(Self::Bytes).parse(input),
            b'A' => long_bytes
                .map(|bytes| Self::Array(Array(bytes)))
                .parse(input),
            b'T' => long_long.map(Self::Timestamp).parse(input),
            b'F' => long_bytes
                .map(|bytes| Self::Table(Table(bytes)))
                .parse(input),
            b'V' => Ok((input, Self::Void)),
            other => Err(nom::Err::Error(DecodeError::UnknownFieldType(other))),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
            out.push(tag);
            out
        }

        match *self {
            Self::Bool(flag) => put::octet(tagged(out, b't'), flag.into()),
            Self::I8(n) => put::octet(tagged(out, b'b'), n.cast_unsigned()),
            Self::U8(n) => put::octet(tagged(out, b'B'), n),
            Self::I16(n) => put::short(tagged(out, b's'), n.cast_unsigned()),
            Self::U16(n) => put::short(tagged(out, b'u'), n),
            Self::I32(n) => put::long(tagged(out, b'I'), n.cast_unsigned()),
            Self::U32(n) => put::long(tagged(out, b'i'), n),
            Self::I64(n) => put::long_long(tagged(out, b'l'), n.cast_unsigned()),
            Self::F32(n) => put::long(tagged(out, b'f'), n.to_bits()),
            Self::F64(n) => put::long_long(tagged(out, b'd'), n.to_bits()),
            Self::Decimal { scale, value } => {
                put::octet(tagged(out, b'D'), scale);
                put::long(out, value);
            }
            Self::String(bytes) => put::long_bytes(tagged(out, b'S'), bytes),
            Self::Bytes(bytes) => put::long_bytes(tagged(out, b'x'), bytes),
            Self::Array(array) => put::long_bytes(tagged(out, b'A'), array.0),
            Self::Timestamp(seconds) => put::long_long(tagged(out, b'T'), seconds),
            Self::Table(table) => put::table(tagged(out, b'F'), table),
            Self::Void => out.push(b'V'),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value<'_> {
    fn from(n: i64) -> Self {
        Self::I64(n)
    }
}

/// For error messages. Strings are neither quoted nor escaped.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index: usize| if index == 0 { "" } else { ", " };
        match *self {
            Self::Bool(flag) => flag.fmt(f),
            Self::I8(n) => n.fmt(f),
            Self::U8(n) => n.fmt(f),
            Self::I16(n) => n.fmt(f),
            Self::U16(n) => n.fmt(f),
            Self::I32(n) => n.fmt(f),
            Self::U32(n) => n.fmt(f),
            Self::I64(n) => n.fmt(f),
            Self::F32(n) => n.fmt(f),
            Self::F64(n) => n.fmt(f),
            Self::Decimal { scale, value } => write!(f, "{value}e-{scale}"),
            Self::String(bytes) | Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Timestamp(seconds) => seconds.fmt(f),
            Self::Void => f.write_str("void"),
            Self::Array(array) => {
                f.write_str("[")?;
                for (index, value) in array.iter().enumerate() {
                    write!(f, "{}{value}", separator(index))?;
                }
                f.write_str("]")
            }
            Self::Table(table) => {
                f.write_str("{")?;
                for (index, (key, value)) in table.iter().enumerate() {
                    write!(f, "{}{}: {value}", separator(index), Self::String(key))?;
                }
                f.write_str("}")
            }
        }
    }
}
