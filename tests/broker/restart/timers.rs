//! Deadlines and delays across a restart.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::push_through_checkpoints;
use crate::support::*;

across_restarts! {
    a_ttl_keeps_running_while_the_broker_is_down,
    a_message_behind_the_head_expires_once,
    delayed_messages_come_once_and_never_early,
    a_delay_keeps_running_while_the_broker_is_down,
}

async fn a_ttl_keeps_running_while_the_broker_is_down(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dead = client.queue(table! {}).await?;
    let queue = client
        .queue(table! { "x-message-ttl" => 1000; dead_letters_to(&dead) })
        .await?;
    client.fill(&queue, ["a", "b"]).await?;
    push_through_checkpoints(&client).await?;
    let stopped = broker.stop().await?;
    sleep(Duration::from_millis(1000)).await;

    let (_broker, client) = stopped.start().await?;
    assert!(client.try_get(&queue).await?.is_none());
    assert_eq!(client.drain_at(&dead, 2).await?, ["a", "b"]);
    Ok(())
}

async fn a_message_behind_the_head_expires_once(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    let began = Instant::now();
    client
        .publish_all([
            Message::to(&queue, "head").expiration(3_600_000),
            Message::to(&queue, "before").expiration(10),
            Message::to(&queue, "after").expiration(1200),
            Message::to(&queue, "tail"),
        ])
        .await?;
    assert_eq!(client.get(&dead).await?.label()?, "before");
    push_through_checkpoints(&client).await?;

    let (_broker, client) = broker.restart().await?;
    client.await_depth(&queue, 2).await?;
    assert_waited(began, 1200);
    assert_eq!(client.drain_at(&dead, 2).await?, ["before", "after"]);
    assert_eq!(client.drain(&queue).await?, ["head", "tail"]);
    Ok(())
}

async fn delayed_messages_come_once_and_never_early(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.bound_queue(&exchange, "").await?;
    let delayed = |n, delay| Message::via(&exchange, "", n).padded(1000).delay(delay);
    client.publish(delayed(999, 3_600_000)).await?;
    client.publish_all((0..100).map(|n| delayed(n, 10))).await?;
    client.await_depth(&queue, 100).await?;
    let began = Instant::now();
    client
        .publish_all((100..300).map(|n| delayed(n, 1200)))
        .await?;

    let (_broker, client) = broker.restart().await?;
    let mut inbox = client.consume(&queue).await?;
    assert_eq!(labels(&inbox.take(101).await?)?, numbers(0..101));
    assert_waited(began, 1200);
    assert_eq!(inbox.exactly(199).await?, numbers(101..300));
    Ok(())
}

async fn a_delay_keeps_running_while_the_broker_is_down(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.bound_queue(&exchange, "").await?;
    // A waiting message is stored whatever its delivery mode.
    client
        .publish(
            Message::via(&exchange, "", "overdue")
                .delay(2000)
                .transient(),
        )
        .await?;
    let stopped = broker.stop().await?;
    sleep(Duration::from_millis(2000)).await;

    let (_broker, client) = stopped.start().await?;
    client
        .publish(Message::via(&exchange, "", "new").delay(10))
        .await?;
    assert_eq!(client.drain_at(&queue, 2).await?, ["overdue", "new"]);
    Ok(())
}

#[tokio::test]
async fn a_queues_lease_starts_afresh() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::Default).await?;
    let queue = client.queue(table! { "x-expires" => 3000 }).await?;
    let stopped = broker.stop().await?;
    sleep(Duration::from_millis(3000)).await;

    let (_broker, client) = stopped.start().await?;
    assert!(client.queue_exists(&queue).await?);
    client.await_expiry(&queue).await
}
