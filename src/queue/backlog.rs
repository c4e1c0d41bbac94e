//! A queue's messages: it decides what happens to them, and records each decision as a `Change`.
//!
//! A live message is ready, out with a consumer, leaving (see `errands`), waiting in the timetable,
//! or parked. Work that needs a page asks for it, and goes on once it is loaded.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::block::{BlockHead, Payload, Summary};
use super::cursor::{CACHED_PAGES, Cursor, Parcel, Tally};
use super::errands::Brake;
use super::groups::{Groups, Lanes};
use super::lane::is_parking;
use super::stats::Fates;
use super::stored::{Change, Stored, grow_to_hold};
use crate::arguments::QueueSettings;
use crate::clock::{Millis, NEVER};
use crate::store::{Record, Store, StoreError};

/// What an operation on a queue needs from outside.
pub struct Context<'a> {
    pub now: Millis,
    /// Receives the changes that must survive a restart.
    pub record: &'a mut Record,
    /// For its budgets of memory, and to confirm that a deduplication key is known.
    pub store: &'a Store,
    /// Set if that read failed, upon which the broker must stop.
    pub failure: Option<StoreError>,
}

pub struct Backlog {
    pub(super) id: u64,
    pub(super) durable: bool,
    /// Tells this start of the broker from others.
    pub(super) started: Millis,
    pub(super) settings: Arc<QueueSettings>,
    pub(super) stored: Stored,
    /// One for each lane.
    pub(super) cursors: Vec<Cursor>,
    /// Of all lanes but the parking ones.
    pub(super) ready: Tally,
    pub(super) groups: Option<Box<Groups>>,
    /// The lane and number of messages whose pages are needed.
    pub(super) wanted: SmallVec<[(u16, u64); 1]>,
    /// The queue's row is out of date.
    pub(super) changed: bool,
    /// Messages past the length limit wait for their page, and must not be delivered meanwhile.
    pub(super) owes_trim: bool,
    /// How much of what is parked must go.
    pub(super) parked_excess: u64,
    /// The message at the head waits for a retry until then, and nothing may pass it.
    pub(super) head_waits_until: Millis,
    /// How many of a quorum queue's high priority have gone since one of the normal did.
    pub(super) high_streak: u32,
    pub(super) takes_replay: bool,
    pub(super) brake: Brake,
    pub(super) fates: Fates,
}

impl Backlog {
    pub(super) fn new(id: u64, durable: bool, settings: QueueSettings, now: Millis) -> Self {
        Self {
            id,
            durable,
            started: now,
            groups: Groups::for_settings(&settings),
            stored: Stored {
                lanes: Vec::from_iter(settings.stream.map(|_| Default::default())),
                log: settings.stream.map(|_| Box::default()),
                ..Stored::default()
            },
            cursors: Vec::from_iter(settings.stream.map(|_| Cursor::shared())),
            settings: Arc::new(settings),
            ready: Tally::default(),
            wanted: SmallVec::new(),
            changed: false,
            owes_trim: false,
            parked_excess: 0,
            head_waits_until: NEVER,
            high_streak: 0,
            takes_replay: false,
            brake: Brake::default(),
            fates: Fates::default(),
        }
    }

    pub fn ready_count(&self) -> u64 {
        self.ready.count
    }

    pub fn ready_bytes(&self) -> u64 {
        self.ready.body_bytes
    }

    pub fn settings(&self) -> &QueueSettings {
        &self.settings
    }

    pub(super) fn change(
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
    pub(super) fn store(
        &mut self,
        lane: u16,
        (payload, summary): (&Payload, Summary),
        persistent: bool,
        context: &mut Context,
    ) -> Parcel {
        let Summary {
            count, body_bytes, ..
        } = summary;
        let is_log = self.is_log(lane);
        let entered = if is_log {
            self.prepare_append(context)
        } else {
            context.now
        };
        let (first_seq, persistent) = (
            self.stored.lane_mut(lane).next_seq,
            persistent && self.durable,
        );
        let head = BlockHead {
            first_seq,
            count,
            persistent,
            entered,
            queue_ttl_ms: self.settings.message_ttl_ms,
        };
        let expiry =
            Some(summary.first_deadline(&head)).filter(|expiry| *expiry != NEVER && !is_log);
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
            deliveries: 0,
            first_seq,
            body_bytes,
        }
    }

