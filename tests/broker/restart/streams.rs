//! Streams and their groups across a restart.

use std::time::Instant;

use serde_json::json;

use super::{push_through_checkpoints, settle_and_restart};
use crate::streams::next_second;
use crate::support::*;

across_restarts! {
    a_stream_keeps_its_messages_offsets_and_times,
    a_size_limit_goes_on_where_it_was,
    an_age_counts_from_before_the_restart,
    a_group_resumes_at_its_first_unacked_message,
    an_ack_and_a_publish_in_one_transaction_both_hold,
    a_group_that_was_set_stays_so,
}

async fn a_stream_keeps_its_messages_offsets_and_times(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..130).await?;
    let second = AMQPValue::Timestamp(next_second().await?);
    client.append(&stream, 130..299).await?;
    client.append(&stream, 299..300).await?;
    client.read_from(&stream, 0).await?.expect(0..300).await?;

    let (broker, client) = broker.restart().await?;
    client
        .read_from(&stream, "last")
        .await?
        .expect_only([299])
        .await?;
    client.append(&stream, 300..400).await?;

    let (_broker, client) = broker.restart().await?;
    client
        .read_from(&stream, second)
        .await?
        .expect(130..400)
        .await?;
    client
        .read_from(&stream, "first")
        .await?
        .expect_only(0..400)
        .await
}

async fn a_size_limit_goes_on_where_it_was(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let limits =
        table! { "x-max-length-bytes" => 100_000, "x-stream-max-segment-size-bytes" => 10_000 };
    let stream = client.stream(limits).await?;
    client
        .join(&stream, 1)
        .await?
        .channel
        .close_channel()
        .await?;
    client.append(&stream, 0..300).await?;
    let first = broker.first_offset(&stream).await?;

    let (broker, client) = broker.restart().await?;
    broker
        .await_group(&stream, [first, 300 - first, first])
        .await?;
    client
        .read_from(&stream, "first")
        .await?
        .expect(first..300)
        .await?;
    client.append(&stream, 300..500).await?;
    let first = broker.first_offset(&stream).await?;
    assert!((400..430).contains(&first), "{first}");
    client
        .join(&stream, 10)
        .await?
        .expect_only(first..500)
        .await?;
    broker.await_group(&stream, [500, 0, first]).await
}

async fn an_age_counts_from_before_the_restart(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let stream = client
        .stream(table! { "x-max-age" => "2s", "x-stream-max-segment-size-bytes" => 1 })
        .await?;
    let began = Instant::now();
    client.append(&stream, 0..31).await?;

    let (broker, client) = broker.restart().await?;
    client.await_depth(&stream, 1).await?;
    assert_waited(began, 2000);

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    client
        .read_from(&stream, "first")
        .await?
        .expect_only([30])
        .await
}

async fn a_group_resumes_at_its_first_unacked_message(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..200).await?;
    let mut reader = client.join(&stream, 20).await?;
    reader.expect(0..70).await?;
    reader.inbox.next().await?;
    reader.expect(71..80).await?;
    broker.await_group(&stream, [70, 130, 0]).await?;

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    client.join(&stream, 20).await?.expect_only(70..200).await
}

async fn an_ack_and_a_publish_in_one_transaction_both_hold(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let (input, output) = (
        client.stream(table! {}).await?,
        client.stream(table! {}).await?,
    );
    client.append(&input, 0..10).await?;
    let mut reader = client.join(&input, 10).await?;
    reader.channel.tx_select().await?;
    for n in 0..5 {
        reader.expect([n]).await?;
        reader.channel.send(Message::to(&output, n)).await?;
        if n < 4 {
            reader.channel.tx_commit().await?;
        }
    }

    let (_broker, client) = broker.restart().await?;
    client.join(&input, 10).await?.expect(4..10).await?;
    client.read_from(&output, 0).await?.expect_only(0..4).await
}

async fn a_group_that_was_set_stays_so(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..10).await?;
    let (api, path) = (
        Http::guest(broker.http_addr()?),
        format!("queues/%2F/{stream}/groups"),
    );
    for group in ["a", "g"] {
        api.put(&format!("{path}/{group}"), json!({ "offset": 8 }))
            .await?;
    }
    push_through_checkpoints(&client).await?;
    api.put(&format!("{path}/g"), json!({ "offset": 3 }))
        .await?;
    api.delete(&format!("{path}/a")).await?;

    let (broker, client) = broker.restart().await?;
    broker.await_group(&stream, [3, 7, 0]).await?;
    client.join(&stream, 10).await?.expect_only(3..10).await
}
