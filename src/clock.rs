//! The time that deadlines are measured in.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// A deadline that never comes.
pub const NEVER: Millis = Millis::MAX;

/// Reads the wall clock once and then counts on from it steadily. Deadlines thus hold across a
/// restart, and a step of the wall clock neither expires nor delays anything.
pub struct Clock {
    started: Instant,
    started_ms: Millis,
}

impl Clock {
    pub fn start() -> Self {
        let wall = wall_time();
        Self {
            // From the start of that millisecond, or `now` would often be one behind.
            started: Instant::now()
                - Duration::from_nanos((wall.subsec_nanos() % 1_000_000).into()),
            started_ms: wall.as_millis() as Millis,
        }
    }

    pub fn now(&self) -> Millis {
        self.started_ms + self.started.elapsed().as_millis() as Millis
    }

    pub fn instant_of(&self, time: Millis) -> Instant {
        self.started + Duration::from_millis(time.saturating_sub(self.started_ms))
    }
}

pub fn wall_time() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}
