//! Field tables and arrays, as views of their encoded bytes.
//!
//! Invariant: the bytes of a view are well formed all the way down. [`Table::parse`] checks that
//! once, in one pass, so reading a nested value later costs only its own length prefix.

use std::{fmt, iter};

use crate::parse::{self, Parsed};
use crate::{DecodeError, Value, put};

/// How many levels of tables and arrays a peer may send, the outermost included.
pub const MAX_TABLE_DEPTH: usize = 64;

/// A field table. Its entries keep their order, and two are equal if their bytes are.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(pub(crate) &'a [u8]);

/// A field array.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Array<'a>(pub(crate) &'a [u8]);

/// An owned [`Table`].
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableBuf(Vec<u8>);

/// An owned [`Array`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ArrayBuf(Vec<u8>);

impl<'a> Table<'a> {
    /// Validates the entries of a table, given without their length prefix.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        validate(bytes, entry_value, MAX_TABLE_DEPTH)?;
        Ok(Self(bytes))
    }

    /// The encoded entries, without a length prefix.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone + use<'a> {
        items(self.0, entry)
    }

    /// The value of the first entry with this key.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        let key = key.as_ref();
        self.iter()
            .find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn to_buf(&self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }
}

impl<'a> Array<'a> {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + Clone + use<'a> {
        items(self.0, Value::parse_shallow)
    }
}

impl TableBuf {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Appends an entry, even if the key is already there.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        put::short_bytes(&mut self.0, key.as_ref());
        value.encode(&mut self.0);
    }

    /// Removes every entry and keeps the allocation.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl ArrayBuf {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, value: Value<'_>) {
        value.encode(&mut self.0);
    }

    #[inline]
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        let mut table = Self::new();
        for (key, value) in entries {
            table.insert(key, value);
        }
        table
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::new();
        for value in values {
            array.push(value);
        }
        array
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self
            .iter()
            .map(|(key, value)| (String::from_utf8_lossy(key), value));
        f.debug_map().entries(entries).finish()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

impl fmt::Debug for ArrayBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_array().fmt(f)
    }
}

#[inline]
fn entry(input: &[u8]) -> Parsed<'_, (&[u8], Value<'_>)> {
    let (input, key) = parse::short_bytes(input)?;
    let (input, value) = Value::parse_shallow(input)?;
    Ok((input, (key, value)))
}

#[inline]
fn entry_value(input: &[u8]) -> Parsed<'_, Value<'_>> {
    entry(input).map(|(input, (_, value))| (input, value))
}

/// Applies `item` until it fails, which for validated bytes is at their end.
#[inline]
fn items<'a, T>(
    mut input: &'a [u8],
    item: impl Fn(&'a [u8]) -> Parsed<'a, T> + Clone,
) -> impl Iterator<Item = T> + Clone {
    iter::from_fn(move || {
        let (rest, value) = item(input).ok()?;
        input = rest;
        Some(value)
    })
}

fn validate<'a>(
    mut input: &'a [u8],
    item: impl Fn(&'a [u8]) -> Parsed<'a, Value<'a>>,
    levels_left: usize,
) -> Result<(), DecodeError> {
    let levels_left = levels_left.checked_sub(1).ok_or(DecodeError::TooDeep)?;
    while !input.is_empty() {
        let (rest, value) = parse::finish(item(input))?;
        match value {
            Value::Table(table) => validate(table.0, entry_value, levels_left)?,
            Value::Array(array) => validate(array.0, Value::parse_shallow, levels_left)?,
            _ => {}
        }
        input = rest;
    }
    Ok(())
}
