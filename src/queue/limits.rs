//! Takes out the messages that have waited too long, or that a limit has no room for.

use super::backlog::{Backlog, Context};
use super::cursor::{Parcel, Run};
use super::delivery::Claim;
use super::lane::{PARKED, is_parking};
use super::stored::Fate;
use crate::arguments::Overflow;
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;

/// Expiry waits while this many parcels are leaving.
const LEAVING_PARCELS: usize = 4096;
/// What a parked message counts as beside its body.
const PARKED_OVERHEAD_BYTES: u64 = 256;

impl Backlog {
    /// Dead-letters or discards messages that are not ready.
    pub(super) fn bury(&mut self, parcel: Parcel, reason: DeathReason, context: &mut Context) {
        if is_parking(parcel.lane) {
            self.fates.parked_dropped += u64::from(parcel.count);
            self.remove(&parcel, context);
        } else if self.settings.dead_letter.is_some() {
            self.set_aside(parcel, Fate::Die(reason), context);
        } else {
            self.remove(&parcel, context);
        }
    }

    /// Drops from the head what exceeds the length limits, and tells whether that is finished.
    pub(super) fn trim(&mut self, context: &mut Context) -> bool {
        self.owes_trim = false;
        while self.settings.overflow == Overflow::DropHead {
            let excess =
                |held: u64, limit: Option<u64>| held.saturating_sub(limit.unwrap_or(u64::MAX));
            let mut count = excess(self.ready_count(), self.settings.max_length);
            let mut bytes = excess(self.ready_bytes(), self.settings.max_length_bytes);
            let Some(lane) = ((count, bytes) != (0, 0))
                .then(|| self.top_lane(u16::MAX))
                .flatten()
            else {
                break;
            };
            self.owes_trim = !self.drop_front(lane, context, |body_bytes| {
                let is_over = (count, bytes) != (0, 0);
                (count, bytes) = (count.saturating_sub(1), bytes.saturating_sub(body_bytes));
                is_over
            });
            if self.owes_trim {
                break;
            }
        }
        !self.owes_trim
    }

    /// Tells whether the messages could be read.
    fn drop_front(
        &mut self,
        lane: u16,
        context: &mut Context,
        mut is_over: impl FnMut(u64) -> bool,
    ) -> bool {
        let seqs = self.front(lane);
        match self.claim_from(lane, seqs, context, |message, _| {
            is_over(message.body.len() as u64)
        }) {
            Claim::Messages(run, _) => self.bury(run.parcel, DeathReason::MaxLen, context),
            Claim::Again => {}
            Claim::Unavailable => return false,
        }
        true
    }

    pub(super) fn parked_count(&self) -> u64 {
        let lanes = (0..)
            .zip(&self.cursors)
            .filter(|(lane, _)| is_parking(*lane));
        lanes.map(|(_, cursor)| cursor.tally.count).sum()
    }

    /// The size of what is parked for a limited time.
    pub fn parked_bytes(&self) -> u64 {
        let tally = self
            .cursors
            .get(usize::from(PARKED))
            .map(|cursor| cursor.tally)
            .unwrap_or_default();
        tally.body_bytes + tally.count * PARKED_OVERHEAD_BYTES
    }

    pub fn parked_dropped(&self) -> u64 {
        self.fates.parked_dropped
    }

    /// Estimates how `parked_bytes` is spread over the times of parking.
    pub fn parked_by_age(&self) -> impl Iterator<Item = (Millis, u64)> {
        let lane = self.stored.lanes.get(usize::from(PARKED));
        lane.into_iter().flat_map(|lane| lane.spans()).map(|span| {
            let each = self
                .parked_bytes()
                .div_ceil(self.cursors[usize::from(PARKED)].tally.count.max(1));
            (span.entered, each * u64::from(span.alive()))
        })
    }

    /// Has this much of the oldest dropped.
    pub fn shed_parked(&mut self, bytes: u64) {
        self.parked_excess = bytes;
    }

    pub(super) fn trim_parked(&mut self, context: &mut Context) {
        while self.parked_excess > 0 {
            let mut excess = self.parked_excess.min(self.parked_bytes());
            let could_read = excess == 0
                || self.drop_front(PARKED, context, |body_bytes| {
                    let is_over = excess > 0;
                    excess = excess.saturating_sub(body_bytes + PARKED_OVERHEAD_BYTES);
                    is_over
                });
            self.parked_excess = excess;
            if !could_read {
                return;
            }
        }
    }

    /// Buries the ready messages whose time is up, wherever they sit, and tells when to look again.
    pub(super) fn expire(&mut self, context: &mut Context) -> Millis {
        let mut next = NEVER;
        for lane in (0..self.cursors.len()).rev() {
            while let Some((expiry, index)) =
                self.cursors[lane].next_expiry(&self.stored.lanes[lane])
            {
                if expiry > context.now
                    || self.stored.leaving.len() >= LEAVING_PARCELS
                    || !self.expire_span(lane, index, context)
                {
                    next = next.min(expiry);
                    break;
                }
            }
        }
        next
    }

    /// Tells whether the span could be read.
    fn expire_span(&mut self, lane: usize, index: usize, context: &mut Context) -> bool {
        let (span, cursor) = (
            self.stored.lanes[lane].span_mut(index),
            &mut self.cursors[lane],
        );
        let (mut seq, mut next, mut expired) = (span.seqs().start, NEVER, Vec::new());
        while let Some(seqs) = cursor.ready_in(span, seq) {
            let (first_seq, mut are_due) = (seqs.start, None);
            let run = cursor.read(lane as u16, span, seqs, |_, deadline, _| {
                let is_due = deadline <= context.now;
                next = if is_due { next } else { next.min(deadline) };
                *are_due.get_or_insert(is_due) == is_due
            });
            let Some(Run { parcel, .. }) = run else {
                self.want(lane as u16, first_seq);
                return false;
            };
            expired.extend((are_due == Some(true)).then_some(parcel));
            seq = parcel.seqs().end;
        }
        span.expiry = next;
        cursor.watch_expiry(span);
        for parcel in expired {
            self.claim(&parcel);
            self.bury(parcel, DeathReason::Expired, context);
        }
        true
    }
}
