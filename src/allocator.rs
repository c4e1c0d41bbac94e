//! Keeps glibc's heap close to what the broker really holds.
//!
//! By default each thread gets a heap, and each heap keeps the most that it ever held. A few
//! megabytes of messages that pass from thread to thread then cost many times that.
#![expect(unsafe_code, reason = "it halves the resident memory under a backlog")]

use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const ROUND: Duration = Duration::from_secs(1);
/// A process that computes for less than this in a round has time to give memory back.
const QUIET: Duration = Duration::from_millis(20);

/// Must be called before any other thread starts.
pub fn tune() {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: `mallopt` takes plain numbers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, cores.div_ceil(4) as i32);
    }
    thread::spawn(|| {
        let cpu_time =
            || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let mut trimmed_at = Duration::ZERO;
        loop {
            let before = cpu_time();
            thread::sleep(ROUND);
            let now = cpu_time();
            if now - before < QUIET && now - trimmed_at > 5 * QUIET {
                // SAFETY: it takes the allocator's own locks, and touches only free memory.
                unsafe { libc::malloc_trim(0) };
                trimmed_at = cpu_time();
            }
        }
    });
}

/// Stops glibc from giving memory back after every batch, only to ask for it again: it raises its
/// thresholds to the largest block that it has seen freed. Call it once the index is open, whose
/// large and mostly unused tables would otherwise become resident.
pub fn keep_free_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(20 << 20)));
}
