//! Consumer groups: their offsets, and who is active.

use std::collections::HashMap;
use std::time::Instant;

use futures_util::stream::select_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use crate::support::stream::{OFFSET, Reader, offset};
use crate::support::*;

/// With messages 0 to 9.
async fn stream() -> Result<(TestBroker, Client, String)> {
    let (broker, client) = TestBroker::with_client().await?;
    let stream = client.stream(table! {}).await?;
    client.fill(&stream, 0..10).await?;
    Ok((broker, client, stream))
}

#[tokio::test]
async fn the_offset_is_the_first_message_not_acked_nacked_or_rejected() -> Result<()> {
    let (broker, client, stream) = stream().await?;
    let mut reader = client.join(&stream, 6).await?;
    reader.inbox.take(6).await?;
    let (channel, requeue) = (&reader.channel, true);
    channel.ack(6).await?;
    channel.reject(2).await?;
    broker.await_group(&stream, [0, 10, 0]).await?;
    channel.requeue(1).await?;
    channel
        .basic_nack(
            3,
            BasicNackOptions {
                requeue,
                multiple: false,
            },
        )
        .await?;
    channel.ack(4).await?;
    broker.await_group(&stream, [4, 6, 0]).await?;
    channel.close_channel().await?;

    client.join(&stream, 6).await?.expect_only(4..10).await?;
    broker.await_group(&stream, [10, 0, 0]).await
}

#[tokio::test]
async fn only_a_new_group_starts_where_it_asks() -> Result<()> {
    let (_broker, client, stream) = stream().await?;
    let join = async |group: &str, start: i64| {
        let arguments = table! { "x-stream-group" => group, OFFSET => start };
        client.reader(&stream, 10, arguments).await
    };
    join("a", 7).await?.channel.close_channel().await?;
    join("a", 2).await?.expect_only(7..10).await?;
    join("b", 2).await?.expect_only(2..10).await
}

#[tokio::test]
async fn a_standby_takes_over_what_a_lost_consumer_held() -> Result<()> {
    let (_broker, client, stream) = stream().await?;
    let mut active = client.join(&stream, 3).await?;
    let mut standby = client.join(&stream, 3).await?;
    active.expect(0..4).await?;
    standby.inbox.expect_silence().await?;
    active.channel.close_channel().await?;
    standby.expect_only(4..10).await
}

#[tokio::test]
async fn a_cancelled_consumer_hands_over_only_once_it_holds_nothing() -> Result<()> {
    for is_settled in [true, false] {
        let (_broker, client, stream) = stream().await?;
        let mut active = client.join(&stream, 3).await?;
        let mut standby = client.join(&stream, 3).await?;
        active.inbox.take(3).await?;
        active.channel.cancel(&active.inbox).await?;
        active.channel.ack_up_to(2).await?;
        standby.inbox.expect_silence().await?;
        if is_settled {
            active.channel.ack(3).await?;
        } else {
            active.channel.close_channel().await?;
        }
        standby.expect_only(2 + u32::from(is_settled)..10).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_recover_reads_the_unsettled_again() -> Result<()> {
    let (_broker, client, stream) = stream().await?;
    let mut reader = client.join(&stream, 100).await?;
    reader.expect(0..4).await?;
    reader.inbox.take(6).await?;
    reader
        .channel
        .basic_recover(BasicRecoverOptions { requeue: true })
        .await?;
    reader.expect_only(4..10).await
}

#[tokio::test]
async fn a_paused_stream_keeps_its_readers_waiting() -> Result<()> {
    let (broker, client, stream) = stream().await?;
    let (api, path) = (
        Http::guest(broker.http_addr()?),
        format!("queues/%2F/{stream}"),
    );
    api.put(&format!("{path}/pause"), json!({})).await?;
    let mut reader = client.join(&stream, 100).await?;
    reader.inbox.expect_silence().await?;
    api.put(&format!("{path}/resume"), json!({})).await?;
    reader.expect_only(0..10).await
}

#[tokio::test]
async fn a_filter_moves_the_offset_past_what_it_refuses() -> Result<()> {
    let (broker, client, stream) = stream().await?;
    let arguments = table! { "x-stream-group" => "g", OFFSET => 0, "x-stream-filter" => "none" };
    let mut reader = client.reader(&stream, 1, arguments).await?;
    broker.await_group(&stream, [10, 0, 0]).await?;
    reader.inbox.expect_silence().await
}

#[tokio::test]
async fn what_retention_removes_unread_is_counted() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let limits = table! { "x-max-length-bytes" => 50_000, "x-stream-max-segment-size-bytes" => 1 };
    let stream = client.stream(limits).await?;
    let mut reader = client.join(&stream, 5).await?;
    client.append(&stream, 0..10).await?;
    reader.inbox.take(5).await?;
    client.append(&stream, 10..200).await?;
    let first = broker.first_offset(&stream).await?;
    broker
        .await_group(&stream, [first, 200 - first, first - 5])
        .await?;

    // Of the five that it holds, two are acked and three lost.
    reader.channel.cancel(&reader.inbox).await?;
    reader.channel.ack_up_to(2).await?;
    reader.channel.close_channel().await?;
    client
        .join(&stream, 5)
        .await?
        .expect_only(first..200)
        .await?;
    broker.await_group(&stream, [200, 0, first - 2]).await
}

/// One connection with a consumer on each stream.
async fn member(broker: &TestBroker, streams: &[String]) -> Result<(Client, Vec<Inbox>)> {
    let (client, mut inboxes) = (broker.client().await?, Vec::new());
    client.prefetch(4).await?;
    for stream in streams {
        let arguments = table! { "x-stream-group" => "g", OFFSET => "first" };
        inboxes.push(client.consume_with(stream, arguments, |_| ()).await?);
    }
    Ok((client, inboxes))
}

async fn partitions(client: &Client, count: usize) -> Result<Vec<String>> {
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(client.stream(table! {}).await?);
    }
    Ok(streams)
}

