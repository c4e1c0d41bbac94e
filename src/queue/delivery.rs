//! Which messages are delivered next, and what happens to those that are given back.

use std::ops::Range;

use super::backlog::{Backlog, Context};
use super::cursor::{Parcel, Run};
use super::groups::{Groups, Lanes, Spot};
use super::lane::{Return, is_parking, lane_of};
use super::stored::{Change, Fate};
use super::{Message, Outcome};
use crate::arguments::Priorities;
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;

/// A quorum queue lets a message of normal priority through after this many of high.
const HIGH_STREAK: u32 = 2;
/// Order by key waits for this many messages to be read from disk, to see their priorities.
const EXACT_PRIORITY_MESSAGES: u64 = 100_000;

pub(super) enum Claim {
    /// With whether they have been delivered before.
    Messages(Run, bool),
    /// The first messages were not to be had, but later ones may be.
    Again,
    /// Nothing is ready, or it must first be loaded.
    Unavailable,
}

/// How much more a consumer takes.
pub(super) struct Appetite {
    pub count: u32,
    pub bytes: usize,
}

impl Appetite {
    #[inline]
    pub fn takes(&mut self, len: usize) -> bool {
        let has_room = self.count > 0 && self.bytes > 0;
        (self.count, self.bytes) = (self.count.saturating_sub(1), self.bytes.saturating_sub(len));
        has_room
    }
}

impl Backlog {
    /// The highest lane below `end` that has something to deliver.
    pub(super) fn top_lane(&self, end: u16) -> Option<u16> {
        let mut lanes = (0..end.min(self.cursors.len() as u16)).rev();
        lanes.find(|lane| self.cursors[usize::from(*lane)].tally.count > 0 && !is_parking(*lane))
    }

    /// The first ready messages of a lane that has some.
    pub(super) fn front(&mut self, lane: u16) -> Range<u64> {
        let front = self.cursors[usize::from(lane)].front(&self.stored.lanes[usize::from(lane)]);
        front.expect("the tally counts ready messages").1
    }

    pub(super) fn head_timestamp(&mut self) -> Option<u64> {
        let (index, mut timestamp) = (self.top_lane(u16::MAX)?, None);
        let cursor = &mut self.cursors[usize::from(index)];
        let (span, seqs) = cursor.front(&self.stored.lanes[usize::from(index)])?;
        cursor.read(index, span, seqs, |message, _, _| {
            timestamp = message.parsed_properties().timestamp;
            false
        });
        timestamp
    }

    /// Claims from the start of `seqs`, which are ready and in one span, while `accept` agrees.
    /// It sees each message and its encoded length, and must accept the first.
    #[inline]
    pub(super) fn claim_from(
        &mut self,
        index: u16,
        mut seqs: Range<u64>,
        context: &mut Context,
        mut accept: impl FnMut(&Message, usize) -> bool,
    ) -> Claim {
        let (lane, cursor) = (
            &self.stored.lanes[usize::from(index)],
            &mut self.cursors[usize::from(index)],
        );
        let (span, first_seq) = (&lane.spans()[lane.index_from(seqs.start)], seqs.start);
        let was_passed = first_seq < cursor.delivered_before;
        if was_passed {
            seqs.end = seqs.end.min(cursor.delivered_before);
        }
        let returned = lane.narrow_to_like_returns(&mut seqs);
        let (now, mut first) = (context.now, None);
        let run = cursor.read(index, span, seqs, |message, deadline, len| {
            let kind @ (is_late, _) = (deadline < now, message.deliveries());
            *first.get_or_insert(kind) == kind && (is_late || accept(message, len))
        });
        let (Some(mut run), Some((is_late, noted))) = (run, first) else {
            self.want(index, first_seq);
            return Claim::Unavailable;
        };
        if span.place().is_some() && context.store.cache.is_ample() {
            let next = lane.spans().get(lane.index_from(span.seqs().end));
            if let Some(next) = next.filter(|next| !cursor.can_read(next)) {
                self.want(index, next.seqs().start);
            }
        }
        run.parcel.deliveries = returned.map_or(noted, |returned| returned.deliveries);
        self.claim(&run.parcel);
        if is_late {
            self.bury(run.parcel, DeathReason::Expired, context);
            return Claim::Again;
        }
        Claim::Messages(run, was_passed || returned.is_some() || noted > 0)
    }

