//! Where readers start, and what they get.

use futures_util::future::try_join_all;

use super::next_second;
use crate::support::stream::{OFFSET, offset};
use crate::support::*;

async fn on_disk() -> Result<(TestBroker, Client)> {
    TestBroker::restartable(Stop::Clean, Sizes::TINY).await
}

#[tokio::test]
async fn scattered_readers_each_get_all_from_their_offset() -> Result<()> {
    let (_broker, client) = on_disk().await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..8000).await?;
    let read = async |n: u32| {
        let (start, prefetch) = (n * 199, [1, 7, 500][n as usize % 3]);
        let arguments = table! { OFFSET => i64::from(start) };
        let mut reader = client.reader(&stream, prefetch, arguments).await?;
        reader.expect(start..start + 200).await?;
        anyhow::Ok(reader)
    };
    let _still_open = try_join_all((0..40).map(read)).await?;
    client
        .read_from(&stream, "first")
        .await?
        .expect_only(0..8000)
        .await?;
    assert_eq!(client.depth(&stream).await?, 8000);
    Ok(())
}

#[tokio::test]
async fn a_reader_follows_a_publisher_from_disk_into_memory() -> Result<()> {
    let (broker, client) = on_disk().await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..500).await?;
    let mut reader = broker.client().await?.read_from(&stream, "first").await?;
    tokio::try_join!(client.append(&stream, 500..2000), reader.expect(0..2000))?;
    reader.inbox.expect_silence().await
}

#[tokio::test]
async fn messages_of_any_size_come_whole() -> Result<()> {
    let (_broker, client) = on_disk().await?;
    let stream = client.stream(table! {}).await?;
    let sizes = [
        0, 32_700, 10, 33_000, 10, 700_000, 10, 16_000, 17_000, 300_000,
    ];
    let messages = (0..)
        .zip(sizes)
        .map(|(n, size)| Message::to(&stream, n).padded(size));
    client.publish_all(messages).await?;
    client.read_from(&stream, 0).await?.expect_only(0..10).await
}

#[tokio::test]
async fn a_filter_passes_exactly_its_values() -> Result<()> {
    let (_broker, client) = on_disk().await?;
    let stream = client.stream(table! {}).await?;
    let message = |n: u32| match Message::to(&stream, n).padded(300) {
        plain if n.is_multiple_of(100) => plain,
        other => other.headers(table! { "x-stream-filter-value" => &*(n % 7).to_string() }),
    };
    client.publish_all((0..3000).map(message)).await?;
    for with_unfiltered in [false, true] {
        let arguments = table! {
            OFFSET => "first",
            "x-stream-filter" => ["5", "1", "2"],
            "x-stream-match-unfiltered" => with_unfiltered,
        };
        let passes = |n: &u32| match n % 100 {
            0 => with_unfiltered,
            _ => [1, 2, 5].contains(&(n % 7)),
        };
        let mut reader = client.reader(&stream, 3, arguments).await?;
        reader.expect_only((0..3000).filter(passes)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_time_finds_its_message_within_a_page() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::Default).await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..730).await?;
    let second = next_second().await?;
    client.append(&stream, 730..1500).await?;

    let (_broker, client) = broker.restart().await?;
    for (time, first) in [(second, 730), (0, 0), (u64::MAX, 1500)] {
        let mut reader = client
            .read_from(&stream, AMQPValue::Timestamp(time))
            .await?;
        reader.expect_only(first..1500).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_message_is_kept_whatever_its_mode_and_expiration() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let stream = client.stream(table! {}).await?;
    let message = Message::to(&stream, 0).transient().expiration(0);
    client.publish(message).await?;

    let (_broker, client) = broker.restart().await?;
    let delivery = client.read_from(&stream, 0).await?.inbox.next().await?;
    assert_eq!(*delivery.properties.delivery_mode(), Some(1));
    Ok(())
}

#[tokio::test]
async fn what_a_reader_has_seen_outlasts_a_crash() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let stream = client.stream(table! {}).await?;
    let mut reader = client.read_from(&stream, "next").await?;
    // Without confirms, nothing but the reader asks for a sync.
    let publisher = client.new_channel().await?;
    publisher.send(Message::to(&stream, 0)).await?;
    reader.inbox.next().await?;

    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.depth(&stream).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_publisher_cannot_set_the_offset_header() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let stream = client.stream(table! {}).await?;
    let message = Message::to(&stream, 0).headers(table! { OFFSET => 77_i64, "z" => 1 });
    client.publish(message).await?;
    let delivery = client.read_from(&stream, 0).await?.inbox.next().await?;
    assert_eq!(
        (offset(&delivery)?, delivery.header("z")),
        (0, Some(&1.field()))
    );
    Ok(())
}

#[tokio::test]
async fn a_window_makes_publishing_idempotent() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let stream = client
        .stream(table! { "x-deduplication-window" => 600_000 })
        .await?;
    let message =
        |n: u32| Message::to(&stream, n).with(|it| it.with_message_id(n.to_string().into()));
    client.publish_all([0, 1, 0, 2, 1, 3].map(message)).await?;
    client.read_from(&stream, 0).await?.expect_only(0..4).await
}

#[tokio::test]
async fn dead_letters_can_go_to_a_stream() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let stream = client.stream(table! {}).await?;
    let queue = client
        .queue(table! { "x-message-ttl" => 0; dead_letters_to(&stream) })
        .await?;
    let mut reader = client.read_from(&stream, "next").await?;
    client.fill(&queue, 0..3).await?;
    reader.expect_only(0..3).await
}

#[tokio::test]
async fn bad_consumer_arguments_are_refused() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (stream, queue) = (
        client.stream(table! {}).await?,
        client.queue(table! {}).await?,
    );
    for (name, arguments) in [
        (&stream, table! { OFFSET => "yesterday" }),
        (&stream, table! { OFFSET => "0s" }),
        (&stream, table! { OFFSET => "" }),
        (&stream, table! { OFFSET => 1.5 }),
        (&stream, table! { "x-stream-group" => "" }),
        (&stream, table! { "x-stream-group" => 1 }),
        (&stream, table! { "x-stream-group" => &*"g".repeat(256) }),
        (&stream, table! { "x-priority" => 1 }),
        (&queue, table! { "x-stream-group" => "g" }),
    ] {
        assert_eq!(error_code(client.reader(name, 1, arguments).await)?, 406);
    }
    assert_eq!(client.inspect(&stream).await?.consumer_count(), 0);
    Ok(())
}
