//! A queue's rows at a checkpoint, and its recovery from them and from the journal.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::State;
use super::backlog::{Backlog, Context};
use super::block::Payload;
use super::controls::Controls;
use super::cursor::Parcel;
use super::keys::{Keys, StoredKeys};
use super::lane::{Return, is_parking};
use super::replication::Replication;
use super::span::{Span, StoredSpan};
use super::spool::is_spool_row;
use super::stored::{Change, Fate, grow_to_hold};
use super::stream::Log;
use super::timetable::{StoredTimetable, Timetable};
use crate::clock::Millis;
use crate::store::{self, Memory, Position, RowChanges, RowKey, RowKind, SegmentWriter, Segments};

#[derive(Serialize, Deserialize)]
struct QueueRow {
    position: Position,
    lanes: Vec<LaneRow>,
    timetable: Option<StoredTimetable>,
    leaving: Vec<(Parcel, Fate)>,
    keys: Option<StoredKeys>,
    log: Option<Box<Log>>,
    purges: u64,
    replication: Replication,
    controls: Controls,
}

#[derive(Serialize, Deserialize)]
struct LaneRow {
    next_seq: u64,
    persistent_bytes: u64,
    /// Exact only after a clean stop.
    delivered_before: u64,
    returns: Vec<(Range<u64>, Return)>,
}

impl State {
    /// Moves the persistent messages in memory to pages, and adds the rows that have changed.
    /// The last checkpoint also records what has been delivered.
    pub fn checkpoint(
        &mut self,
        is_last: bool,
        writer: &mut SegmentWriter,
        rows: &mut RowChanges,
        context: &Context,
    ) {
        self.checkpoint_spool(writer, rows);
        let backlog = &mut self.backlog;
        let keep = (!self.consumers.is_empty()).then_some(context);
        for lane in 0..backlog.stored.lanes.len() {
            if backlog.stored.lanes[lane]
                .blocks()
                .any(|block| block.head.persistent)
            {
                backlog.flush_lane(lane, keep, writer);
            }
            backlog.add_page_rows(lane, rows);
        }
        backlog.flush_timetable(writer);
        backlog.flush_keys(writer, context.now);
        if std::mem::take(&mut backlog.changed) || self.deleted || (is_last && !backlog.is_empty())
        {
            let row = (!self.deleted).then(|| store::encode(&backlog.row()));
            rows.insert(RowKey::of(RowKind::QueueState, backlog.id), row);
            self.has_rows = true;
        }
    }

    /// Whether a checkpoint has anything to do for it, should it be deleted.
    pub fn has_rows(&self) -> bool {
        self.has_rows
    }

    pub fn restore_row(
        &mut self,
        key: RowKey,
        mut row: &[u8],
        segments: &Segments,
    ) -> store::Result<()> {
        if is_spool_row(key) {
            return self.restore_spool(key, row, segments);
        }
        let Backlog {
            stored, cursors, ..
        } = &mut self.backlog;
        self.has_rows = true;
        if key.kind == RowKind::LanePages {
            for span in store::decode::<Vec<StoredSpan>>(&mut row)? {
                stored
                    .lane_mut(key.lane)
                    .push(Span::restore(span, segments)?);
            }
            return Ok(());
        }
        let row: QueueRow = store::decode(&mut row)?;
        (stored.position, stored.replication) = (row.position, row.replication);
        stored.log = row.log;
        stored.controls = row.controls;
        (stored.leaving, stored.purges) = (row.leaving.into(), row.purges);
        stored.keys = row
            .keys
            .map(|row| Keys::restore(row, segments).map(Box::new))
            .transpose()?;
        stored.timetable = row
            .timetable
            .map(|row| Timetable::restore(row, segments).map(Box::new))
            .transpose()?;
        for (index, row) in (0..).zip(row.lanes) {
            let lane = stored.lane_mut(index);
            (lane.next_seq, lane.persistent_bytes) = (row.next_seq, row.persistent_bytes);
            lane.returns = row.returns.into_iter().collect();
            grow_to_hold(cursors, index).delivered_before = row.delivered_before;
        }
        Ok(())
    }

