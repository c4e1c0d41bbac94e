//! Order by key: each key has one message that may be out, and a line of those behind it.
//!
//! Messages stay ready in their lanes meanwhile, so expiry, limits and purges need not know of
//! this. A line may thus name messages that are gone. All of it is rebuilt after a restart.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use foldhash::HashMap;

use super::Message;
use super::cursor::{Cursor, Parcel};
use super::line::Line;
use super::message::hash_value;
use super::page::{Load, Owner};
use super::stored::{Stored, grow_to_hold};
use super::turns::Turns;
use crate::arguments::{Priorities, QueueSettings};
use crate::clock::{Millis, NEVER};
use crate::store::{self, Place, SegmentWriter, Store};

/// No further messages are looked at while this many keys are busy, or messages free.
const MOST_KEYS: usize = 100_000;
const LOADS_AT_ONCE: usize = 16;

/// A lane and a number in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot(pub u64);

impl Spot {
    const SEQ_BITS: u32 = 54;

    pub fn new(lane: u16, seq: u64) -> Self {
        Self(u64::from(lane) << Self::SEQ_BITS | seq)
    }

    pub fn lane(self) -> u16 {
        (self.0 >> Self::SEQ_BITS) as u16
    }

    pub fn seq(self) -> u64 {
        self.0 & ((1 << Self::SEQ_BITS) - 1)
    }

    fn each(parcel: &Parcel) -> impl Iterator<Item = Self> {
        parcel.seqs().map(|seq| Self::new(parcel.lane, seq))
    }
}

/// Tells which of the messages in a line are still there to be delivered.
#[derive(Clone, Copy)]
pub struct Lanes<'a>(pub &'a Stored, pub &'a [Cursor]);

impl Lanes<'_> {
    pub fn is_ready(self, spot: Spot) -> bool {
        self.1[usize::from(spot.lane())].count_ready(&(spot.seq()..spot.seq() + 1)) > 0
            && self.0.is_alive(spot.lane(), spot.seq())
    }
}

/// A hash. Two keys that share one are merely kept in one order.
type Key = u64;
/// The greatest goes first: by priority, then by age.
type Turn = (u8, Reverse<Spot>);

pub struct Groups {
    header: Box<[u8]>,
    priorities: Priorities,
    /// For each lane, the first message that has not been looked at.
    scanned: Vec<u64>,
    busy: HashMap<Key, Option<Box<Line>>>,
    /// The first message of each busy key, with its priority.
    firsts: HashMap<Spot, (Key, u8)>,
    /// Those that may be delivered.
    free: Turns<Turn>,
    /// Those that wait for a retry.
    held: BinaryHeap<Reverse<(Millis, Turn)>>,
    /// Keys whose next message is named on disk.
    stalled: Vec<Key>,
    /// Keys whose lines have something to spill, or on disk.
    long: foldhash::HashSet<Key>,
}

impl Groups {
    pub fn for_settings(settings: &QueueSettings) -> Option<Box<Self>> {
        Some(Box::new(Self {
            header: settings.group_header.clone()?,
            priorities: settings.priorities,
            scanned: Vec::new(),
            busy: HashMap::default(),
            firsts: HashMap::default(),
            free: Turns::default(),
            held: BinaryHeap::new(),
            stalled: Vec::new(),
            long: Default::default(),
        }))
    }

    pub fn scanned(&mut self, lane: u16) -> &mut u64 {
        grow_to_hold(&mut self.scanned, lane)
    }

    /// Where there are priorities, a later message may be the next.
    pub fn should_scan(&self) -> bool {
        let looks_ahead = matches!(
            self.priorities,
            Priorities::UpTo(1..) | Priorities::HighAndNormal
        );
        self.busy.len().max(self.free.len() + self.held.len()) < MOST_KEYS
            && (self.free.is_empty() || looks_ahead)
    }

    #[inline]
    pub fn admit(&mut self, spot: Spot, message: &Message, store: &Store) {
        let properties = message.parsed_properties();
        let level = self.priorities.level(properties.priority);
        let Some(value) = properties
            .headers
            .and_then(|headers| headers.get(&self.header))
        else {
            return self.free.push((level, Reverse(spot)));
        };
        let key = hash_value(value, 0) as Key;
        match self.busy.entry(key) {
            Entry::Occupied(line) => {
                if line
                    .into_mut()
                    .get_or_insert_default()
                    .push(spot, level, &store.memory)
                {
                    self.long.insert(key);
                }
            }
            Entry::Vacant(line) => {
                line.insert(None);
                self.put_first(key, spot, level);
            }
        }
    }

