//! How long a message that was given back waits.

use super::Sources;
use super::duration::TEN_YEARS_MS;
use super::reader::non_negative;
use super::rules::{multiplier, retry_type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub min_ms: u64,
    pub max_ms: u64,
    /// Without it, the wait grows by `min_ms` each time.
    pub multiplier: Option<f64>,
    pub on: RetryOn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryOn {
    All,
    /// A reject, or a lost channel.
    Failed,
    /// A nack.
    Returned,
}

impl Retry {
    pub(super) fn read(sources: &Sources) -> Option<Self> {
        Some(Self {
            min_ms: sources.read("x-delayed-retry-min", non_negative)?,
            max_ms: sources
                .read("x-delayed-retry-max", non_negative)
                .unwrap_or(TEN_YEARS_MS),
            multiplier: sources.read("x-delayed-retry-multiplier", multiplier),
            on: sources
                .read("x-delayed-retry-type", retry_type)
                .unwrap_or(Some(RetryOn::All))?,
        })
    }

    /// For the nth requeue, counted from 1.
    pub fn wait_ms(&self, nth: u32, has_failed: bool) -> Option<u64> {
        let excluded = if has_failed {
            RetryOn::Returned
        } else {
            RetryOn::Failed
        };
        let nth = f64::from(nth);
        let factor = self
            .multiplier
            .map_or(nth, |multiplier| multiplier.powf(nth - 1.0));
        (self.on != excluded)
            .then(|| ((self.min_ms as f64 * factor).ceil() as u64).min(self.max_ms))
    }
}