/// Waits until the connections are active on this many streams each, in rising order.
async fn await_shares(broker: &TestBroker, expected: &[usize]) -> Result<()> {
    let api = Http::guest(broker.http_addr()?);
    eventually(format!("shares of {expected:?}"), async || {
        let (consumers, mut shares) = (api.get("consumers").await?, HashMap::new());
        for consumer in consumers.as_array().context("no list")? {
            let share = shares
                .entry(&consumer["channel_details"]["name"])
                .or_insert(0);
            *share += usize::from(consumer["activity_status"] == "single_active");
        }
        let mut shares = Vec::from_iter(shares.into_values());
        shares.sort_unstable();
        Ok((shares == expected).then_some(()))
    })
    .await
}

#[tokio::test]
async fn streams_are_spread_evenly_as_connections_join_and_leave() -> Result<()> {
    // The larger group is balanced in the background.
    for n in [1, 20] {
        let (broker, client) = TestBroker::with_client().await?;
        let streams = partitions(&client, 6 * n).await?;
        let first = member(&broker, &streams).await?;
        await_shares(&broker, &[6 * n]).await?;
        let _second = member(&broker, &streams).await?;
        await_shares(&broker, &[3 * n; 2]).await?;
        let _third = member(&broker, &streams).await?;
        await_shares(&broker, &[2 * n; 3]).await?;
        first.0.disconnect().await?;
        await_shares(&broker, &[3 * n; 2]).await?;
        for stream in &streams[..2] {
            client.delete_queue(stream).await?;
        }
        await_shares(&broker, &[3 * n - 1; 2]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_join_moves_a_stream_only_once_its_deliveries_are_settled() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let streams = partitions(&client, 2).await?;
    let (old, mut held) = member(&broker, &streams).await?;
    for (stream, inbox) in streams.iter().zip(&mut held) {
        client.fill(stream, 0..6).await?;
        inbox.take(4).await?;
    }
    let (_new, mut waiting) = member(&broker, &streams).await?;
    for inbox in &mut waiting {
        inbox.expect_silence().await?;
    }
    old.ack_up_to(8).await?;
    for inboxes in [&held, &waiting] {
        let mut all = select_all(inboxes.iter().map(|inbox| inbox.0.clone()));
        for expected in [4, 5] {
            let delivery = within_deadline("a delivery", all.next()).await?;
            assert_eq!(offset(&delivery.context("cancelled")??)?, expected);
        }
    }
    await_shares(&broker, &[1, 1]).await
}

#[tokio::test]
async fn a_rolled_back_ack_does_not_move_the_offset() -> Result<()> {
    let (broker, client, stream) = stream().await?;
    let Reader { mut inbox, channel } = client.join(&stream, 10).await?;
    channel.tx_select().await?;
    inbox.take(10).await?;
    channel.ack_up_to(3).await?;
    channel.tx_commit().await?;
    channel.ack_up_to(8).await?;
    channel.tx_rollback().await?;
    channel.close_channel().await?;
    broker.await_group(&stream, [3, 7, 0]).await
}

/// Workers come and go at random, some without settling, and the broker is killed now and then.
#[tokio::test]
async fn under_churn_no_message_is_skipped_and_none_is_held_by_two() -> Result<()> {
    const EACH: u32 = 600;
    let (mut broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let streams = partitions(&client, 5).await?;
    for stream in &streams {
        client.append(stream, 0..EACH).await?;
    }
    let (mut random, mut workers) = (fastrand::Rng::with_seed(7), Vec::new());
    // For each stream, the first message that no worker has acked.
    let mut due = vec![0; streams.len()];
    let began = Instant::now();
    while due.iter().any(|due| *due < EACH) {
        assert!(began.elapsed().as_secs() < 120, "stuck at {due:?}");
        match random.u32(..40) {
            0 => {
                (broker, _) = broker.restart().await?;
                workers.clear();
            }
            1..10 if !workers.is_empty() => {
                let (leaver, _): (Client, _) = workers.swap_remove(random.usize(..workers.len()));
                leaver.disconnect().await?;
            }
            10..20 if workers.len() < 4 => workers.push(member(&broker, &streams).await?),
            _ => {}
        }
        for (worker, inboxes) in &mut workers {
            for (inbox, due) in inboxes.iter_mut().zip(&mut due) {
                for _ in 0..random.usize(..6) {
                    let Some(delivery) = inbox.0.next().now_or_never().flatten() else {
                        break;
                    };
                    let delivery = delivery?;
                    let offset = offset(&delivery)?;
                    // A second holder would run ahead of what the first has yet to ack.
                    assert!(offset <= *due, "got {offset} before {due}");
                    assert_eq!(delivery.label()?, offset.to_string());
                    *due = (offset + 1).max(*due);
                    worker.ack(delivery.delivery_tag).await?;
                }
            }
            // The answer shows that the broker has seen the acks.
            worker.prefetch(4).await?;
        }
    }
    Ok(())
}
