//! One consumer's place in a stream, and how it reads on from there.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use rangemap::RangeSet;

use super::LANE;
use crate::arguments::Filter;
use crate::queue::backlog::{Backlog, Context};
use crate::queue::cursor::{Bookmark, Parcel, Run};
use crate::queue::delivery::Appetite;
use crate::queue::{Consumer, Message};

/// A reader copies this much out of a page at a time. However slow it is, it then keeps no page in
/// memory, and needs none again for each message.
const EXCERPT_BYTES: usize = 32 * 1024;

pub struct Reader {
    pub consumer: Consumer,
    pub status: Status,
    pub unacked: u64,
    pub group: Option<Arc<str>>,
    /// Only in a group.
    pub unsettled: RangeSet<u64>,
    filter: Option<Filter>,
    next: u64,
    /// The messages from `next` on that it has copied.
    excerpt: Bytes,
    bookmark: Bookmark,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    InTurn,
    /// At its prefetch count.
    Full,
    /// Its connection has no room.
    Stalled,
    /// It has read all that is synced.
    AtEnd,
    /// It waits for a page.
    Loading,
    /// It is not, or is no longer to be, the active consumer of its group.
    Standby,
    /// About to be removed.
    Halted,
    /// Cancelled, but its group waits for what it holds.
    Gone,
}

impl Reader {
    pub fn new(
        consumer: Consumer,
        offset: u64,
        filter: Option<Filter>,
        group: Option<Arc<str>>,
    ) -> Self {
        Self {
            consumer,
            status: Status::Standby,
            unacked: 0,
            group,
            unsettled: RangeSet::new(),
            filter,
            next: offset,
            excerpt: Bytes::new(),
            bookmark: Bookmark::default(),
        }
    }

    /// The offset of the next message that it looks at.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn seek(&mut self, offset: u64) {
        (self.next, self.excerpt) = (offset, Bytes::new());
    }

    pub fn credit(&self) -> u32 {
        u64::from(self.consumer.prefetch).saturating_sub(self.unacked) as u32
    }

    /// Takes at least one message before `end`, or else tells what it must wait for.
    pub fn take(
        &mut self,
        mut appetite: Appetite,
        end: u64,
        backlog: &mut Backlog,
        context: &Context,
    ) -> Result<Run, Status> {
        if self.next < backlog.log().first_offset {
            self.seek(backlog.log().first_offset);
        }
        loop {
            if self.excerpt.is_empty() {
                if self.next >= end {
                    return Err(Status::AtEnd);
                }
                // After a recover it reads again, and passes over what was on its way meanwhile.
                let held = self.unsettled.overlapping(self.next..end).next().cloned();
                let end = match held {
                    Some(held) if held.start <= self.next => {
                        self.next = held.end;
                        continue;
                    }
                    Some(held) => held.start,
                    None => end,
                };
                if self.filter.is_none() && backlog.span_at(self.next).block().is_some() {
                    let run = self.read(self.next, end, backlog, |len| appetite.takes(len));
                    let run = run.ok_or(Status::Loading)?;
                    self.next = run.parcel.seqs().end;
                    return Ok(run);
                }
                self.excerpt = self.copy(end, backlog, context).ok_or(Status::Loading)?;
            }
            if let Some(run) = self.take_from_excerpt(&mut appetite) {
                return Ok(run);
            }
        }
    }

    /// Within one block. `accept` sees each message's length.
    fn read(
        &mut self,
        from: u64,
        end: u64,
        backlog: &mut Backlog,
        mut accept: impl FnMut(usize) -> bool,
    ) -> Option<Run> {
        let (lane, cursor) = (
            &backlog.stored.lanes[usize::from(LANE)],
            &mut backlog.cursors[usize::from(LANE)],
        );
        let span = &lane.spans()[lane.index_from(from)];
        cursor.swap_bookmark(&mut self.bookmark);
        let run = cursor.read(LANE, span, from..end, |_, _, len| accept(len));
        cursor.swap_bookmark(&mut self.bookmark);
        run
    }

    /// Nothing if the page must first be loaded.
    fn copy(&mut self, end: u64, backlog: &mut Backlog, context: &Context) -> Option<Bytes> {
        let seqs = backlog.span_at(self.next).seqs();
        let (mut copied, mut seq, mut bytes) = (Vec::new(), self.next, 0);
        while seq < end.min(seqs.end) && bytes < EXCERPT_BYTES {
            let fits = |len| {
                bytes += len;
                bytes <= EXCERPT_BYTES || bytes == len
            };
            let Some(run) = self.read(seq, end, backlog, fits) else {
                break;
            };
            if run.data.len() > EXCERPT_BYTES {
                return Some(run.data);
            }
            copied.extend_from_slice(&run.data);
            seq = run.parcel.seqs().end;
        }
        if copied.is_empty() {
            backlog.want(LANE, seqs.start);
            return None;
        }
        if seqs.end < end && context.store.cache.is_ample() {
            let following = backlog.span_at(seqs.end);
            if !backlog.cursors[usize::from(LANE)].can_read(following) {
                backlog.want(LANE, seqs.end);
            }
        }
        Some(copied.into())
    }

    /// Skips what the filter refuses. Nothing if that was all.
    fn take_from_excerpt(&mut self, appetite: &mut Appetite) -> Option<Run> {
        let (mut start, mut len, mut count, mut body_bytes) = (0, 0, 0, 0);
        for (message, encoded) in Message::each(&self.excerpt) {
            let passes = (self.filter.as_ref())
                .is_none_or(|filter| filter.passes(message.header(Filter::HEADER)));
            if !passes && count == 0 {
                start += encoded.len();
                self.next += 1;
            } else if passes && appetite.takes(encoded.len()) {
                len += encoded.len();
                count += 1;
                body_bytes += message.body.len() as u64;
            } else {
                break;
            }
        }
        let parcel = Parcel {
            lane: LANE,
            persistent: true,
            count,
            deliveries: 0,
            first_seq: self.next,
            body_bytes,
        };
        self.next = parcel.seqs().end;
        self.excerpt.advance(start);
        let data = match self.excerpt.split_to(len) {
            // Rare matches that wait for a slow connection must not each keep an excerpt.
            data if self.filter.is_some() && len < EXCERPT_BYTES / 8 => {
                Bytes::copy_from_slice(&data)
            }
            data => data,
        };
        if self.excerpt.is_empty() {
            self.excerpt = Bytes::new();
        }
        (count > 0).then_some(Run { parcel, data })
    }
}
