//! Retry, parking, deduplication and order when a policy asks for them.

use serde_json::json;

use crate::counts::counts;
use crate::failures::*;
use crate::ordering::fill_keyed;
use crate::parking::Cause;
use crate::quorum::quorum;
use crate::retry::assert_times_out;
use crate::support::*;

#[tokio::test]
async fn a_delivery_limit_reaches_a_classic_queue_only_if_it_names_classic_queues() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for (arguments, apply_to, parked) in [
        (quorum(), "queues", 1),
        (table! {}, "queues", 0),
        (table! {}, "classic_queues", 1),
    ] {
        let queue = client.queue(arguments).await?;
        let limit = json!({ "delivery-limit": 0 });
        broker.set_policy(&queue, apply_to, limit).await?;
        client.fill(&queue, ["m"]).await?;
        client.give_back(&queue, Way::Nack).await?;
        let expected = counts(1 - parked, 0, parked);
        broker.await_counts(&queue, expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn delayed_retry_applies_to_messages_that_were_already_there() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["a", "b"]).await?;
    let retry = json!({ "delayed-retry-min": HOUR, "delayed-retry-type": "returned" });
    broker.set_policy(&queue, "queues", retry).await?;
    client.give_back(&queue, Way::Reject).await?;
    assert_eq!(client.give_back(&queue, Way::Nack).await?.label()?, "a");
    broker.await_counts(&queue, counts(1, 1, 0)).await
}

#[tokio::test]
async fn a_consumer_timeout_closes_the_channel() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let timeout = json!({ "consumer-timeout": 300 });
    broker.set_policy(&queue, "queues", timeout).await?;
    assert_times_out(&client, &queue, 300).await
}

#[tokio::test]
async fn a_dead_letter_limit_ends_a_loop_that_is_already_turning() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.looping_queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    client.reject_many(&queue, 5).await?;
    client.await_depth(&queue, 1).await?;
    let limit = json!({ "dead-letter-limit": 3 });
    broker.set_policy(&queue, "queues", limit).await?;
    client.reject_many(&queue, 1).await?;
    broker.await_counts(&queue, counts(0, 0, 1)).await
}

#[tokio::test]
async fn parking_can_be_turned_off() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = Cause::NoRoute.queue(&client, table! {}).await?;
    let off = json!({ "parking": false });
    broker.set_policy(&queue, "queues", off).await?;
    Cause::NoRoute.fail(&client, &queue).await?;
    broker.await_counts(&queue, counts(0, 0, 0)).await
}

#[tokio::test]
async fn both_kinds_of_queue_deduplication_can_be_turned_on() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for (definition, repeat_is_acked) in [
        (json!({ "deduplication-window": HOUR }), true),
        (json!({ "x-message-deduplication": true }), false),
    ] {
        let queue = client.queue(table! {}).await?;
        broker.set_policy(&queue, "queues", definition).await?;
        let message = |label| Message::to(&queue, label).deduplicated_by(1);
        let acked = client.offer(["a", "b"].map(message)).await?;
        assert_eq!(acked, [true, repeat_is_acked]);
        assert_eq!(client.drain(&queue).await?, ["a"]);
    }
    Ok(())
}

#[tokio::test]
async fn order_by_key_applies_to_a_backlog_and_ends_with_the_policy() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    fill_keyed(&client, &queue, &["a1", "a2", "a3", "b1"]).await?;
    let by_key = json!({ "group-header": "key" });
    broker.set_policy(&queue, "queues", by_key).await?;
    let mut inbox = client.consume(&queue).await?;
    assert_eq!(inbox.exactly(2).await?, ["a1", "b1"]);
    let other = json!({ "max-length": 100 });
    broker.set_policy(&queue, "queues", other).await?;
    assert_eq!(inbox.exactly(2).await?, ["a2", "a3"]);
    Ok(())
}

#[tokio::test]
async fn a_later_ttl_does_not_move_a_deadline() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    for (label, ttl) in [("long", HOUR), ("brief", 300)] {
        let ttl = json!({ "message-ttl": ttl });
        broker.set_policy(&queue, "queues", ttl).await?;
        client.fill(&queue, [label]).await?;
    }
    let ttl = json!({ "message-ttl": HOUR });
    broker.set_policy(&queue, "queues", ttl).await?;
    assert_eq!(client.drain_at(&queue, 1).await?, ["long"]);
    Ok(())
}
