//! The queue as a state machine, with no locks, tasks, clock or I/O of its own.
//!
//! `stored` is the half that is journalled. All else is the dispatch half, which is rebuilt at start.

mod backlog;
pub mod bits;
mod block;
mod consumers;
mod cursor;
mod lane;
mod message;
mod outlet;
mod page;
mod paging;
mod snapshot;
mod span;
mod stats;
mod stored;
mod timetable;

use std::sync::Arc;

pub use self::backlog::{Backlog, Context};
pub use self::block::{Draft, Payload, Summary};
use self::consumers::Consumers;
pub use self::consumers::{Consumer, ConsumerId};
pub use self::cursor::{Parcel, Run};
pub use self::message::Message;
pub use self::outlet::{Event, EventKind, Outlet};
pub use self::page::Load;
pub use self::paging::Rewrite;
use self::stats::Meter;
pub use self::stats::QueueStats;
pub use self::timetable::Due;
use crate::arguments::{DeadLetterTarget, Overflow, QueueSettings};
use crate::clock::{Millis, NEVER};
use crate::death::DeathReason;
use crate::stats::Count;
use crate::store::Position;

/// What becomes of messages that were handed out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Remove,
    Requeue,
    Reject,
    /// They were dying, and have been dead-lettered.
    Depart,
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
    pub dead_letters: Option<(DeadLetterTarget, Vec<(Run, DeathReason)>)>,
    pub due: Option<Due>,
    /// It has gone unused for its `x-expires`.
    pub lease_is_over: bool,
}

/// What a queue that refuses overflow can still take.
pub struct Room {
    /// Messages that go straight to consumers, and so take no room.
    passing: u64,
    count: u64,
    bytes: u64,
}

impl Room {
    pub fn admit(&mut self, message: &Message) -> bool {
        let bytes = message.body.len() as u64;
        let fits = self.count > 0 && self.bytes >= bytes;
        if fits && self.passing > 0 {
            self.passing -= 1;
        } else if fits {
            (self.count, self.bytes) = (self.count - 1, self.bytes - bytes);
        }
        fits
    }
}

pub struct State {
    pub backlog: Backlog,
    consumers: Consumers,
    /// The channels whose `basic.get` waits for a page.
    getters: Vec<(Arc<Outlet>, u16)>,
    last_used: Millis,
    meter: Meter,
    /// Where messages go that were already dying when a policy took the target away.
    former_dead_letter: Option<Box<DeadLetterTarget>>,
    deleted: bool,
    has_rows: bool,
}

impl State {
    pub fn new(id: u64, durable: bool, settings: QueueSettings, now: Millis) -> Self {
        let backlog = Backlog::new(id, durable, settings);
        Self {
            backlog,
            consumers: Consumers::default(),
            getters: Vec::new(),
            last_used: now,
            meter: Meter::new(now),
            former_dead_letter: None,
            deleted: false,
            has_rows: false,
        }
    }

    /// Takes the settings that a change of policy leads to. Messages keep their deadlines.
    pub fn configure(&mut self, settings: QueueSettings, now: Millis) {
        let former = std::mem::replace(&mut self.backlog.settings, settings);
        if former.expires_ms != self.backlog.settings.expires_ms {
            self.renew_lease(now);
        }
        if former.dead_letter.is_some() {
            self.former_dead_letter = former.dead_letter.map(Box::new);
        }
    }

