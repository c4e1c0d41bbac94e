//! Pausing a queue.

use super::*;

async fn switch(tools: &Tools, call: &str, state: &str) -> Result<()> {
    assert_eq!(tools.send("PUT", call, "").await?.status, 204);
    assert_eq!(tools.api.get(&tools.base).await?["state"], state);
    Ok(())
}

#[tokio::test]
async fn a_paused_queue_takes_messages_and_acks_but_delivers_nothing() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let (tools, mut inbox) = (broker.tools(&queue)?, client.consume(&queue).await?);
    client.fill(&queue, ["held"]).await?;
    let held = inbox.next().await?;
    switch(&tools, "pause", "paused").await?;
    switch(&tools, "pause", "paused").await?;
    client.ack(held.delivery_tag).await?;
    client.fill(&queue, ["a", "b"]).await?;
    inbox.expect_silence().await?;
    assert!(client.try_get(&queue).await?.is_none());
    assert_eq!(client.inspect(&queue).await?.consumer_count(), 1);
    assert_eq!(broker.counts(&queue).await?, counts(2, 0, 0));
    switch(&tools, "resume", "running").await?;
    assert_eq!(inbox.exactly(2).await?, ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_pause_and_a_resume_hold_across_a_restart() -> Result<()> {
    for stop in EVERY_STOP {
        let (broker, client) = TestBroker::restartable(stop, Sizes::TINY).await?;
        let queue = client.queue(table! {}).await?;
        switch(&broker.tools(&queue)?, "pause", "paused").await?;
        let (broker, client) = broker.restart().await?;
        // Enough for the pause to be in a checkpoint, and no longer in the journal.
        client.publish_all(numbered(&queue, 0..1000)).await?;
        let (broker, client) = broker.restart().await?;
        assert!(client.try_get(&queue).await?.is_none());
        switch(&broker.tools(&queue)?, "resume", "running").await?;
        let (_broker, client) = broker.restart().await?;
        assert_eq!(client.drain(&queue).await?, numbers(0..1000));
    }
    Ok(())
}

#[tokio::test]
async fn idle_consumers_make_no_room_in_a_paused_queue() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue =
        (client.queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })).await?;
    let _inbox = client.consume(&queue).await?;
    switch(&broker.tools(&queue)?, "pause", "paused").await?;
    let acked = client
        .offer((0..3).map(|label| Message::to(&queue, label)))
        .await?;
    assert_eq!(acked, [true, false, false]);
    Ok(())
}

#[tokio::test]
async fn a_paused_stream_delivers_once_it_is_resumed() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let stream = client.queue(table! { "x-queue-type" => "stream" }).await?;
    let tools = broker.tools(&stream)?;
    client.prefetch(10).await?;
    let mut inbox = client.consume(&stream).await?;
    switch(&tools, "pause", "paused").await?;
    client.fill(&stream, ["m"]).await?;
    inbox.expect_silence().await?;
    switch(&tools, "resume", "running").await?;
    assert_eq!(inbox.exactly(1).await?, ["m"]);
    Ok(())
}