    fn put_first(&mut self, key: Key, spot: Spot, level: u8) {
        self.firsts.insert(spot, (key, level));
        self.free.push((level, Reverse(spot)));
    }

    pub fn next_free(&self) -> Option<Spot> {
        self.free.peek().map(|(_, Reverse(spot))| *spot)
    }

    #[inline]
    pub fn take_if_next(&mut self, spot: Spot) -> bool {
        self.next_free() == Some(spot) && self.free.pop().is_some()
    }

    /// The next free message is no longer ready.
    pub fn skip_next(&mut self, lanes: Lanes) {
        if let Some((_, Reverse(spot))) = self.free.pop() {
            self.pass_on_from(spot, lanes);
        }
    }

    pub fn hold_next(&mut self, until: Millis) {
        self.held
            .extend(self.free.pop().map(|turn| Reverse((until, turn))));
    }

    /// Tells when the next hold ends.
    pub fn end_holds(&mut self, now: Millis) -> Millis {
        while let Some(&Reverse((until, turn))) = self.held.peek() {
            if until > now {
                return until;
            }
            self.held.pop();
            self.free.push(turn);
        }
        NEVER
    }

    pub fn has_key_among(&self, parcel: &Parcel) -> bool {
        Spot::each(parcel).any(|spot| self.firsts.contains_key(&spot))
    }

    /// The messages have been given back, and keep their keys busy.
    pub fn free_again(&mut self, parcel: &Parcel) {
        let scanned = *self.scanned(parcel.lane);
        for spot in Spot::each(parcel).filter(|spot| spot.seq() < scanned) {
            let level = self
                .firsts
                .get(&spot)
                .map_or(self.priorities.level(Some(u8::MAX)), |(_, level)| *level);
            self.free.push((level, Reverse(spot)));
        }
    }

    /// The messages are done with, so those behind them may go.
    pub fn pass_on(&mut self, parcel: &Parcel, lanes: Lanes) {
        Spot::each(parcel).for_each(|spot| self.pass_on_from(spot, lanes));
    }

    #[inline]
    fn pass_on_from(&mut self, spot: Spot, lanes: Lanes) {
        if let Some((key, _)) = self.firsts.remove(&spot) {
            self.advance(key, lanes);
        }
    }

    fn advance(&mut self, key: Key, lanes: Lanes) {
        let Entry::Occupied(mut entry) = self.busy.entry(key) else {
            return;
        };
        let Some(line) = entry.get_mut() else {
            entry.remove();
            return;
        };
        match std::iter::from_fn(|| line.pop()).find(|(spot, _)| lanes.is_ready(*spot)) {
            Some((spot, level)) => self.put_first(key, spot, level),
            None if line.next_page().is_some() => self.stalled.push(key),
            None => {
                entry.remove();
                self.long.remove(&key);
            }
        }
    }

    /// After a purge, only the messages that are out with consumers keep their keys busy.
    pub fn keep_alive(&mut self, stored: &Stored) {
        self.firsts
            .retain(|spot, _| stored.is_alive(spot.lane(), spot.seq()));
        self.busy = self.firsts.values().map(|(key, _)| (*key, None)).collect();
        (self.free, self.held, self.stalled, self.long) = Default::default();
    }

    pub fn wants_pages(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub fn loads(&self, queue: u64) -> impl Iterator<Item = Load> {
        self.stalled
            .iter()
            .take(LOADS_AT_ONCE)
            .filter_map(move |&key| {
                let place = self.busy.get(&key)?.as_ref()?.next_page()?.clone();
                Some(Load {
                    owner: Owner::Line { queue, key },
                    place,
                })
            })
    }

    pub fn loaded(
        &mut self,
        key: Key,
        place: &Place,
        page: &Bytes,
        lanes: Lanes,
    ) -> store::Result<()> {
        let line = self.busy.get_mut(&key).and_then(Option::as_mut);
        if let Some(line) =
            line.filter(|line| line.next_page().is_some_and(|next| next.starts_with(place)))
        {
            line.loaded(Owner::skip(page)?);
            self.stalled.retain(|stalled| *stalled != key);
            self.advance(key, lanes);
        }
        Ok(())
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.long
            .iter()
            .filter_map(|key| self.busy.get(key)?.as_deref())
    }

    pub fn spill(&mut self, queue: u64, writer: &mut SegmentWriter) {
        for &key in &self.long {
            if let Some(Some(line)) = self.busy.get_mut(&key) {
                line.spill(Owner::Line { queue, key }, writer);
            }
        }
    }
}
