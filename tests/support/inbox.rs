//! The deliveries of one consumer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use lapin::message::Delivery;
use tokio::time::timeout;

use super::{labels, within_deadline};

/// How long to watch for a delivery that must not come.
const QUIET: Duration = Duration::from_millis(150);

/// Dropping it cancels the consumer.
pub struct Inbox(pub lapin::Consumer);

impl Inbox {
    /// `None` once the consumer is cancelled.
    pub async fn next_or_cancel(&mut self) -> Result<Option<Delivery>> {
        let next = within_deadline("a delivery", self.0.next()).await?;
        Ok(next.transpose()?)
    }

    pub async fn next(&mut self) -> Result<Delivery> {
        let next = self.next_or_cancel().await?;
        next.context("the consumer was cancelled")
    }

    pub async fn take(&mut self, count: usize) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::with_capacity(count);
        for _ in 0..count {
            deliveries.push(self.next().await?);
        }
        Ok(deliveries)
    }

    /// The labels of the next `count` deliveries, after which no more may come.
    pub async fn exactly(&mut self, count: usize) -> Result<Vec<String>> {
        let deliveries = self.take(count).await?;
        self.expect_silence().await?;
        labels(&deliveries)
    }

    pub async fn expect_silence(&mut self) -> Result<()> {
        let next = timeout(QUIET, self.0.next()).await;
        ensure!(next.is_err(), "expected no delivery, but got {next:?}");
        Ok(())
    }
}
