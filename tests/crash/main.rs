//! Seeded campaigns that cut the real program off under load, and check what it recovers.
//!
//! `LEVERET_SEEDS=100..200` chooses the seeds. A seed fixes the sizes, the messages and how far
//! the load gets before each cut; thread timing still varies from run to run.

#[allow(
    dead_code,
    unused_imports,
    reason = "the other test binary uses the rest"
)]
#[path = "../support/mod.rs"]
mod support;

mod audit;
mod campaign;
#[cfg(feature = "partition-tests")]
mod cluster;
#[cfg(feature = "power-cut-tests")]
mod disk;
mod ledger;
#[cfg(feature = "power-cut-tests")]
mod power_cut;
#[cfg(feature = "power-cut-tests")]
mod shell;
mod topology;
mod workload;

use campaign::{Campaign, for_each_seed};
use support::Result;

#[tokio::test(flavor = "multi_thread")]
async fn kill_9_loses_nothing_that_was_answered() -> Result<()> {
    for_each_seed(async |seed| {
        let dir = tempfile::TempDir::new()?;
        Campaign::new(seed, dir.path()).run(|| Ok(())).await
    })
    .await
}
