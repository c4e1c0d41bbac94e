//! What a stream lets go of, and when.

use std::time::Instant;

use serde_json::json;

use crate::support::stream::offset;
use crate::support::*;

const SEGMENT: &str = "x-stream-max-segment-size-bytes";

#[tokio::test]
async fn a_size_limit_keeps_the_newest_and_frees_the_disk() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let stream = client
        .stream(table! { "x-max-length-bytes" => 200_000, SEGMENT => 20_000 })
        .await?;
    client.append(&stream, 0..3000).await?;
    let first = broker.first_offset(&stream).await?;
    assert!((2800..2860).contains(&first), "{first}");
    assert_eq!(client.depth(&stream).await?, 3000 - first);
    client
        .read_from(&stream, 5)
        .await?
        .expect_only(first..3000)
        .await?;
    eventually("the files to go", async || {
        let files = std::fs::read_dir(broker.data_dir().join("segments"))?;
        let sizes = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
        Ok((sizes.sum::<u64>() < 600_000).then_some(()))
    })
    .await
}

#[tokio::test]
async fn an_idle_stream_loses_all_but_its_last_segment_by_age() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let stream = client
        .stream(table! { "x-max-age" => "2s", SEGMENT => 1 })
        .await?;
    let began = Instant::now();
    client.append(&stream, 0..21).await?;
    client.await_depth(&stream, 1).await?;
    assert_waited(began, 2000);
    for start in ["first", "last", "1h"] {
        client
            .read_from(&stream, start)
            .await?
            .expect_only([20])
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_group_that_asks_for_an_offset_that_is_gone_has_missed_the_gap() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let stream = client
        .stream(table! { "x-max-length-bytes" => 1, SEGMENT => 1 })
        .await?;
    client.append(&stream, 0..21).await?;
    let arguments = table! { "x-stream-group" => "g", "x-stream-offset" => 5 };
    client
        .reader(&stream, 1, arguments)
        .await?
        .expect([20])
        .await?;
    broker.await_group(&stream, [21, 0, 15]).await
}

#[tokio::test]
async fn an_overtaken_reader_goes_on_at_the_oldest_message() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let stream = client
        .stream(table! { "x-max-length-bytes" => 100_000, SEGMENT => 10_000 })
        .await?;
    let mut reader = client.reader(&stream, 1, table! {}).await?;
    client.append(&stream, 0..1).await?;
    let held = reader.inbox.next().await?;
    client.append(&stream, 1..500).await?;
    assert_eq!(offset(&held)?, 0);
    reader.channel.ack(held.delivery_tag).await?;
    reader
        .expect_only(broker.first_offset(&stream).await?..500)
        .await
}

#[tokio::test]
async fn a_policy_raises_or_lowers_the_retention_of_a_live_stream() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let api = Http::guest(broker.http_addr()?);
    let policy = async |definition| {
        let policy = json!({ "pattern": "", "apply-to": "streams", "definition": definition });
        api.put("policies/%2F/p", policy).await
    };
    let stream = client
        .stream(table! { "x-max-length-bytes" => 30_000, SEGMENT => 10_000 })
        .await?;
    policy(json!({ "max-length-bytes": 1_000_000 })).await?;
    client.append(&stream, 0..300).await?;
    assert_eq!(client.depth(&stream).await?, 300);

    policy(json!({ "max-length-bytes": 100_000 })).await?;
    assert!((70..100).contains(&client.depth(&stream).await?));
    assert!(policy(json!({ "max-age": "1 week" })).await.is_err());
    policy(json!({ "max-age": "1s", "stream-max-segment-size-bytes": 1, "stream-filter-size-bytes": 32 })).await?;
    client.append(&stream, 300..301).await?;
    // A segment may always be 1/64 of the stream, so only what came before is sure to go.
    eventually("the old messages to go", async || {
        Ok((client.depth(&stream).await? <= 2).then_some(()))
    })
    .await
}
