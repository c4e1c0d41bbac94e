//! The dispatch half of a lane: which messages are ready, and the means to read them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::Message;
use super::block::Block;
use super::lane::Lane;
use super::span::Span;
use crate::clock::{Millis, NEVER};
use crate::store::{Charge, Memory};

/// Enough for the page being delivered, the one after it, one for dead letters and one for expiry.
pub const CACHED_PAGES: usize = 4;
const WAYPOINT_EVERY: u64 = 4;
const MOST_WAYPOINTS: usize = 8192;

/// Consecutive messages of one lane that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub lane: u16,
    pub persistent: bool,
    pub count: u32,
    /// How often each has been given back, where the queue counts that.
    pub deliveries: u32,
    pub first_seq: u64,
    pub body_bytes: u64,
}

impl Parcel {
    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + u64::from(self.count)
    }

    pub fn persistent_bytes(&self) -> u64 {
        if self.persistent { self.body_bytes } else { 0 }
    }

    /// Leaves out `first`, which it starts with.
    pub fn skip(&mut self, first: &Self) {
        self.first_seq += u64::from(first.count);
        self.count -= first.count;
        self.body_bytes -= first.body_bytes;
    }

    /// Takes in `next` if it follows directly.
    #[inline]
    pub fn extend(&mut self, next: &Self) -> bool {
        let follows = (self.lane, self.persistent, self.seqs().end)
            == (next.lane, next.persistent, next.first_seq)
            && self.deliveries == next.deliveries
            && self.count.checked_add(next.count).is_some();
        if follows {
            self.count += next.count;
            self.body_bytes += next.body_bytes;
        }
        follows
    }
}

/// A parcel with its encoded messages.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub parcel: Parcel,
    pub data: Bytes,
}

impl Run {
    /// Takes its first messages.
    pub fn split_to(&mut self, count: u32) -> Self {
        let (mut parcel, mut len) = (
            Parcel {
                count: 0,
                body_bytes: 0,
                ..self.parcel
            },
            0,
        );
        for (message, encoded) in Message::each(&self.data).take(count as usize) {
            parcel.count += 1;
            parcel.body_bytes += message.body.len() as u64;
            len += encoded.len();
        }
        self.parcel.skip(&parcel);
        Self {
            parcel,
            data: self.data.split_to(len),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub body_bytes: u64,
    pub persistent_bytes: u64,
}

impl Tally {
    pub fn add(&mut self, parcel: &Parcel) {
        self.count += u64::from(parcel.count);
        self.body_bytes += parcel.body_bytes;
        self.persistent_bytes += parcel.persistent_bytes();
    }

    pub fn subtract(&mut self, parcel: &Parcel) {
        self.count -= u64::from(parcel.count);
        self.body_bytes -= parcel.body_bytes;
        self.persistent_bytes -= parcel.persistent_bytes();
    }
}

#[derive(Default)]
pub struct Cursor {
    /// A message is ready if it is in here and alive. Dead ones are harmless, and keep the ranges few.
    ready: RangeSet<u64>,
    pub tally: Tally,
    /// Messages before this have been delivered, or may have been.
    pub delivered_before: u64,
    /// Pages read from disk, oldest first.
    cache: VecDeque<CachedPage>,
    /// It serves a stream's readers, who may each need a page. Only the budget bounds the cache then.
    is_shared: bool,
    /// Where the last read ended.
    bookmark: Bookmark,
    /// More of them, by rising number, where messages are read out of order.
    waypoints: VecDeque<Bookmark>,
    /// Each span's expiry and first number. An entry that no longer matches its span is stale.
    expiries: BinaryHeap<Reverse<(Millis, u64)>>,
}

/// Where in its block a message starts.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    block: u64,
    seq: u64,
    offset: usize,
}

struct CachedPage {
    seqs: Range<u64>,
    blocks: Vec<Block>,
    bytes: usize,
    /// It has been read, or has outlived one sweep. Until then it stays, so that its load is not in vain.
    had_its_chance: bool,
    _charge: Arc<Charge>,
}

impl Cursor {
    pub fn shared() -> Self {
        Self {
            is_shared: true,
            ..Self::default()
        }
    }

    /// Lets a reader keep its own place, with a swap before a read and one after.
    pub fn swap_bookmark(&mut self, bookmark: &mut Bookmark) {
        std::mem::swap(&mut self.bookmark, bookmark);
    }

    /// Nothing if it must first be loaded.
    #[inline]
    pub fn block_at<'a>(&'a mut self, span: &'a Span, seq: u64) -> Option<&'a Block> {
        span.block().or_else(|| cached_block(&mut self.cache, seq))
    }

