//! Messages that must be read in order to move on: to other queues, to the timetable, to another
//! lane or into parking. The queue hands them out, and they stay until the whole move is recorded.

use std::sync::Arc;

use super::backlog::{Backlog, Context};
use super::block::Draft;
use super::cursor::{Parcel, Run};
use super::groups::Lanes;
use super::key::Life;
use super::lane::{KEPT, PARKED, is_parking, lane_of, level_of};
use super::note::{Note, ParkReason, Purpose};
use super::stats::Fates;
use super::stored::{Change, Fate};
use super::timetable::Due;
use super::{Message, State};
use crate::arguments::QueueSettings;
use crate::clock::{Millis, NEVER};
use crate::store;

/// One round moves about this many bytes.
const ROUND_BYTES: usize = 256 * 1024;
const PARKED_MS: u64 = 7 * 24 * 3600 * 1000;
/// Turns are gathered into ticks, so that a braked queue seldom wakes.
const BRAKE_TICK_MS: u64 = 20;
pub const AT_LEAST_ONCE_RETRY_MS: u64 = 5000;
const BRAKE_LOG_MS: u64 = 60_000;

pub struct Errands {
    leaving: Vec<Leaving>,
    due: Option<Due>,
    purges: u64,
    now: Millis,
}

struct Leaving {
    run: Run,
    fate: Fate,
    /// One for each message.
    deadlines: Vec<Millis>,
}

/// What a round of errands leaves with the queue itself.
pub struct Home {
    pub settings: Arc<QueueSettings>,
    pub brake: Brake,
    pub fates: Fates,
    /// For a lane, with whether they are persistent, or else for the timetable.
    drafts: Vec<(Option<(u16, bool)>, Draft)>,
    note: Vec<u8>,
}

/// Spaces out the dead letters that are looping.
#[derive(Clone, Copy, Default)]
pub struct Brake {
    next_turn_ns: u64,
    logged_at: Millis,
}

impl Errands {
    /// Gives `home` the messages that stay with the queue, and returns the others: dead letters
    /// with their notes, and delayed messages that are due.
    pub fn outbound(&self, home: &mut Home) -> Vec<(Message<'_>, Option<Note>)> {
        let mut outbound = Vec::new();
        for Leaving {
            run,
            fate,
            deadlines,
        } in &self.leaving
        {
            let Parcel {
                lane,
                persistent,
                deliveries,
                ..
            } = run.parcel;
            let lane = lane_of(level_of(lane), *fate != Fate::GoLast);
            for ((message, _), &deadline) in Message::each(&run.data).zip(deadlines) {
                let note = |purpose| Note {
                    deadline,
                    deliveries: deliveries.max(message.deliveries()),
                    purpose,
                };
                let redelivery = Purpose::Redeliver { lane, persistent };
                match *fate {
                    Fate::Die(reason) => outbound.push((
                        message,
                        Some(note(Purpose::DeadLetter {
                            reason,
                            reached: Vec::new(),
                            has_turn: false,
                        })),
                    )),
                    // One that expires first comes back to do so.
                    Fate::Retry { until } if deadline >= self.now => home.wait(
                        &message,
                        &note(redelivery),
                        until.min(deadline.saturating_add(1)),
                    ),
                    Fate::Retry { .. } | Fate::GoLast => {
                        home.redeliver(&message, &note(redelivery), lane, persistent)
                    }
                }
            }
        }
        for encoded in self.due.iter().flat_map(|due| &due.messages) {
            let message = Message::decode(&mut &encoded[..]);
            match message.note() {
                Some(
                    note @ Note {
                        purpose: Purpose::Redeliver { lane, persistent },
                        ..
                    },
                ) => home.redeliver(&message, &note, lane, persistent),
                note => outbound.push((message, note)),
            }
        }
        outbound
    }
}

impl Brake {
    /// Takes the next turn, and tells when that is unless it is now.
    pub fn take_turn(&mut self, per_second: u64, now: Millis) -> Option<Millis> {
        let turn_ns = self.next_turn_ns.max(now * 1_000_000);
        self.next_turn_ns = turn_ns.saturating_add(1_000_000_000 / per_second);
        Some(turn_ns / 1_000_000)
            .filter(|turn| *turn > now)
            .map(|turn| turn.next_multiple_of(BRAKE_TICK_MS))
    }

