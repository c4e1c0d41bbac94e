//! Order by key, and serial processing by a single active consumer.

use std::collections::HashMap;
use std::time::Instant;

use lapin::types::FieldTable;
use parking_lot::Mutex;

use crate::counts::counts;
use crate::failures::*;
use crate::support::*;

pub fn by_key() -> FieldTable {
    table! { "x-group-header" => "key" }
}

pub fn serial() -> FieldTable {
    table! { "x-single-active-consumer" => true }
}

/// A message whose key is the first letter of its label.
pub fn keyed(queue: &str, label: &str) -> Message {
    Message::to(queue, label).headers(table! { "key" => label[..1] })
}

pub async fn fill_keyed(client: &Client, queue: &str, labels: &[&str]) -> Result<()> {
    let messages = labels.iter().map(|label| keyed(queue, label));
    client.publish_all(messages).await
}

/// Acks `count` deliveries as they come, and gives their labels.
pub async fn work_off(client: &Client, inbox: &mut Inbox, count: usize) -> Result<Vec<String>> {
    let mut labels = Vec::new();
    for _ in 0..count {
        let delivery = inbox.next().await?;
        client.ack(delivery.delivery_tag).await?;
        labels.push(delivery.label()?);
    }
    Ok(labels)
}

#[tokio::test]
async fn a_key_has_one_message_out_at_a_time_and_the_rest_count_as_ready() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(by_key()).await?;
    fill_keyed(&client, &queue, &["a1", "a2", "b1", "a3", "b2"]).await?;
    client.fill(&queue, ["free", "free"]).await?;
    let mut inbox = client.consume(&queue).await?;
    assert_eq!(inbox.exactly(4).await?, ["a1", "b1", "free", "free"]);
    assert_eq!(client.depth(&queue).await?, 3);
    assert!(client.try_get(&queue).await?.is_none());
    client.ack(2).await?;
    assert_eq!(inbox.exactly(1).await?, ["b2"]);
    client.reject(1).await?;
    assert_eq!(inbox.exactly(1).await?, ["a2"]);
    Ok(())
}

#[tokio::test]
async fn get_and_consumers_without_acks_keep_the_order_too() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(by_key()).await?;
    fill_keyed(&client, &queue, &["a1", "a2", "a3", "b1"]).await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.get(&queue).await?.label()?, "b1");
    let mut inbox = client
        .consume_with(&queue, table! {}, |options| options.no_ack = true)
        .await?;
    inbox.expect_silence().await?;
    client.ack(held.delivery_tag).await?;
    assert_eq!(inbox.exactly(2).await?, ["a2", "a3"]);
    Ok(())
}

#[tokio::test]
async fn a_number_is_a_key_too() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(by_key()).await?;
    let message = |key: i32| Message::to(&queue, key).headers(table! { "key" => key });
    client.publish_all([1, 1, 2].map(message)).await?;
    assert_eq!(client.consume(&queue).await?.exactly(2).await?, ["1", "2"]);
    Ok(())
}

