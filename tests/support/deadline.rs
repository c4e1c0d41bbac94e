//! Waiting for things that must happen.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Only a failing test waits this long, so it allows for a very busy machine.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub async fn within_deadline<T>(what: impl Display, future: impl Future<Output = T>) -> Result<T> {
    let outcome = timeout(DEADLINE, future).await;
    outcome.with_context(|| format!("waiting for {what}"))
}

/// Polls `probe` until it finds something.
pub async fn eventually<T>(
    what: impl Display,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let poll = async {
        loop {
            if let Some(found) = probe().await? {
                return Ok(found);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    within_deadline(what, poll).await?
}

/// Asserts that something did not come early, to the millisecond that the broker counts in.
#[track_caller]
pub fn assert_waited(since: Instant, millis: u64) {
    let waited = since.elapsed();
    assert!(
        waited + Duration::from_millis(1) >= Duration::from_millis(millis),
        "due after {millis} ms, but came after {waited:?}"
    );
}
