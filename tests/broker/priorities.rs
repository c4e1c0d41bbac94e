//! Queues with `x-max-priority`.

use crate::support::*;

#[tokio::test]
async fn higher_priorities_come_first_and_equal_ones_keep_their_order() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-max-priority" => 5 }).await?;
    client
        .publish_all([
            Message::to(&queue, "none"),
            Message::to(&queue, "zero").priority(0),
            Message::to(&queue, "top").priority(5),
            Message::to(&queue, "middle").priority(2),
            Message::to(&queue, "over the top").priority(200),
        ])
        .await?;
    assert_eq!(
        client.drain(&queue).await?,
        ["top", "over the top", "middle", "none", "zero"]
    );
    Ok(())
}

#[tokio::test]
async fn a_requeued_message_keeps_its_priority() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-max-priority" => 5 }).await?;
    client
        .publish(Message::to(&queue, "requeued").priority(2))
        .await?;
    let held = client.get(&queue).await?;
    client
        .publish_all([1, 2, 3].map(|level| Message::to(&queue, level).priority(level)))
        .await?;
    client.requeue(held.delivery_tag).await?;
    assert_eq!(
        client.drain_at(&queue, 4).await?,
        ["3", "requeued", "2", "1"]
    );
    Ok(())
}

#[tokio::test]
async fn other_queues_ignore_priority() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish_all([1, 9, 5].map(|level| Message::to(&queue, level).priority(level)))
        .await?;
    assert_eq!(client.drain(&queue).await?, ["1", "9", "5"]);
    Ok(())
}
