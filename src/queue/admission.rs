//! Which published messages a queue takes: those that it has room for, and has not seen before.

use bytes::Bytes;
use foldhash::HashSet;

use super::backlog::{Backlog, Context};
use super::block::{Payload, Summary};
use super::key::{ENTRY_BYTES, Entry, Life, start_mark};
use super::keys::KEY_MEMORY_BYTES;
use super::lane::lane_of;
use super::message::hash_value;
use super::stored::Change;
use super::{Message, State};
use crate::arguments::{Overflow, parse_delay};
use crate::clock::NEVER;
use crate::death::DeathReason;
use crate::stats::Count;

const KEY_HEADER: &str = "x-deduplication-header";
/// The two kinds of key that one queue can hold must not meet.
const WINDOW_SEED: u64 = 1;
const UNSETTLED_SEED: u64 = 2;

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

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Take,
    /// Confirmed and dropped.
    Repeat,
    Refuse,
    /// Refused, and dead-lettered.
    Overflow,
}

/// What a queue may refuse messages for.
#[derive(Clone, Copy, PartialEq)]
pub enum Refuse {
    /// They were read before a policy made the queue refuse, so nobody could be told.
    Nothing,
    /// Room has been found for them already.
    Repeats,
    RepeatsAndOverflow,
}

/// What became of the messages that were not taken.
#[derive(Default)]
pub struct Admission {
    /// By index in the block, each with whether it goes to the dead-letter exchange.
    pub refused: Vec<(u32, bool)>,
    /// How many were dropped as repeats. Their confirms must wait for the queue's position.
    pub repeats: u64,
}

impl State {
    /// Its room for `count` more messages, if it refuses those that do not fit.
    pub fn room(&self, count: u64) -> Option<Room> {
        let (backlog, settings) = (&self.backlog, &*self.backlog.settings);
        (settings.overflow != Overflow::DropHead).then(|| {
            let held = if settings.at_least_once {
                backlog.stored.aside()
            } else {
                Default::default()
            };
            let left =
                |limit: Option<u64>, used: u64| limit.unwrap_or(u64::MAX).saturating_sub(used);
            Room {
                passing: if backlog.ready_count() == 0
                    && backlog.groups.is_none()
                    && !backlog.is_paused()
                {
                    self.consumers.credit(count)
                } else {
                    0
                },
                count: left(settings.max_length, backlog.ready_count() + held.count),
                bytes: left(
                    settings.max_length_bytes,
                    backlog.ready_bytes() + held.body_bytes,
                ),
            }
        })
    }

    /// Adds messages of one level of priority.
    pub fn publish(
        &mut self,
        level: u8,
        (payload, summary): &(Payload, Summary),
        persistent: bool,
        refuse: Refuse,
        context: &mut Context,
    ) -> Admission {
        self.meter.count(Count::Publish, summary.count, context.now);
        let (mut room, may_refuse) = (None, refuse != Refuse::Nothing);
        if refuse == Refuse::RepeatsAndOverflow {
            // Earlier blocks of the batch take no room if a consumer can have them.
            self.consumers
                .dispatch(&mut self.backlog, &mut self.meter, context);
            room = self.room(summary.count.into());
        }
        let (backlog, lane) = (&mut self.backlog, lane_of(level, false));
        let persistent = persistent || backlog.settings.is_quorum || backlog.is_log(lane);
        if room.is_none()
            && backlog.settings.window_ms.is_none()
            && !backlog.settings.refuses_unsettled_keys
        {
            backlog.enqueue(lane, (payload, *summary), persistent, context);
            backlog.archive(payload, summary.count, context);
            return Admission::default();
        }

        let verdicts = backlog.judge(lane, payload, persistent, may_refuse, room, context);
        let (mut admission, mut messages, mut start) = (
            Admission::default(),
            (0..).zip(Message::each(&payload.data)),
            0,
        );
        for alike in verdicts.chunk_by(|a, b| a == b) {
            let (verdict, mut summary, mut end) = (alike[0], Summary::default(), start);
            for (index, (message, encoded)) in messages.by_ref().take(alike.len()) {
                summary.add(&message);
                end += encoded.len();
                if matches!(verdict, Verdict::Refuse | Verdict::Overflow) {
                    admission
                        .refused
                        .push((index, verdict == Verdict::Overflow));
                }
            }
            let part = Payload {
                data: payload.data.slice(start..end),
                charge: payload.charge.clone(),
            };
            match verdict {
                Verdict::Take => {
                    backlog.enqueue(lane, (&part, summary), persistent, context);
                    backlog.archive(&part, summary.count, context);
                }
                Verdict::Overflow => {
                    let parcel = backlog.store(lane, (&part, summary), persistent, context);
                    backlog.bury(parcel, DeathReason::MaxLen, context);
                }
                Verdict::Repeat => admission.repeats += u64::from(summary.count),
                Verdict::Refuse => {}
            }
            start = end;
        }
        admission
    }

    /// For the store of a deduplicating exchange: tells of each message whether it is new.
    pub fn screen(&mut self, payload: &Payload, context: &mut Context) -> Vec<bool> {
        let mut seen = HashSet::default();
        let verdicts = Message::each(&payload.data).map(|(message, _)| {
            header_key(&message, WINDOW_SEED)
                .is_none_or(|hash| seen.insert(hash) && !self.backlog.knows(hash, context))
        });
        let verdicts: Vec<bool> = verdicts.collect();
        self.backlog.fates.repeats += verdicts.iter().filter(|is_new| !**is_new).count() as u64;
        verdicts
    }