    /// Drops the other pages that have been read.
    pub fn keep_pages(&mut self, is_needed: impl Fn(&Range<u64>) -> bool) {
        self.cache
            .retain(|page| !page.had_its_chance || is_needed(&page.seqs));
    }

    /// Makes all of a recovered lane ready.
    pub fn recover(&mut self, lane: &Lane) {
        let count = lane
            .spans()
            .iter()
            .map(|span| u64::from(span.alive()))
            .sum();
        self.tally = Tally {
            count,
            body_bytes: lane.persistent_bytes,
            persistent_bytes: lane.persistent_bytes,
        };
        self.delivered_before = self.delivered_before.min(lane.next_seq);
        if count > 0 {
            self.ready.insert(0..lane.next_seq);
        }
        self.rebuild_expiries(lane);
    }

    /// It may include dead messages.
    pub fn ready(&self) -> &RangeSet<u64> {
        &self.ready
    }

    pub fn add_ready(&mut self, parcel: &Parcel) {
        self.ready.insert(parcel.seqs());
        self.tally.add(parcel);
    }

    pub fn claim(&mut self, parcel: &Parcel) {
        self.ready.remove(parcel.seqs());
        self.tally.subtract(parcel);
    }

    pub fn claim_all(&mut self) -> (RangeSet<u64>, Tally) {
        (
            std::mem::take(&mut self.ready),
            std::mem::take(&mut self.tally),
        )
    }

    /// Closes the gap that removed messages left behind a ready one.
    pub fn close_gap(&mut self, removed: Range<u64>) {
        if self
            .ready
            .first()
            .is_some_and(|first| first.start < removed.start)
        {
            self.ready.insert(removed);
        }
    }

    /// The first run of ready messages that lies within one span.
    pub fn front<'a>(&mut self, lane: &'a Lane) -> Option<(&'a Span, Range<u64>)> {
        loop {
            let first = self.ready.first()?.clone();
            let found = lane.first_alive(first.clone());
            let dead = first.start..found.as_ref().map_or(first.end, |(_, seqs)| seqs.start);
            if !dead.is_empty() {
                self.ready.remove(dead);
            }
            if found.is_some() {
                return found;
            }
        }
    }

    /// How many of these messages, which are alive, are ready.
    pub fn count_ready(&self, seqs: &Range<u64>) -> u64 {
        self.ready
            .overlapping(seqs)
            .map(|ready| ready.end.min(seqs.end) - ready.start.max(seqs.start))
            .sum()
    }

    /// The first run of ready messages of `span` from `seq` on.
    pub fn ready_in(&self, span: &Span, seq: u64) -> Option<Range<u64>> {
        let rest = seq..span.seqs().end;
        let mut ranges = self.ready.overlapping(&rest);
        ranges.find_map(|range| span.alive_runs(range.start.max(seq)..range.end).next())
    }

    /// Reads from the start of `seqs` to the end of its block at most, while `accept` agrees.
    /// `accept` sees each message, its deadline and its encoded length.
    /// Returns nothing if the messages must first be loaded.
    #[inline]
    pub fn read(
        &mut self,
        lane: u16,
        span: &Span,
        seqs: Range<u64>,
        mut accept: impl FnMut(&Message, Millis, usize) -> bool,
    ) -> Option<Run> {
        let block = span
            .block()
            .or_else(|| cached_block(&mut self.cache, seqs.start))?;
        let head = block.head;
        let leads_there = |mark: &&Bookmark| mark.block == head.first_seq && mark.seq <= seqs.start;
        let waypoint = (self.bookmark.seq != seqs.start).then(|| {
            let after = self
                .waypoints
                .partition_point(|mark| mark.seq <= seqs.start);
            self.waypoints.get(after.wrapping_sub(1))
        });
        let marks = waypoint
            .flatten()
            .into_iter()
            .chain([&self.bookmark])
            .filter(leads_there);
        let (mut seq, offset) = marks
            .map(|mark| (mark.seq, mark.offset))
            .max()
            .unwrap_or((head.first_seq, 0));
        let mut rest = &block.data[offset..];
        while seq < seqs.start {
            Message::decode(&mut rest);
            seq += 1;
        }
        let (start, end_seq) = (block.data.len() - rest.len(), seqs.end.min(head.seqs().end));
        let mut body_bytes = 0;
        while seq < end_seq {
            let mut after = rest;
            let message = Message::decode(&mut after);
            if !accept(&message, head.deadline(&message), rest.len() - after.len()) {
                break;
            }
            (rest, seq, body_bytes) = (after, seq + 1, body_bytes + message.body.len() as u64);
        }
        let end = block.data.len() - rest.len();
        self.bookmark = Bookmark {
            block: head.first_seq,
            seq,
            offset: end,
        };
        let count = (seq - seqs.start) as u32;
        let parcel = Parcel {
            lane,
            persistent: head.persistent,
            count,
            deliveries: 0,
            first_seq: seqs.start,
            body_bytes,
        };
        Some(Run {
            parcel,
            data: block.data.slice(start..end),
        })
    }

