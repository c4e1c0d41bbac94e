//! One sorted, unchanging run of keys: small pages, and an index of them that stays in memory.

use serde::{Deserialize, Serialize};

use super::key::{ENTRY_BYTES, Entry, Life};
use super::page::Owner;
use super::runs::OnDisk;
use crate::gather::Gather;
use crate::store::{self, Place, SegmentWriter, Segments, StoredPlace};

const KEY_PAGE_BYTES: usize = 4096;
const READ_AHEAD_KEYS: usize = 1024;
/// With 16 bits a key, the filter lets about one absent key in a thousand through.
const KEYS_PER_BLOCK: usize = 16;

pub struct KeyRun {
    /// Each page with the top of its first hash. Keys that share a top are in one page.
    pages: Vec<(u64, Place)>,
    filter: Filter,
    pub count: usize,
    pub longest: Life,
    /// The page that holds all of the above.
    pub index: Place,
}

/// A split-block Bloom filter: a key sets eight bits in one block. It is stored, so its
/// layout is ours to keep.
#[derive(Serialize, Deserialize)]
struct Filter(Vec<[Word; 4]>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Word(#[serde(with = "postcard::fixint::le")] u64);

/// A key as filters see it.
pub struct Probe {
    top: u64,
    bits: [u64; 4],
}

impl Probe {
    #[inline]
    pub fn of(hash: u128) -> Self {
        let bit = |index: usize| 1u64 << (hash.to_le_bytes()[index] % 32);
        Self {
            top: top(hash),
            bits: [0, 2, 4, 6].map(|index| bit(index) | bit(index + 1) << 32),
        }
    }
}

impl Filter {
    #[inline]
    fn block_of(&self, probe: &Probe) -> usize {
        ((u128::from(probe.top) * self.0.len() as u128) >> 64) as usize
    }
}

fn top(hash: u128) -> u64 {
    (hash >> 64) as u64
}

impl OnDisk for std::sync::Arc<KeyRun> {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.pages
            .iter()
            .map(|(_, place)| place)
            .chain([&self.index])
    }
}

impl KeyRun {
    pub fn open(index: StoredPlace, segments: &Segments) -> store::Result<Self> {
        let index = segments.resolve(index)?;
        let page = segments.read(&index)?;
        let (pages, filter, count, longest): (Vec<(u64, StoredPlace)>, _, _, _) =
            store::decode(&mut Owner::skip(&page)?)?;
        let pages = pages
            .into_iter()
            .map(|(first, place)| Ok((first, segments.resolve(place)?)));
        Ok(Self {
            pages: pages.collect::<store::Result<_>>()?,
            filter,
            count,
            longest,
            index,
        })
    }

    #[inline]
    pub fn may_hold(&self, probe: &Probe) -> bool {
        let words = self.filter.0[self.filter.block_of(probe)]
            .iter()
            .zip(probe.bits);
        words.fold(0, |missing, (word, bits)| missing | (bits & !word.0)) == 0
    }

    pub fn find(&self, hash: u128, segments: &Segments) -> store::Result<Option<Life>> {
        let after = self.pages.partition_point(|(first, _)| *first <= top(hash));
        let Some((_, place)) = after.checked_sub(1).map(|index| &self.pages[index]) else {
            return Ok(None);
        };
        let page = segments.read(place)?;
        let entries = Owner::skip(&page)?.as_chunks().0;
        let rest = &entries[entries.partition_point(|entry| Entry::decode(entry).hash < hash)..];
        let found = rest
            .iter()
            .map(Entry::decode)
            .take_while(|entry| entry.hash == hash);
        Ok(found.map(|entry| entry.life).max())
    }

    pub fn reader(&self) -> KeyRunReader<'_> {
        KeyRunReader {
            unread: self.pages.iter(),
            entries: Vec::new(),
        }
    }
}

pub struct KeyRunReader<'a> {
    unread: std::slice::Iter<'a, (u64, Place)>,
    entries: Vec<Entry>,
}

impl KeyRunReader<'_> {
    /// Reads ahead, and tells the hash through which it now has every key.
    pub fn fill(&mut self, segments: &Segments) -> store::Result<u128> {
        while self.entries.len() < READ_AHEAD_KEYS
            && let Some((_, place)) = self.unread.next()
        {
            self.entries
                .extend(Entry::each(Owner::skip(&segments.read(place)?)?));
        }
        Ok(self
            .entries
            .last()
            .filter(|_| self.unread.len() > 0)
            .map_or(u128::MAX, |entry| entry.hash))
    }

    pub fn take_through(&mut self, hash: u128, out: &mut Vec<Entry>) {
        let count = self.entries.partition_point(|entry| entry.hash <= hash);
        out.extend(self.entries.drain(..count));
    }
}

pub struct KeyRunWriter {
    owner: Owner,
    durable: bool,
    placed: Vec<(u64, Place)>,
    /// The last is being filled.
    unplaced: Vec<(u64, Gather)>,
    filter: Filter,
    count: usize,
    last_top: u64,
    longest: Option<Life>,
}

impl KeyRunWriter {
    pub fn new(owner: Owner, durable: bool, most_keys: usize) -> Self {
        let filter = Filter(vec![Default::default(); most_keys / KEYS_PER_BLOCK + 1]);
        Self {
            owner,
            durable,
            placed: Vec::new(),
            unplaced: Vec::new(),
            filter,
            count: 0,
            last_top: 0,
            longest: None,
        }
    }

    /// In rising order of hash.
    pub fn push(&mut self, entry: &Entry) {
        let is_new_top = std::mem::replace(&mut self.last_top, top(entry.hash)) != self.last_top;
        if self
            .unplaced
            .last()
            .is_none_or(|(_, page)| page.len() >= KEY_PAGE_BYTES && is_new_top)
        {
            let mut page = self.owner.start_page();
            page.inline.reserve(KEY_PAGE_BYTES + ENTRY_BYTES);
            self.unplaced.push((self.last_top, page));
        }
        let (_, page) = self.unplaced.last_mut().expect("one was just added");
        entry.encode(&mut page.inline);
        let probe = Probe::of(entry.hash);
        let block = self.filter.block_of(&probe);
        self.filter.0[block]
            .iter_mut()
            .zip(probe.bits)
            .for_each(|(word, bits)| word.0 |= bits);
        self.count += 1;
        self.longest = self.longest.max(Some(entry.life));
    }

    /// Gives the pages that are full to `writer`.
    pub fn hand_over(&mut self, writer: &mut SegmentWriter) {
        self.place(self.unplaced.len().saturating_sub(1), writer);
    }

    fn place(&mut self, count: usize, writer: &mut SegmentWriter) {
        let pages = self.unplaced.drain(..count);
        self.placed
            .extend(pages.map(|(first, page)| (first, writer.add(page, self.durable))));
    }

    /// Nothing if it has no keys.
    pub fn finish(mut self, writer: &mut SegmentWriter) -> Option<KeyRun> {
        let longest = self.longest?;
        self.place(self.unplaced.len(), writer);
        self.placed.shrink_to_fit();
        let pages: Vec<_> = self
            .placed
            .iter()
            .map(|(first, place)| (*first, place.stored()))
            .collect();
        let mut index = self.owner.start_page();
        store::encode_into(
            &(pages, &self.filter, self.count, longest),
            &mut index.inline,
        );
        Some(KeyRun {
            pages: self.placed,
            filter: self.filter,
            count: self.count,
            longest,
            index: writer.add(index, self.durable),
        })
    }
}