#[tokio::test]
async fn a_requeue_of_any_kind_keeps_its_place_in_its_key() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for kind in ["classic", "quorum"] {
        let arguments = table! { "x-queue-type" => kind, "x-delivery-limit" => -1; by_key() };
        let queue = client.queue(arguments).await?;
        fill_keyed(&client, &queue, &["a1", "a2"]).await?;
        for way in EVERY_WAY {
            assert_eq!(client.give_back(&queue, way).await?.label()?, "a1");
        }
        let mut inbox = client.consume(&queue).await?;
        assert_eq!(work_off(&client, &mut inbox, 2).await?, ["a1", "a2"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_delayed_retry_keeps_its_place_and_holds_back_only_its_key() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let stuck = client
        .queue(table! { "x-delayed-retry-min" => HOUR; by_key() })
        .await?;
    fill_keyed(&client, &stuck, &["a1", "a2", "b1", "b2"]).await?;
    client.give_back(&stuck, Way::Reject).await?;
    let mut inbox = client.consume(&stuck).await?;
    assert_eq!(work_off(&client, &mut inbox, 2).await?, ["b1", "b2"]);
    inbox.expect_silence().await?;
    broker.await_counts(&stuck, counts(1, 1, 0)).await?;
    client.purge(&stuck).await?;
    fill_keyed(&client, &stuck, &["a3"]).await?;
    assert_eq!(inbox.exactly(1).await?, ["a3"]);

    let brief = client
        .queue(table! { "x-delayed-retry-min" => 200; by_key() })
        .await?;
    fill_keyed(&client, &brief, &["a1", "a2"]).await?;
    let began = Instant::now();
    client.give_back(&brief, Way::Reject).await?;
    let mut inbox = client.consume(&brief).await?;
    assert_eq!(work_off(&client, &mut inbox, 2).await?, ["a1", "a2"]);
    assert_waited(began, 200);
    Ok(())
}

#[tokio::test]
async fn within_a_key_order_beats_priority() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-max-priority" => 5; by_key() })
        .await?;
    let ranked = [("a1", 0), ("a2", 5), ("a3", 2), ("a4", 5)];
    client
        .publish_all(ranked.map(|(label, priority)| keyed(&queue, label).priority(priority)))
        .await?;
    let mut inbox = client.consume(&queue).await?;
    let order = work_off(&client, &mut inbox, 4).await?;
    assert_eq!(order, ["a1", "a2", "a3", "a4"]);
    Ok(())
}

#[tokio::test]
async fn between_keys_priority_still_counts() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for ranking in [
        table! { "x-max-priority" => 5 },
        table! { "x-queue-type" => "quorum" },
    ] {
        let queue = client
            .queue(table! { "x-group-header" => "key"; ranking })
            .await?;
        let ranked = [("a1", 0), ("a2", 5), ("b1", 5)];
        client
            .publish_all(ranked.map(|(label, priority)| keyed(&queue, label).priority(priority)))
            .await?;
        assert_eq!(client.drain(&queue).await?, ["b1", "a1", "a2"]);
    }
    Ok(())
}

#[tokio::test]
async fn expiry_overflow_and_the_delivery_limit_let_a_key_move_on() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-delivery-limit" => 0, "x-max-length" => 2; by_key() };
    let queue = client.queue(arguments).await?;
    let mut inbox = client.consume(&queue).await?;
    fill_keyed(&client, &queue, &["a poison"]).await?;
    let poison = inbox.next().await?;
    fill_keyed(&client, &queue, &["a pushed out"]).await?;
    client
        .publish_all([
            keyed(&queue, "a brief").expiration(1000),
            keyed(&queue, "a last"),
        ])
        .await?;
    client.await_depth(&queue, 1).await?;
    client.requeue(poison.delivery_tag).await?;
    assert_eq!(inbox.exactly(1).await?, ["a last"]);
    Ok(())
}