    /// Makes it quick to find any message of the run that was read last.
    pub fn mark_waypoints(&mut self, run: &Run) {
        let mut offset = self.bookmark.offset - run.data.len();
        for (seq, (_, encoded)) in run.parcel.seqs().zip(Message::each(&run.data)) {
            if seq.is_multiple_of(WAYPOINT_EVERY)
                && self.waypoints.back().is_none_or(|last| last.seq < seq)
            {
                self.waypoints.push_back(Bookmark {
                    seq,
                    offset,
                    ..self.bookmark
                });
            }
            offset += encoded.len();
        }
        self.waypoints
            .drain(..self.waypoints.len().saturating_sub(MOST_WAYPOINTS));
    }

    pub fn can_read(&self, span: &Span) -> bool {
        let last = span.seqs().end - 1;
        span.block().is_some()
            || self
                .cache
                .iter()
                .any(|page| page.seqs.start <= span.seqs().start && last < page.seqs.end)
    }

    pub fn cache(&mut self, blocks: Vec<Block>, memory: &Arc<Memory>) {
        let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else {
            return;
        };
        let seqs = first.head.first_seq..last.head.seqs().end;
        let bytes = blocks.iter().map(Block::footprint).sum();
        if self.cache.len() == CACHED_PAGES && !self.is_shared {
            // The page that is being delivered is the last that should go.
            let front = self.ready.first().map_or(0, |range| range.start);
            self.cache
                .remove(usize::from(self.cache[0].seqs.contains(&front)));
        }
        self.cache.push_back(CachedPage {
            seqs,
            blocks,
            bytes,
            had_its_chance: false,
            _charge: memory.charge(bytes),
        });
    }

    pub fn cached_bytes(&self) -> usize {
        self.cache.iter().map(|page| page.bytes).sum()
    }

    pub fn sweep_cache(&mut self) {
        self.cache
            .retain_mut(|page| !std::mem::replace(&mut page.had_its_chance, true));
    }

    pub fn drop_cache(&mut self) {
        self.cache = VecDeque::new();
    }

    pub fn drop_spent_pages(&mut self, lane: &Lane) {
        let first_alive = lane
            .spans()
            .front()
            .map_or(u64::MAX, |span| span.seqs().start);
        while self
            .waypoints
            .pop_front_if(|mark| mark.seq < first_alive)
            .is_some()
        {}
        self.cache
            .retain(|page| lane.overlapping(page.seqs.clone()).next().is_some());
    }

    pub fn watch_expiry(&mut self, span: &Span) {
        if span.expiry != NEVER {
            self.expiries
                .push(Reverse((span.expiry, span.seqs().start)));
        }
    }

    /// The earliest expiry, and the index of its span.
    pub fn next_expiry(&mut self, lane: &Lane) -> Option<(Millis, usize)> {
        if self.expiries.len() > 16 + 2 * lane.spans().len() {
            self.rebuild_expiries(lane);
        }
        loop {
            let Reverse((expiry, seq)) = *self.expiries.peek()?;
            let index = lane.index_from(seq);
            if lane
                .spans()
                .get(index)
                .is_some_and(|span| (span.expiry, span.seqs().start) == (expiry, seq))
            {
                return Some((expiry, index));
            }
            self.expiries.pop();
        }
    }

    fn rebuild_expiries(&mut self, lane: &Lane) {
        self.expiries = BinaryHeap::new();
        lane.spans().iter().for_each(|span| self.watch_expiry(span));
    }
}

fn cached_block(cache: &mut VecDeque<CachedPage>, seq: u64) -> Option<&Block> {
    cache
        .iter_mut()
        .filter(|page| page.seqs.contains(&seq))
        .find_map(|page| {
            page.had_its_chance = true;
            let index = page
                .blocks
                .partition_point(|block| block.head.seqs().end <= seq);
            page.blocks
                .get(index)
                .filter(|block| block.head.first_seq <= seq)
        })
}