    /// Takes at least one message for a consumer, and tells whether they are redelivered.
    pub(super) fn take(
        &mut self,
        count: u32,
        bytes: usize,
        context: &mut Context,
    ) -> Option<(Run, bool)> {
        if self.is_paused() || (self.owes_trim && !self.trim(context)) {
            return None;
        }
        loop {
            let appetite = Appetite { count, bytes };
            let claim = match self.groups.take() {
                None => self.take_head(appetite, context),
                Some(mut groups) => {
                    let claim = self.take_free(&mut groups, appetite, context);
                    self.groups = Some(groups);
                    claim
                }
            };
            match claim {
                Claim::Messages(run, redelivered) => return Some((run, redelivered)),
                Claim::Again => {}
                Claim::Unavailable => return None,
            }
        }
    }

    fn take_head(&mut self, mut appetite: Appetite, context: &mut Context) -> Claim {
        let Some(mut lane) = self.top_lane(u16::MAX) else {
            return Claim::Unavailable;
        };
        let high = lane_of(1, false);
        let is_contested = self.settings.priorities == Priorities::HighAndNormal && lane >= high;
        if let Some(normal) = is_contested.then(|| self.top_lane(high)).flatten() {
            appetite.count = 1;
            if self.high_streak >= HIGH_STREAK {
                lane = normal;
            }
        }
        let seqs = self.front(lane);
        let until = self.stored.lanes[usize::from(lane)].retry_time(seqs.start);
        if until > context.now {
            self.head_waits_until = until;
            return Claim::Unavailable;
        }
        let claim = self.claim_from(lane, seqs, context, |_, len| appetite.takes(len));
        if let Claim::Messages(run, _) = &claim {
            self.high_streak = if lane >= high {
                self.high_streak.saturating_add(1)
            } else {
                0
            };
            let delivered_before = &mut self.cursors[usize::from(lane)].delivered_before;
            *delivered_before = run.parcel.seqs().end.max(*delivered_before);
        }
        claim
    }

    /// Takes messages whose keys have no other out.
    fn take_free(
        &mut self,
        groups: &mut Groups,
        mut appetite: Appetite,
        context: &mut Context,
    ) -> Claim {
        while groups.should_scan() {
            match self.scan(groups, context) {
                Some(true) => {}
                Some(false) => break,
                None if self.unscanned(groups) > EXACT_PRIORITY_MESSAGES => break,
                None => return Claim::Unavailable,
            }
        }
        let Some(spot) = groups.next_free() else {
            return Claim::Unavailable;
        };
        let (index, seq) = (spot.lane(), spot.seq());
        let (lane, cursor) = (
            &self.stored.lanes[usize::from(index)],
            &self.cursors[usize::from(index)],
        );
        let span = lane.overlapping(seq..seq + 1).next();
        let Some(seqs) = span
            .and_then(|span| cursor.ready_in(span, seq))
            .filter(|seqs| seqs.start == seq)
        else {
            groups.skip_next(Lanes(&self.stored, &self.cursors));
            return Claim::Again;
        };
        let until = lane.retry_time(seq);
        if until > context.now {
            groups.hold_next(until);
            return Claim::Again;
        }
        let mut seqs_read = seq..;
        self.claim_from(index, seqs, context, |_, len| {
            appetite.takes(len)
                && seqs_read
                    .next()
                    .is_some_and(|seq| groups.take_if_next(Spot::new(index, seq)))
        })
    }

    fn unscanned(&self, groups: &mut Groups) -> u64 {
        let lanes = (0..)
            .zip(&self.stored.lanes)
            .filter(|(index, _)| !is_parking(*index));
        lanes
            .map(|(index, lane)| lane.next_seq - *groups.scanned(index))
            .sum()
    }

