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
async fn an_idle_stream_empties_by_age_and_its_offsets_go_on() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let stream = client.stream(table! { "x-max-age" => "2s" }).await?;
    let began = Instant::now();
    client.append(&stream, 0..20).await?;
    client.await_depth(&stream, 0).await?;
    assert_waited(began, 2000);
    for start in ["first", "last", "1h"] {
        client
            .read_from(&stream, start)
            .await?
            .inbox
            .expect_silence()
            .await?;
    }
    let mut reader = client.read_from(&stream, "first").await?;
    client.append(&stream, 20..21).await?;
    reader.expect([20]).await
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
    policy(json!({ "max-age": "1s" })).await?;
    client.await_depth(&stream, 0).await
}
