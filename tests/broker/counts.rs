//! The counts that only the management API shows, and policies to go with them.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::management::Http;
use crate::support::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Counts {
    pub messages: u32,
    #[serde(rename = "messages_ready")]
    pub ready: u32,
    #[serde(rename = "messages_delayed")]
    pub delayed: u32,
    #[serde(rename = "messages_parked")]
    pub parked: u32,
}

/// Of a queue that has nothing unacknowledged.
pub fn counts(ready: u32, delayed: u32, parked: u32) -> Counts {
    Counts {
        messages: ready + delayed,
        ready,
        delayed,
        parked,
    }
}

impl TestBroker {
    async fn fetch(&self, path: &str) -> Result<Value> {
        Http::guest(self.http_addr()?).get(path).await
    }

    pub async fn counts(&self, queue: &str) -> Result<Counts> {
        let queue = self.fetch(&format!("queues/%2F/{queue}")).await?;
        Ok(serde_json::from_value(queue)?)
    }

    pub async fn await_counts(&self, queue: &str, expected: Counts) -> Result<()> {
        let mut last = Counts::default();
        let waited = eventually(format!("{expected:?}"), async || {
            last = self.counts(queue).await?;
            Ok((last == expected).then_some(()))
        });
        waited.await.with_context(|| format!("last saw {last:?}"))
    }

    pub async fn await_exchange_counts(&self, name: &str, delayed: u32, parked: u32) -> Result<()> {
        eventually(format!("{delayed} delayed, {parked} parked"), async || {
            let shown = self.fetch(&format!("exchanges/%2F/{name}")).await?;
            let found = shown["messages_delayed"] == delayed && shown["messages_parked"] == parked;
            Ok(found.then_some(()))
        })
        .await
    }

    /// Sets a policy that matches this queue alone.
    pub async fn set_policy(&self, queue: &str, apply_to: &str, definition: Value) -> Result<()> {
        let policy = json!({ "pattern": queue, "apply-to": apply_to, "definition": definition });
        let api = Http::guest(self.http_addr()?);
        api.put(&format!("policies/%2F/{queue}"), policy).await
    }
}