    /// Stores the keys of messages that passed `screen` and were taken.
    pub fn cache_keys<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>>,
        persistent: bool,
        context: &mut Context,
    ) {
        let backlog = &mut self.backlog;
        let default_ttl_ms = backlog.settings.key_cache.and_then(|cache| cache.ttl_ms);
        let keyed =
            messages.filter_map(|message| Some((header_key(&message, WINDOW_SEED)?, message)));
        let entries: Vec<Entry> = (backlog.stored.next_key_number()..)
            .zip(keyed)
            .map(|(number, (hash, message))| {
                let ttl_ms = message
                    .header(b"x-cache-ttl")
                    .and_then(parse_delay)
                    .or(default_ttl_ms);
                let until = ttl_ms.map_or(NEVER, |ttl_ms| context.now + ttl_ms);
                Entry {
                    hash,
                    life: Life::Timed {
                        until,
                        number,
                        start: backlog.start_unless(persistent),
                    },
                }
            })
            .collect();
        backlog.remember(&entries, persistent, context);
    }
}

impl Backlog {
    /// Also stores the keys of the messages that are to be taken.
    fn judge(
        &mut self,
        lane: u16,
        payload: &Payload,
        persistent: bool,
        may_refuse: bool,
        mut room: Option<Room>,
        context: &mut Context,
    ) -> Vec<Verdict> {
        let (settings, mut entries, mut hashes) =
            (self.settings.clone(), Vec::new(), HashSet::default());
        let (mut verdicts, mut seq) = (Vec::new(), self.stored.lane_mut(lane).next_seq);
        for (message, _) in Message::each(&payload.data) {
            let window_ms = settings
                .window_ms
                .filter(|_| !message.dead_lettered && !self.takes_replay);
            let timed = window_ms.and_then(|window_ms| {
                let life = Life::Timed {
                    until: context.now + window_ms,
                    number: 0,
                    start: self.start_unless(persistent),
                };
                Some(Entry {
                    hash: window_key(&message)?,
                    life,
                })
            });
            let unsettled = settings
                .refuses_unsettled_keys
                .then(|| header_key(&message, UNSETTLED_SEED))
                .flatten();
            let unsettled = unsettled.map(|hash| Entry {
                hash,
                life: Life::Message { seq, lane },
            });
            let mut is_known =
                |entry: Entry| hashes.contains(&entry.hash) || self.knows(entry.hash, context);

            let verdict = if timed.is_some_and(&mut is_known) {
                self.fates.repeats += 1;
                Verdict::Repeat
            } else if may_refuse && unsettled.is_some_and(&mut is_known) {
                self.fates.repeats += 1;
                Verdict::Refuse
            } else if room.as_mut().is_none_or(|room| room.admit(&message)) {
                for entry in timed.into_iter().chain(unsettled) {
                    hashes.insert(entry.hash);
                    entries.push(entry);
                }
                Verdict::Take
            } else if settings.overflow == Overflow::RejectPublishDlx
                && settings.dead_letter.is_some()
            {
                Verdict::Overflow
            } else {
                Verdict::Refuse
            };
            seq += u64::from(matches!(verdict, Verdict::Take | Verdict::Overflow));
            verdicts.push(verdict);
        }
        self.remember(&entries, persistent, context);
        verdicts
    }

    /// The key of a transient message must go with it at a restart.
    fn start_unless(&self, persistent: bool) -> u32 {
        if persistent {
            0
        } else {
            start_mark(self.started)
        }
    }

    fn knows(&self, hash: u128, context: &mut Context) -> bool {
        let Some(keys) = &self.stored.keys else {
            return false;
        };
        let found = keys.contains(hash, &context.store.segments, |life| {
            self.is_in_force(life, context.now)
        });
        found.unwrap_or_else(|error| {
            context.failure = Some(error);
            false
        })
    }

    /// Keeps the keys of unsettled messages in force as the messages move.
    pub(super) fn follow_keys(
        &mut self,
        payload: &Payload,
        persistent: bool,
        context: &mut Context,
        life: impl Fn(u64, &Message) -> Option<Life>,
    ) {
        if self.settings.refuses_unsettled_keys {
            let entries =
                (0..)
                    .zip(Message::each(&payload.data))
                    .filter_map(|(index, (message, _))| {
                        Some(Entry {
                            hash: header_key(&message, UNSETTLED_SEED)?,
                            life: life(index, &message)?,
                        })
                    });
            self.remember(&entries.collect::<Vec<_>>(), persistent, context);
        }
    }

    fn remember(&mut self, entries: &[Entry], persistent: bool, context: &mut Context) {
        if !entries.is_empty() {
            let mut data = Vec::with_capacity(entries.len() * ENTRY_BYTES);
            entries.iter().for_each(|entry| entry.encode(&mut data));
            let payload = Payload {
                data: Bytes::from(data),
                charge: context
                    .store
                    .memory
                    .charge(entries.len() * KEY_MEMORY_BYTES),
            };
            self.change(Change::Remember, Some(&payload), persistent, context);
        }
    }
}

fn header_key(message: &Message, seed: u64) -> Option<u128> {
    Some(hash_value(message.header(KEY_HEADER.as_bytes())?, seed))
}

fn window_key(message: &Message) -> Option<u128> {
    let properties = message.parsed_properties();
    let header = properties
        .headers
        .and_then(|headers| headers.get(KEY_HEADER));
    let id = || {
        properties
            .message_id
            .filter(|id| !id.is_empty())
            .map(leveret_codec::Value::String)
    };
    Some(hash_value(header.or_else(id)?, WINDOW_SEED))
}