    /// Applies a change from the journal, unless the rows reflect it already.
    pub fn replay(
        &mut self,
        position: Position,
        mut change: &[u8],
        payload: &[u8],
        memory: &Arc<Memory>,
    ) -> store::Result<()> {
        let (change, stored) = (store::decode::<Change>(&mut change)?, &self.backlog.stored);
        let reflected = match change {
            Change::Spool(_) => stored
                .spool
                .as_ref()
                .map(|it| it.restored_at)
                .unwrap_or_default(),
            _ => stored.position,
        };
        if position > reflected {
            let payload = (!payload.is_empty())
                .then(|| Payload::new(Bytes::copy_from_slice(payload), memory, 1));
            self.backlog.stored.apply(&change, payload.as_ref());
            self.backlog.changed = true;
        }
        Ok(())
    }

    /// After a crash nobody knows what was delivered, so every message counts as redelivered.
    pub fn finish_recovery(&mut self, stopped_cleanly: bool, journal_end: Position, now: Millis) {
        let backlog = &mut self.backlog;
        backlog.stored.position = journal_end;
        for (index, lane) in (0..).zip(&mut backlog.stored.lanes) {
            // Those of transient messages are all that is left of them.
            let returns = std::mem::take(&mut lane.returns).into_iter();
            let alive = returns.flat_map(|(seqs, returned)| {
                let runs = lane
                    .overlapping(seqs.clone())
                    .flat_map(move |span| span.alive_runs(seqs.clone()));
                runs.map(move |run| (run, returned))
            });
            lane.returns = alive.collect();
            let cursor = grow_to_hold(&mut backlog.cursors, index);
            if !stopped_cleanly {
                cursor.delivered_before = u64::MAX;
            }
            cursor.recover(lane);
            if !is_parking(index) {
                backlog.ready.count += cursor.tally.count;
                backlog.ready.body_bytes += cursor.tally.body_bytes;
                backlog.ready.persistent_bytes += cursor.tally.persistent_bytes;
            }
        }
        for (parcel, _) in backlog.stored.leaving.clone() {
            backlog.claim(&parcel);
        }
        if let Some(rate) = backlog
            .settings
            .storm_rate
            .filter(|_| backlog.settings.retry.is_none())
        {
            backlog
                .brake
                .resume(backlog.stored.postponed().count, rate, now);
        }
    }
}

impl Backlog {
    fn delivered_before(&self, lane: usize) -> u64 {
        self.cursors
            .get(lane)
            .map_or(0, |cursor| cursor.delivered_before)
    }

    fn add_page_rows(&mut self, index: usize, rows: &mut RowChanges) {
        let key = RowKey {
            lane: index as u16,
            ..RowKey::of(RowKind::LanePages, self.id)
        };
        self.stored.lanes[index].add_rows(key, rows);
    }

    fn row(&self) -> QueueRow {
        let lanes = self
            .stored
            .lanes
            .iter()
            .enumerate()
            .map(|(index, lane)| LaneRow {
                next_seq: lane.next_seq,
                persistent_bytes: lane.persistent_bytes,
                delivered_before: self.delivered_before(index),
                returns: lane
                    .returns
                    .iter()
                    .map(|(seqs, returned)| (seqs.clone(), *returned))
                    .collect(),
            });
        QueueRow {
            position: self.stored.position,
            lanes: lanes.collect(),
            keys: self.stored.keys.as_ref().map(|keys| keys.stored()),
            purges: self.stored.purges,
            replication: self.stored.replication.clone(),
            log: self.stored.log.clone(),
            controls: self.stored.controls.clone(),
            leaving: self
                .stored
                .leaving
                .iter()
                .filter(|(parcel, _)| parcel.persistent)
                .copied()
                .collect(),
            timetable: self
                .stored
                .timetable
                .as_ref()
                .map(|timetable| timetable.stored()),
        }
    }
}
