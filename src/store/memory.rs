//! A budget of memory that all queues share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

use super::Signal;

pub struct Memory {
    used: AtomicUsize,
    /// Freeing starts here, so that nobody need wait at the budget itself.
    tight_above: usize,
    budget: usize,
    /// Raises both of those.
    allowance: AtomicUsize,
    /// Raised when memory should be freed.
    pressure: Arc<Signal>,
    relief: Arc<Notify>,
}

/// A share of the budget, given back on drop.
pub struct Charge {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Memory {
    pub fn new(
        tight_above: usize,
        budget: usize,
        pressure: Arc<Signal>,
        relief: Arc<Notify>,
    ) -> Self {
        Self {
            used: AtomicUsize::new(0),
            tight_above,
            budget,
            allowance: AtomicUsize::new(0),
            pressure,
            relief,
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Arc<Charge> {
        self.used.fetch_add(bytes, Ordering::SeqCst);
        if self.is_tight() {
            self.pressure.raise();
        }
        Arc::new(Charge {
            memory: self.clone(),
            bytes,
        })
    }

    pub fn set_allowance(&self, bytes: usize) {
        self.allowance.store(bytes, Ordering::SeqCst);
        self.relief.notify_waiters();
    }

    fn raised(&self, limit: usize) -> usize {
        limit + self.allowance.load(Ordering::SeqCst)
    }

    pub fn is_tight(&self) -> bool {
        self.used.load(Ordering::SeqCst) > self.raised(self.tight_above)
    }

    /// How much should be freed, once it is tight.
    pub fn excess(&self) -> usize {
        self.used
            .load(Ordering::SeqCst)
            .saturating_sub(self.raised(self.tight_above) / 4 * 3)
    }

    pub fn is_ample(&self) -> bool {
        self.excess() == 0
    }

    pub fn is_full(&self) -> bool {
        self.used.load(Ordering::SeqCst) > self.raised(self.budget)
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let before = self.memory.used.fetch_sub(self.bytes, Ordering::SeqCst);
        let budget = self.memory.raised(self.memory.budget);
        if before > budget && before - self.bytes <= budget {
            self.memory.relief.notify_waiters();
        }
    }
}
