//! A restart with the wall clock jumped forward or back. Needs libfaketime.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::push_through_checkpoints;
use crate::counts::counts;
use crate::duplicates::window;
use crate::failures::*;
use crate::parking::Cause;
use crate::support::*;

const DAY_SECONDS: i64 = 86_400;

/// Restarts with the clock this many days from the true time.
async fn jump(broker: TestBroker, client: &Client, days: i64) -> Result<(TestBroker, Client)> {
    push_through_checkpoints(client).await?;
    let mut stopped = broker.stop().await?;
    stopped.environment = vec![
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketime.so.1".into()),
        ("FAKETIME", format!("{:+}", days * DAY_SECONDS)),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    let (broker, client) = stopped.start().await?;

    // A library that is missing only draws a warning, so see that the clock has moved.
    let probe = client.looping_queue(table! {}).await?;
    client.fill(&probe, ["probe"]).await?;
    client.reject_next(&probe).await?;
    let died = crate::dead_letters::time_of_death(&client.get(&probe).await?);
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64;
    let offset = died.context("no time of death")? as i64 - now;
    assert!((offset - days * DAY_SECONDS).abs() < 120, "{offset} s off");
    Ok((broker, client))
}

#[tokio::test]
async fn after_a_jump_forward_all_that_came_due_arrives_once_and_in_order() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let due = client.bound_queue(&exchange, "").await?;
    let delayed = |n, delay: i32| Message::via(&exchange, "", n).padded(200).delay(delay);
    client.publish(delayed(9999, 72 * HOUR)).await?;
    let minutes = |n| delayed(n, HOUR + n * 60_000);
    client.publish_all((0..1000).map(minutes)).await?;
    let expired = client.queue(table! {}).await?;
    let arguments = table! { "x-message-ttl" => HOUR; dead_letters_to(&expired) };
    client
        .fill(&client.queue(arguments).await?, 0..1000)
        .await?;
    let retrying = table! { "x-delayed-retry-min" => HOUR; window(HOUR) };
    let retrying = client.queue(retrying).await?;
    let message = Message::to(&retrying, "m").id(1);
    client.publish(message.clone()).await?;
    client.give_back(&retrying, Way::Reject).await?;

    let (broker, client) = jump(broker, &client, 2).await?;
    assert_eq!(client.drain_at(&due, 1000).await?, numbers(0..1000));
    broker.await_exchange_counts(&exchange, 1, 0).await?;
    assert_eq!(client.drain_at(&expired, 1000).await?, numbers(0..1000));
    client.publish(message).await?;
    assert_eq!(client.drain_at(&retrying, 2).await?, ["m", "m"]);
    Ok(())
}

#[tokio::test]
async fn after_a_jump_back_nothing_is_lost_and_new_waits_end_on_time() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let due = client.bound_queue(&exchange, "").await?;
    let delayed = |label, delay| Message::via(&exchange, "", label).delay(delay);
    client
        .publish_all([delayed("came", 10), delayed("waits", HOUR)])
        .await?;
    assert_eq!(client.drain_at(&due, 1).await?, ["came"]);
    let queue = client
        .queue(table! { "x-delayed-retry-min" => 200; window(HOUR) })
        .await?;
    let message = Message::to(&queue, "m").id(1);
    client.publish(message.clone()).await?;

    let (broker, client) = jump(broker, &client, -2).await?;
    let began = Instant::now();
    client.publish(delayed("new", 200)).await?;
    assert_eq!(client.drain_at(&due, 1).await?, ["new"]);
    assert_waited(began, 200);
    client.publish(message).await?;
    client.give_back(&queue, Way::Reject).await?;
    client
        .publish(Message::to(&queue, "brief").expiration(50))
        .await?;
    broker.await_counts(&queue, counts(1, 0, 0)).await?;
    assert_eq!(client.drain(&queue).await?, ["m"]);

    let (_broker, client) = jump(broker, &client, 1).await?;
    assert_eq!(client.consume(&due).await?.exactly(1).await?, ["waits"]);
    Ok(())
}

#[tokio::test]
async fn parked_messages_go_after_seven_days_unless_past_a_dead_letter_limit() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let mut queues = Vec::new();
    for cause in [Cause::NoRoute, Cause::DeadLetterLimit] {
        let queue = cause.queue(&client, table! {}).await?;
        cause.fail(&client, &queue).await?;
        broker.await_counts(&queue, counts(0, 0, 1)).await?;
        queues.push(queue);
    }

    let (broker, client) = jump(broker, &client, 6).await?;
    Cause::NoRoute.fail(&client, &queues[0]).await?;
    broker.await_counts(&queues[0], counts(0, 0, 2)).await?;
    let (broker, _client) = jump(broker, &client, 8).await?;
    broker.await_counts(&queues[0], counts(0, 0, 1)).await?;
    assert_eq!(broker.counts(&queues[1]).await?, counts(0, 0, 1));
    Ok(())
}
