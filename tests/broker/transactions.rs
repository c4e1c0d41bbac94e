//! A commit applies all of a channel's publishes and settlements, or none.

use crate::support::*;

#[tokio::test]
async fn publishes_appear_at_commit_and_a_rollback_discards_them() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let tx = client.transactional_channel().await?;
    tx.send(Message::to(&queue, "discarded")).await?;
    tx.tx_rollback().await?;
    tx.send(Message::to(&queue, "a")).await?;
    tx.send(Message::to(&queue, "b")).await?;
    assert_eq!(tx.depth(&queue).await?, 0);
    tx.tx_commit().await?;
    assert_eq!(client.drain(&queue).await?, ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn only_committed_settlements_count() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    client
        .fill(&queue, ["acked", "rejected", "rolled back", "uncommitted"])
        .await?;
    let tx = client.transactional_channel().await?;
    tx.consume(&queue).await?.take(4).await?;
    tx.ack(3).await?;
    tx.tx_rollback().await?;
    tx.ack(1).await?;
    tx.reject(2).await?;
    tx.tx_commit().await?;
    tx.ack(4).await?;
    tx.close_channel().await?;
    assert_eq!(
        client.drain_at(&queue, 2).await?,
        ["rolled back", "uncommitted"]
    );
    assert_eq!(client.drain_at(&dead, 1).await?, ["rejected"]);
    Ok(())
}

#[tokio::test]
async fn a_commit_that_one_queue_refuses_enqueues_nothing_and_acks_nothing() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let source = client.queue(table! {}).await?;
    let before = client.queue(table! {}).await?;
    let small = client
        .queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })
        .await?;
    let after = client.queue(table! {}).await?;
    client.fill(&source, ["input"]).await?;

    let tx = client.transactional_channel().await?;
    tx.ack(tx.get(&source).await?.delivery_tag).await?;
    // Either message alone would fit in the small queue.
    for queue in [&before, &small, &small, &after] {
        tx.send(Message::to(queue, "output")).await?;
    }
    assert_eq!(error_code(tx.tx_commit().await)?, 406);

    for queue in [&before, &small, &after] {
        assert_eq!(client.depth(queue).await?, 0);
    }
    assert_eq!(client.drain_at(&source, 1).await?, ["input"]);
    Ok(())
}

#[tokio::test]
async fn a_commit_needs_select_and_excludes_confirms() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    assert_eq!(
        error_code(client.new_channel().await?.tx_commit().await)?,
        406
    );
    assert_eq!(error_code(client.tx_select().await)?, 406);
    Ok(())
}

#[tokio::test]
async fn messages_that_a_consumer_takes_at_once_need_no_room_however_many_they_are() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })
        .await?;
    let mut inbox = client.consume(&queue).await?;
    let tx = client.transactional_channel().await?;
    for n in 0..600 {
        let message = Message::to(&queue, n);
        tx.send(if n % 100 == 1 {
            message.transient()
        } else {
            message
        })
        .await?;
    }
    tx.tx_commit().await?;
    assert_eq!(labels(&inbox.take(600).await?)?, numbers(0..600));
    Ok(())
}
