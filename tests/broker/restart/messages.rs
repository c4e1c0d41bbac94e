//! Messages and their settlements across a restart.

use std::ops::Range;
use std::time::Duration;

use super::push_through_checkpoints;
use crate::support::*;

across_restarts! {
    messages_keep_their_order_over_several_restarts,
    a_message_keeps_its_route_properties_and_body,
    priorities_are_kept,
    persistent_messages_survive_among_transient_ones,
    acks_before_a_close_ok_are_kept_in_any_order,
    only_a_clean_stop_knows_which_messages_were_never_delivered,
    a_purge_is_kept,
    a_length_limit_drops_the_same_messages,
    a_committed_transaction_is_kept_and_an_open_one_is_not,
    dead_letters_move_once_and_their_counts_continue,
}

/// A few hundred of these overflow the tiny sizes.
fn batch(queue: &str, range: Range<u32>) -> impl Iterator<Item = Message> {
    range.map(move |n| Message::to(queue, n).padded(1000))
}

async fn messages_keep_their_order_over_several_restarts(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(batch(&queue, 0..300)).await?;
    let (broker, client) = broker.restart().await?;
    client.publish_all(batch(&queue, 300..600)).await?;
    let (broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..600));
    let (broker, client) = broker.restart().await?;
    client.fill(&queue, ["after the drain"]).await?;
    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["after the drain"]);
    Ok(())
}

async fn a_message_keeps_its_route_properties_and_body(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let queues = [
        client.bound_queue(&exchange, "").await?,
        client.bound_queue(&exchange, "").await?,
    ];
    let message = Message::via(&exchange, "key", "large")
        .padded(1_000_000)
        .headers(table! { "list" => [1, 2] })
        .with(|p| p.with_message_id("id".into()));
    client.publish(message.clone()).await?;

    let (_broker, client) = broker.restart().await?;
    for queue in queues {
        let kept = client.get(&queue).await?;
        assert_eq!(
            (kept.exchange.as_str(), kept.routing_key.as_str()),
            (exchange.as_str(), "key")
        );
        assert_eq!(kept.properties, message.properties);
        assert_eq!(kept.label()?, "large");
    }
    Ok(())
}

async fn priorities_are_kept(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! { "x-max-priority" => 2 }).await?;
    let ranked = |range| {
        batch(&queue, range)
            .zip((0..3).cycle())
            .map(|(m, level)| m.priority(level))
    };
    client.publish_all(ranked(0..300)).await?;

    let (_broker, client) = broker.restart().await?;
    client.publish_all(ranked(300..330)).await?;
    let expected = (0..3).rev().flat_map(|level| (level..330).step_by(3));
    assert_eq!(client.drain(&queue).await?, numbers(expected));
    Ok(())
}

async fn persistent_messages_survive_among_transient_ones(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    let noise = Message::to(&queue, "transient").padded(1000).transient();
    client
        .publish_all(batch(&queue, 0..300).flat_map(|message| [noise.clone(), message]))
        .await?;
    let consumer = client.new_channel().await?;
    consumer.consume(&queue).await?.take(200).await?;
    consumer.ack_up_to(200).await?;
    consumer.close_channel().await?;

    let (_broker, client) = broker.restart().await?;
    let mut kept = client.drain(&queue).await?;
    kept.retain(|label| label != "transient");
    assert_eq!(kept, numbers(100..300));
    Ok(())
}

async fn acks_before_a_close_ok_are_kept_in_any_order(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(batch(&queue, 0..400)).await?;
    let mut left: Vec<u32> = (0..400).collect();
    let mut rng = fastrand::Rng::with_seed(7);
    let (mut broker, mut client) = (broker, client);
    for _ in 0..2 {
        let mut inbox = client.consume(&queue).await?;
        let mut held = inbox.take(left.len()).await?;
        assert_eq!(labels(&held)?, numbers(left.clone()));
        rng.shuffle(&mut held);
        for (index, delivery) in held[..150].iter().enumerate() {
            if index == 100 {
                push_through_checkpoints(&client).await?;
            }
            client.ack(delivery.delivery_tag).await?;
            let acked: u32 = delivery.label()?.parse()?;
            left.retain(|&n| n != acked);
        }
        client.close_channel().await?;
        (broker, client) = broker.restart().await?;
    }
    assert_eq!(client.drain(&queue).await?, numbers(left));
    Ok(())
}

