//! The spool: a queue's copy of what has entered it and is not in the archive yet.
//!
//! It is a lane that nobody consumes, whose blocks share their bytes with the queue's own. It is
//! journalled whatever the queue and its messages are, and outlives the queue until it is empty.

#[cfg(test)]
mod tests;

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

/// A `Set` comes with the first `Add` to an empty spool and says everything, so changes can be
/// applied from any point at which all earlier messages are known to get uploaded.
#[derive(Debug, Serialize, Deserialize)]
pub enum SpoolChange {
    /// The payload's messages join the end.
    Add(BlockHead),
    /// The messages before the pending ones are gone.
    Set(Box<Progress>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub series: Option<Series>,
    pub settings: ArchiveSettings,
    /// How many the series has.
    pub objects: u64,
    /// The numbers of the messages that are not uploaded yet.
    pub pending: Range<u64>,
    /// The next object holds the messages before this, however often it is uploaded.
    pub sealed_end: Option<u64>,
    /// How long the archive has been told to keep the series.
    pub retained_ms: Option<u64>,
    pub last_entered: Millis,
    /// A hash of the address that the last object went to.
    pub address: u64,
}

#[derive(Default)]
pub struct Spool {
    pub(super) lane: Lane,
    progress: Progress,
    /// Its queue lives on one node of a cluster.
    is_local: bool,
    /// The last record that the row which it was restored from reflects.
    pub(super) restored_at: Position,
    /// Its row is out of date.
    changed: bool,
    /// It was empty before this record.
    owes_set: bool,
    /// Somebody waits for the messages before this to be uploaded.
    awaited_end: u64,
    /// The next checkpoint's journal holds all messages from this one on.
    journalled_from: Option<u64>,
    /// What has been added since the last `measure`, and what that found.
    known_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct SpoolRow {
    is_local: bool,
    position: Position,
    stamp: u64,
    progress: Progress,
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
            SpoolChange::Set(ref new) => {
                progress.clone_from(new);
                self.lane.remove(0..new.pending.start);
            }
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

    /// Whether nothing would be lost with it.
    pub fn is_spent(&self) -> bool {
        !self.has_work() && self.lane.spans().is_empty()
    }

    /// Whether an upload should not wait for the oldest message's time.
    pub fn is_pressing(&self, object_bytes: usize) -> bool {
        self.known_bytes >= object_bytes || self.awaited_end > self.progress.pending.start
    }

    /// Makes what it holds now pressing, and tells where that ends.
    pub fn urge(&mut self) -> u64 {
        self.awaited_end = self.progress.pending.end;
        self.awaited_end
    }

    /// For a checkpoint that has begun: it need not save what is added from now on, if all else
    /// has been uploaded by the time that it comes to the spool.
    pub fn rely_on_journal(&mut self) {
        self.journalled_from = Some(self.progress.pending.end);
    }

    pub fn set_local(&mut self, is_local: bool) {
        self.changed |= std::mem::replace(&mut self.is_local, is_local) != is_local;
    }

    /// Whether the last checkpoint left some of it to the journal.
    pub fn is_unsaved(&self) -> bool {
        self.changed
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
        let Spool {
            progress, owes_set, ..
        } = &mut **self.stored.spool.get_or_insert_default();
        *owes_set |= progress.pending.is_empty();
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

    /// What enters meanwhile comes from the archive, so it is no duplicate, and does not go there again.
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
    pub fn edit_spool(&mut self, context: &mut Context, edit: impl FnOnce(&mut Progress)) {
        if let Some(spool) = self.spool() {
            let mut progress = Box::new(spool.progress.clone());
            spool.owes_set = false;
            edit(&mut progress);
            (self.backlog).change_spool(SpoolChange::Set(progress), None, context);
        }
    }

    /// Must end each record that may have added to the spool, or changed the queue's settings,
    /// which the spool needs once the queue is gone.
    pub fn complete_spool(
        &mut self,
        context: &mut Context,
        new_series: impl FnOnce() -> Option<Series>,
    ) {
        let (wanted, Some(spool)) = (&self.backlog.settings.archive, &self.backlog.stored.spool)
        else {
            return;
        };
        let settings = wanted
            .as_ref()
            .filter(|wanted| **wanted != spool.progress.settings);
        if spool.owes_set || settings.is_some() {
            let settings = settings.cloned();
            self.edit_spool(context, |progress| {
                progress.series = progress.series.take().or_else(new_series);
                if let Some(settings) = settings {
                    progress.settings = settings;
                }
            });
        }
    }

    pub(super) fn checkpoint_spool(&mut self, writer: &mut SegmentWriter, rows: &mut RowChanges) {
        let is_journalled = self.spool().is_some_and(|spool| {
            let from = spool.journalled_from.take();
            from.is_some_and(|from| from <= spool.progress.pending.start)
                && spool.lane.first_in_memory() == 0
        });
        if !is_journalled {
            self.backlog.flush_spool(writer);
        }
        let (id, stored) = (self.backlog.id, &mut self.backlog.stored);
        let Some(spool) = &mut stored.spool else {
            return;
        };
        spool
            .lane
            .add_rows(RowKey::of(RowKind::SpoolPages, id), rows);
        let (key, changed) = (
            RowKey::of(RowKind::Spool, id),
            std::mem::take(&mut spool.changed),
        );
        if self.deleted && spool.is_spent() {
            rows.insert(key, None);
        } else if changed {
            spool.changed = is_journalled;
            let row = SpoolRow {
                is_local: spool.is_local,
                position: if is_journalled {
                    Position::default()
                } else {
                    stored.position
                },
                stamp: stored.replication.stamp,
                progress: spool.progress.clone(),
            };
            rows.insert(key, Some(store::encode(&row)));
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
            let row: SpoolRow = store::decode(&mut row)?;
            (spool.is_local, spool.restored_at, spool.progress) =
                (row.is_local, row.position, row.progress);
            stored.replication.stamp = stored.replication.stamp.max(row.stamp);
            return Ok(());
        }
        for span in store::decode::<Vec<StoredSpan>>(&mut row)? {
            spool.lane.push(Span::restore(span, segments)?);
        }
        Ok(())
    }
}

/// Whether the row says that its queue lived on one node of a cluster.
pub fn is_local_spool(key: RowKey, mut row: &[u8]) -> store::Result<bool> {
    Ok(key.kind == RowKind::Spool && store::decode::<SpoolRow>(&mut row)?.is_local)
}

pub fn is_spool_row(key: RowKey) -> bool {
    matches!(key.kind, RowKind::Spool | RowKind::SpoolPages)
}

pub fn is_spool_change(mut change: &[u8]) -> store::Result<bool> {
    Ok(matches!(store::decode(&mut change)?, Change::Spool(_)))
}
