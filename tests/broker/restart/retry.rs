//! Delivery counts, retries, the brake and parked messages across a restart.

use std::time::Instant;

use super::settle_and_restart;
use crate::counts::counts;
use crate::failures::*;
use crate::parking::{Cause, EVERY_CAUSE, at_least_once};
use crate::quorum::quorum;
use crate::retry::assert_times_out;
use crate::storms::FREE_TURNS;
use crate::support::*;

across_restarts! {
    delivery_counts_continue_and_the_stop_itself_does_not_count,
    a_retry_comes_once_and_never_early_and_its_wait_goes_on_growing,
    waiting_retries_keep_waiting_and_purged_ones_stay_gone,
    a_waiting_retry_expires,
    a_consumer_timeout_still_applies,
    deaths_before_the_restart_count_toward_the_limit,
    braked_messages_each_take_their_turn_once,
    parked_messages_stay_whatever_their_delivery_mode,
    a_delayed_exchange_keeps_what_it_parked,
    at_least_once_goes_on_trying,
    a_quorum_queue_keeps_transient_messages_and_its_type,
}

async fn delivery_counts_continue_and_the_stop_itself_does_not_count(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dead = client.queue(table! {}).await?;
    let mut queues = Vec::new();
    for (kind, is_held) in [("classic", true), ("classic", false), ("quorum", true)] {
        let arguments =
            table! { "x-queue-type" => kind, "x-delivery-limit" => 3; dead_letters_to(&dead) };
        let queue = client.queue(arguments).await?;
        client.fill(&queue, ["poison", "next"]).await?;
        for way in EVERY_WAY {
            client.give_back(&queue, way).await?;
        }
        if is_held {
            client.get(&queue).await?;
        }
        queues.push(queue);
    }

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    for queue in queues {
        let last = client.give_back(&queue, Way::Nack).await?;
        assert_eq!((last.redelivered, delivery_count(&last)), (true, Some(3)));
        let deaths = client.get(&dead).await?.deaths()?;
        assert_eq!(deaths, [format!("{queue} delivery_limit 1")]);
        assert_eq!(delivery_count(&client.get(&queue).await?), None);
    }
    Ok(())
}

