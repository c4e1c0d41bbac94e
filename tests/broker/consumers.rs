//! Which consumer gets a message, and when.

use crate::support::*;

#[tokio::test]
async fn consumers_take_turns() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let (mut first, mut second) = (client.consume(&queue).await?, client.consume(&queue).await?);
    for label in 0..4 {
        client.fill(&queue, [label]).await?;
    }
    let mut shares = [first.exactly(2).await?, second.exactly(2).await?];
    shares.sort();
    assert_eq!(shares, [["0", "2"], ["1", "3"]]);
    Ok(())
}

#[tokio::test]
async fn prefetch_limits_each_consumer_until_it_settles() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..10).await?;
    client.prefetch(2).await?;
    let mut first = client.consume(&queue).await?;
    assert_eq!(first.exactly(2).await?, ["0", "1"]);
    let mut second = client.consume(&queue).await?;
    assert_eq!(second.exactly(2).await?, ["2", "3"]);
    client.ack(1).await?;
    assert_eq!(first.exactly(1).await?, ["4"]);
    client.reject(3).await?;
    assert_eq!(second.exactly(1).await?, ["5"]);
    Ok(())
}

#[tokio::test]
async fn global_prefetch_is_shared_by_a_channels_consumers() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (short, long) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.fill(&short, 0..2).await?;
    client.fill(&long, 0..10).await?;
    client
        .basic_qos(3, BasicQosOptions { global: true })
        .await?;
    let mut first = client.consume(&short).await?;
    first.take(2).await?;
    let mut second = client.consume(&long).await?;
    assert_eq!(second.exactly(1).await?, ["0"]);
    client.ack_up_to(2).await?;
    assert_eq!(second.exactly(2).await?, ["1", "2"]);
    Ok(())
}

#[tokio::test]
async fn a_no_ack_consumer_ignores_prefetch_and_leaves_nothing_behind() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..50).await?;
    let channel = client.new_channel().await?;
    channel.prefetch(1).await?;
    let mut inbox = channel
        .consume_with(&queue, table! {}, |o| o.no_ack = true)
        .await?;
    assert_eq!(inbox.exactly(50).await?, numbers(0..50));
    channel.close_channel().await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_consumer_gets_no_more_and_keeps_what_it_holds() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held"]).await?;
    let mut inbox = client.consume(&queue).await?;
    inbox.next().await?;
    client.cancel(&inbox).await?;
    client.fill(&queue, ["later"]).await?;
    assert_eq!(client.drain(&queue).await?, ["later"]);
    Ok(())
}

#[tokio::test]
async fn deleting_a_queue_notifies_its_consumers() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let mut inbox = client.consume(&queue).await?;
    broker.client().await?.delete_queue(&queue).await?;
    assert!(inbox.next_or_cancel().await?.is_none());
    assert!(client.status().connected());
    Ok(())
}

#[tokio::test]
async fn an_exclusive_consumer_keeps_others_out_until_it_leaves() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let owner = client
        .consume_with(&queue, table! {}, |o| o.exclusive = true)
        .await?;
    assert_eq!(
        error_code(client.new_channel().await?.consume(&queue).await)?,
        403
    );
    client.cancel(&owner).await?;
    let _shared = client.consume(&queue).await?;
    let other = client.new_channel().await?;
    assert_eq!(
        error_code(
            other
                .consume_with(&queue, table! {}, |o| o.exclusive = true)
                .await
        )?,
        403
    );
    Ok(())
}

#[tokio::test]
async fn a_lower_priority_consumer_gets_only_what_the_higher_cannot_take() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.prefetch(2).await?;
    let mut low = client.consume(&queue).await?;
    let mut high = client
        .consume_with(&queue, table! { "x-priority" => 5 }, |_| ())
        .await?;
    client.fill(&queue, ["a", "b", "c"]).await?;
    assert_eq!(high.exactly(2).await?, ["a", "b"]);
    assert_eq!(low.exactly(1).await?, ["c"]);
    Ok(())
}

#[tokio::test]
async fn the_next_consumer_takes_over_when_the_single_active_one_leaves_with_messages_unacked()
-> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-single-active-consumer" => true })
        .await?;
    let leaver = broker.client().await?;
    leaver.prefetch(2).await?;
    let mut active = leaver.consume(&queue).await?;
    let mut standby = client.consume(&queue).await?;
    client.fill(&queue, ["a", "b", "c"]).await?;
    assert_eq!(active.exactly(2).await?, ["a", "b"]);
    standby.expect_silence().await?;
    leaver.disconnect().await?;
    assert_eq!(standby.exactly(3).await?, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_stops_reading_does_not_hold_up_the_others() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let ignored = client.bound_queue(&exchange, "").await?;
    let served = client.bound_queue(&exchange, "").await?;
    let mut stalled = Wire::open(broker.addr).await?;
    stalled
        .send(
            1,
            leveret_codec::BasicConsume {
                queue: &ignored,
                ..Default::default()
            },
        )
        .await?;
    stalled.next_method().await?;
    // More than the socket's buffers hold.
    client
        .publish_all((0..160).map(|n| Message::via(&exchange, "", n).padded(100_000)))
        .await?;
    assert_eq!(client.drain(&served).await?, numbers(0..160));
    drop(stalled);
    assert_eq!(client.drain_at(&ignored, 160).await?, numbers(0..160));
    Ok(())
}
