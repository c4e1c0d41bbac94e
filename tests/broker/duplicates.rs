//! Deduplication: by a window on a queue, until the first is settled, and on an exchange.

use std::fmt::Display;
use std::time::Instant;

use lapin::types::FieldTable;

use crate::failures::*;
use crate::support::*;

impl Message {
    pub fn deduplicated_by(self, key: impl Display) -> Self {
        self.headers(table! { "x-deduplication-header" => key.to_string() })
    }

    pub fn id(self, id: impl Display) -> Self {
        self.with(|properties| properties.with_message_id(id.to_string().into()))
    }
}

pub fn window(millis: i32) -> FieldTable {
    table! { "x-deduplication-window" => millis }
}

pub fn until_settled() -> FieldTable {
    table! { "x-message-deduplication" => true }
}

/// A deduplicating exchange, and a queue behind it.
pub async fn filtered_route(client: &Client, arguments: FieldTable) -> Result<(String, String)> {
    let exchange = client
        .exchange("x-message-deduplication", arguments)
        .await?;
    let queue = client.bound_queue(&exchange, "any key").await?;
    Ok((exchange, queue))
}

/// Publishes `repeat` again and again until the empty queue takes it.
pub async fn repeat_until_taken(client: &Client, queue: &str, repeat: Message) -> Result<()> {
    eventually("the key to be forgotten", async || {
        client.publish(repeat.clone()).await?;
        client.try_get(queue).await
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_repeat_within_the_window_is_confirmed_and_dropped_even_once_consumed() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(window(HOUR)).await?;
    let message = |label, key| Message::to(&queue, label).deduplicated_by(key);
    client
        .publish_all([message("a", 1), message("repeat", 1), message("b", 2)])
        .await?;
    assert_eq!(client.drain(&queue).await?, ["a", "b"]);
    assert!(client.routes(message("repeat", 2)).await?);
    client.publish(message("c", 3)).await?;
    assert_eq!(client.drain(&queue).await?, ["c"]);
    Ok(())
}

#[tokio::test]
async fn the_header_is_the_key_or_else_the_message_id() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(window(HOUR)).await?;
    let message = |label| Message::to(&queue, label);
    let numbered =
        |label, key: i32| message(label).headers(table! { "x-deduplication-header" => key });
    client
        .publish_all([
            message("id").id("x"),
            message("same id").id("x"),
            message("header").id("x").deduplicated_by("y"),
            message("same header").id("z").deduplicated_by("y"),
            numbered("seven", 7),
            numbered("same number", 7),
            numbered("eight", 8),
            message("no key"),
            message("no key"),
        ])
        .await?;
    let kept = client.drain(&queue).await?;
    assert_eq!(kept, ["id", "header", "seven", "eight", "no key", "no key"]);
    Ok(())
}

#[tokio::test]
async fn repeats_do_not_extend_the_window() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(window(700)).await?;
    let message = Message::to(&queue, "m").id(1);
    let began = Instant::now();
    client.publish(message.clone()).await?;
    client.get(&queue).await?;
    repeat_until_taken(&client, &queue, message).await?;
    assert_waited(began, 700);
    Ok(())
}

#[tokio::test]
async fn each_queue_has_keys_of_its_own_which_go_when_it_is_deleted() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let plain = client.bound_queue(&exchange, "").await?;
    let (seen, unseen) = (unique_name(), unique_name());
    for queue in [&seen, &unseen] {
        client.declare(queue, DURABLE, window(HOUR)).await?;
        client.bind(queue, &exchange, "").await?;
    }
    client.publish(Message::to(&seen, "first").id(1)).await?;
    let to_all = |label| Message::via(&exchange, "", label).id(1);
    client.publish_all(["a", "b"].map(to_all)).await?;
    assert_eq!(client.drain(&seen).await?, ["first"]);
    assert_eq!(client.drain(&unseen).await?, ["a"]);
    assert_eq!(client.drain(&plain).await?, ["a", "b"]);

    client.delete_queue(&seen).await?;
    client.declare(&seen, DURABLE, window(HOUR)).await?;
    client.publish(Message::to(&seen, "anew").id(1)).await?;
    assert_eq!(client.drain(&seen).await?, ["anew"]);
    Ok(())
}

#[tokio::test]
async fn a_nacked_or_rolled_back_publish_can_be_sent_again() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for kind in [window(HOUR), until_settled()] {
        let arguments = table! { "x-max-length" => 1, "x-overflow" => "reject-publish"; kind };
        let queue = client.queue(arguments).await?;
        let message = Message::to(&queue, "m").deduplicated_by(1);
        let tx = client.transactional_channel().await?;
        tx.send(message.clone()).await?;
        tx.tx_rollback().await?;
        client.fill(&queue, ["filler"]).await?;
        assert_eq!(client.offer([message.clone()]).await?, [false]);
        assert_eq!(client.drain(&queue).await?, ["filler"]);
        client.publish(message).await?;
        assert_eq!(client.drain(&queue).await?, ["m"]);
    }
    Ok(())
}