async fn only_a_clean_stop_knows_which_messages_were_never_delivered(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(batch(&queue, 0..300)).await?;
    // Three are still held at the stop, and two were requeued before it.
    for _ in 0..5 {
        client.get(&queue).await?;
    }
    client.requeue(2).await?;
    client.requeue(5).await?;
    client.await_depth(&queue, 297).await?;

    // The flags must also outlast a run in which nobody touches the queue.
    let (broker, _) = broker.restart().await?;
    let (_broker, client) = broker.restart().await?;
    client.publish_all(batch(&queue, 300..301)).await?;
    let mut deliveries = client.take_ready(&queue).await?;
    assert_eq!(labels(&deliveries)?, numbers(0..301));
    deliveries.retain(|delivery| delivery.redelivered);
    let flagged = match stop {
        Stop::Clean => 0..5,
        Stop::Kill => 0..300,
    };
    assert_eq!(labels(&deliveries)?, numbers(flagged));
    Ok(())
}

async fn a_purge_is_kept(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(batch(&queue, 0..300)).await?;
    client.get(&queue).await?;
    assert_eq!(client.purge(&queue).await?, 299);
    client.fill(&queue, ["after the purge"]).await?;

    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["0", "after the purge"]);
    Ok(())
}

async fn a_length_limit_drops_the_same_messages(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dead = client.queue(table! {}).await?;
    let queue = client
        .queue(table! { "x-max-length" => 200; dead_letters_to(&dead) })
        .await?;
    client.publish_all(batch(&queue, 0..300)).await?;

    let (_broker, client) = broker.restart().await?;
    client.publish_all(batch(&queue, 300..350)).await?;
    assert_eq!(client.drain_at(&dead, 150).await?, numbers(0..150));
    assert_eq!(client.drain(&queue).await?, numbers(150..350));
    Ok(())
}

async fn a_committed_transaction_is_kept_and_an_open_one_is_not(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let (input, output) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.fill(&input, ["committed", "open"]).await?;
    let tx = client.transactional_channel().await?;
    let relay = async || {
        let delivery = tx.get(&input).await?;
        tx.send(Message::to(&output, delivery.label()?).padded(100_000))
            .await?;
        tx.ack(delivery.delivery_tag).await
    };
    relay().await?;
    tx.tx_commit().await?;
    relay().await?;
    assert_eq!(tx.depth(&output).await?, 1);

    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&input).await?, ["open"]);
    assert_eq!(client.drain(&output).await?, ["committed"]);
    Ok(())
}

async fn dead_letters_move_once_and_their_counts_continue(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let left = unique_name();
    let right = client.queue(dead_letters_to(&left)).await?;
    client
        .declare(&left, DURABLE, dead_letters_to(&right))
        .await?;
    client.publish_all(batch(&left, 0..200)).await?;
    let (mut broker, mut client) = (broker, client);
    for (from, to) in [(&left, &right), (&right, &left), (&left, &right)] {
        client.consume(from).await?.take(200).await?;
        client
            .basic_nack(
                200,
                BasicNackOptions {
                    multiple: true,
                    requeue: false,
                },
            )
            .await?;
        client.close_channel().await?;
        (broker, client) = broker.restart().await?;
        client.await_depth(to, 200).await?;
        assert_eq!(client.depth(from).await?, 0);
    }
    let letters = client.take_ready(&right).await?;
    assert_eq!(labels(&letters)?, numbers(0..200));
    for letter in letters {
        assert_eq!(
            letter.deaths()?,
            [format!("{left} rejected 2"), format!("{right} rejected 1")]
        );
    }
    Ok(())
}

#[tokio::test]
async fn publishes_and_acks_that_nobody_waits_for_are_stored_soon() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["acked"]).await?;
    let channel = client.new_channel().await?;
    channel.ack(channel.get(&queue).await?.delivery_tag).await?;
    channel.send(Message::to(&queue, "unconfirmed")).await?;
    channel.await_depth(&queue, 1).await?;
    // Ten times the promised 200 ms. Nothing can be awaited, since asking would force the write.
    tokio::time::sleep(Duration::from_secs(2)).await;

    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["unconfirmed"]);
    Ok(())
}
