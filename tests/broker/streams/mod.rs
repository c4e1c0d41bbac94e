//! Streams. `compat/conformance/amqp/test_stream.py` has what RabbitMQ does alike.

mod groups;
mod reading;
mod retention;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::*;

impl TestBroker {
    pub async fn shown_stream(&self, stream: &str) -> Result<Value> {
        let api = Http::guest(self.http_addr()?);
        api.get(&format!("queues/%2F/{stream}")).await
    }

    pub async fn first_offset(&self, stream: &str) -> Result<u32> {
        let first = self.shown_stream(stream).await?["first_offset"].as_u64();
        Ok(first.context("no first offset")?.try_into()?)
    }

    /// Waits until the stream's one group has this offset, lag and count of missed messages.
    pub async fn await_group(&self, stream: &str, expected: [u32; 3]) -> Result<()> {
        eventually(format!("a group at {expected:?}"), async || {
            let group = &self.shown_stream(stream).await?["groups"][0];
            let found = ["offset", "lag", "missed"].map(|field| group[field].as_u64());
            Ok((found == expected.map(|number| Some(number.into()))).then_some(()))
        })
        .await
    }
}

/// Waits for the next whole second, which is all that a timestamp can name.
pub async fn next_second() -> Result<u64> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let second = now.as_secs() + 1;
    // The broker's clock is rounded down to the millisecond, twice.
    tokio::time::sleep(Duration::from_secs(second) + Duration::from_millis(20) - now).await;
    Ok(second)
}