    /// Leaves room for those that got their turns before a restart.
    pub(super) fn resume(&mut self, waiting: u64, per_second: u64, now: Millis) {
        self.next_turn_ns =
            (now * 1_000_000).saturating_add(waiting.saturating_mul(1_000_000_000 / per_second));
    }

    pub fn should_log(&mut self, now: Millis) -> bool {
        let is_time = now >= self.logged_at + BRAKE_LOG_MS;
        if is_time {
            self.logged_at = now;
        }
        is_time
    }
}

impl Home {
    fn keep(&mut self, place: Option<(u16, bool)>, message: Message, note: &Note) {
        self.note.clear();
        store::encode_into(note, &mut self.note);
        let message = Message {
            note: &self.note,
            ..message
        };
        let lane = |place: Option<(u16, bool)>| place.map(|(lane, _)| lane);
        let last = self
            .drafts
            .iter_mut()
            .rfind(|(other, _)| lane(*other) == lane(place));
        match last.filter(|(other, draft)| *other == place && draft.has_room_for(&message)) {
            Some((_, draft)) => draft.push(&message),
            None => {
                let mut draft = Draft::default();
                draft.push(&message);
                self.drafts.push((place, draft));
            }
        }
    }

    pub fn wait(&mut self, message: &Message, note: &Note, due: Millis) {
        self.keep(
            None,
            Message {
                due: Some(due),
                ..*message
            },
            note,
        );
    }

    fn redeliver(&mut self, message: &Message, note: &Note, lane: u16, persistent: bool) {
        self.keep(
            Some((lane, persistent)),
            Message {
                due: None,
                ..*message
            },
            note,
        );
    }

    pub fn park(&mut self, message: &Message, deliveries: u32, reason: ParkReason, now: Millis) {
        let (lane, deadline) = match reason {
            ParkReason::DeadLetterLimit => (KEPT, NEVER),
            _ if self.settings.drops_instead_of_parking => return self.fates.parked_dropped += 1,
            _ => (PARKED, now + PARKED_MS),
        };
        let note = Note {
            deadline,
            deliveries,
            purpose: Purpose::Parked(reason),
        };
        self.keep(
            Some((lane, true)),
            Message {
                due: None,
                ..*message
            },
            &note,
        );
    }
}

impl Backlog {
    /// Has messages that are not ready leave.
    pub(super) fn set_aside(&mut self, parcel: Parcel, fate: Fate, context: &mut Context) {
        self.change(
            Change::SetAside(parcel, fate),
            None,
            parcel.persistent,
            context,
        );
        if let Some(groups) = &mut self.groups {
            groups.pass_on(&parcel, Lanes(&self.stored, &self.cursors));
        }
    }

    pub fn is_behind_with_errands(&self) -> bool {
        let mut bytes = 0;
        self.stored.leaving.iter().any(|(parcel, _)| {
            bytes += parcel.body_bytes as usize + 1024;
            bytes > 4 * ROUND_BYTES
        })
    }

    pub fn next_due(&self) -> Millis {
        self.stored.next_due()
    }

    /// Whether its chores may add messages to queues.
    pub fn has_errands(&self, now: Millis) -> bool {
        !self.stored.leaving.is_empty() || self.stored.next_due() <= now
    }

    fn home(&self) -> Home {
        Home {
            settings: self.settings.clone(),
            brake: self.brake,
            fates: Fates::default(),
            drafts: Vec::new(),
            note: Vec::new(),
        }
    }

    pub(super) fn errands(&mut self, now: Millis) -> Option<(Errands, Home)> {
        let leaving = self.read_leaving();
        let due = self
            .stored
            .timetable
            .as_mut()
            .and_then(|timetable| timetable.due(now));
        (!leaving.is_empty() || due.is_some()).then(|| {
            let home = self.home();
            (
                Errands {
                    leaving,
                    due,
                    purges: self.stored.purges,
                    now,
                },
                home,
            )
        })
    }

