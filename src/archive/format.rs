//! What an object is made of: a preamble, a head, the buckets of an index, and chunks of messages.
//! A summary is the same without chunks. Each part has a checksum, so each can be read alone.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::layout::MOST;
use crate::clock::Millis;
use crate::store;

/// Its last byte is the format's version.
const MAGIC: &[u8; 8] = b"LEVERET\x01";
/// The magic, then the length and the checksum of the head.
const PREAMBLE_BYTES: usize = 16;
const MOST_HEAD_BYTES: usize = 4 << 20;

/// An error says what is wrong with the object.
pub type Checked<T> = Result<T, &'static str>;

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub vhost: Box<str>,
    pub queue: Box<str>,
    pub key_header: Option<Box<[u8]>>,
    /// An object's chunks, or a summary's objects.
    pub extents: Vec<Extent>,
    pub buckets: Vec<Section>,
    pub chunks: Vec<Section>,
    /// Where the buckets start.
    #[serde(skip)]
    pub end: u64,
}

/// Consecutive messages of a series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub first_seq: u64,
    pub count: u64,
    pub first_time: Millis,
    pub last_time: Millis,
    pub raw_bytes: u64,
    pub stored_bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Section {
    pub len: u32,
    checksum: u32,
}

impl Extent {
    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + self.count
    }

    /// Takes in messages that follow.
    pub fn extend(&mut self, next: &Self) {
        if self.count == 0 {
            (self.first_seq, self.first_time) = (next.first_seq, next.first_time);
        }
        self.first_time = self.first_time.min(next.first_time);
        self.last_time = self.last_time.max(next.last_time);
        self.count = self.count.saturating_add(next.count).min(MOST);
        self.raw_bytes = self.raw_bytes.saturating_add(next.raw_bytes);
        self.stored_bytes = self.stored_bytes.saturating_add(next.stored_bytes);
    }

    pub fn sum<'a>(extents: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        extents.into_iter().for_each(|extent| sum.extend(extent));
        sum
    }

    fn is_sound(&self) -> bool {
        let fields = [self.first_seq, self.count, self.last_time, self.raw_bytes];
        self.count > 0 && self.first_time <= self.last_time && fields.iter().all(|it| *it < MOST)
    }
}

impl Section {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            len: bytes.len() as u32,
            checksum: store::checksum([bytes]),
        }
    }

    pub fn check(&self, bytes: &[u8]) -> Checked<()> {
        if bytes.len() < self.len as usize {
            return Err("it is cut short");
        }
        let is_intact = store::checksum([bytes]) == self.checksum;
        is_intact.then_some(()).ok_or("it fails its checksum")
    }
}

/// Splits `bytes` into sections, and checks each.
pub fn split<'a>(
    mut bytes: &'a [u8],
    sections: impl IntoIterator<Item = &'a Section>,
) -> Checked<Vec<&'a [u8]>> {
    let each = sections.into_iter().map(|section| {
        let own = bytes.split_off(..section.len as usize).unwrap_or_default();
        section.check(own).map(|()| own)
    });
    each.collect()
}

fn total(sections: &[Section]) -> u64 {
    sections.iter().map(|section| u64::from(section.len)).sum()
}

impl Head {
    /// The whole object.
    pub fn encode(&self, index: &[u8], chunks: &[u8]) -> Bytes {
        let head = store::encode(self);
        let Section { len, checksum } = Section::of(&head);
        let mut preamble = MAGIC.to_vec();
        preamble.put_u32_le(len);
        preamble.put_u32_le(checksum);
        [&preamble[..], &head, index, chunks].concat().into()
    }

    /// How many bytes of an object `decode` needs, given its start.
    pub fn needed_bytes(start: &[u8]) -> Checked<usize> {
        Ok(PREAMBLE_BYTES + Self::section(start)?.len as usize)
    }

    fn section(start: &[u8]) -> Checked<Section> {
        let preamble = start.get(..PREAMBLE_BYTES).ok_or("it is cut short")?;
        let mut rest = (preamble.strip_prefix(MAGIC))
            .ok_or("it does not start as the objects of this version do")?;
        let (len, checksum) = (rest.get_u32_le(), rest.get_u32_le());
        let is_likely = len as usize <= MOST_HEAD_BYTES;
        is_likely
            .then_some(Section { len, checksum })
            .ok_or("its head is too long")
    }

    pub fn decode(start: &[u8]) -> Checked<Self> {
        let (section, end) = (Self::section(start)?, Self::needed_bytes(start)?);
        let mut bytes = start.get(PREAMBLE_BYTES..end).unwrap_or_default();
        section.check(bytes)?;
        let head = store::decode::<Self>(&mut bytes).ok().filter(|head| {
            !head.extents.is_empty()
                && head.extents.iter().all(Extent::is_sound)
                && (head.chunks.is_empty() || head.chunks.len() == head.extents.len())
        });
        Ok(Self {
            end: end as u64,
            ..head.ok_or("its head makes no sense")?
        })
    }

    /// Checks every part of the object that this is the head of.
    pub fn check(&self, object: &[u8]) -> Checked<()> {
        let sections = self.buckets.iter().chain(&self.chunks);
        split(&object[self.end as usize..], sections).map(drop)
    }

    pub fn index_range(&self) -> Range<u64> {
        self.end..self.end + total(&self.buckets)
    }

    pub fn bucket_range(&self, bucket: usize) -> Range<u64> {
        let start = self.end + total(&self.buckets[..bucket]);
        start..start + u64::from(self.buckets[bucket].len)
    }

    pub fn chunk_range(&self, chunk: usize) -> Range<u64> {
        let start = self.index_range().end + total(&self.chunks[..chunk]);
        start..start + u64::from(self.chunks[chunk].len)
    }

    /// All of an object's messages, with the object's size.
    pub fn whole(&self) -> Extent {
        Extent {
            stored_bytes: self.index_range().end + total(&self.chunks),
            ..Extent::sum(&self.extents)
        }
    }
}
