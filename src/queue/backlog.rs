//! A queue's messages: it decides what happens to them, and records each decision as a `Change`.
//!
//! A live message is ready, out with a consumer, or dying: bound for the dead-letter exchange.
//! Nothing here touches the disk. Work that needs a page asks for it, and goes on once it is loaded.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::block::{BlockHead, Payload, Summary};
use super::cursor::{CACHED_PAGES, Cursor, Parcel, Run};
use super::stored::{Change, Stored, grow_to_hold};
use super::timetable::Due;
use crate::arguments::{Overflow, QueueSettings};
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;
use crate::store::{Memory, Record};

/// Expiry waits while this many parcels are dying, and one round moves about this many bytes.
const DYING_PARCELS: usize = 4096;
const DEAD_LETTER_BYTES: usize = 256 * 1024;

/// What an operation on a queue needs from outside.
pub struct Context<'a> {
    pub now: Millis,
    /// Receives the changes that must survive a restart.
    pub record: &'a mut Record,
    /// The budget for pages that are kept readable.
    pub cache: &'a Arc<Memory>,
}

enum Head {
    Claimed(Run),
    /// The first messages had expired, and were buried instead.
    Expired,
    /// Nothing is ready, or it must first be loaded.
    Unavailable,
}

pub struct Backlog {
    pub(super) id: u64,
    pub(super) durable: bool,
    pub(super) settings: QueueSettings,
    pub(super) stored: Stored,
    /// One for each lane.
    pub(super) cursors: Vec<Cursor>,

    /// The lane and number of messages whose pages are needed.
    pub(super) wanted: SmallVec<[(u16, u64); 1]>,
    /// The queue's row is out of date.
    pub(super) changed: bool,
    /// Messages past the length limit wait for their page, and must not be delivered meanwhile.
    owes_trim: bool,
}

impl Backlog {
    pub(super) fn new(id: u64, durable: bool, settings: QueueSettings) -> Self {
        Self {
            id,
            durable,
            settings,
            stored: Stored::default(),
            cursors: Vec::new(),

            wanted: SmallVec::new(),
            changed: false,
            owes_trim: false,
        }
    }

    pub fn ready_count(&self) -> u64 {
        self.cursors.iter().map(|cursor| cursor.tally.count).sum()
    }

    pub fn ready_bytes(&self) -> u64 {
        self.cursors
            .iter()
            .map(|cursor| cursor.tally.body_bytes)
            .sum()
    }

    fn change(
        &mut self,
        change: Change,
        payload: Option<&Payload>,
        persistent: bool,
        context: &mut Context,
    ) {
        self.stored.apply(&change, payload);
        if persistent && self.durable {
            context.record.push_change(
                self.id,
                &change,
                payload.map_or(&Bytes::new(), |payload| &payload.data),
            );
            self.changed = true;
        }
    }

    /// Adds messages that are not ready yet.
    fn store(
        &mut self,
        lane: u16,
        payload: &Payload,
        summary: Summary,
        persistent: bool,
        context: &mut Context,
    ) -> Parcel {
        let Summary {
            count,
            body_bytes,
            shortest_ttl_ms,
        } = summary;
        let (first_seq, persistent) = (
            self.stored.lane_mut(lane).next_seq,
            persistent && self.durable,
        );
        let head = BlockHead {
            first_seq,
            count,
            persistent,
            entered: context.now,
            queue_ttl_ms: self.settings.message_ttl_ms,
        };
        let expiry = Some(head.deadline(shortest_ttl_ms)).filter(|expiry| *expiry != NEVER);
        self.change(
            Change::Enqueue {
                lane,
                head,
                body_bytes,
                expiry,
            },
            Some(payload),
            persistent,
            context,
        );
        let span = self.stored.lanes[usize::from(lane)]
            .spans()
            .back()
            .expect("it was just added");
        grow_to_hold(&mut self.cursors, lane).watch_expiry(span);
        Parcel {
            lane,
            persistent,
            count,
            first_seq,
            body_bytes,
        }
    }

    pub(super) fn enqueue(
        &mut self,
        lane: u16,
        payload: &Payload,
        summary: Summary,
        persistent: bool,
        context: &mut Context,
    ) {
        let parcel = self.store(lane, payload, summary, persistent, context);
        self.cursors[usize::from(lane)].add_ready(&parcel);
    }

