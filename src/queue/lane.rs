//! A lane: the messages of one priority, in order. Those on disk come before those in memory.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::page::{self, Owner, PAGE_BYTES, PAGE_SEQS};
use super::span::{Content, Span, StoredSpan};
use crate::clock::Millis;
use crate::store::{self, RowChanges, RowKey, SegmentWriter};

/// The pages that start within one section of sequence numbers share a row.
const SECTION_SEQS: u64 = 64 * 1024;
/// A lane grows by small steps, as doubling would waste megabytes over thousands of queues.
const SPARE_SPANS: usize = 4;

/// The lanes of messages that are parked for a time, and for good.
pub const PARKED: u16 = 1;
pub const KEPT: u16 = 2;

#[inline]
pub fn is_parking(lane: u16) -> bool {
    matches!(lane, PARKED | KEPT)
}

/// Higher lanes are delivered first. Each level of priority has one for new messages, and above
/// it one for those that are back from a delayed retry. Most queues use only lane 0.
#[inline]
pub fn lane_of(level: u8, is_retry: bool) -> u16 {
    match 2 * u16::from(level) + u16::from(is_retry) {
        0 => 0,
        rank => KEPT + rank,
    }
}

pub fn level_of(lane: u16) -> u8 {
    (lane.saturating_sub(KEPT) / 2) as u8
}

/// What is known of messages that were given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    pub deliveries: u32,
    /// They wait in their place for a retry until then.
    pub until: Millis,
}

#[derive(Default)]
pub struct Lane {
    /// None is without a live message.
    spans: VecDeque<Span>,
    pub next_seq: u64,
    /// Only of live messages.
    pub returns: RangeMap<u64, Return>,
    /// The body bytes of the persistent messages that are alive.
    pub persistent_bytes: u64,
    /// Sections whose rows are out of date.
    changed_sections: BTreeSet<u64>,
}

impl Lane {
    pub fn spans(&self) -> &VecDeque<Span> {
        &self.spans
    }

    /// The index of the span that holds `seq`, or else of the next one.
    pub fn index_from(&self, seq: u64) -> usize {
        match self.spans.front() {
            Some(front) if seq < front.seqs().end => 0,
            _ => self.spans.partition_point(|span| span.seqs().end <= seq),
        }
    }

    pub fn overlapping(&self, seqs: Range<u64>) -> impl Iterator<Item = &Span> + Clone {
        self.spans
            .range(self.index_from(seqs.start)..)
            .take_while(move |span| span.seqs().start < seqs.end)
    }

    /// For its expiry alone.
    pub fn span_mut(&mut self, index: usize) -> &mut Span {
        &mut self.spans[index]
    }

    /// The first run of live messages within `seqs` and within one span.
    pub fn first_alive(&self, seqs: Range<u64>) -> Option<(&Span, Range<u64>)> {
        self.overlapping(seqs.clone())
            .find_map(|span| Some((span, span.alive_runs(seqs.clone()).next()?)))
    }

    pub fn first_in_memory(&self) -> usize {
        self.spans.partition_point(|span| span.place().is_some())
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.spans
            .range(self.first_in_memory()..)
            .filter_map(Span::block)
    }

    pub fn push(&mut self, span: Span) {
        self.next_seq = self.next_seq.max(span.seqs().end);
        let len = self.spans.len();
        if len == self.spans.capacity() {
            self.spans
                .reserve_exact(len.clamp(1, SPARE_SPANS) + len / 8);
        }
        self.spans.push_back(span);
    }

    /// Shortens `seqs` to those that have been given back as its first has, and tells how that is.
    #[inline]
    pub fn narrow_to_like_returns(&self, seqs: &mut Range<u64>) -> Option<Return> {
        if self.returns.is_empty() {
            return None;
        }
        let (range, returned) = self.returns.overlapping(seqs.clone()).next()?;
        let is_first = range.start <= seqs.start;
        seqs.end = seqs.end.min(if is_first { range.end } else { range.start });
        is_first.then_some(*returned)
    }