#[tokio::test]
async fn of_publishers_that_race_with_the_same_keys_one_wins_each() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(window(HOUR)).await?;
    let other = broker.client().await?;
    let messages = || (0..1000).map(|n| Message::to(&queue, n).id(n));
    tokio::try_join!(
        client.publish_all(messages()),
        other.publish_all(messages())
    )?;
    assert_eq!(client.drain(&queue).await?, numbers(0..1000));
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_is_not_checked_against_the_window() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.looping_queue(window(HOUR)).await?;
    client.publish(Message::to(&queue, "m").id(1)).await?;
    client.reject_many(&queue, 2).await?;
    assert_eq!(client.drain_at(&queue, 1).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_delayed_repeat_is_dropped_when_due_and_not_parked() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.queue(window(HOUR)).await?;
    client.bind(&queue, &exchange, "").await?;
    let message = |label| Message::via(&exchange, "", label).id(1).delay(20);
    client.publish_all(["a", "b"].map(message)).await?;
    broker.await_exchange_counts(&exchange, 0, 0).await?;
    assert_eq!(client.drain(&queue).await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_is_no_repeat_of_itself_and_takes_its_key_again() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.looping_queue(until_settled()).await?;
    let message = Message::to(&queue, "m").deduplicated_by(1);
    client.publish(message.clone()).await?;
    client.reject_many(&queue, 2).await?;
    client.await_depth(&queue, 1).await?;
    assert_eq!(client.offer([message]).await?, [false]);
    Ok(())
}

#[tokio::test]
async fn a_repeat_is_nacked_until_the_first_is_settled() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(until_settled()).await?;
    let message = |key| Message::to(&queue, key).deduplicated_by(key);
    let acked = client.offer(["a", "a", "b"].map(message)).await?;
    assert_eq!(acked, [true, false, true]);

    client.give_back(&queue, Way::Reject).await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.offer([message("a")]).await?, [false]);
    client.ack(held.delivery_tag).await?;
    client.depth(&queue).await?;
    assert_eq!(client.offer(["a", "b"].map(message)).await?, [true, false]);
    assert_eq!(client.drain(&queue).await?, ["b", "a"]);
    Ok(())
}

#[tokio::test]
async fn every_way_out_of_the_queue_frees_the_key() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-max-length" => 1, "x-delivery-limit" => 0; until_settled() };
    let queue = client.queue(arguments).await?;
    let message = Message::to(&queue, "m").deduplicated_by(1);
    let publish_again = async |after: &str| {
        let published = client.publish(message.clone()).await;
        published.with_context(|| format!("after {after}"))
    };
    client.publish(message.clone().expiration(20)).await?;
    client.await_depth(&queue, 0).await?;
    publish_again("expiry").await?;
    client.reject_many(&queue, 1).await?;
    publish_again("a reject").await?;
    client.give_back(&queue, Way::Nack).await?;
    publish_again("the delivery limit").await?;
    client.purge(&queue).await?;
    publish_again("a purge").await?;
    let no_ack = BasicGetOptions { no_ack: true };
    client.basic_get(queue.as_str().into(), no_ack).await?;
    publish_again("a get without ack").await?;
    client.fill(&queue, ["pushes it out"]).await?;
    publish_again("overflow").await?;
    assert_eq!(client.drain(&queue).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_key_stays_taken_while_its_message_waits_for_a_retry() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-delayed-retry-min" => HOUR; until_settled() };
    let queue = client.queue(arguments).await?;
    let message = Message::to(&queue, "m").deduplicated_by(1);
    client.publish(message.clone()).await?;
    client.give_back(&queue, Way::Reject).await?;
    assert_eq!(client.offer([message.clone()]).await?, [false]);
    client.purge(&queue).await?;
    client.publish(message).await
}

#[tokio::test]
async fn only_the_window_takes_the_message_id_for_a_key() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, behind) = filtered_route(&client, table! { "x-cache-size" => 10 }).await?;
    let strict = client.queue(until_settled()).await?;
    client.bind(&strict, &exchange, "").await?;
    client
        .publish_all(["a", "b"].map(|label| Message::via(&exchange, "", label).id(1)))
        .await?;
    for queue in [behind, strict] {
        assert_eq!(client.drain(&queue).await?, ["a", "b"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_exchange_fans_out_and_drops_repeats_among_its_last_keys() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, first) = filtered_route(&client, table! { "x-cache-size" => 2 }).await?;
    let second = client.bound_queue(&exchange, "other").await?;
    let message = |key| Message::via(&exchange, "", key).deduplicated_by(key);
    client
        .publish_all(["a", "b", "a", "b", "c", "c", "b", "a"].map(message))
        .await?;
    for queue in [first, second] {
        assert_eq!(client.drain(&queue).await?, ["a", "b", "c", "a"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_exchange_forgets_a_key_after_its_own_ttl_or_the_messages() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for (argument, header) in [(400, table! {}), (HOUR, table! { "x-cache-ttl" => 400 })] {
        let arguments = table! { "x-cache-size" => 10, "x-cache-ttl" => argument };
        let (exchange, queue) = filtered_route(&client, arguments).await?;
        let headers = table! { "x-deduplication-header" => "k"; header };
        let message = Message::via(&exchange, "", "m").headers(headers);
        let began = Instant::now();
        client.publish(message.clone()).await?;
        client.get(&queue).await?;
        repeat_until_taken(&client, &queue, message).await?;
        assert_waited(began, 400);
    }
    Ok(())
}

#[tokio::test]
async fn the_exchange_needs_a_positive_cache_size() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for arguments in [table! {}, table! { "x-cache-size" => 0 }] {
        let outcome = filtered_route(&client.new_channel().await?, arguments).await;
        assert_eq!(error_code(outcome)?, 406);
    }
    Ok(())
}

#[tokio::test]
async fn the_exchange_also_checks_what_another_exchange_passes_on() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, filtered) = filtered_route(&client, table! { "x-cache-size" => 10 }).await?;
    let entry = client.exchange("fanout", table! {}).await?;
    client.bind_exchange(&exchange, &entry, "").await?;
    let unfiltered = client.bound_queue(&entry, "").await?;
    let message = |label| Message::via(&entry, "", label).deduplicated_by(1);
    client.publish_all(["a", "b"].map(message)).await?;
    assert_eq!(client.drain(&filtered).await?, ["a"]);
    assert_eq!(client.drain(&unfiltered).await?, ["a", "b"]);
    Ok(())
}
