//! Queue and message TTL.

use std::time::{Duration, Instant};

use crate::support::*;

const HOUR: u64 = 3_600_000;

#[tokio::test]
async fn the_shorter_of_the_queues_and_the_messages_ttl_applies() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    for (queue_ttl, expiration) in [(200, HOUR), (HOUR as i64, 200)] {
        let queue = client
            .queue(table! { "x-message-ttl" => queue_ttl; dead_letters_to(&dead) })
            .await?;
        let began = Instant::now();
        client
            .publish(Message::to(&queue, "m").expiration(expiration))
            .await?;
        assert_eq!(
            client.get(&dead).await?.deaths()?,
            [format!("{queue} expired 1")]
        );
        assert_waited(began, 200);
        assert_eq!(client.depth(&queue).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_zero_ttl_delivers_only_to_a_waiting_consumer() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-message-ttl" => 0 }).await?;
    client.fill(&queue, ["missed"]).await?;
    client.await_depth(&queue, 0).await?;
    let mut inbox = client.consume(&queue).await?;
    client.fill(&queue, ["caught"]).await?;
    assert_eq!(inbox.exactly(1).await?, ["caught"]);
    Ok(())
}

#[tokio::test]
async fn a_message_expires_wherever_it_sits() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    client
        .publish_all([
            Message::to(&queue, "immortal"),
            Message::to(&queue, "slow").expiration(HOUR),
            Message::to(&queue, "middle").expiration(100),
            Message::to(&queue, "also immortal"),
            Message::to(&queue, "tail").expiration(200),
        ])
        .await?;
    assert_eq!(client.drain_at(&dead, 2).await?, ["middle", "tail"]);
    assert_eq!(
        client.drain(&queue).await?,
        ["immortal", "slow", "also immortal"]
    );
    Ok(())
}

#[tokio::test]
async fn a_message_that_expires_behind_the_head_makes_room() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-max-length" => 2, "x-overflow" => "reject-publish" })
        .await?;
    client
        .publish_all([
            Message::to(&queue, "head"),
            Message::to(&queue, "brief").expiration(50),
        ])
        .await?;
    client.await_depth(&queue, 1).await?;
    client.fill(&queue, ["new"]).await?;
    assert_eq!(client.drain(&queue).await?, ["head", "new"]);
    Ok(())
}

#[tokio::test]
async fn a_low_priority_message_expires_behind_a_high_one() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-max-priority" => 2 }).await?;
    client
        .publish_all([
            Message::to(&queue, "high").priority(2),
            Message::to(&queue, "low").expiration(50),
        ])
        .await?;
    assert_eq!(client.drain_at(&queue, 1).await?, ["high"]);
    Ok(())
}

#[tokio::test]
async fn an_unacknowledged_message_expires_only_once_it_is_requeued() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    let mut inbox = client.consume(&queue).await?;
    client
        .publish(Message::to(&queue, "held").expiration(1000))
        .await?;
    let held = inbox.next().await?;
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert_eq!(client.depth(&dead).await?, 0);
    client.requeue(held.delivery_tag).await?;
    assert_eq!(client.drain_at(&dead, 1).await?, ["held"]);
    inbox.expect_silence().await
}

#[tokio::test]
async fn an_expiration_that_is_not_a_number_closes_the_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let message = Message::to(&queue, "m").with(|p| p.with_expiration("soon".into()));
    assert_eq!(error_code(client.publish(message).await)?, 406);
    Ok(())
}

#[tokio::test]
async fn messages_that_are_due_are_dead_lettered_before_their_queue_expires() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let arguments = table! { "x-message-ttl" => 1000, "x-expires" => 1000; dead_letters_to(&dead) };
    let queue = client.queue(arguments).await?;
    // The lease starts when this consumer leaves, just after the last message's time has started.
    let holder = client.new_channel().await?;
    holder.prefetch(1).await?;
    let _inbox = holder.consume(&queue).await?;
    client.fill(&queue, 0..200).await?;
    holder.close_channel().await?;
    client.await_depth(&dead, 200).await?;
    client.await_expiry(&queue).await
}
