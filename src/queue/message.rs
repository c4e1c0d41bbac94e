//! One message, in the form that it has in memory, in the journal and in segments alike.

use bytes::{Buf, BufMut};
use leveret_codec::{Properties, Value};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::note::Note;
use crate::clock::Millis;
use crate::store;

const HAS_TTL: u8 = 1;
const HAS_DUE: u8 = 2;
const HAS_BLIND_KEYS: u8 = 4;
const DEAD_LETTERED: u8 = 8;
const HAS_NOTE: u8 = 16;
/// The most that the optional fields take, beside their contents.
const OPTIONAL_BYTES: usize = 24;
/// Flags, then the lengths of exchange, routing key, properties and body.
const HEADER_BYTES: usize = 11;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// Encoded, as they go out to consumers.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// The `expiration` property, parsed.
    pub ttl_ms: Option<u64>,
    /// When a delayed message is to be routed.
    pub due: Option<Millis>,
    /// A table that holds the `BCC` header, which routes the message but is not delivered.
    pub blind_keys: &'a [u8],
    /// Its death headers are this broker's own.
    pub dead_lettered: bool,
    /// An encoded `Note`, or nothing.
    pub note: &'a [u8],
}

impl<'a> Message<'a> {
    /// An upper bound on what `encode` appends.
    pub fn encoded_len(&self) -> usize {
        let is_plain = self.ttl_ms.is_none()
            && self.due.is_none()
            && self.blind_keys.is_empty()
            && self.note.is_empty();
        let extras = if is_plain { 0 } else { OPTIONAL_BYTES };
        let fields = [
            self.note,
            self.blind_keys,
            self.exchange,
            self.routing_key,
            self.properties,
            self.body,
        ];
        HEADER_BYTES + extras + fields.iter().map(|field| field.len()).sum::<usize>()
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let mut header = [0; HEADER_BYTES];
        header[0] = flag(self.ttl_ms.is_some(), HAS_TTL)
            | flag(self.due.is_some(), HAS_DUE)
            | flag(!self.blind_keys.is_empty(), HAS_BLIND_KEYS)
            | flag(self.dead_lettered, DEAD_LETTERED)
            | flag(!self.note.is_empty(), HAS_NOTE);
        header[1] = self.exchange.len() as u8;
        header[2] = self.routing_key.len() as u8;
        header[3..7].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());
        header[7..].copy_from_slice(&(self.body.len() as u32).to_le_bytes());
        out.extend_from_slice(&header);
        if let Some(ttl) = self.ttl_ms {
            out.put_u64_le(ttl);
        }
        if let Some(due) = self.due {
            out.put_u64_le(due);
        }
        for field in [self.blind_keys, self.note] {
            if !field.is_empty() {
                out.put_u32_le(field.len() as u32);
                out.extend_from_slice(field);
            }
        }
        out.extend_from_slice(self.exchange);
        out.extend_from_slice(self.routing_key);
        out.extend_from_slice(self.properties);
        out.extend_from_slice(self.body);
    }

    /// Decodes the message at the front of `bytes`, and advances past it. The bytes are our own:
    /// `encode` wrote them, and a checksum guarded them on disk.
    #[inline(always)]
    pub fn decode(bytes: &mut &'a [u8]) -> Self {
        let (header, mut rest) = bytes
            .split_first_chunk::<HEADER_BYTES>()
            .expect("a whole message");
        let flags = header[0];
        let ttl_ms = (flags & HAS_TTL != 0).then(|| rest.get_u64_le());
        let due = (flags & HAS_DUE != 0).then(|| rest.get_u64_le());
        let mut optional = |flag: u8| {
            let len = if flags & flag != 0 {
                rest.get_u32_le()
            } else {
                0
            };
            let (field, after) = rest.split_at(len as usize);
            rest = after;
            field
        };
        let (blind_keys, note) = (optional(HAS_BLIND_KEYS), optional(HAS_NOTE));
        let mut field = |len: u32| {
            let (field, after) = rest.split_at(len as usize);
            rest = after;
            field
        };
        let message = Self {
            blind_keys,
            note,
            exchange: field(header[1].into()),
            routing_key: field(header[2].into()),
            properties: field((&header[3..7]).get_u32_le()),
            body: field((&header[7..]).get_u32_le()),
            ttl_ms,
            due,
            dead_lettered: flags & DEAD_LETTERED != 0,
        };
        *bytes = rest;
        message
    }

    pub fn parsed_properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).expect("they were checked when published")
    }

    pub fn header(&self, name: &[u8]) -> Option<Value<'a>> {
        self.parsed_properties().headers?.get(name)
    }

    #[inline]
    pub fn note(&self) -> Option<Note> {
        (!self.note.is_empty()).then(|| read_note(self.note))
    }

    #[inline]
    pub fn deliveries(&self) -> u32 {
        if self.note.is_empty() {
            0
        } else {
            read_note(self.note).deliveries
        }
    }

    /// Each of the messages that follow one another in `bytes`, with its encoded form.
    #[inline]
    pub fn each(mut bytes: &'a [u8]) -> impl Iterator<Item = (Self, &'a [u8])> {
        std::iter::from_fn(move || {
            let before = bytes;
            (!bytes.is_empty()).then(|| {
                (
                    Self::decode(&mut bytes),
                    &before[..before.len() - bytes.len()],
                )
            })
        })
    }
}

#[cold]
fn read_note(mut note: &[u8]) -> Note {
    store::decode(&mut note).expect("a checksum guarded it")
}

/// Identifies a header's value. Integers are equal whatever their widths. Hashes are stored.
pub fn hash_value(value: Value, seed: u64) -> u128 {
    match (value.as_bytes(), value.as_integer()) {
        (Some(bytes), _) => xxh3_128_with_seed(bytes, seed),
        (_, Some(number)) => xxh3_128_with_seed(&number.to_le_bytes(), !seed),
        _ => {
            let table = leveret_codec::TableBuf::from_iter([("", value)]);
            xxh3_128_with_seed(table.as_table().as_bytes(), !seed << 8)
        }
    }
}
