//! A reign: one stretch of time for which this node leads a shard.
//!
//! The leader changes its queues at once, and proposes the records. Each holds back the journal's
//! `synced` until a majority has it, so all that waits for the disk waits for the majority too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::store::{Journal, Position, Record};

/// Records are gathered into proposals of about this size.
const PROPOSAL_BYTES: usize = 1024 * 1024;
/// Beyond this many on their way, a proposal that is not full waits and grows.
const PROPOSALS_UNDER_WAY: usize = 2;

const HALT_POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// The number of a record among those of its group, from 1.
pub type Stamp = u64;

pub struct Reign {
    pub id: u64,
    /// Cancelled first. All that works on the shard's queues across several locks stops then.
    pub ending: CancellationToken,
    /// That work.
    pub tasks: TaskTracker,
    /// It is about to be handed over, so there are no more deliveries.
    pub is_winding_down: AtomicBool,
    /// How many deliveries await their acks.
    pub unacked: AtomicU64,
    /// Notified when there may be a proposal to take, and when all is committed.
    pub progress: Notify,
    is_over: AtomicBool,
    ledger: Mutex<Ledger>,
    settled: Condvar,
}

pub struct Proposal {
    pub first: Stamp,
    pub last: Stamp,
    pub records: Vec<u8>,
}

#[derive(Default)]
struct Ledger {
    committed: Stamp,
    /// Of the records after it.
    positions: VecDeque<Position>,
    last_position: Position,
    drafts: VecDeque<Proposal>,
    under_way: usize,
    /// The queues hold changes that may never be committed.
    is_tainted: bool,
}

impl Reign {
    pub fn new(id: u64, committed: Stamp, halted: &CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            id,
            ending: halted.child_token(),
            tasks: TaskTracker::new(),
            is_winding_down: AtomicBool::new(false),
            unacked: AtomicU64::new(0),
            progress: Notify::new(),
            is_over: AtomicBool::new(false),
            ledger: Mutex::new(Ledger {
                committed,
                ..Ledger::default()
            }),
            settled: Condvar::new(),
        })
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }

    /// Its queues take no more changes, but for those whose locks are held.
    pub(super) fn close(&self) {
        self.is_over.store(true, Ordering::SeqCst);
    }

    pub(super) fn propose(&self, record: &mut Record, journal: &Journal) -> (Position, Stamp) {
        let mut ledger = self.ledger.lock();
        let position = journal.hold(record.len());
        ledger.positions.push_back(position);
        ledger.last_position = position;
        let stamp = ledger.committed + ledger.positions.len() as u64;
        let has_room = |draft: &Proposal| draft.records.len() < PROPOSAL_BYTES;
        if !ledger.drafts.back().is_some_and(has_room) {
            ledger.drafts.push_back(Proposal {
                first: stamp,
                last: stamp,
                records: Vec::new(),
            });
        }
        let draft = ledger.drafts.back_mut().expect("one was just added");
        draft.last = stamp;
        record.finish_into_bytes(&mut draft.records);
        if ledger.has_proposal() {
            self.progress.notify_one();
        }
        (position, stamp)
    }

    /// Of the last record that it proposed.
    pub fn position(&self) -> Position {
        self.ledger.lock().last_position
    }

    pub fn next_proposal(&self) -> Option<Proposal> {
        let mut ledger = self.ledger.lock();
        let proposal = ledger.has_proposal().then(|| ledger.drafts.pop_front())??;
        ledger.under_way += 1;
        Some(proposal)
    }

    /// A majority has the proposal that ends with `last`.
    pub fn commit(&self, last: Stamp, journal: &Journal) {
        let mut ledger = self.ledger.lock();
        if ledger.is_tainted {
            return;
        }
        let count = last - std::mem::replace(&mut ledger.committed, last);
        journal.release(ledger.positions.drain(..count as usize), false);
        ledger.under_way -= 1;
        self.settled.notify_all();
        if ledger.has_proposal() {
            self.progress.notify_one();
        }
    }

    pub fn is_all_committed(&self) -> bool {
        self.ledger.lock().positions.is_empty()
    }

    /// Tells those who wait for what is not committed that nobody knows its fate.
    pub(super) fn give_up(&self, journal: &Journal) {
        let mut ledger = self.ledger.lock();
        ledger.is_tainted |= !ledger.positions.is_empty();
        journal.release(ledger.positions.drain(..), true);
        ledger.drafts.clear();
        self.settled.notify_all();
    }

    /// Blocks until all that has been proposed is committed, and tells whether it ever was.
    pub(super) fn wait_for_commit(&self, halted: &CancellationToken) -> bool {
        let mut ledger = self.ledger.lock();
        let last = ledger.committed + ledger.positions.len() as u64;
        while ledger.committed < last && !ledger.is_tainted && !halted.is_cancelled() {
            self.settled.wait_for(&mut ledger, HALT_POLL);
        }
        ledger.committed >= last && !ledger.is_tainted
    }
}

impl Ledger {
    fn has_proposal(&self) -> bool {
        self.drafts.len() > usize::from(self.under_way >= PROPOSALS_UNDER_WAY)
    }
}
