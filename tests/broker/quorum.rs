//! Quorum queues on one node. The conformance suite covers what they share with RabbitMQ's.

use lapin::types::FieldTable;

use crate::counts::counts;
use crate::duplicates::window;
use crate::failures::*;
use crate::support::*;

pub fn quorum() -> FieldTable {
    table! { "x-queue-type" => "quorum" }
}

#[tokio::test]
async fn a_message_past_the_default_limit_is_parked_instead_of_dropped() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(quorum()).await?;
    client.fill(&queue, ["poison"]).await?;
    for count in 0..=20 {
        let delivery = client.give_back(&queue, Way::Nack).await?;
        assert_eq!(delivery_count(&delivery), (count > 0).then_some(count));
    }
    broker.await_counts(&queue, counts(0, 0, 1)).await
}

#[tokio::test]
async fn delayed_retry_and_deduplication_work_as_on_any_queue() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments =
        table! { "x-queue-type" => "quorum", "x-delayed-retry-min" => HOUR; window(HOUR) };
    let queue = client.queue(arguments).await?;
    let message = |id| Message::to(&queue, id).id(id);
    client.publish_all(["a", "a", "b"].map(message)).await?;
    client.give_back(&queue, Way::Reject).await?;
    assert_eq!(client.drain(&queue).await?, ["b"]);
    Ok(())
}
