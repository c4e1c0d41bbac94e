//! Deduplication keys and order by key across a restart.

use std::time::Instant;

use super::{push_through_checkpoints, settle_and_restart};
use crate::duplicates::{filtered_route, repeat_until_taken, until_settled, window};
use crate::failures::*;
use crate::ordering::{by_key, fill_keyed, keyed, serial, work_off};
use crate::support::*;

across_restarts! {
    a_window_remembers_every_confirmed_key,
    a_window_ends_on_time,
    a_key_is_taken_for_as_long_as_its_message_is_kept,
    an_exchange_remembers_its_last_keys,
    keys_keep_their_order,
an_exchange_keeps_the_key_of_a_transient_message_that_is_kept,
every_unsettled_key_is_still_taken,
a_transient_message_is_no_longer_counted_as_waiting,
a_delayed_retry_still_holds_back_what_follows_it,
}

async fn a_window_remembers_every_confirmed_key(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(window(HOUR)).await?;
    let message = |n| Message::to(&queue, n).id(n).padded(200);
    client.publish_all((0..500).map(message)).await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..500));
    push_through_checkpoints(&client).await?;
    client.publish_all((500..600).map(message)).await?;

    let (broker, client) = broker.restart().await?;
    client.publish_all((0..700).map(message)).await?;
    assert_eq!(client.drain(&queue).await?, numbers(500..700));

    let (_broker, client) = broker.restart().await?;
    client.publish_all((0..701).map(message)).await?;
    assert_eq!(client.drain(&queue).await?, ["700"]);
    Ok(())
}

async fn a_window_ends_on_time(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(window(1500)).await?;
    let message = Message::to(&queue, "m").id(1);
    let began = Instant::now();
    client.publish(message.clone()).await?;
    client.drain(&queue).await?;

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    repeat_until_taken(&client, &queue, message).await?;
    assert_waited(began, 1500);
    Ok(())
}

async fn a_key_is_taken_for_as_long_as_its_message_is_kept(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(until_settled()).await?;
    let message = |key| Message::to(&queue, key).deduplicated_by(key);
    client.publish(message("acked")).await?;
    client.drain(&queue).await?;
    client.publish_all(["held", "ready"].map(message)).await?;
    client.publish(message("transient").transient()).await?;
    client.get(&queue).await?;

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    let all = ["acked", "held", "ready", "transient"];
    let acked = client.offer(all.map(message)).await?;
    assert_eq!(acked, [true, false, false, true]);
    let kept = client.drain(&queue).await?;
    assert_eq!(kept, ["held", "ready", "acked", "transient"]);
    client.publish_all(all.map(message)).await
}

async fn an_exchange_remembers_its_last_keys(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let arguments = table! { "x-cache-size" => 3, "x-cache-ttl" => HOUR };
    let (exchange, queue) = filtered_route(&client, arguments).await?;
    let message = |key| Message::via(&exchange, "", key).deduplicated_by(key);
    client.publish_all(["a", "b", "c"].map(message)).await?;
    push_through_checkpoints(&client).await?;
    client.publish(message("d")).await?;

    let (_broker, client) = broker.restart().await?;
    client
        .publish_all(["b", "c", "d", "a"].map(message))
        .await?;
    assert_eq!(client.drain(&queue).await?, ["a", "b", "c", "d", "a"]);
    Ok(())
}

async fn keys_keep_their_order(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(by_key()).await?;
    let hot: Vec<_> = (0..300).map(|n| format!("h{n}")).collect();
    client
        .publish_all(hot.iter().map(|label| keyed(&queue, label).padded(500)))
        .await?;
    fill_keyed(&client, &queue, &["a1", "a2", "a3"]).await?;
    let mut inbox = client.consume(&queue).await?;
    let _held = inbox.next().await?;
    assert_eq!(work_off(&client, &mut inbox, 1).await?, ["a1"]);
    assert_eq!(inbox.next().await?.label()?, "a2");

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    assert_eq!(client.depth(&queue).await?, 302);
    let mut inbox = client.consume(&queue).await?;
    let again = inbox.take(2).await?;
    assert_eq!(labels(&again)?, ["h0", "a2"]);
    assert!(again.iter().all(|delivery| delivery.redelivered));
    inbox.expect_silence().await?;
    client.ack(1).await?;
    assert_eq!(work_off(&client, &mut inbox, 299).await?, hot[1..]);
    client.ack(2).await?;
    assert_eq!(inbox.exactly(1).await?, ["a3"]);
    Ok(())
}

async fn a_delayed_retry_still_holds_back_what_follows_it(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let mut queues = Vec::new();
    for manner in [by_key(), serial()] {
        let arguments = table! { "x-delayed-retry-min" => 1500; manner };
        let queue = client.queue(arguments).await?;
        fill_keyed(&client, &queue, &["a1", "a2"]).await?;
        let began = Instant::now();
        client.give_back(&queue, Way::Reject).await?;
        queues.push((queue, began));
    }

    let (broker, _client) = settle_and_restart(broker, &client).await?;
    let work = async |(queue, began): (String, Instant)| {
        let worker = broker.client().await?;
        let mut inbox = worker.consume(&queue).await?;
        assert_eq!(work_off(&worker, &mut inbox, 2).await?, ["a1", "a2"]);
        assert_waited(began, 1500);
        anyhow::Ok(())
    };
    futures_util::future::try_join_all(queues.into_iter().map(work)).await?;
    Ok(())
}

async fn an_exchange_keeps_the_key_of_a_transient_message_that_is_kept(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client
        .exchange("x-message-deduplication", table! { "x-cache-size" => 9 })
        .await?;
    let queue = client.queue(table! { "x-queue-type" => "quorum" }).await?;
    client.bind(&queue, &exchange, "").await?;
    let message = Message::via(&exchange, "", "once")
        .transient()
        .deduplicated_by("key");
    client.publish(message.clone()).await?;

    let (_broker, client) = broker.restart().await?;
    client.publish(message).await?;
    assert_eq!(client.drain(&queue).await?, ["once"]);
    Ok(())
}

async fn every_unsettled_key_is_still_taken(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(until_settled()).await?;
    let messages = || (0..3000).map(|n| Message::to(&queue, n).deduplicated_by(n));
    client.publish_all(messages()).await?;

    let (_broker, client) = broker.restart().await?;
    assert!(!client.offer(messages()).await?.contains(&true));
    Ok(())
}

async fn a_transient_message_is_no_longer_counted_as_waiting(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client
        .queue(table! { "x-delayed-retry-min" => HOUR; serial() })
        .await?;
    client
        .publish_all([
            Message::to(&queue, "kept"),
            Message::to(&queue, "gone").transient(),
        ])
        .await?;
    client.consume(&queue).await?.take(2).await?;
    client.close_channel().await?;

    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.depth(&queue).await?, 0);
    assert_eq!(client.purge(&queue).await?, 1);
    Ok(())
}
