//! The queue as a state machine, with no locks, tasks, clock or I/O of its own.
//!
//! `stored` is the half that is journalled. All else is the dispatch half, which is rebuilt at start.

mod admission;
mod backlog;
use serde::{Deserialize, Serialize};

pub mod bits;
mod block;
mod consumers;
mod controls;
mod cursor;
mod delivery;
mod errands;
mod groups;
mod key;
mod key_run;
mod keys;
mod lane;
mod limits;
mod line;
mod message;
#[cfg(test)]
mod model_test;
mod note;
mod outlet;
mod page;
mod paging;
mod replication;
mod runs;
mod scan;
mod sheet;
mod snapshot;
mod span;
mod spool;
mod stats;
mod stored;
mod stream;
mod timetable;
mod turns;

use std::sync::Arc;

pub use self::admission::Refuse;
pub use self::backlog::{Backlog, Context};
pub use self::block::{Draft, Payload, Summary};
use self::consumers::Consumers;
pub use self::consumers::{Consumer, ConsumerId};
pub use self::controls::{Control, Job, JobEnd, JobId, JobKind, JobProgress};
pub use self::cursor::{Parcel, Run};
pub use self::errands::{AT_LEAST_ONCE_RETRY_MS, Errands, Home};
use self::groups::Groups;

pub use self::message::Message;
pub use self::note::{Note, ParkReason, Purpose};
pub use self::outlet::{Event, EventKind, Outlet, window_bytes};
pub use self::page::Load;
pub use self::paging::Rewrite;
pub use self::scan::{Scan, Scope, Stage};
pub use self::sheet::{Found, MessageId, Sheet};
pub use self::spool::{Piece, Progress, Series, is_local_spool, is_spool_change, is_spool_row};
use self::stats::Meter;
pub use self::stats::QueueStats;
use self::stored::Fate;
use self::stream::Readers;
pub use self::stream::{GroupError, GroupStats, StreamStats};
use crate::arguments::{Overflow, QueueSettings};
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;
use crate::stats::Count;
use crate::store::Position;

/// What becomes of messages that were handed out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Remove,
    /// Back to the queue through no fault of theirs, as when the broker stops. It is not counted.
    Requeue,
    /// Back by a nack.
    Return,
    /// Back by a recover, which a queue takes as a nack.
    Recover,
    /// Back by a reject.
    Fail,
    /// Back with a lost channel, which a queue takes as a reject.
    Lose,
    /// Rejected or nacked for good.
    Reject,
}

pub enum Got {
    Message {
        run: Run,
        redelivered: bool,
    },
    Empty,
    /// Ask again after `EventKind::Loaded`.
    Loading,
}

/// Work that a queue cannot do under its own lock.
#[derive(Default)]
pub struct Chores {
    pub loads: Vec<Load>,
    pub errands: Option<(Errands, Home)>,
    /// It has gone unused for its `x-expires`.
    pub lease_is_over: bool,
}

pub struct State {
    pub backlog: Backlog,
    consumers: Consumers,
    /// A stream has these instead.
    readers: Option<Box<Readers>>,
    /// The channels whose `basic.get` or `basic.consume` waits for a page.
    getters: Vec<(Arc<Outlet>, u16)>,
    last_used: Millis,
    meter: Meter,
    deleted: bool,
    has_rows: bool,
}

impl State {
    pub fn new(id: u64, durable: bool, settings: QueueSettings, now: Millis) -> Self {
        let follows_priority = settings.is_quorum;
        let readers = settings.stream.map(|_| Box::default());
        let backlog = Backlog::new(id, durable, settings, now);
        Self {
            backlog,
            consumers: Consumers::new(follows_priority),
            readers,
            getters: Vec::new(),
            last_used: now,
            meter: Meter::new(now),

            deleted: false,
            has_rows: false,
        }
    }

    /// Takes the settings that a change of policy leads to. Messages keep their deadlines.
    pub fn configure(&mut self, settings: QueueSettings, now: Millis) {
        let backlog = &mut self.backlog;
        if settings.group_header != backlog.settings.group_header {
            backlog.groups = Groups::for_settings(&settings);
        }
        let former = std::mem::replace(&mut backlog.settings, Arc::new(settings));
        if former.expires_ms != backlog.settings.expires_ms {
            self.renew_lease(now);
        }
    }