#[tokio::test]
async fn a_key_with_a_backlog_on_disk_stalls_no_other() -> Result<()> {
    let (_broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let queue = client.queue(by_key()).await?;
    let mut inbox = client.consume(&queue).await?;
    let hot: Vec<_> = (0..3000).map(|n| format!("h{n}")).collect();
    client
        .publish_all(hot.iter().map(|label| keyed(&queue, label).padded(200)))
        .await?;
    let held = inbox.next().await?;
    fill_keyed(&client, &queue, &["a1", "a2"]).await?;
    assert_eq!(work_off(&client, &mut inbox, 2).await?, ["a1", "a2"]);
    client.ack(held.delivery_tag).await?;
    assert_eq!(work_off(&client, &mut inbox, 2999).await?, hot[1..]);
    Ok(())
}

#[tokio::test]
async fn consumers_that_fail_at_random_share_the_keys_and_keep_each_in_order() -> Result<()> {
    const KEYS: u32 = 20;
    const COUNT: u32 = 1000;
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(by_key()).await?;
    let done = Mutex::new(HashMap::<u32, Vec<u32>>::new());
    let work = async |seed| -> Result<()> {
        let (worker, mut rng) = (broker.client().await?, fastrand::Rng::with_seed(seed));
        worker.prefetch(3).await?;
        let mut inbox = worker.consume(&queue).await?;
        loop {
            let delivery = inbox.next().await?;
            if rng.u8(..5) == 0 {
                worker.requeue(delivery.delivery_tag).await?;
            } else {
                let number: u32 = delivery.label()?.parse()?;
                done.lock().entry(number % KEYS).or_default().push(number);
                worker.ack(delivery.delivery_tag).await?;
            }
        }
    };
    let message = |n| Message::to(&queue, n).headers(table! { "key" => format!("{}", n % KEYS) });
    client.publish_all((0..COUNT).map(message)).await?;
    let all_done = eventually("every message", async || {
        let count: usize = done.lock().values().map(Vec::len).sum();
        Ok((count >= COUNT as usize).then_some(()))
    });
    tokio::select! {
        outcome = all_done => outcome?,
        failed = futures_util::future::try_join_all((0..4).map(work)) => drop(failed?),
    }
    for (&key, order) in done.lock().iter() {
        assert_eq!(*order, Vec::from_iter((key..COUNT).step_by(KEYS as usize)));
    }
    Ok(())
}

#[tokio::test]
async fn a_single_active_consumer_gets_a_requeued_message_before_the_next() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for (arguments, wait) in [
        (serial(), 0),
        (table! { "x-delayed-retry-min" => 200; serial() }, 200),
        (table! { "x-queue-type" => "quorum"; serial() }, 0),
        (
            table! { "x-queue-type" => "quorum", "x-delivery-limit" => -1; serial() },
            0,
        ),
    ] {
        let queue = client.queue(arguments.clone()).await?;
        client.fill(&queue, ["a", "b", "c"]).await?;
        client.prefetch(1).await?;
        let mut inbox = client.consume(&queue).await?;
        let first = inbox.next().await?;
        let began = Instant::now();
        client.requeue(first.delivery_tag).await?;
        let order = work_off(&client, &mut inbox, 3).await?;
        assert_eq!(order, ["a", "b", "c"], "{arguments:?}");
        assert_waited(began, wait);
    }
    Ok(())
}

#[tokio::test]
async fn a_hand_over_keeps_the_order_of_what_the_last_consumer_held() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for arguments in [
        table! { "x-delayed-retry-min" => 100; serial() },
        table! { "x-queue-type" => "quorum"; serial() },
    ] {
        let queue = client.queue(arguments).await?;
        let leaver = broker.client().await?;
        leaver.prefetch(3).await?;
        let mut active = leaver.consume(&queue).await?;
        let mut standby = client.consume(&queue).await?;
        client.fill(&queue, 0..6).await?;
        active.take(3).await?;
        leaver.disconnect().await?;
        assert_eq!(standby.exactly(6).await?, numbers(0..6));
    }
    Ok(())
}

#[tokio::test]
async fn what_a_cancelled_consumer_gives_back_goes_ahead_of_the_backlog() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(serial()).await?;
    let leaver = broker.client().await?;
    leaver.prefetch(2).await?;
    let mut active = leaver.consume(&queue).await?;
    client.fill(&queue, ["a", "b", "c"]).await?;
    active.take(2).await?;
    leaver.cancel(&active).await?;
    leaver.requeue(2).await?;
    leaver.close_channel().await?;
    let mut next = client.consume(&queue).await?;
    assert_eq!(next.exactly(3).await?, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_serial_queue_goes_on_once_a_limit_drops_the_message_that_it_waited_for() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-delayed-retry-min" => HOUR, "x-max-length" => 1; serial() })
        .await?;
    let mut inbox = client.consume(&queue).await?;
    client.fill(&queue, ["waits"]).await?;
    client.requeue(inbox.take(1).await?[0].delivery_tag).await?;
    client.fill(&queue, ["next"]).await?;
    assert_eq!(labels(&inbox.take(1).await?)?, ["next"]);
    Ok(())
}