    /// Takes refused messages in only to dead-letter them.
    pub(super) fn enqueue_dying(
        &mut self,
        lane: u16,
        payload: &Payload,
        summary: Summary,
        persistent: bool,
        context: &mut Context,
    ) {
        let parcel = self.store(lane, payload, summary, persistent, context);
        self.bury(parcel, DeathReason::MaxLen, context);
    }

    pub fn delay(&mut self, payload: &Payload, context: &mut Context) {
        let not_before = self
            .stored
            .timetable
            .as_ref()
            .map_or(0, |timetable| timetable.horizon());
        self.change(Change::Delay { not_before }, Some(payload), true, context);
    }

    pub fn release(&mut self, due: &Due, context: &mut Context) {
        self.change(
            Change::Release {
                before: due.before,
                count: due.messages.len() as u64,
            },
            None,
            true,
            context,
        );
    }

    /// Removes messages that are not ready.
    pub(super) fn remove(&mut self, parcel: &Parcel, context: &mut Context) {
        let change = Change::Remove {
            lane: parcel.lane,
            seqs: parcel.seqs(),
            persistent_bytes: parcel.persistent_bytes(),
        };
        self.change(change, None, parcel.persistent, context);
        self.tidy_after(parcel);
    }

    /// Removes dying messages, which have been dead-lettered.
    pub(super) fn depart(&mut self, parcel: &Parcel, context: &mut Context) {
        self.change(Change::Depart(*parcel), None, parcel.persistent, context);
        self.tidy_after(parcel);
    }

    fn tidy_after(&mut self, parcel: &Parcel) {
        let lane = usize::from(parcel.lane);
        self.cursors[lane].close_gap(parcel.seqs());
        self.cursors[lane].drop_spent_pages(&self.stored.lanes[lane]);
    }

    /// Dead-letters or discards messages that are not ready.
    pub(super) fn bury(&mut self, parcel: Parcel, reason: DeathReason, context: &mut Context) {
        if self.settings.dead_letter.is_none() {
            self.remove(&parcel, context);
        } else {
            self.change(
                Change::Bury(parcel, reason),
                None,
                parcel.persistent,
                context,
            );
        }
    }

    pub(super) fn requeue(&mut self, parcel: &Parcel) {
        let (lane, cursor) = (
            &mut self.stored.lanes[usize::from(parcel.lane)],
            &mut self.cursors[usize::from(parcel.lane)],
        );
        cursor.add_ready(parcel);
        let first = lane.index_from(parcel.first_seq);
        for index in first..first + lane.overlapping(parcel.seqs()).count() {
            let span = lane.span_mut(index);
            if span.first_deadline < span.expiry {
                span.expiry = span.first_deadline;
                cursor.watch_expiry(span);
            }
        }
    }

    /// Removes the ready messages, and tells how many there were.
    pub fn purge(&mut self, context: &mut Context) -> u64 {
        let count = self.ready_count();
        for index in 0..self.cursors.len() {
            let (ready, mut tally) = self.cursors[index].claim_all();
            for seqs in ready.into_iter().filter(|_| tally.count > 0) {
                let persistent_bytes = std::mem::take(&mut tally.persistent_bytes);
                self.change(
                    Change::Remove {
                        lane: index as u16,
                        seqs,
                        persistent_bytes,
                    },
                    None,
                    true,
                    context,
                );
            }
            self.cursors[index].drop_cache();
        }
        count
    }

    /// Forgets everything, as the queue is deleted. Its next checkpoint deletes its rows.
    pub(super) fn clear(&mut self) {
        self.stored
            .lanes
            .iter_mut()
            .for_each(|lane| lane.remove(0..u64::MAX));
        (self.stored.timetable, self.cursors, self.stored.dying) = Default::default();
        self.wanted.clear();
    }

    /// Claims ready messages from the head while `accept` agrees, given body and encoded length.
    /// It must accept the first.
    #[inline]
    fn claim_head(
        &mut self,
        context: &mut Context,
        mut accept: impl FnMut(usize, usize) -> bool,
    ) -> Head {
        let Some(index) = self
            .cursors
            .iter()
            .rposition(|cursor| cursor.tally.count > 0)
        else {
            return Head::Unavailable;
        };
        let (lane, cursor) = (&self.stored.lanes[index], &mut self.cursors[index]);
        let (span, mut seqs) = cursor.front(lane).expect("the tally counts ready messages");
        if seqs.start < cursor.delivered_before {
            seqs.end = seqs.end.min(cursor.delivered_before);
        }
        let (now, first_seq, mut expired) = (context.now, seqs.start, None);
        let run = cursor.read(index as u16, span, seqs, |deadline, body_len, len| {
            let is_late = deadline < now;
            *expired.get_or_insert(is_late) == is_late && (is_late || accept(body_len, len))
        });
        let Some(run) = run else {
            self.want(index as u16, first_seq);
            return Head::Unavailable;
        };
        cursor.claim(&run.parcel);
        if span.place().is_some() && !context.cache.is_ample() {
            let next = lane.spans().get(lane.index_from(span.seqs().end));
            if let Some(next) = next.filter(|next| !cursor.can_read(next)) {
                self.want(index as u16, next.seqs().start);
            }
        }
        if expired == Some(true) {
            self.bury(run.parcel, DeathReason::Expired, context);
            return Head::Expired;
        }
        Head::Claimed(run)
    }