    /// Shows `groups` the next block that it has not seen, and tells whether there was one.
    /// Nothing if it must first be loaded.
    fn scan(&mut self, groups: &mut Groups, context: &Context) -> Option<bool> {
        for index in (0..self.cursors.len() as u16)
            .rev()
            .filter(|lane| !is_parking(*lane))
        {
            let (lane, cursor) = (
                &self.stored.lanes[usize::from(index)],
                &mut self.cursors[usize::from(index)],
            );
            let from = *groups.scanned(index);
            let unseen = lane
                .overlapping(from..u64::MAX)
                .find_map(|span| Some((span, cursor.ready_in(span, from.max(span.seqs().start))?)));
            let Some((span, seqs)) = unseen else {
                *groups.scanned(index) = lane.next_seq;
                continue;
            };
            let mut seq = seqs.start;
            let run = cursor.read(index, span, seqs, |message, _, _| {
                groups.admit(Spot::new(index, seq), message, context.store);
                seq += 1;
                true
            });
            *groups.scanned(index) = seq;
            match &run {
                Some(run) => cursor.mark_waypoints(run),
                None => self.want(index, seq),
            }
            return run.map(|_| true);
        }
        Some(false)
    }

    /// Takes back messages that were handed out.
    pub(super) fn requeue(&mut self, mut parcel: Parcel, how: Outcome, context: &mut Context) {
        let settings = &*self.settings;
        let counts = how != Outcome::Requeue && settings.counts_deliveries();
        let mut until = 0;
        if counts {
            parcel.deliveries = parcel.deliveries.saturating_add(1);
            let keeps_place = settings.single_active_consumer
                || self
                    .groups
                    .as_ref()
                    .is_some_and(|groups| groups.has_key_among(&parcel));
            let wait_ms = settings
                .retry
                .and_then(|retry| retry.wait_ms(parcel.deliveries, how == Outcome::Fail));
            // `now` is rounded down, so one more millisecond keeps it from being early.
            until = wait_ms.map_or(0, |wait_ms| context.now + wait_ms + 1);
            let fate = match settings.delivery_limit {
                Some(limit) if u64::from(parcel.deliveries) > limit => {
                    Some(Fate::Die(DeathReason::DeliveryLimit))
                }
                _ if keeps_place => None,
                _ if until > 0 => Some(Fate::Retry { until }),
                // Nothing else would keep a poison message from blocking the queue.
                None if settings.is_quorum => Some(Fate::GoLast),
                _ => None,
            };
            if let Some(fate) = fate {
                return self.set_aside(parcel, fate, context);
            }
        }
        // Groups deliver out of order, so no mark in a lane can tell what has been delivered.
        if counts || self.groups.is_some() {
            let returned = Return {
                deliveries: parcel.deliveries,
                until,
            };
            self.change(
                Change::Return {
                    lane: parcel.lane,
                    seqs: parcel.seqs(),
                    returned,
                },
                None,
                parcel.persistent,
                context,
            );
        }
        self.make_ready(&parcel);
        if let Some(groups) = &mut self.groups {
            groups.free_again(&parcel);
        }
        let (lane, cursor) = (
            &mut self.stored.lanes[usize::from(parcel.lane)],
            &mut self.cursors[usize::from(parcel.lane)],
        );
        let first = lane.index_from(parcel.first_seq);
        for index in first..first + lane.overlapping(parcel.seqs()).count() {
            let span = lane.span_mut(index);
            if span.first_deadline < span.expiry {
                span.expiry = span.first_deadline;
                cursor.watch_expiry(span);
            }
        }
    }

    /// Ends the retry waits that are over, and tells when the next one is.
    pub(super) fn end_waits(&mut self, context: &Context) -> Millis {
        if self.head_waits_until <= context.now {
            self.head_waits_until = NEVER;
        }
        let next_free = self
            .groups
            .as_mut()
            .map_or(NEVER, |groups| groups.end_holds(context.now));
        next_free.min(self.head_waits_until)
    }
}
