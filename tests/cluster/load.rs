//! A publisher that keeps some queues busy, and the check of what they then hold.

use std::cell::Cell;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{MissedTickBehavior, interval};

use crate::support::cluster::TestCluster;
use crate::support::*;

const BURST: usize = 12;
/// Keeps the backlog small enough to read back soon.
const PACE: Duration = Duration::from_millis(25);

/// Message `n` goes to queue `n` modulo their number.
pub struct Load {
    pub queues: Vec<String>,
    /// Whether each message was acked.
    pub acked: Vec<bool>,
}

impl Load {
    /// For one queue led by each running node.
    pub async fn on_every_leader(cluster: &TestCluster) -> Result<Self> {
        cluster.settle().await?;
        let mut queues = Vec::new();
        for number in (0..cluster.nodes.len()).filter(|number| cluster[*number].is_running()) {
            queues.push(cluster.queue_led_by(number, table! {}).await?);
        }
        Ok(Self::on(queues))
    }

    pub fn on(queues: Vec<String>) -> Self {
        let acked = Vec::new();
        Self { queues, acked }
    }

    /// Tells whether all of it was acked.
    async fn burst(&mut self, client: &Client) -> Result<bool> {
        let numbers = self.acked.len()..self.acked.len() + BURST;
        let message = |n: usize| Message::to(&self.queues[n % self.queues.len()], n).padded(200);
        let acked = client.offer(numbers.map(message)).await?;
        self.acked.extend(&acked);
        Ok(!acked.contains(&false))
    }

    /// Publishes from before `action` until a whole burst is acked after it.
    pub async fn during<T>(
        &mut self,
        client: &Client,
        action: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.burst(client).await?;
        let (is_done, mut pace) = (Cell::new(false), interval(PACE));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let publishing = async {
            while !is_done.get() {
                pace.tick().await;
                self.burst(client).await?;
            }
            Ok(())
        };
        let acting = async { action.await.inspect(|_| is_done.set(true)) };
        let ((), outcome) = tokio::try_join!(publishing, acting)?;
        eventually("confirms to resume", async || {
            Ok(self.burst(client).await?.then_some(()))
        })
        .await?;
        Ok(outcome)
    }

    pub fn nacks(&self) -> usize {
        self.acked.iter().filter(|acked| !**acked).count()
    }

    /// Empties the queues. Each must hold what was acked, once and in order, and may hold what was not.
    pub async fn check(&self, client: &Client) -> Result<()> {
        for (first, queue) in self.queues.iter().enumerate() {
            let mut found = client.drain(queue).await?.into_iter().peekable();
            for n in (first..self.acked.len()).step_by(self.queues.len()) {
                let is_there = found.next_if_eq(&n.to_string()).is_some();
                let next = found.peek();
                ensure!(is_there || !self.acked[n], "found {next:?} in place of {n}");
            }
            let extra = found.next();
            ensure!(extra.is_none(), "{extra:?} is doubled, late or invented");
        }
        Ok(())
    }
}