    /// The single active consumer, where there is one.
    pub fn active_consumer(&self) -> Option<ConsumerId> {
        self.consumers.active()
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    /// The messages that a consumer could get. Those past the length limit are as good as gone.
    pub fn message_count(&self) -> u64 {
        let settings = &self.backlog.settings;
        let limit = settings
            .max_length
            .filter(|_| settings.overflow == Overflow::DropHead);
        self.backlog.ready_count().min(limit.unwrap_or(u64::MAX))
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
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

    /// Its room for `count` more messages, if it refuses those that do not fit.
    pub fn room(&self, count: u64) -> Option<Room> {
        let QueueSettings {
            max_length,
            max_length_bytes,
            overflow,
            ..
        } = self.backlog.settings;
        let ready = self.backlog.ready_count();
        (overflow != Overflow::DropHead && !self.deleted).then(|| Room {
            passing: if ready == 0 {
                self.consumers.credit(count)
            } else {
                0
            },
            count: max_length.unwrap_or(u64::MAX).saturating_sub(ready),
            bytes: max_length_bytes
                .unwrap_or(u64::MAX)
                .saturating_sub(self.backlog.ready_bytes()),
        })
    }

    /// Adds messages, and reports the index of each that it refuses. Without `refused`, as when
    /// they were read before a policy made the queue refuse, it takes them all.
    pub fn publish(
        &mut self,
        lane: u16,
        (payload, summary): &(Payload, Summary),
        persistent: bool,
        context: &mut Context,
        refused: Option<impl FnMut(u32)>,
    ) {
        self.meter.count(Count::Publish, summary.count, context.now);
        let room = refused.and_then(|refused| Some((self.room(summary.count.into())?, refused)));
        let Some((mut room, mut refused)) = room else {
            return self
                .backlog
                .enqueue(lane, payload, *summary, persistent, context);
        };
        let mut verdicts =
            (0..)
                .zip(Message::each(&payload.data))
                .map(|(index, (message, encoded))| {
                    let fits = room.admit(&message);
                    if !fits {
                        refused(index);
                    }
                    (fits, message, encoded.len())
                });
        let (mut next, mut start) = (verdicts.next(), 0);
        while let Some((fits, ..)) = next {
            let (mut summary, mut end) = (Summary::default(), start);
            while let Some((_, message, len)) = next.filter(|(verdict, ..)| *verdict == fits) {
                summary.add(&message);
                (end, next) = (end + len, verdicts.next());
            }
            let part = Payload {
                data: payload.data.slice(start..end),
                charge: payload.charge.clone(),
            };
            if fits {
                self.backlog
                    .enqueue(lane, &part, summary, persistent, context);
            } else if self.backlog.settings.overflow == Overflow::RejectPublishDlx {
                self.backlog
                    .enqueue_dying(lane, &part, summary, persistent, context);
            }
            start = end;
        }
    }

    pub fn settle(
        &mut self,
        consumer: Option<ConsumerId>,
        parcel: &Parcel,
        outcome: Outcome,
        context: &mut Context,
    ) {
        if let Some(consumer) = consumer {
            self.consumers.settled(consumer, parcel.count);
        }
        self.meter.settled(outcome, parcel, context.now);
        match outcome {
            Outcome::Remove => self.backlog.remove(parcel, context),
            Outcome::Depart => self.backlog.depart(parcel, context),
            Outcome::Requeue => self.backlog.requeue(parcel),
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
            None if self.backlog.ready_count() == 0 => {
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
    }

    /// Tells whether it was the last.
    pub fn remove_consumer(&mut self, id: ConsumerId, now: Millis) -> bool {
        self.renew_lease(now);
        self.consumers.remove(id) && self.consumers.is_empty()
    }

    pub fn resume_consumer(&mut self, id: ConsumerId) {
        self.consumers.resume(id);
    }

    pub fn delete(&mut self) {
        self.deleted = true;
        self.consumers.cancel_all();
        self.wake_getters();
        self.backlog.clear();
    }

    /// Does all that can be done now, and tells when there will be chores.
    /// Consumers come first: a message that one can take at once neither expires nor overflows.
    pub fn advance(&mut self, context: &mut Context) -> Millis {
        self.consumers
            .dispatch(&mut self.backlog, &mut self.meter, context);
        let next_expiry = self.backlog.expire(context);
        self.backlog.trim(context);
        if self.backlog.has_dying() || !self.backlog.wanted.is_empty() {
            return 0;
        }
        let next_due = self
            .backlog
            .stored
            .timetable
            .as_ref()
            .map_or(NEVER, |timetable| timetable.next_due());
        next_expiry.min(next_due).min(self.lease_end())
    }

    /// Only one set of chores may be under way at a time, which keeps dead letters in order.
    pub fn take_chores(&mut self, context: &mut Context) -> Chores {
        // What has expired is dead-lettered before the queue itself goes.
        let is_settled = self.backlog.expire(context) > context.now && !self.backlog.has_dying();
        let dying = self.backlog.next_dying();
        let target = self.backlog.settings.dead_letter.as_ref();
        let target = target
            .or(self.former_dead_letter.as_deref())
            .filter(|_| !dying.is_empty())
            .cloned();
        if target.is_none() {
            // Their target went with a policy, before a restart.
            dying
                .iter()
                .for_each(|(run, _)| self.backlog.depart(&run.parcel, context));
        }
        let mut chores = Chores {
            dead_letters: target.map(|target| (target, dying)),
            loads: self.backlog.take_loads(),
            due: None,
            lease_is_over: is_settled && self.lease_end() <= context.now,
        };
        let owner = self.backlog.timetable_owner();
        if let Some(timetable) = &mut self.backlog.stored.timetable {
            chores.loads.extend(timetable.loads(owner, context.now));
            chores.due = timetable.due(context.now);
        }
        chores
    }
}