    /// Nothing unless only one consumer at a time is active, of the queue or of a stream's group.
    pub fn is_single_active(&self, id: ConsumerId) -> Option<bool> {
        match &self.readers {
            Some(readers) => readers.is_holder(id),
            None => self.consumers.active().map(|active| active == id),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    /// The messages that a consumer could get. Those past the length limit are as good as gone.
    pub fn message_count(&self, now: Millis) -> u64 {
        let (backlog, settings) = (&self.backlog, &self.backlog.settings);
        let limit = settings
            .max_length
            .filter(|_| settings.overflow == Overflow::DropHead);
        (backlog.ready_count() + self.going_last() - self.waiting_in_place(now))
            .min(limit.unwrap_or(u64::MAX))
    }

    /// Those that wait for a time: for a retry, for the storm brake or for a target.
    pub fn delayed_count(&self, now: Millis) -> u64 {
        self.backlog.stored.postponed().count - self.going_last() + self.waiting_in_place(now)
    }

    fn going_last(&self) -> u64 {
        let (stored, is_quorum) = (&self.backlog.stored, self.backlog.settings.is_quorum);
        if is_quorum {
            stored.leaving_for(|fate| fate == Fate::GoLast).count
        } else {
            0
        }
    }

    fn waiting_in_place(&self, now: Millis) -> u64 {
        if self.backlog.settings.retry.is_none() {
            return 0;
        }
        let lanes = self.backlog.stored.lanes.iter().zip(&self.backlog.cursors);
        let waiting = lanes.flat_map(|(lane, cursor)| {
            let seqs = lane
                .returns
                .iter()
                .filter(move |(_, returned)| returned.until > now);
            seqs.map(|(seqs, _)| cursor.count_ready(seqs))
        });
        waiting.sum()
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len() + self.readers.as_ref().map_or(0, |readers| readers.len())
    }

    /// Whether it has consumers that take messages away, as a stream's do not.
    pub fn is_drained(&self) -> bool {
        !self.consumers.is_empty()
    }

    pub fn renew_lease(&mut self, now: Millis) {
        self.last_used = now;
    }

    pub fn lease_end(&self) -> Millis {
        let lease = self
            .backlog
            .settings
            .expires_ms
            .filter(|_| self.consumers.is_empty() && !self.deleted);
        lease.map_or(NEVER, |lease| self.last_used + lease)
    }

    /// The last record that may hold a change to it.
    pub fn position(&self) -> Position {
        self.backlog.stored.position
    }

    /// Notes the record that holds its latest changes.
    pub fn journalled_at(&mut self, position: Position) {
        self.backlog.stored.position = position;
    }

    pub fn settle(
        &mut self,
        consumer: Option<ConsumerId>,
        parcel: &Parcel,
        outcome: Outcome,
        context: &mut Context,
    ) {
        self.meter.settled(outcome, parcel, context.now);
        if let Some(consumer) = consumer {
            if let Some(readers) = &mut self.readers {
                return readers.settled(consumer, parcel, outcome, &mut self.backlog, context);
            }
            self.consumers.settled(consumer, parcel.count);
        }
        match outcome {
            Outcome::Remove => self.backlog.remove(parcel, context),
            Outcome::Lose => self.backlog.requeue(*parcel, Outcome::Fail, context),
            Outcome::Requeue | Outcome::Return | Outcome::Recover | Outcome::Fail => {
                self.backlog.requeue(*parcel, outcome, context)
            }
            Outcome::Reject => self.backlog.bury(*parcel, DeathReason::Rejected, context),
        }
    }

    pub fn get(
        &mut self,
        outlet: &Arc<Outlet>,
        channel: u16,
        no_ack: bool,
        context: &mut Context,
    ) -> Got {
        self.renew_lease(context.now);
        self.backlog.end_waits(context);
        let taken = self
            .backlog
            .trim(context)
            .then(|| self.backlog.take(1, usize::MAX, context));
        match taken.flatten() {
            Some((run, redelivered)) => {
                let how = if no_ack { Count::GetNoAck } else { Count::Get };
                self.meter
                    .handed_out(how, &run.parcel, redelivered, context.now);
                if no_ack {
                    self.backlog.remove(&run.parcel, context);
                }
                Got::Message { run, redelivered }
            }
            None if self.going_last() == 0
                && (self.backlog.ready_count() == 0 || !self.backlog.wants_pages()) =>
            {
                self.meter.count(Count::GetEmpty, 1, context.now);
                Got::Empty
            }
            None => {
                self.getters.push((outlet.clone(), channel));
                Got::Loading
            }
        }
    }

    pub fn wake_getters(&mut self) {
        self.readers
            .iter_mut()
            .for_each(|readers| readers.page_loaded());
        for (outlet, channel) in std::mem::take(&mut self.getters) {
            outlet.notify(channel, EventKind::Loaded);
        }
    }

    /// Tells whether the consumer is let in, which exclusive use can forbid.
    pub fn add_consumer(&mut self, consumer: Consumer) -> bool {
        let single_active = self.backlog.settings.single_active_consumer;
        let clashes = self.consumers.has_exclusive()
            || (consumer.exclusive && (single_active || !self.consumers.is_empty()));
        if !clashes {
            self.consumers.add(consumer, single_active);
        }
        !clashes
    }

    pub fn halt_consumer(&mut self, id: ConsumerId) {
        self.consumers.halt(id);
        self.readers.iter_mut().for_each(|readers| readers.halt(id));
    }

    /// Tells whether it was the last.
    pub fn remove_consumer(&mut self, id: ConsumerId, now: Millis) -> bool {
        self.renew_lease(now);
        self.readers
            .iter_mut()
            .for_each(|readers| readers.remove(id));
        self.consumers.remove(id) && self.consumers.is_empty()
    }

    pub fn resume_consumer(&mut self, id: ConsumerId) {
        self.consumers.resume(id);
        self.readers
            .iter_mut()
            .for_each(|readers| readers.resume(id));
    }

    fn cancel_consumers(&mut self) {
        self.consumers.cancel_all();
        self.readers
            .iter_mut()
            .for_each(|readers| readers.cancel_all());
    }

    pub fn delete(&mut self) {
        self.deleted = true;
        self.cancel_consumers();
        self.wake_getters();
        self.backlog.clear();
    }

    /// Does all that can be done now, and tells when there will be chores.
    /// Consumers come first: a message that one can take at once neither expires nor overflows.
    pub fn advance(&mut self, context: &mut Context) -> Millis {
        let next_removal = self.advance_stream(context);
        let backlog = &mut self.backlog;
        backlog.end_waits(context);
        self.consumers.dispatch(backlog, &mut self.meter, context);
        let next_expiry = backlog.expire(context);
        backlog.trim(context);
        backlog.trim_parked(context);
        if backlog.groups.is_some() || backlog.head_waits_until != NEVER {
            // What has just gone may have held others back.
            self.consumers.dispatch(backlog, &mut self.meter, context);
        }
        let has_room = match &self.readers {
            Some(readers) => readers.any_has_room(),
            None => self.consumers.any_has_room(),
        };
        self.meter.note_room(has_room, context.now);
        if !backlog.stored.leaving.is_empty() || backlog.wants_pages() {
            return 0;
        }
        let next_wait = backlog.end_waits(context).min(backlog.stored.next_due());
        next_expiry
            .min(next_wait)
            .min(next_removal)
            .min(self.lease_end())
    }

    /// Only one set of chores may be under way at a time, which keeps moved messages in order.
    pub fn take_chores(&mut self, context: &mut Context) -> Chores {
        let (lease_end, backlog, now) = (self.lease_end(), &mut self.backlog, context.now);
        // What has expired is dead-lettered before the queue itself goes.
        let is_settled = backlog.expire(context) > now && !backlog.has_errands(now);
        Chores {
            errands: backlog.errands(now),
            loads: backlog.take_loads(now),
            lease_is_over: is_settled && lease_end <= now,
        }
    }
}
