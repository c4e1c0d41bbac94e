//! Moves a queue's messages between memory and disk, and from one page to another.
//! None of this changes which messages exist.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::backlog::{Backlog, Context};
use super::block::{Block, BlockHead};
use super::cursor::{CACHED_PAGES, Cursor};
use super::groups::Lanes;
use super::line::Line;
use super::page::{self, Load, Owner, PAGE_BYTES, PAGE_SEQS};
use super::span::Span;
use super::stored::grow_to_hold;
use super::timetable::Merge;
use crate::clock::Millis;
use crate::gather::Gather;
use crate::store::{self, Place, SegmentId, SegmentWriter, Segments};

/// Small pages at the end of a lane are joined once there are this many.
const JOIN_PAGES: usize = 8;
const TINY_PAGE_BYTES: usize = 4096;

/// Adjacent pages whose live messages are being copied to one new page.
pub struct Rewrite {
    owner: Owner,
    lane: usize,
    spans: Vec<Span>,
}

/// The new page of a `Rewrite`, and how many messages it holds.
pub struct Rewritten(Gather, u32);

impl Backlog {
    fn owner(&self, lane: usize) -> Owner {
        Owner::Lane {
            queue: self.id,
            lane: lane as u16,
        }
    }

    fn timetable_owner(&self) -> Owner {
        Owner::Timetable { queue: self.id }
    }

    pub(super) fn take_loads(&mut self, now: Millis) -> Vec<Load> {
        let mut loads: Vec<Load> = Vec::new();
        for (lane, seq) in std::mem::take(&mut self.wanted) {
            let lane = usize::from(lane);
            let span = self.stored.lanes[lane].overlapping(seq..seq + 1).next();
            if let Some(place) = span
                .filter(|span| !self.cursors[lane].can_read(span))
                .and_then(Span::place)
                && !loads.iter().any(|load| load.place.starts_with(place))
            {
                loads.push(Load {
                    owner: self.owner(lane),
                    place: place.clone(),
                });
            }
        }
        loads.extend(self.due_pages(now));
        loads.extend(self.groups.iter().flat_map(|groups| groups.loads(self.id)));
        loads
    }

    /// The pages of the timetable that have come due, and have not been read.
    pub fn due_pages(&self, now: Millis) -> Vec<Load> {
        let timetable = self.stored.timetable.iter();
        timetable
            .flat_map(|timetable| timetable.loads(self.timetable_owner(), now))
            .collect()
    }

    pub fn load_due_page(&mut self, load: &Load, page: Bytes, now: Millis) -> store::Result<()> {
        // It may let go of pages that the row names.
        self.changed = true;
        let timetable = self.stored.timetable.as_mut();
        timetable.map_or(Ok(()), |timetable| timetable.loaded(&load.place, page, now))
    }