    #[inline]
    pub fn retry_time(&self, seq: u64) -> Millis {
        self.returns.get(&seq).map_or(0, |returned| returned.until)
    }

    pub fn remove(&mut self, seqs: Range<u64>) {
        if !self.returns.is_empty() {
            self.returns.remove(seqs.clone());
        }
        let first = self.index_from(seqs.start);
        // Only the spans at either end can keep messages, so those that go are adjacent.
        let mut emptied: Option<Range<usize>> = None;
        for (index, span) in (first..).zip(self.spans.range_mut(first..)) {
            if span.seqs().start >= seqs.end {
                break;
            }
            note_change(&mut self.changed_sections, span);
            span.remove(seqs.clone());
            if span.alive() == 0 {
                emptied.get_or_insert(index..index).end = index + 1;
            }
        }
        if let Some(emptied) = emptied {
            self.spans.drain(emptied);
            self.release_spare_room();
        }
    }

    /// Moves the blocks in memory to pages, and shows `visit` each page's span and blocks.
    pub fn flush(
        &mut self,
        owner: Owner,
        writer: &mut SegmentWriter,
        mut visit: impl FnMut(&Span, &[Span]),
    ) {
        let blocks: Vec<Span> = self.spans.drain(self.first_in_memory()..).collect();
        let mut rest = &blocks[..];
        while let Some(first) = rest.first() {
            let mut bytes = 0;
            let fits = |span: &&Span| {
                bytes += span.block().map_or(0, Block::footprint);
                bytes <= PAGE_BYTES && span.seqs().end - first.seqs().start <= PAGE_SEQS
            };
            let (group, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            let (page, held) = page::encode(owner, group.iter().filter_map(Span::block));
            let place = writer.add(page, group.iter().any(Span::is_durable));
            let span =
                Span::covering(group.iter(), place, held).expect("a span has a live message");
            note_change(&mut self.changed_sections, &span);
            visit(&span, group);
            self.spans.push_back(span);
            rest = later;
        }
        for span in blocks {
            if let Content::Memory { charge, .. } = span.content {
                writer.hold(charge);
            }
        }
        self.release_spare_room();
    }

    /// Puts `span` in the place of the spans that overlap `seqs`.
    pub fn replace(&mut self, seqs: Range<u64>, span: Span) {
        let first = self.index_from(seqs.start);
        let count = self.overlapping(seqs).count();
        for old in self.spans.drain(first..first + count) {
            note_change(&mut self.changed_sections, &old);
        }
        note_change(&mut self.changed_sections, &span);
        self.spans.insert(first, span);
        self.release_spare_room();
    }

    /// Adds the rows of the sections that have changed, whose keys are otherwise like `key`.
    pub fn add_rows(&mut self, key: RowKey, rows: &mut RowChanges) {
        for section in std::mem::take(&mut self.changed_sections) {
            let spans: Vec<StoredSpan> = self.section(section).filter_map(Span::stored).collect();
            let row = (!spans.is_empty()).then(|| store::encode(&spans));
            rows.insert(RowKey { section, ..key }, row);
        }
    }

    fn section(&self, section: u64) -> impl Iterator<Item = &Span> {
        let seqs = section * SECTION_SEQS..(section + 1) * SECTION_SEQS;
        self.overlapping(seqs.clone())
            .filter(move |span| span.seqs().start >= seqs.start)
    }

    fn release_spare_room(&mut self) {
        let len = self.spans.len();
        if self.spans.capacity() > len + len / 4 + 2 * SPARE_SPANS {
            self.spans.shrink_to(len + SPARE_SPANS);
        }
    }
}

fn note_change(changed_sections: &mut BTreeSet<u64>, span: &Span) {
    if span.place().is_some_and(|place| place.is_durable()) {
        changed_sections.insert(span.seqs().start / SECTION_SEQS);
    }
}
