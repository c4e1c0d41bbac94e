//! What outlasts a restart.

/// Makes four tests of each scenario: after a clean stop and after `kill -9`, each with the
/// default sizes (a crash replays the journal) and tiny ones (it loads checkpoints and segments).
macro_rules! across_restarts {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use crate::support::{Result, Sizes, Stop};

            #[tokio::test]
            async fn clean_stop() -> Result<()> {
                super::$scenario(Stop::Clean, Sizes::Default).await
            }

            #[tokio::test]
            async fn clean_stop_with_checkpoints() -> Result<()> {
                super::$scenario(Stop::Clean, Sizes::TINY).await
            }

            #[tokio::test]
            async fn kill() -> Result<()> {
                super::$scenario(Stop::Kill, Sizes::Default).await
            }

            #[tokio::test]
            async fn kill_with_checkpoints() -> Result<()> {
                super::$scenario(Stop::Kill, Sizes::TINY).await
            }
        }
    )+};
}

mod definitions;
mod keys;
mod messages;
mod retry;
mod streams;
mod timers;
#[cfg(feature = "clock-tests")]
mod wall_clock;

use std::time::Duration;

use crate::support::*;

/// A crash may lose the delivery counts of this last stretch.
const UNSTORED: Duration = Duration::from_millis(200);

/// Restarts once all that happened so far must be on disk.
async fn settle_and_restart(broker: TestBroker, client: &Client) -> Result<(TestBroker, Client)> {
    tokio::time::sleep(UNSTORED).await;
    push_through_checkpoints(client).await?;
    broker.restart().await
}

/// Fills several tiny journal files, so that what came before has to survive checkpoints.
async fn push_through_checkpoints(client: &Client) -> Result<()> {
    let queue = client.queue(table! {}).await?;
    for _ in 0..5 {
        client
            .publish(Message::to(&queue, "filler").padded(60_000))
            .await?;
    }
    client.delete_queue(&queue).await?;
    Ok(())
}
