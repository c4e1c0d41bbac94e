//! One sorted, unchanging run of keys: small pages, and an index of them that stays in memory.

use itertools::Either;
use serde::{Deserialize, Serialize};

use super::keys::{Entry, Life};
use super::page::Owner;
use super::runs::OnDisk;
use crate::gather::Gather;
use crate::store::{self, Place, SegmentWriter, Segments, StoredPlace};

const KEY_PAGE_BYTES: usize = 2048;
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

/// A split-block Bloom filter: a key sets one bit in each word of one block. It is stored, so its
/// layout is ours to keep.
#[derive(Serialize, Deserialize)]
struct Filter(Vec<[Word; 8]>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Word(#[serde(with = "postcard::fixint::le")] u32);

impl Filter {
    #[inline]
    fn block_and_bits(&self, hash: u128) -> (usize, [u32; 8]) {
        let block = ((hash >> 64) * self.0.len() as u128) >> 64;
        (
            block as usize,
            (hash as u64).to_le_bytes().map(|byte| 1 << (byte % 32)),
        )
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
    pub fn may_hold(&self, hash: u128) -> bool {
        let (block, bits) = self.filter.block_and_bits(hash);
        self.filter.0[block]
            .iter()
            .zip(bits)
            .fold(0, |missing, (word, bit)| missing | (bit & !word.0))
            == 0
    }

    pub fn find(&self, hash: u128, segments: &Segments) -> store::Result<Option<Life>> {
        let after = self.pages.partition_point(|(first, _)| *first <= top(hash));
        let Some((_, place)) = after.checked_sub(1).map(|index| &self.pages[index]) else {
            return Ok(None);
        };
        let page = segments.read(place)?;
        let (mut rest, mut longest) = (Owner::skip(&page)?, None);
        while rest
            .first_chunk()
            .is_some_and(|next| u128::from_le_bytes(*next) <= hash)
        {
            let entry: Entry = store::decode(&mut rest)?;
            longest = longest.max((entry.hash == hash).then_some(entry.life));
        }
        Ok(longest)
    }

    pub fn entries(&self, segments: &Segments) -> impl Iterator<Item = store::Result<Entry>> {
        self.pages
            .iter()
            .flat_map(|(_, place)| match read_page(place, segments) {
                Ok(entries) => Either::Left(entries.into_iter().map(Ok)),
                Err(error) => Either::Right(std::iter::once(Err(error))),
            })
    }
}

fn read_page(place: &Place, segments: &Segments) -> store::Result<Vec<Entry>> {
    let page = segments.read(place)?;
    let (mut rest, mut entries) = (
        Owner::skip(&page)?,
        Vec::with_capacity(page.len() / size_of::<u128>()),
    );
    while !rest.is_empty() {
        entries.push(store::decode(&mut rest)?);
    }
    Ok(entries)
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
            page.inline.reserve(KEY_PAGE_BYTES + size_of::<Entry>());
            self.unplaced.push((self.last_top, page));
        }
        let (_, page) = self.unplaced.last_mut().expect("one was just added");
        store::encode_into(entry, &mut page.inline);
        let (block, bits) = self.filter.block_and_bits(entry.hash);
        self.filter.0[block]
            .iter_mut()
            .zip(bits)
            .for_each(|(word, bit)| word.0 |= bit);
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
