//! Positions that stand for records on their way to other nodes, and keep `synced` back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::{Journal, Pending, Position};
use crate::store::Record;

/// Past this, publishers wait.
const HELD_BYTES: usize = 8 * 1024 * 1024;
const OVERHEAD_BYTES: usize = 64;
/// Whoever waits for a position looks at it as soon as it is released, so the oldest can go.
const LOST_POSITIONS: usize = 2 * HELD_BYTES / OVERHEAD_BYTES;

#[derive(Default)]
pub(super) struct Holds {
    open: BTreeMap<Position, usize>,
    bytes: usize,
    lost: BTreeSet<Position>,
}

impl Holds {
    pub fn has(&self, position: Position) -> bool {
        self.open.contains_key(&position)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > HELD_BYTES
    }
}

impl Journal {
    /// Gives a position to a record of this length, which is not synced before its `release`.
    pub fn hold(&self, len: usize) -> Position {
        let mut pending = self.pending.lock();
        let position = self.append_to(&mut pending, &mut Record::default());
        pending.holds.open.insert(position, len + OVERHEAD_BYTES);
        pending.holds.bytes += len + OVERHEAD_BYTES;
        if pending.holds.is_full() {
            self.congested.store(true, Ordering::Relaxed);
        }
        position
    }

    pub fn release(&self, positions: impl Iterator<Item = Position>, are_lost: bool) {
        let (mut pending, mut woken) = (self.pending.lock(), Vec::new());
        let was_full = pending.holds.is_full();
        for position in positions {
            let holds = &mut pending.holds;
            holds.bytes -= holds.open.remove(&position).expect("it was held");
            if are_lost && holds.lost.insert(position) && holds.lost.len() > LOST_POSITIONS {
                holds.lost.pop_first();
            }
            self.wanted.fetch_max(position.0, Ordering::Relaxed);
        }
        self.advance_synced(&mut pending, &mut woken);
        if was_full {
            self.update_congestion(&pending);
        }
        drop(pending);
        if self.is_wanted() {
            self.work.notify_one();
        }
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// For a position that is synced: whether nobody knows if its record was committed.
    pub fn is_lost(&self, position: Position) -> bool {
        self.pending.lock().holds.lost.contains(&position)
    }

    /// As `wake_when_synced`, whatever is held.
    pub fn wake_when_written(&self, position: Position, waker: Waker) {
        let mut pending = self.pending.lock();
        self.wanted.fetch_max(position.0, Ordering::Relaxed);
        if position <= self.written() {
            drop(pending);
            return waker.wake();
        }
        pending.write_wakers.push((position, waker));
        drop(pending);
        self.work.notify_one();
    }

    pub(super) fn advance_synced(&self, pending: &mut Pending, woken: &mut Vec<(Position, Waker)>) {
        let first_held = pending.holds.open.keys().next();
        let synced = first_held
            .map_or(u64::MAX, |held| held.0 - 1)
            .min(self.written().0);
        self.synced.store(synced, Ordering::Release);
        woken.extend(
            pending
                .wakers
                .extract_if(.., |(position, _)| position.0 <= synced),
        );
    }
}