async fn a_retry_comes_once_and_never_early_and_its_wait_goes_on_growing(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let arguments = table! {
        "x-delayed-retry-min" => 1,
        "x-delayed-retry-multiplier" => 1000,
        "x-delayed-retry-max" => 1200,
    };
    let queue = client.queue(arguments).await?;
    client.fill(&queue, ["m"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    let began = Instant::now();
    client.give_back(&queue, Way::Reject).await?;

    let (_broker, client) = settle_and_restart(broker, &client).await?;
    let mut inbox = client.consume(&queue).await?;
    let retry = inbox.next().await?;
    assert_waited(began, 1000);
    assert_eq!((retry.redelivered, delivery_count(&retry)), (true, Some(2)));
    let began = Instant::now();
    client.requeue(retry.delivery_tag).await?;
    assert_eq!(delivery_count(&inbox.next().await?), Some(3));
    assert_waited(began, 1200);
    inbox.expect_silence().await
}

async fn waiting_retries_keep_waiting_and_purged_ones_stay_gone(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let arguments = table! { "x-delayed-retry-min" => HOUR, "x-delayed-retry-type" => "failed" };
    let queue = client.queue(arguments).await?;
    client.fill(&queue, ["purged"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    client.purge(&queue).await?;
    client.fill(&queue, ["a", "b", "nacked", "held"]).await?;
    for way in [Way::Reject, Way::LostChannel, Way::Nack] {
        client.give_back(&queue, way).await?;
    }
    let mut inbox = client.consume(&queue).await?;
    inbox.take(2).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    broker.await_counts(&queue, counts(2, 2, 0)).await?;
    assert_eq!(client.drain(&queue).await?, ["nacked", "held"]);
    Ok(())
}

async fn a_waiting_retry_expires(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dead = client.queue(table! {}).await?;
    let arguments = table! { "x-delayed-retry-min" => HOUR; dead_letters_to(&dead) };
    let queue = client.queue(arguments).await?;
    let mut inbox = client.consume(&queue).await?;
    let began = Instant::now();
    client
        .publish(Message::to(&queue, "m").expiration(1200))
        .await?;
    client.requeue(inbox.next().await?.delivery_tag).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    assert_eq!(client.drain_at(&dead, 1).await?, ["m"]);
    assert_waited(began, 1200);
    broker.await_counts(&queue, counts(0, 0, 0)).await
}

async fn a_consumer_timeout_still_applies(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! { "x-consumer-timeout" => 200 }).await?;
    let (_broker, client) = settle_and_restart(broker, &client).await?;
    assert_times_out(&client, &queue, 200).await
}

async fn deaths_before_the_restart_count_toward_the_limit(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let limit = table! { "x-dead-letter-limit" => 3 };
    let queue = client.looping_queue(limit).await?;
    client.fill(&queue, ["m"]).await?;
    client.reject_many(&queue, 2).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    client.reject_many(&queue, 2).await?;
    broker.await_counts(&queue, counts(0, 0, 1)).await
}

async fn braked_messages_each_take_their_turn_once(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.looping_queue(table! { "x-storm-rate" => 5 }).await?;
    client.fill(&queue, 0..8).await?;
    client.reject_many(&queue, 8 * FREE_TURNS).await?;
    let began = Instant::now();
    client.reject_many(&queue, 8).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    broker.await_counts(&queue, counts(8, 0, 0)).await?;
    assert_waited(began, 1000);
    let letters = client.take_ready(&queue).await?;
    assert_eq!(labels(&letters)?, numbers(0..8));
    for letter in letters {
        assert_eq!(letter.deaths()?, [format!("{queue} rejected 11")]);
    }
    Ok(())
}

async fn parked_messages_stay_whatever_their_delivery_mode(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let mut queues = Vec::new();
    for cause in EVERY_CAUSE {
        let queue = cause.queue(&client, table! {}).await?;
        cause.fail(&client, &queue).await?;
        broker.await_counts(&queue, counts(0, 0, 1)).await?;
        client.purge(&queue).await?;
        queues.push((cause, queue));
    }
    let deleted = Cause::NoRoute.queue(&client, table! {}).await?;
    Cause::NoRoute.fail(&client, &deleted).await?;
    client.delete_queue(&deleted).await?;
    client.declare(&deleted, DURABLE, table! {}).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    assert_eq!(broker.counts(&deleted).await?, counts(0, 0, 0));
    for (cause, queue) in queues {
        assert_eq!(broker.counts(&queue).await?, counts(0, 0, 1), "{cause:?}");
        cause.fail(&client, &queue).await?;
        broker.await_counts(&queue, counts(0, 0, 2)).await?;
    }
    Ok(())
}

async fn a_delayed_exchange_keeps_what_it_parked(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let message = |delay| Message::via(&exchange, "", "m").delay(delay).transient();
    client.publish_all([10, 10, HOUR].map(message)).await?;
    broker.await_exchange_counts(&exchange, 1, 2).await?;
    let late = client.bound_queue(&exchange, "").await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    broker.await_exchange_counts(&exchange, 1, 2).await?;
    assert_eq!(client.depth(&late).await?, 0);
    Ok(())
}

async fn at_least_once_goes_on_trying(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let dlx = client.exchange("fanout", table! {}).await?;
    let queue = client.queue(at_least_once("quorum", &dlx)).await?;
    client.fill(&queue, ["a", "b"]).await?;
    client.reject_many(&queue, 2).await?;

    let (broker, client) = settle_and_restart(broker, &client).await?;
    broker.await_counts(&queue, counts(0, 2, 0)).await?;
    assert_eq!(client.offer([Message::to(&queue, "more")]).await?, [false]);
    let dead = client.bound_queue(&dlx, "").await?;
    for letter in client.consume(&dead).await?.take(2).await? {
        assert_eq!(letter.deaths()?, [format!("{queue} rejected 1")]);
    }
    broker.await_counts(&queue, counts(0, 0, 0)).await
}

async fn a_quorum_queue_keeps_transient_messages_and_its_type(
    stop: Stop,
    sizes: Sizes,
) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(quorum()).await?;
    let message = |n| Message::to(&queue, n).padded(1000).transient();
    client.publish_all((0..200).map(message)).await?;

    let (_broker, client) = broker.restart().await?;
    let kept = client.take_ready(&queue).await?;
    assert_eq!(labels(&kept)?, numbers(0..200));
    assert_eq!(*kept[0].properties.delivery_mode(), Some(1));
    let as_classic = client.declare(&queue, DURABLE, table! {}).await;
    assert_eq!(error_code(as_classic)?, 406);
    Ok(())
}
