//! A queue's numbers. They are kept per run of messages, under the queue's lock.

use super::lane::is_parking;
use super::{Outcome, Parcel, State};
use crate::clock::Millis;
use crate::stats::{Count, Counts};

const UTILISATION_MS: f32 = 5000.0;

#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct QueueStats {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacked: u64,
    pub unacked_bytes: u64,
    /// Waiting for a time: in a delayed exchange, for a retry, or for the storm brake.
    pub delayed: u64,
    pub parked: u64,
    pub consumers: u64,
    pub is_paused: bool,
    /// How long ago the oldest ready message entered the queue.
    pub head_age_ms: Option<u64>,
    /// The `timestamp` of the next message, unless that is on disk.
    pub head_timestamp: Option<u64>,
    /// The share of the last few seconds in which a consumer had room.
    pub consumer_utilisation: f32,
    pub memory_bytes: u64,
    /// The time that all deliveries together have spent unacknowledged. Over the acks, requeues
    /// and rejects of the same period, it is the mean time to ack.
    pub unacked_ms: u64,
    /// When a message last came, went or was settled.
    pub last_active: Millis,
    pub counts: Counts,
    pub fates: Fates,
}

/// Counts what has happened to messages beside delivery.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Fates {
    /// Looping dead letters that had to wait their turn.
    pub braked: u64,
    /// Dead letters that would have gone round for ever.
    pub cycles_cut: u64,
    /// Parked messages that went for age or room, or that were not parked at all.
    pub parked_dropped: u64,
    /// Dropped or refused as duplicates.
    pub repeats: u64,
}

impl std::ops::AddAssign for Fates {
    fn add_assign(&mut self, other: Self) {
        self.braked += other.braked;
        self.cycles_cut += other.cycles_cut;
        self.parked_dropped += other.parked_dropped;
        self.repeats += other.repeats;
    }
}

impl QueueStats {
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.delayed
    }

    /// All messages, the ready and the unacknowledged.
    pub fn depths(&self) -> [u64; 3] {
        [self.messages(), self.ready, self.unacked]
    }
}

pub(super) struct Meter {
    counts: Counts,
    unacked: u64,
    unacked_bytes: u64,
    /// Up to `last_active`.
    unacked_ms: u64,
    last_active: Millis,
    /// Since when a consumer has had room or none has, and the utilisation until then.
    room: (bool, Millis, f32),
}

impl Meter {
    pub fn new(now: Millis) -> Self {
        Self {
            counts: Counts::default(),
            unacked: 0,
            unacked_bytes: 0,
            unacked_ms: 0,
            last_active: now,
            room: (false, now, 0.0),
        }
    }

    fn utilisation_at(&self, now: Millis) -> f32 {
        let (has_room, since, before) = self.room;
        let weight = (now.saturating_sub(since) as f32 / UTILISATION_MS).min(1.0);
        before + (f32::from(has_room) - before) * weight
    }

    #[inline]
    pub fn note_room(&mut self, has_room: bool, now: Millis) {
        if has_room != self.room.0 {
            self.room = (has_room, now, self.utilisation_at(now));
        }
    }

    fn unacked_ms_at(&self, now: Millis) -> u64 {
        self.unacked_ms + self.unacked * now.saturating_sub(self.last_active)
    }

    #[inline]
    pub fn count(&mut self, what: Count, count: u32, now: Millis) {
        self.counts[what] += u64::from(count);
        if now > self.last_active {
            (self.unacked_ms, self.last_active) = (self.unacked_ms_at(now), now);
        }
    }

    #[inline]
    pub fn handed_out(&mut self, how: Count, parcel: &Parcel, redelivered: bool, now: Millis) {
        self.count(how, parcel.count, now);
        if redelivered {
            self.counts[Count::Redeliver] += u64::from(parcel.count);
        }
        if matches!(how, Count::Deliver | Count::Get) {
            self.unacked += u64::from(parcel.count);
            self.unacked_bytes += parcel.body_bytes;
        }
    }

    pub fn settled(&mut self, outcome: Outcome, parcel: &Parcel, now: Millis) {
        self.count(outcome.count(), parcel.count, now);
        self.unacked -= u64::from(parcel.count);
        self.unacked_bytes -= parcel.body_bytes;
    }
}

impl Outcome {
    #[inline]
    pub fn count(self) -> Count {
        match self {
            Self::Remove => Count::Ack,
            Self::Requeue | Self::Return | Self::Recover | Self::Fail | Self::Lose => {
                Count::Requeue
            }
            Self::Reject => Count::Reject,
        }
    }
}

impl State {
    pub fn stats(&mut self, now: Millis) -> QueueStats {
        let consumers = self.consumer_count() as u64;
        // A stream's messages wait for nobody, and are all counted as ready.
        let is_queue = self.readers.is_none();
        let (ready, delayed, backlog) = (
            self.message_count(now),
            self.delayed_count(now),
            &mut self.backlog,
        );
        let lanes = (0..).zip(backlog.cursors.iter_mut().zip(&backlog.stored.lanes));
        let heads = lanes
            .filter(|(index, _)| is_queue && !is_parking(*index))
            .filter_map(|(_, (cursor, lane))| Some(cursor.front(lane)?.0.entered));
        let head_age_ms = heads.min().map(|entered| now.saturating_sub(entered));

        QueueStats {
            ready,
            ready_bytes: backlog.ready_bytes(),
            unacked: if is_queue { self.meter.unacked } else { 0 },
            unacked_bytes: if is_queue {
                self.meter.unacked_bytes
            } else {
                0
            },
            delayed,
            parked: backlog.parked_count(),
            is_paused: backlog.is_paused(),
            fates: backlog.fates,
            consumers,
            head_age_ms,
            head_timestamp: backlog.head_timestamp(),
            consumer_utilisation: self.meter.utilisation_at(now),
            memory_bytes: (size_of::<Self>() + backlog.unwritten_bytes() + backlog.cached_bytes())
                as u64,
            unacked_ms: self.meter.unacked_ms_at(now),
            last_active: self.meter.last_active,
            counts: self.meter.counts,
        }
    }
}
