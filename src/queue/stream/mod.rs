//! Streams: queues whose consumers each read at a place of their own, and take nothing away.
//!
//! A stream's messages lie in one lane, where a message's number is its offset. To the rest of the
//! queue they are all ready, and stay so until retention removes them.

mod groups;
mod log;
mod reader;
mod readers;
mod retention;

use std::sync::Arc;

pub use self::groups::{GroupError, GroupStats};
pub use self::log::{Log, LogChange};
use self::reader::Reader;
pub use self::readers::Readers;
use super::backlog::{Backlog, Context};
use super::span::Span;
use super::{Consumer, Outlet, State};
use crate::arguments::{Reading, Start};
use crate::clock::{Millis, NEVER};
use crate::store::Position;

pub const LANE: u16 = 0;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct StreamStats {
    pub first_offset: u64,
    pub next_offset: u64,
    pub segments: usize,
    /// What counts against `x-max-length-bytes`.
    pub bytes: u64,
    /// By name.
    pub groups: Vec<GroupStats>,
}

impl Backlog {
    /// Whether this is the lane of a stream's messages.
    #[inline]
    pub(super) fn is_log(&self, lane: u16) -> bool {
        self.stored.log.is_some() && lane == LANE
    }

    /// The stream must hold this offset.
    fn span_at(&self, offset: u64) -> &Span {
        let lane = &self.stored.lanes[usize::from(LANE)];
        &lane.spans()[lane.index_from(offset)]
    }

    /// It searches the spans, and then needs one page at most.
    fn first_since(&mut self, time: Millis) -> Option<u64> {
        let log = self.log();
        if log.segments.is_empty() || time > log.newest() {
            return Some(log.next_offset);
        }
        let spans = self.stored.lanes[usize::from(LANE)].spans();
        let earlier = spans.partition_point(|span| span.entered < time);
        let Some(span) = earlier.checked_sub(1).map(|index| &spans[index]) else {
            return Some(log.first_offset);
        };
        let (seqs, cursor) = (span.seqs(), &mut self.cursors[usize::from(LANE)]);
        let mut seq = seqs.start;
        while seq < seqs.end {
            match cursor.block_at(span, seq).map(|block| block.head) {
                Some(head) if head.entered >= time => break,
                Some(head) => seq = head.seqs().end,
                None => {
                    self.want(LANE, seqs.start);
                    return None;
                }
            }
        }
        Some(seq)
    }
}

impl State {
    /// The offset in a stream that `start` stands for. If there is none yet, ask again after
    /// `EventKind::Loaded`.
    pub fn locate(
        &mut self,
        start: Start,
        (outlet, channel): (&Arc<Outlet>, u16),
        now: Millis,
    ) -> Option<u64> {
        let log = self.backlog.log();
        let first = log.first_offset;
        let offset = match start {
            Start::First => Some(first),
            Start::Last => Some(log.last_block.max(first)),
            Start::Next => Some(log.next_offset),
            Start::Offset(offset) => Some(offset),
            Start::Time(time) => self.backlog.first_since(time),
            Start::Ago(age) => self.backlog.first_since(now.saturating_sub(age)),
        };
        if offset.is_none() {
            self.getters.push((outlet.clone(), channel));
        }
        offset
    }

    /// Adds a stream's consumer, and tells where it starts. If nowhere yet, ask again as for `locate`.
    /// One in a group stands by until it is appointed.
    pub fn add_reader(
        &mut self,
        consumer: Consumer,
        reading: Reading,
        context: &mut Context,
    ) -> Result<Option<u64>, GroupError> {
        let Reading {
            start,
            filter,
            group,
        } = reading;
        let groups = &self.backlog.log().groups;
        let stored = group
            .as_ref()
            .and_then(|group| Some(groups.get(group)?.offset));
        let asker = (&consumer.outlet, consumer.channel);
        let Some(offset) = stored.or_else(|| self.locate(start, asker, context.now)) else {
            return Ok(None);
        };
        if let Some(group) = group.as_ref().filter(|_| stored.is_none()) {
            self.set_group(group, offset, context)?;
        }
        let readers = self.readers.as_mut().expect("it is a stream");
        readers.add(Reader::new(consumer, offset, filter, group));
        Ok(Some(offset))
    }

    /// Tells the record whose sync would show a stream's readers more, and the offset to `reveal`
    /// then. It tells no other until that is done. All changes must have been journalled.
    #[inline]
    pub fn take_awaited_sync(&mut self) -> Option<(Position, u64)> {
        let readers = self.readers.as_mut()?;
        let end = self.backlog.log().next_offset;
        (readers.len() > 0 && readers.visible < end && !readers.awaits_sync).then(|| {
            readers.awaits_sync = true;
            (self.backlog.stored.position, end)
        })
    }

    pub fn reveal(&mut self, end: u64) {
        if let Some(readers) = &mut self.readers {
            readers.reveal(end);
        }
    }

    /// A stream's part of `advance`. Tells when retention is next due.
    #[inline]
    pub(super) fn advance_stream(&mut self, context: &mut Context) -> Millis {
        let (Some(readers), false) = (&mut self.readers, self.deleted) else {
            return NEVER;
        };
        let backlog = &mut self.backlog;
        readers.commit(backlog, context);
        let first = backlog.log().first_offset;
        let next_removal = backlog.retain(context);
        if backlog.log().first_offset > first {
            readers.skip_removed(backlog, context);
        }
        readers.dispatch(backlog, &mut self.meter, context);
        readers.commit(backlog, context);
        next_removal
    }

    /// Nothing unless it is a stream.
    pub fn stream_stats(&self) -> Option<StreamStats> {
        let (readers, log) = (self.readers.as_ref()?, self.backlog.log());
        let groups = log.groups.iter().map(|(name, progress)| GroupStats {
            name: name.clone(),
            offset: progress.offset,
            lag: log.next_offset.saturating_sub(progress.offset),
            missed: progress.missed,
            consumers: readers.roles.get(name).map_or(0, |role| role.consumers),
        });
        Some(StreamStats {
            first_offset: log.first_offset,
            next_offset: log.next_offset,
            segments: log.segments.len(),
            bytes: log.bytes,
            groups: groups.collect(),
        })
    }
}