    fn read_leaving(&mut self) -> Vec<Leaving> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for &(mut parcel, fate) in &self.stored.leaving {
            while parcel.count > 0 {
                if bytes >= ROUND_BYTES {
                    return taken;
                }
                let (lane, mut deadlines) = (usize::from(parcel.lane), Vec::new());
                let (span, seqs) = self.stored.lanes[lane]
                    .first_alive(parcel.seqs())
                    .expect("leaving messages are alive");
                let run = self.cursors[lane].read(parcel.lane, span, seqs, |_, deadline, _| {
                    deadlines.push(deadline);
                    true
                });
                let Some(mut run) = run else {
                    self.want(parcel.lane, parcel.first_seq);
                    return taken;
                };
                run.parcel.deliveries = parcel.deliveries;
                parcel.skip(&run.parcel);
                bytes += run.data.len();
                taken.push(Leaving {
                    run,
                    fate,
                    deadlines,
                });
            }
        }
        taken
    }
}

impl State {
    /// Lets go of the messages, unless a purge has come between. Tells whether it did.
    pub fn start_move(&mut self, errands: &Errands, context: &mut Context) -> bool {
        let backlog = &mut self.backlog;
        if errands.purges != backlog.stored.purges {
            return false;
        }
        for Leaving {
            run: Run { parcel, .. },
            ..
        } in &errands.leaving
        {
            backlog.change(Change::Depart(*parcel), None, parcel.persistent, context);
            backlog.tidy_after(parcel);
        }
        if let Some(due) = &errands.due {
            let (count, body_bytes) = (due.messages.len() as u64, due.body_bytes);
            backlog.change(
                Change::Release {
                    before: due.before,
                    count,
                    body_bytes,
                },
                None,
                true,
                context,
            );
        }
        true
    }

    /// Keeps messages that had left for a queue of another shard, which refused them.
    pub fn keep_refused(
        &mut self,
        data: &[u8],
        target: u64,
        are_only_copies: bool,
        is_store: bool,
        context: &mut Context,
    ) {
        let (mut home, now) = (self.backlog.home(), context.now);
        let note = Note {
            deadline: NEVER,
            deliveries: 0,
            purpose: Purpose::Resend(target),
        };
        let reason = if is_store {
            ParkReason::Unroutable
        } else {
            ParkReason::DeadLetterRefused
        };
        for (message, _) in Message::each(data) {
            if home.settings.at_least_once {
                home.wait(&message, &note, now + AT_LEAST_ONCE_RETRY_MS);
            } else if are_only_copies {
                home.park(&message, 0, reason, now);
            }
        }
        self.finish_move(home, context);
    }

    /// Must follow `start_move` in the same record.
    pub fn finish_move(&mut self, home: Home, context: &mut Context) {
        let backlog = &mut self.backlog;
        backlog.brake = home.brake;
        backlog.fates += home.fates;
        for (place, draft) in home.drafts {
            backlog.keep_draft(place, draft, context);
        }
        self.wake_getters();
    }
}

impl Backlog {
    /// For messages that the queue has held before, which no limit applies to. They go to a lane,
    /// with whether they are persistent, or else to the timetable.
    pub(super) fn keep_draft(
        &mut self,
        place: Option<(u16, bool)>,
        draft: Draft,
        context: &mut Context,
    ) {
        let (payload, summary) = draft.finish(&context.store.memory, 1);
        let Some((lane, persistent)) = place else {
            self.delay(&payload, context);
            let purges = self.stored.purges;
            return self.follow_keys(&payload, true, context, |_, message| {
                let is_retry = matches!(message.note()?.purpose, Purpose::Redeliver { .. });
                is_retry.then_some(Life::Waiting {
                    due: message.due?,
                    purges,
                })
            });
        };
        let first_seq = self
            .enqueue(lane, (&payload, summary), persistent, context)
            .first_seq;
        if !is_parking(lane) {
            self.follow_keys(&payload, persistent, context, |index, _| {
                Some(Life::Message {
                    seq: first_seq + index,
                    lane,
                })
            });
        }
    }
}
