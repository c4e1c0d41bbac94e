//! Words and header values in the form in which routing compares and hashes them.

use leveret_codec::{Array, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Equal labels match. Integers of every width are one kind, as are floats, and strings with
/// byte arrays.
///
/// Consistent hashing reads these fields, so changing how they are filled moves users' keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label<'a> {
    pub kind: Kind,
    pub number: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Text,
    Integer,
    Float,
    Decimal,
    Bool,
    Array,
    Table,
    Void,
}

impl<'a> Label<'a> {
    pub fn text(bytes: &'a [u8]) -> Self {
        Self::from(Value::String(bytes))
    }

    /// A hash that is the same on every machine and in every version.
    pub fn stable_hash(&self) -> u64 {
        xxh3_64_with_seed(self.bytes, self.number)
    }
}

impl<'a> From<Value<'a>> for Label<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        let integer = |number: i64| (Kind::Integer, number.cast_unsigned(), &[][..]);
        let (kind, number, bytes): (_, _, &[u8]) = match value {
            Value::String(bytes) | Value::Bytes(bytes) => (Kind::Text, 0, bytes),
            Value::I8(number) => integer(number.into()),
            Value::U8(number) => integer(number.into()),
            Value::I16(number) => integer(number.into()),
            Value::U16(number) => integer(number.into()),
            Value::I32(number) => integer(number.into()),
            Value::U32(number) => integer(number.into()),
            Value::I64(number) => integer(number),
            Value::Timestamp(seconds) => integer(seconds.cast_signed()),
            Value::F32(number) => (Kind::Float, f64::from(number).to_bits(), &[]),
            Value::F64(number) => (Kind::Float, number.to_bits(), &[]),
            Value::Decimal { scale, value } => {
                let packed = (u64::from(scale) << 32) | u64::from(value);
                (Kind::Decimal, packed, &[])
            }
            Value::Bool(flag) => (Kind::Bool, flag.into(), &[]),
            Value::Array(array) => (Kind::Array, digest(array), &[]),
            Value::Table(table) => (Kind::Table, 0, table.as_bytes()),
            Value::Void => (Kind::Void, 0, &[]),
        };
        Self {
            kind,
            number,
            bytes,
        }
    }
}

/// Stands for an array's items. The codec bounds the depth of nesting.
fn digest(array: Array) -> u64 {
    array.iter().map(Label::from).fold(0, |digest, item| {
        let seed = digest ^ item.kind as u64;
        xxh3_64_with_seed(&item.stable_hash().to_le_bytes(), seed)
    })
}
