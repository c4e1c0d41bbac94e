//! Dead-letter exchanges and the `x-death` history.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::*;

#[tokio::test]
async fn a_dead_letter_records_exactly_how_it_died() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("fanout", table! {}).await?;
    let dead = client.bound_queue(&dlx, "").await?;
    let exchange = client.exchange("direct", table! {}).await?;
    let queue = client
        .queue(table! { "x-dead-letter-exchange" => dlx })
        .await?;
    client.bind(&queue, &exchange, "key").await?;
    let own = table! { "own" => 1 };
    client
        .publish(
            Message::via(&exchange, "key", "m")
                .headers(own.clone())
                .expiration(600_000),
        )
        .await?;
    client.reject_next(&queue).await?;

    let letter = client.get(&dead).await?;
    assert_eq!(
        (letter.exchange.as_str(), letter.routing_key.as_str()),
        (dlx.as_str(), "key")
    );
    assert!(!letter.redelivered);
    assert_eq!(*letter.properties.expiration(), None);
    let time = time_of_death(&letter).context("no time of death")?;
    assert!(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)?
            .as_secs()
            .abs_diff(time)
            < 120
    );
    let death = table! {
        "count" => 1_i64,
        "exchange" => exchange,
        "original-expiration" => "600000",
        "queue" => queue,
        "reason" => "rejected",
        "routing-keys" => ["key"],
        "time" => AMQPValue::Timestamp(time),
    };
    let expected = table! {
        "x-death" => [death],
        "x-first-death-exchange" => exchange,
        "x-first-death-queue" => queue,
        "x-first-death-reason" => "rejected",
        "x-last-death-exchange" => exchange,
        "x-last-death-queue" => queue,
        "x-last-death-reason" => "rejected";
        own
    };
    assert_eq!(*letter.properties.headers(), Some(expected));
    Ok(())
}

pub fn time_of_death(letter: &impl Received) -> Option<u64> {
    let newest = letter.header("x-death")?.as_array()?.as_slice().first()?;
    newest.as_field_table()?.inner().get("time")?.as_timestamp()
}

#[tokio::test]
async fn a_cycle_with_a_rejection_is_never_cut() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let work = unique_name();
    let wait = client
        .queue(table! { "x-message-ttl" => 1; dead_letters_to(&work) })
        .await?;
    client
        .declare(&work, DURABLE, dead_letters_to(&wait))
        .await?;
    client.fill(&work, ["m"]).await?;
    let mut inbox = client.consume(&work).await?;
    for _ in 0..40 {
        client.reject(inbox.next().await?.delivery_tag).await?;
    }
    assert_eq!(
        inbox.next().await?.deaths()?,
        [format!("{wait} expired 40"), format!("{work} rejected 40")]
    );
    Ok(())
}

#[tokio::test]
async fn a_cycle_without_a_rejection_is_cut() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("fanout", table! {}).await?;
    let witness = client.bound_queue(&dlx, "").await?;
    let queue = client
        .queue(table! { "x-message-ttl" => 10, "x-dead-letter-exchange" => dlx })
        .await?;
    client.bind(&queue, &dlx, "").await?;
    client.fill(&queue, ["m"]).await?;
    assert_eq!(client.consume(&witness).await?.exactly(1).await?, ["m"]);
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_history_that_a_client_sends_is_not_counted_on() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    let mut headers = table! {};
    for _ in 0..2 {
        client
            .publish(Message::to(&queue, "m").headers(headers))
            .await?;
        client.reject_next(&queue).await?;
        let letter = client.get(&dead).await?;
        assert_eq!(letter.deaths()?, [format!("{queue} rejected 1")]);
        headers = letter.properties.headers().clone().unwrap_or_default();
    }
    Ok(())
}

#[tokio::test]
async fn an_unroutable_dead_letter_does_not_hold_up_the_others() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("direct", table! {}).await?;
    let dead = client.bound_queue(&dlx, "routable").await?;
    let entry = client.exchange("fanout", table! {}).await?;
    let queue = client
        .queue(table! { "x-message-ttl" => 10, "x-dead-letter-exchange" => dlx })
        .await?;
    client.bind(&queue, &entry, "").await?;
    client
        .publish_all(["unroutable", "routable"].map(|key| Message::via(&entry, key, key)))
        .await?;
    assert_eq!(client.drain_at(&dead, 1).await?, ["routable"]);
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn overflow_cascades_through_a_chain_of_queues() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let last = client.queue(table! {}).await?;
    let middle = client
        .queue(table! { "x-max-length" => 1; dead_letters_to(&last) })
        .await?;
    let first = client
        .queue(table! { "x-max-length" => 1; dead_letters_to(&middle) })
        .await?;
    client.fill(&first, 0..5).await?;
    assert_eq!(client.drain_at(&last, 3).await?, ["0", "1", "2"]);
    assert_eq!(client.drain(&middle).await?, ["3"]);
    assert_eq!(client.drain(&first).await?, ["4"]);
    Ok(())
}

#[tokio::test]
async fn queues_that_dead_letter_into_each_other_do_not_deadlock() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let left = unique_name();
    let right = client.queue(dead_letters_to(&left)).await?;
    client
        .declare(&left, DURABLE, dead_letters_to(&right))
        .await?;
    client.fill(&left, 0..300).await?;
    client.fill(&right, 300..600).await?;
    let reject_all = async |queue: &str| {
        let rejecter = broker.client().await?;
        let mut inbox = rejecter.consume(queue).await?;
        for _ in 0..300 {
            rejecter.reject(inbox.next().await?.delivery_tag).await?;
        }
        rejecter.close_channel().await
    };
    tokio::try_join!(reject_all(&left), reject_all(&right))?;
    assert_eq!(client.drain_at(&left, 300).await?, numbers(300..600));
    assert_eq!(client.drain_at(&right, 300).await?, numbers(0..300));
    Ok(())
}
