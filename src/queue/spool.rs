//! The spool: a queue's copy of what has entered it and is not in the archive yet.
//!
//! It is a lane that nobody consumes, whose blocks share their bytes with the queue's own. It is
//! journalled whatever the queue and its messages are, and outlives the queue until it is empty.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::State;
use super::backlog::{Backlog, Context};
use super::block::{Block, BlockHead, Payload};
use super::lane::Lane;
use super::page::{self, Owner};
use super::span::{Content, Span, StoredSpan};
use super::stored::Change;
use crate::arguments::ArchiveSettings;
use crate::clock::{Millis, NEVER};
use crate::store::{self, Place, Position, RowChanges, RowKey, RowKind, SegmentWriter, Segments};

/// Stands for the spool wherever a lane is named.
pub(super) const SPOOL_LANE: u16 = u16::MAX;

/// One unbroken series of objects in the archive. A queue that is declared again starts another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub vhost: Box<str>,
    pub queue: Box<str>,
    pub id: u64,
}

/// Each gives values rather than steps, as a deleted queue may be replayed from the middle.
#[derive(Debug, Serialize, Deserialize)]
pub enum SpoolChange {
    /// The payload's messages join the end.
    Add(BlockHead),
    /// What is not uploaded yet goes to this new series.
    Start(Series),
    Configure(ArchiveSettings),
    /// The next object holds the messages before this number, however often it is uploaded.
    Seal(u64),
    /// The archive has this many objects, and in them the messages before `end`.
    Uploaded {
        objects: u64,
        end: u64,
    },
    /// The archive has been told how long to keep the series.
    Retain(Option<u64>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub series: Option<Series>,
    pub settings: ArchiveSettings,
    pub objects: u64,
    /// The numbers of the messages that are not uploaded yet.
    pub pending: Range<u64>,
    pub sealed_end: Option<u64>,
    pub retained_ms: Option<u64>,
    pub last_entered: Millis,
}

#[derive(Default)]
pub struct Spool {
    pub(super) lane: Lane,
    progress: Progress,
    /// Its row is out of date.
    changed: bool,
    /// What has been added since the last `measure`, and what that found.
    known_bytes: usize,
}

/// Consecutive messages of a spool, which stay readable after the queue's lock is released.
pub struct Piece {
    pub seqs: Range<u64>,
    /// None of them entered outside these times.
    pub entered: RangeInclusive<Millis>,
    pub bytes: usize,
    content: PieceContent,
}

/// A block comes without its charge, so that a slow reader holds no publisher up.
enum PieceContent {
    Block(Block),
    Page(Place),
}

impl Piece {
    /// Its encoded messages, in runs that entered together. This blocks on the disk.
    pub fn read(&self, segments: &Segments) -> store::Result<Vec<(Millis, Bytes)>> {
        let blocks = match &self.content {
            PieceContent::Block(block) => vec![block.clone()],
            PieceContent::Page(place) => page::decode(&segments.read(place)?)?,
        };
        let own = blocks
            .into_iter()
            .filter(|block| self.seqs.contains(&block.head.first_seq));
        Ok(own.map(|block| (block.head.entered, block.data)).collect())
    }
}

impl Spool {
    pub(super) fn apply(&mut self, change: &SpoolChange, payload: Option<&Payload>) {
        let progress = &mut self.progress;
        self.changed = true;
        match *change {
            SpoolChange::Add(head) => {
                let Payload { data, charge } = payload.expect("it comes with a payload").clone();
                (progress.pending.end, progress.last_entered) = (head.seqs().end, head.entered);
                self.known_bytes += data.len();
                self.lane
                    .push(Span::in_memory(Block { head, data }, NEVER, charge));
            }
            SpoolChange::Start(ref series) => {
                progress.series = Some(series.clone());
                (progress.objects, progress.retained_ms) = (0, None);
            }
            SpoolChange::Configure(ref settings) => progress.settings = settings.clone(),
            SpoolChange::Seal(end) => progress.sealed_end = Some(end),
            SpoolChange::Uploaded { objects, end } => {
                (progress.objects, progress.sealed_end) = (objects, None);
                progress.pending = end..progress.pending.end.max(end);
                self.lane.remove(0..end);
            }
            SpoolChange::Retain(max_age_ms) => progress.retained_ms = max_age_ms,
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Whether the archive lacks any of its messages, or the time to keep them for.
    pub fn has_work(&self) -> bool {
        let progress = &self.progress;
        progress.series.is_some()
            && (!progress.pending.is_empty()
                || progress.retained_ms != progress.settings.max_age_ms)
    }

    /// Whether it has work that should not wait for the oldest message's time.
    pub fn is_urgent(&self, object_bytes: usize) -> bool {
        self.known_bytes >= object_bytes
            || self.progress.retained_ms != self.progress.settings.max_age_ms
    }

    pub fn oldest(&self) -> Option<Millis> {
        self.lane.spans().front().map(|span| span.entered)
    }

    pub fn bytes(&self) -> usize {
        self.lane.spans().iter().map(bytes_of).sum()
    }

    /// Where an object of about `most_bytes` would end, and its size.
    pub fn measure(&mut self, most_bytes: usize) -> (u64, usize) {
        let (mut end, mut bytes) = (self.progress.pending.start, 0);
        for span in self.lane.spans() {
            (end, bytes) = (span.seqs().end, bytes + bytes_of(span));
            if bytes >= most_bytes {
                break;
            }
        }
        self.known_bytes = bytes;
        (end, bytes)
    }

    /// The messages before `end`.
    pub fn pieces(&self, end: u64) -> Vec<Piece> {
        let spans = self.lane.spans();
        let next_entered = spans.iter().skip(1).map(|next| next.entered);
        let pieces = spans
            .iter()
            .zip(next_entered.chain([self.progress.last_entered]));
        let pieces = pieces.map_while(|(span, next_entered)| {
            Some(Piece {
                seqs: span.alive_runs(0..end).next()?,
                entered: span.entered..=next_entered,
                bytes: bytes_of(span),
                content: match &span.content {
                    Content::Memory { block, .. } => PieceContent::Block(block.clone()),
                    Content::Disk { place, .. } => PieceContent::Page(place.clone()),
                },
            })
        });
        pieces.collect()
    }
}

fn bytes_of(span: &Span) -> usize {
    span.block()
        .map_or_else(|| span.live_bytes(), |block| block.data.len())
}

impl Backlog {
    /// Keeps a copy of messages that have entered the queue, if it is archived.
    #[inline]
    pub(super) fn archive(&mut self, payload: &Payload, count: u32, context: &mut Context) {
        if self.settings.archive.is_none() || self.takes_replay {
            return;
        }
        let progress = &self.stored.spool.get_or_insert_default().progress;
        let head = BlockHead {
            first_seq: progress.pending.end,
            count,
            persistent: true,
            // Searches rely on times that never fall.
            entered: context.now.max(progress.last_entered),
            queue_ttl_ms: None,
        };
        self.change_spool(SpoolChange::Add(head), Some(payload), context);
    }

    /// What enters meanwhile comes from the archive, and does not go there again.
    pub fn take_replay(&mut self, takes_replay: bool) {
        self.takes_replay = takes_replay;
    }

    fn change_spool(
        &mut self,
        change: SpoolChange,
        payload: Option<&Payload>,
        context: &mut Context,
    ) {
        let (change, nothing) = (Change::Spool(change), Bytes::new());
        self.stored.apply(&change, payload);
        let data = payload.map_or(&nothing, |payload| &payload.data);
        context.record.push_change(self.id, &change, data);
        self.changed |= self.durable;
    }

    pub(super) fn flush_spool(&mut self, writer: &mut SegmentWriter) {
        if let Some(spool) = &mut self.stored.spool {
            let (queue, lane) = (self.id, SPOOL_LANE);
            spool
                .lane
                .flush(Owner::Lane { queue, lane }, writer, |_, _| {});
        }
    }
}

impl State {
    #[inline]
    pub fn spool(&mut self) -> Option<&mut Spool> {
        self.backlog.stored.spool.as_deref_mut()
    }

    pub fn has_spool(&self) -> bool {
        self.backlog.stored.spool.is_some()
    }

    /// It works on a deleted queue too.
    pub fn change_spool(&mut self, change: SpoolChange, context: &mut Context) {
        self.backlog.change_spool(change, None, context);
    }

    /// Records the queue's settings in its spool, which needs them once the queue is gone.
    pub fn configure_spool(&mut self, context: &mut Context) {
        let (wanted, spool) = (&self.backlog.settings.archive, &self.backlog.stored.spool);
        if let (Some(wanted), Some(spool)) = (wanted, spool)
            && *wanted != spool.progress.settings
        {
            self.change_spool(SpoolChange::Configure(wanted.clone()), context);
        }
    }

    pub(super) fn checkpoint_spool(&mut self, writer: &mut SegmentWriter, rows: &mut RowChanges) {
        self.backlog.flush_spool(writer);
        let (id, stored) = (self.backlog.id, &mut self.backlog.stored);
        let Some(spool) = &mut stored.spool else {
            return;
        };
        spool
            .lane
            .add_rows(RowKey::of(RowKind::SpoolPages, id), rows);
        let key = RowKey::of(RowKind::Spool, id);
        if self.deleted && !spool.has_work() {
            rows.insert(key, None);
        } else if std::mem::take(&mut spool.changed) {
            let row = store::encode(&(stored.position, &spool.progress));
            rows.insert(key, Some(row));
        }
    }

    pub(super) fn restore_spool(
        &mut self,
        key: RowKey,
        mut row: &[u8],
        segments: &Segments,
    ) -> store::Result<()> {
        let stored = &mut self.backlog.stored;
        let spool = stored.spool.get_or_insert_default();
        if key.kind == RowKind::Spool {
            let position: Position;
            (position, spool.progress) = store::decode(&mut row)?;
            stored.position = stored.position.max(position);
            return Ok(());
        }
        for span in store::decode::<Vec<StoredSpan>>(&mut row)? {
            spool.lane.push(Span::restore(span, segments)?);
        }
        Ok(())
    }
}

pub fn is_spool_row(key: RowKey) -> bool {
    matches!(key.kind, RowKind::Spool | RowKind::SpoolPages)
}

pub fn is_spool_change(mut change: &[u8]) -> store::Result<bool> {
    Ok(matches!(store::decode(&mut change)?, Change::Spool(_)))
}
