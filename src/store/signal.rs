//! Wakes one background thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Signal {
    raised: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        if !self.raised.swap(true, Ordering::AcqRel) {
            let _sleeper_is_waiting_or_yet_to_look = self.lock.lock();
            self.changed.notify_one();
        }
    }

    /// Waits for a raise since the last call, or for the timeout.
    pub fn wait(&self, timeout: Duration) {
        let mut guard = self.lock.lock();
        self.changed.wait_while_for(
            &mut guard,
            |()| !self.raised.swap(false, Ordering::AcqRel),
            timeout,
        );
    }
}