    pub fn loaded(&mut self, load: &Load, page: Bytes, context: &Context) -> store::Result<()> {
        match load.owner {
            Owner::Lane { lane, .. } => {
                if let Some(cursor) = self.cursors.get_mut(usize::from(lane)) {
                    cursor.cache(page::decode(&page)?, &context.store.cache);
                    cursor.drop_spent_pages(&self.stored.lanes[usize::from(lane)]);
                }
            }
            Owner::Timetable { .. } => self.load_due_page(load, page, context.now)?,
            Owner::Line { key, .. } => {
                if let Some(groups) = &mut self.groups {
                    groups.loaded(key, &load.place, &page, Lanes(&self.stored, &self.cursors))?;
                }
            }
            Owner::Keys { .. } => {}
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.stored.timetable.is_none()
            && self.stored.keys.is_none()
            && self.groups.is_none()
            && self
                .stored
                .all_lanes()
                .all(|(_, lane)| lane.spans().is_empty())
    }

    /// The bytes that `spill` would free.
    pub fn unwritten_bytes(&self) -> usize {
        let blocks = self
            .stored
            .all_lanes()
            .flat_map(|(_, lane)| lane.blocks())
            .map(Block::footprint)
            .sum::<usize>();
        let waiting = self
            .stored
            .timetable
            .iter()
            .map(|timetable| timetable.resident_bytes());
        let keys = self.stored.keys.iter().map(|keys| keys.resident_bytes());
        let lines = self
            .groups
            .iter()
            .flat_map(|groups| groups.lines())
            .map(Line::unwritten_bytes);
        blocks + waiting.chain(keys).chain(lines).sum::<usize>()
    }

    pub fn cached_bytes(&self) -> usize {
        self.cursors.iter().map(Cursor::cached_bytes).sum()
    }

    pub fn sweep_caches(&mut self) {
        self.cursors.iter_mut().for_each(Cursor::sweep_cache);
    }

    /// Moves all messages in memory to disk.
    pub fn spill(&mut self, writer: &mut SegmentWriter, now: Millis) {
        (0..self.stored.lanes.len()).for_each(|lane| self.flush_lane(lane, None, writer));
        self.flush_spool(writer);
        self.flush_timetable(writer);
        self.flush_keys(writer, now);
        self.groups
            .iter_mut()
            .for_each(|groups| groups.spill(self.id, writer));
    }

    /// With a context, the first pages stay readable in memory.
    pub(super) fn flush_lane(
        &mut self,
        index: usize,
        keep: Option<&Context>,
        writer: &mut SegmentWriter,
    ) {
        let owner = self.owner(index);
        let (lane, cursor) = (
            &mut self.stored.lanes[index],
            grow_to_hold(&mut self.cursors, index as u16),
        );
        let mut keepable = CACHED_PAGES.saturating_sub(lane.first_in_memory());
        lane.flush(owner, writer, |page, blocks| {
            cursor.watch_expiry(page);
            if let Some(context) =
                keep.filter(|context| keepable > 0 && context.store.cache.is_ample())
            {
                cursor.cache(
                    blocks.iter().filter_map(Span::block).cloned().collect(),
                    &context.store.cache,
                );
                keepable -= 1;
            }
        });
    }

    pub(super) fn flush_timetable(&mut self, writer: &mut SegmentWriter) {
        let owner = self.timetable_owner();
        if let Some(timetable) = &mut self.stored.timetable {
            timetable.flush(owner, self.durable, writer);
        }
    }

    /// Each page, with the bytes of it that are still needed.
    pub fn disk_use(&self) -> impl Iterator<Item = (&Place, usize)> {
        let spans = self.stored.all_lanes().flat_map(|(_, lane)| lane.spans());
        let pages = spans.filter_map(|span| Some((span.place()?, span.live_bytes())));
        let runs = self
            .stored
            .timetable
            .iter()
            .flat_map(|timetable| timetable.places());
        let keys = self.stored.keys.iter().flat_map(|keys| keys.places());
        pages.chain(runs.chain(keys).map(|place| (place, place.len())))
    }

    /// Plans to join the small pages at the end of each lane. Each costs memory, and a queue that
    /// shares the budget with thousands of others writes only a few messages at a time.
    pub fn plan_joins(&self) -> impl Iterator<Item = Rewrite> {
        self.stored.all_lanes().filter_map(|(index, lane)| {
            let pages = lane.spans().range(..lane.first_in_memory());
            let newest = pages.clone().next_back()?;
            let (end_seq, mut bytes) = (newest.seqs().end, 0);
            // A page is copied again only with as much that is newer, so each is copied few times.
            let joinable = pages.clone().rev().take_while(|span| {
                let newer = bytes;
                bytes += span.live_bytes();
                span.live_bytes() <= (newer + newest.live_bytes()).max(TINY_PAGE_BYTES)
                    && bytes <= PAGE_BYTES
                    && end_seq - span.seqs().start <= PAGE_SEQS
            });
            let count = joinable.count();
            (count >= JOIN_PAGES).then(|| {
                self.rewrite_of(
                    index,
                    pages.clone().skip(pages.len() - count).cloned().collect(),
                )
            })
        })
    }

    /// Plans to copy what is alive out of wasteful segments.
    pub fn plan_compaction(&self, is_wasteful: impl Fn(SegmentId) -> bool) -> Vec<Rewrite> {
        let mut rewrites = Vec::new();
        for (index, lane) in self.stored.all_lanes() {
            let (mut group, mut bytes): (Vec<Span>, usize) = (Vec::new(), 0);
            for span in lane.spans() {
                let moves = span
                    .place()
                    .is_some_and(|place| is_wasteful(place.segment()));
                let is_full = |first: &Span| {
                    bytes + span.live_bytes() > PAGE_BYTES
                        || span.seqs().end - first.seqs().start > PAGE_SEQS
                };
                if group.first().is_some_and(|first| !moves || is_full(first)) {
                    rewrites.push(self.rewrite_of(index, std::mem::take(&mut group)));
                    bytes = 0;
                }
                if moves {
                    bytes += span.live_bytes();
                    group.push(span.clone());
                }
            }
            if !group.is_empty() {
                rewrites.push(self.rewrite_of(index, group));
            }
        }
        rewrites
    }

    fn rewrite_of(&self, lane: usize, spans: Vec<Span>) -> Rewrite {
        Rewrite {
            owner: self.owner(lane),
            lane,
            spans,
        }
    }

    /// Switches to the new page, unless another rewrite has overtaken this one.
    pub fn finish_rewrite(
        &mut self,
        rewrite: &Rewrite,
        Rewritten(page, held): Rewritten,
        writer: &mut SegmentWriter,
    ) {
        let (lane, seqs) = (self.stored.lane_mut(rewrite.lane as u16), rewrite.seqs());
        let current = lane.overlapping(seqs.clone());
        let is_within =
            |span: &Span| seqs.start <= span.seqs().start && span.seqs().end <= seqs.end;
        if current.clone().next().is_some() && current.clone().all(is_within) {
            let place = writer.add(page, current.clone().any(Span::is_durable));
            let span = Span::covering(current, place, held).expect("a span has a live message");
            if let Some(cursor) = self.cursors.get_mut(rewrite.lane) {
                cursor.watch_expiry(&span);
            }
            lane.replace(seqs, span);
        }
    }

    pub fn plan_merge(&mut self, is_wasteful: impl Fn(SegmentId) -> bool) -> Option<Merge> {
        let owner = self.timetable_owner();
        self.stored
            .timetable
            .as_mut()?
            .plan_merge(owner, self.durable, is_wasteful)
    }

    pub fn finish_merge(&mut self, merge: &Merge, places: VecDeque<Place>) {
        if let Some(timetable) = &mut self.stored.timetable {
            timetable.finish_merge(merge, places);
            self.changed = true;
        }
    }
}

impl Rewrite {
    fn seqs(&self) -> Range<u64> {
        self.spans[0].seqs().start..self.spans[self.spans.len() - 1].seqs().end
    }

    /// This blocks on the disk.
    pub fn read(&self, segments: &Segments) -> store::Result<Rewritten> {
        let (mut page, mut held) = (self.owner.start_page(), 0);
        for (span, place) in self
            .spans
            .iter()
            .filter_map(|span| Some((span, span.place()?)))
        {
            let old = segments.read(place)?;
            held += span.alive();
            // All that it holds is alive, so its blocks need not be taken apart.
            if span.live_bytes() == place.len() {
                page.push(&old, Owner::skip(&old)?);
                continue;
            }
            for block in page::decode(&old)? {
                let mut reader = block.reader();
                for run in span.alive_runs(block.head.seqs()) {
                    let head = BlockHead {
                        first_seq: run.start,
                        count: (run.end - run.start) as u32,
                        ..block.head
                    };
                    let data = reader(run);
                    // A few survivors must not keep every page that was read in memory.
                    let data = if span.live_bytes() < place.len() / 2 {
                        Bytes::copy_from_slice(data)
                    } else {
                        block.data.slice_ref(data)
                    };
                    page::append(&mut page, &Block { head, data });
                }
            }
        }

        Ok(Rewritten(page, held))
    }
}

impl Rewritten {
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