    pub(super) fn enqueue(
        &mut self,
        lane: u16,
        messages: (&Payload, Summary),
        persistent: bool,
        context: &mut Context,
    ) -> Parcel {
        let parcel = self.store(lane, messages, persistent, context);
        self.make_ready(&parcel);
        parcel
    }

    pub fn delay(&mut self, payload: &Payload, context: &mut Context) {
        let not_before = self
            .stored
            .timetable
            .as_ref()
            .map_or(0, |timetable| timetable.horizon());
        self.change(Change::Delay { not_before }, Some(payload), true, context);
    }

    pub(super) fn make_ready(&mut self, parcel: &Parcel) {
        self.cursors[usize::from(parcel.lane)].add_ready(parcel);
        if !is_parking(parcel.lane) {
            self.ready.add(parcel);
        }
    }

    /// Makes ready messages no longer so.
    #[inline]
    pub(super) fn claim(&mut self, parcel: &Parcel) {
        self.cursors[usize::from(parcel.lane)].claim(parcel);
        if !is_parking(parcel.lane) {
            self.ready.subtract(parcel);
        }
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
        if let Some(groups) = &mut self.groups {
            groups.pass_on(parcel, Lanes(&self.stored, &self.cursors));
        }
    }

    pub(super) fn tidy_after(&mut self, removed: &Parcel) {
        let lane = usize::from(removed.lane);
        self.cursors[lane].close_gap(removed.seqs());
        self.cursors[lane].drop_spent_pages(&self.stored.lanes[lane]);
    }

    /// Removes the messages that are ready or wait for a time, and tells how many there were.
    pub fn purge(&mut self, context: &mut Context) -> u64 {
        let count = std::mem::take(&mut self.ready).count + self.stored.postponed().count;
        for lane in (0..self.cursors.len() as u16).filter(|lane| !is_parking(*lane)) {
            let (ready, mut tally) = self.cursors[usize::from(lane)].claim_all();
            for seqs in ready.into_iter().filter(|_| tally.count > 0) {
                let persistent_bytes = std::mem::take(&mut tally.persistent_bytes);
                self.change(
                    Change::Remove {
                        lane,
                        seqs,
                        persistent_bytes,
                    },
                    None,
                    true,
                    context,
                );
            }
            self.cursors[usize::from(lane)].drop_cache();
        }
        if self.stored.postponed().count > 0 {
            self.change(Change::CancelWaits, None, true, context);
            self.brake = Brake::default();
        }
        if let Some(groups) = &mut self.groups {
            groups.keep_alive(&self.stored);
        }
        count
    }

    /// Forgets everything, as the queue is deleted. Its next checkpoint deletes its rows.
    pub(super) fn clear(&mut self) {
        let stored = &mut self.stored;
        stored
            .lanes
            .iter_mut()
            .for_each(|lane| lane.remove(0..u64::MAX));
        (stored.timetable, stored.leaving, stored.keys) = Default::default();
        (self.cursors, self.ready, self.groups, self.wanted) = Default::default();
    }

    pub(super) fn want(&mut self, lane: u16, seq: u64) {
        if self.wanted.len() < CACHED_PAGES && !self.wanted.contains(&(lane, seq)) {
            self.wanted.push((lane, seq));
        }
    }

    pub(super) fn wants_pages(&self) -> bool {
        !self.wanted.is_empty()
            || self
                .groups
                .as_ref()
                .is_some_and(|groups| groups.wants_pages())
    }
}
