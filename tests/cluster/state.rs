//! What a queue knows besides its messages outlasts its leader, node 0.

use std::time::Instant;

use lapin::types::FieldTable;
use serde_json::json;

use crate::failures::{HOUR, Way, delivery_count};
use crate::support::cluster::TestCluster;
use crate::support::*;

/// A queue that node 0 leads, and a client of node 1.
async fn start(arguments: FieldTable) -> Result<(TestCluster, String, Client)> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let queue = cluster.queue_led_by(0, arguments).await?;
    let client = cluster[1].client().await?;
    Ok((cluster, queue, client))
}

pub async fn await_count(cluster: &TestCluster, queue: &str, kind: &str, count: u32) -> Result<()> {
    let (path, pointer) = (format!("queues/%2F/{queue}"), format!("/messages_{kind}"));
    let api = cluster[1].api();
    api.await_value(&path, &pointer, json!(count)).await
}

#[tokio::test]
async fn delayed_messages_come_once_and_not_early() -> Result<()> {
    let (mut cluster, queue, client) = start(table! {}).await?;
    // One for each group, so that node 0 leads some.
    let mut exchanges = Vec::new();
    for _ in 0..8 {
        exchanges.push(client.delayed_exchange("fanout").await?);
    }
    for exchange in &exchanges {
        client.bind(&queue, exchange, "").await?;
    }
    let began = Instant::now();
    let messages = exchanges.iter().enumerate().flat_map(|(n, exchange)| {
        let message = |label: &str, delay| Message::via(exchange, "", label).delay(delay);
        [message(&n.to_string(), 3000), message("much later", HOUR)]
    });
    client.publish_all(messages).await?;

    cluster[0].kill().await?;
    eventually("the first to be due", async || {
        Ok((client.depth(&queue).await? > 0).then_some(()))
    })
    .await?;
    assert_waited(began, 3000);
    let mut found = client.drain_at(&queue, 8).await?;
    found.sort();
    assert_eq!(found, numbers(0..8));
    Ok(())
}

#[tokio::test]
async fn a_message_keeps_its_count_of_retries() -> Result<()> {
    let (mut cluster, queue, client) = start(table! { "x-delivery-limit" => 2 }).await?;
    client.fill(&queue, ["poison"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    client.give_back(&queue, Way::Nack).await?;

    cluster[0].kill().await?;
    let last = client.give_back(&queue, Way::Reject).await?;
    assert_eq!(delivery_count(&last), Some(2));
    await_count(&cluster, &queue, "parked", 1).await
}

#[tokio::test]
async fn a_message_that_waits_for_its_retry_goes_on_waiting() -> Result<()> {
    let (mut cluster, queue, client) = start(table! { "x-delayed-retry-min" => HOUR }).await?;
    client.fill(&queue, ["failed", "next"]).await?;
    client.give_back(&queue, Way::Reject).await?;

    cluster[0].kill().await?;
    assert_eq!(client.drain(&queue).await?, ["next"]);
    await_count(&cluster, &queue, "delayed", 1).await
}

#[tokio::test]
async fn a_parked_message_stays_parked() -> Result<()> {
    let (mut cluster, queue, client) = start(table! { "x-delivery-limit" => 0 }).await?;
    client.fill(&queue, ["poison", "next"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    await_count(&cluster, &queue, "parked", 1).await?;

    cluster[0].kill().await?;
    assert_eq!(client.drain(&queue).await?, ["next"]);
    await_count(&cluster, &queue, "parked", 1).await
}

#[tokio::test]
async fn deduplication_keys_are_remembered() -> Result<()> {
    let (mut cluster, queue, client) = start(table! { "x-deduplication-window" => HOUR }).await?;
    let message =
        |key: &str| Message::to(&queue, key).headers(table! { "x-deduplication-header" => key });
    client.publish(message("consumed")).await?;
    assert_eq!(client.drain(&queue).await?, ["consumed"]);
    client.publish(message("held")).await?;

    cluster[0].kill().await?;
    assert_eq!(client.depth(&queue).await?, 1);
    let repeats = ["consumed", "held", "new"].map(message);
    client.publish_all(repeats).await?;
    assert_eq!(client.drain(&queue).await?, ["held", "new"]);
    Ok(())
}

#[tokio::test]
async fn each_key_still_has_one_message_out_at_a_time_in_order() -> Result<()> {
    let (mut cluster, queue, client) = start(table! { "x-group-header" => "key" }).await?;
    let message = |label: &str| Message::to(&queue, label).headers(table! { "key" => label[..1] });
    let messages = ["a1", "a2", "b1", "a3", "b2"].map(message);
    client.publish_all(messages).await?;
    let mut inbox = client.consume(&queue).await?;
    assert_eq!(inbox.exactly(2).await?, ["a1", "b1"]);
    client.ack(1).await?;
    assert_eq!(inbox.exactly(1).await?, ["a2"]);

    cluster[0].kill().await?;
    assert_eq!(labels(&inbox.take(2).await?)?, ["a2", "b1"]);
    client.await_depth(&queue, 2).await?;
    assert!(client.try_get(&queue).await?.is_none());
    client.close_channel().await?;
    let mut rest = cluster[2].client().await?.drain(&queue).await?;
    rest.sort_by_key(|label| label.starts_with('b'));
    assert_eq!(rest, ["a2", "a3", "b1", "b2"]);
    Ok(())
}
