//! A budget of memory that all queues share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

use super::Signal;

pub struct Memory {
    used: AtomicUsize,
    budget: usize,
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
    pub fn new(budget: usize, pressure: Arc<Signal>, relief: Arc<Notify>) -> Self {
        Self {
            used: AtomicUsize::new(0),
            budget,
            pressure,
            relief,
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Arc<Charge> {
        if self.used.fetch_add(bytes, Ordering::Relaxed) + bytes > self.spill_above() {
            self.pressure.raise();
        }
        Arc::new(Charge {
            memory: self.clone(),
            bytes,
        })
    }

    /// Freeing starts here, so that nobody need wait at the budget itself.
    fn spill_above(&self) -> usize {
        self.budget / 4 * 3
    }

    pub fn is_tight(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.spill_above()
    }

    pub fn is_ample(&self) -> bool {
        self.used.load(Ordering::Relaxed) <= self.budget / 2
    }

    pub fn is_full(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.budget
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let before = self.memory.used.fetch_sub(self.bytes, Ordering::Relaxed);
        if before > self.memory.budget && before - self.bytes <= self.memory.budget {
            self.memory.relief.notify_waiters();
        }
    }
}