    /// Takes at least one message for a consumer, and tells whether they are redelivered.
    pub(super) fn take(
        &mut self,
        mut count: u32,
        mut bytes: usize,
        context: &mut Context,
    ) -> Option<(Run, bool)> {
        if self.owes_trim && !self.trim(context) {
            return None;
        }
        let run = loop {
            let head = self.claim_head(context, |_, len| {
                let has_room = count > 0 && bytes > 0;
                (count, bytes) = (count.saturating_sub(1), bytes.saturating_sub(len));
                has_room
            });
            match head {
                Head::Claimed(run) => break run,
                Head::Expired => {}
                Head::Unavailable => return None,
            }
        };
        let delivered_before = &mut self.cursors[usize::from(run.parcel.lane)].delivered_before;
        let redelivered = run.parcel.first_seq < *delivered_before;
        *delivered_before = run.parcel.seqs().end.max(*delivered_before);
        Some((run, redelivered))
    }

    /// Drops from the head what exceeds the length limits, and tells whether that is finished.
    pub(super) fn trim(&mut self, context: &mut Context) -> bool {
        self.owes_trim = false;
        let QueueSettings {
            max_length,
            max_length_bytes,
            overflow,
            ..
        } = self.settings;
        if overflow != Overflow::DropHead || (max_length, max_length_bytes) == (None, None) {
            return true;
        }
        loop {
            let mut count = self
                .ready_count()
                .saturating_sub(max_length.unwrap_or(u64::MAX));
            let mut bytes = self
                .ready_bytes()
                .saturating_sub(max_length_bytes.unwrap_or(u64::MAX));
            if (count, bytes) == (0, 0) {
                return true;
            }
            let head = self.claim_head(context, |body_len, _| {
                let is_over = (count, bytes) != (0, 0);
                (count, bytes) = (
                    count.saturating_sub(1),
                    bytes.saturating_sub(body_len as u64),
                );
                is_over
            });
            match head {
                Head::Claimed(run) => self.bury(run.parcel, DeathReason::MaxLen, context),
                Head::Expired => {}
                Head::Unavailable => {
                    self.owes_trim = true;
                    return false;
                }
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
                    || self.stored.dying.len() >= DYING_PARCELS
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
            let run = cursor.read(lane as u16, span, seqs, |deadline, _, _| {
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
            self.cursors[lane].claim(&parcel);
            self.bury(parcel, DeathReason::Expired, context);
        }
        true
    }

    /// Whether its chores may add messages to other queues.
    pub fn has_moves(&self) -> bool {
        self.has_dying() || self.stored.timetable.is_some()
    }

    pub fn has_dying(&self) -> bool {
        !self.stored.dying.is_empty()
    }

    /// Reads the next dying messages. They stay until they depart.
    pub(super) fn next_dying(&mut self) -> Vec<(Run, DeathReason)> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for &(mut parcel, reason) in &self.stored.dying {
            while parcel.count > 0 {
                if bytes >= DEAD_LETTER_BYTES {
                    return taken;
                }
                let lane = usize::from(parcel.lane);
                let (span, seqs) = self.stored.lanes[lane]
                    .first_alive(parcel.seqs())
                    .expect("dying messages are alive");
                let Some(run) = self.cursors[lane].read(parcel.lane, span, seqs, |_, _, _| true)
                else {
                    self.want(parcel.lane, parcel.first_seq);
                    return taken;
                };
                parcel.skip(&run.parcel);
                bytes += run.data.len();
                taken.push((run, reason));
            }
        }
        taken
    }

    fn want(&mut self, lane: u16, seq: u64) {
        if self.wanted.len() < CACHED_PAGES && !self.wanted.contains(&(lane, seq)) {
            self.wanted.push((lane, seq));
        }
    }
}
