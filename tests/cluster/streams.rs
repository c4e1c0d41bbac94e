//! Streams and consumer groups through changes of leader.

use futures_util::StreamExt;
use futures_util::stream::select_all;

use crate::support::cluster::TestCluster;
use crate::support::stream::OFFSET;
use crate::support::*;

async fn stream_led_by(cluster: &TestCluster, number: usize) -> Result<String> {
    let arguments = table! { "x-queue-type" => "stream" };
    cluster.queue_led_by(number, arguments).await
}

/// Ends node 0, and waits until another leads the stream.
async fn fail_over(cluster: &mut TestCluster, stream: &str, stop: Stop) -> Result<()> {
    match stop {
        Stop::Kill => cluster[0].kill().await?,
        Stop::Clean => cluster[0].stop().await?,
    }
    cluster.leader_of(stream, 1).await.map(drop)
}

#[tokio::test]
async fn readers_go_on_where_they_were() -> Result<()> {
    for stop in [Stop::Kill, Stop::Clean] {
        let mut cluster = TestCluster::start().await?;
        cluster.settle().await?;
        let stream = stream_led_by(&cluster, 0).await?;
        let (client, publisher) = (cluster[1].client().await?, cluster[2].client().await?);
        publisher.append(&stream, 0..50).await?;
        let mut midway = client
            .reader(&stream, 5, table! { OFFSET => "first" })
            .await?;
        midway.expect(0..20).await?;
        // This one gets nothing before the failover, and yet must not start at the end again.
        let (api, path) = (cluster[1].api(), format!("queues/%2F/{stream}"));
        api.ok("PUT", &format!("{path}/pause"), "").await?;
        let mut waiting = client.read_from(&stream, "next").await?;
        publisher.append(&stream, 50..60).await?;

        fail_over(&mut cluster, &stream, stop).await?;
        api.ok("PUT", &format!("{path}/resume"), "").await?;
        publisher.append(&stream, 60..70).await?;
        midway.expect_only(20..70).await?;
        waiting.expect_only(50..70).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_group_resumes_at_its_first_unacked_message() -> Result<()> {
    for stop in [Stop::Kill, Stop::Clean] {
        let mut cluster = TestCluster::start().await?;
        cluster.settle().await?;
        let stream = stream_led_by(&cluster, 0).await?;
        let client = cluster[1].client().await?;
        client.append(&stream, 0..30).await?;
        let mut reader = client.join(&stream, 100).await?;
        reader.expect(0..12).await?;
        reader.inbox.take(18).await?;
        // Its confirm follows the commit of the acks.
        client.append(&stream, 30..31).await?;
        reader.inbox.next().await?;

        fail_over(&mut cluster, &stream, stop).await?;
        reader.expect_only(12..31).await?;
        reader.channel.close_channel().await?;
        let other = cluster[2].client().await?;
        other.append(&stream, 31..32).await?;
        other.join(&stream, 100).await?.expect_only([31]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_recover_with_deliveries_on_their_way_leaves_nothing_held() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let stream = stream_led_by(&cluster, 0).await?;
    let client = cluster[1].client().await?;
    client.append(&stream, 0..600).await?;

    let mut reader = client.join(&stream, 50).await?;
    for _ in 0..10 {
        reader.inbox.next().await?;
        reader
            .channel
            .basic_recover(BasicRecoverOptions { requeue: true })
            .await?;
    }
    reader.channel.close_channel().await?;
    client.join(&stream, 50).await?.expect_only(0..600).await
}

/// Each of three leaders sees only one or two streams, so each alone could not make it even.
#[tokio::test]
async fn a_group_is_spread_evenly_over_streams_with_different_leaders() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (mut streams, mut workers) = (Vec::new(), Vec::new());
    for number in [0, 1, 2, 0, 1, 2] {
        streams.push(stream_led_by(&cluster, number).await?);
    }
    for number in [1, 2, 1, 2, 1, 2] {
        let (worker, mut inboxes) = (cluster[number].client().await?, Vec::new());
        worker.prefetch(10).await?;
        for stream in &streams {
            let arguments = table! { "x-stream-group" => "g" };
            inboxes.push(worker.consume_with(stream, arguments, |_| ()).await?);
        }
        workers.push((worker, inboxes));
    }
    let publisher = cluster[1].client().await?;
    await_shares(&publisher, &streams, &workers, 1).await?;
    for (worker, _inboxes) in workers.drain(3..) {
        worker.disconnect().await?;
    }
    await_shares(&publisher, &streams, &workers, 2).await?;
    cluster[0].kill().await?;
    for stream in &streams {
        cluster.leader_of(stream, 1).await?;
    }
    await_shares(&publisher, &streams, &workers, 2).await
}

/// Publishes a message to each stream until each worker gets this many of them.
async fn await_shares(
    publisher: &Client,
    streams: &[String],
    workers: &[(Client, Vec<Inbox>)],
    share: usize,
) -> Result<()> {
    let mut deliveries = select_all(workers.iter().enumerate().flat_map(
        |(worker, (_, inboxes))| {
            let consumers = inboxes.iter().map(|inbox| inbox.0.clone());
            consumers.map(move |consumer| consumer.map(move |delivery| (worker, delivery)))
        },
    ));
    eventually(format!("shares of {share}"), async || {
        let (label, mut shares) = (unique_name(), vec![0; workers.len()]);
        let messages = streams.iter().map(|stream| Message::to(stream, &label));
        publisher.publish_all(messages).await?;
        while shares.iter().sum::<usize>() < streams.len() {
            let (worker, delivery) = deliveries.next().await.context("all were cancelled")?;
            let delivery = delivery?;
            delivery.ack(Default::default()).await?;
            shares[worker] += usize::from(delivery.label()? == label);
        }
        Ok(shares.iter().all(|own| *own == share).then_some(()))
    })
    .await
}
