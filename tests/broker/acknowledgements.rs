//! Get, ack, nack, reject and recover.

use crate::support::*;

/// A new queue whose messages `a` to `e` the client holds under the tags 1 to 5.
async fn hold_five(client: &Client) -> Result<String> {
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 'a'..='e').await?;
    for tag in 1..=5 {
        assert_eq!(client.get(&queue).await?.delivery_tag, tag);
    }
    Ok(queue)
}

#[tokio::test]
async fn get_counts_what_is_left_and_no_ack_settles_at_once() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["a", "b"]).await?;
    let channel = client.new_channel().await?;
    let got = channel
        .basic_get(queue.as_str().into(), BasicGetOptions { no_ack: true })
        .await?;
    let got = got.context("the queue was empty")?;
    assert_eq!(
        (got.label()?.as_str(), got.message_count, got.redelivered),
        ("a", 1, false)
    );
    channel.close_channel().await?;
    assert_eq!(client.drain(&queue).await?, ["b"]);
    Ok(())
}

#[tokio::test]
async fn closing_a_channel_requeues_what_it_did_not_ack() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let holder = client.new_channel().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 'a'..='f').await?;
    holder.prefetch(5).await?;
    let mut inbox = holder.consume(&queue).await?;
    inbox.take(5).await?;
    holder.cancel(&inbox).await?;
    holder.ack(4).await?;
    holder.ack_up_to(2).await?;
    holder.close_channel().await?;
    client.await_depth(&queue, 3).await?;
    let left = client.take_ready(&queue).await?;
    assert_eq!(labels(&left)?, ["c", "e", "f"]);
    assert_eq!(
        left.iter().map(|m| m.redelivered).collect::<Vec<_>>(),
        [true, true, false]
    );
    Ok(())
}

#[tokio::test]
async fn requeued_messages_return_to_their_places() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = hold_five(&client).await?;
    client.fill(&queue, ["f"]).await?;
    for tag in [4, 1, 3] {
        client.requeue(tag).await?;
    }
    assert_eq!(client.drain_at(&queue, 4).await?, ["a", "c", "d", "f"]);
    Ok(())
}

#[tokio::test]
async fn nack_requeues_or_discards_one_or_many() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = hold_five(&client).await?;
    for (tag, multiple, requeue) in [(2, true, false), (4, false, false), (5, true, true)] {
        client
            .basic_nack(tag, BasicNackOptions { multiple, requeue })
            .await?;
    }
    assert_eq!(client.drain_at(&queue, 2).await?, ["c", "e"]);
    Ok(())
}

#[tokio::test]
async fn recover_requeues_everything_unacknowledged() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = hold_five(&client).await?;
    client.ack(2).await?;
    client
        .basic_recover(BasicRecoverOptions { requeue: true })
        .await?;
    assert_eq!(client.drain_at(&queue, 4).await?, ["a", "c", "d", "e"]);
    Ok(())
}

#[tokio::test]
async fn a_second_ack_of_one_tag_closes_the_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = hold_five(&client).await?;
    let observer = client.new_channel().await?;
    client.ack(1).await?;
    client.ack(1).await?;
    assert_eq!(observer.drain_at(&queue, 4).await?, ["b", "c", "d", "e"]);
    assert!(client.depth(&queue).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_plain_queue_adds_no_delivery_count() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    for redelivered in [false, true] {
        let delivery = client.get(&queue).await?;
        assert_eq!(
            (delivery.redelivered, delivery.header("x-delivery-count")),
            (redelivered, None)
        );
        client.requeue(delivery.delivery_tag).await?;
    }
    Ok(())
}
