//! Delivery limits, delayed retry and consumer timeouts.

use std::time::{Duration, Instant};

use lapin::types::FieldTable;

use crate::counts::counts;
use crate::failures::*;
use crate::support::*;

#[tokio::test]
async fn a_reject_a_nack_and_a_lost_channel_each_count_toward_the_limit() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    for way in EVERY_WAY {
        let arguments = table! { "x-delivery-limit" => 2; dead_letters_to(&dead) };
        let queue = client.queue(arguments).await?;
        client.fill(&queue, ["poison", "next"]).await?;
        for count in [None, Some(1), Some(2)] {
            let delivery = client.give_back(&queue, way).await?;
            assert_eq!(delivery.label()?, "poison", "{way:?}");
            assert_eq!(delivery_count(&delivery), count, "{way:?}");
        }
        let deaths = client.get(&dead).await?.deaths()?;
        assert_eq!(deaths, [format!("{queue} delivery_limit 1")]);
        assert_eq!(client.drain(&queue).await?, ["next"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_classic_queue_has_no_limit_by_default_or_with_minus_one() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for arguments in [table! {}, table! { "x-delivery-limit" => -1 }] {
        let queue = client.queue(arguments).await?;
        client.fill(&queue, ["m"]).await?;
        for _ in 0..25 {
            client.give_back(&queue, Way::Nack).await?;
        }
        assert_eq!(client.drain(&queue).await?, ["m"]);
    }
    Ok(())
}

/// Requeues one message again and again, and checks that it stays away for each of `waits`.
async fn assert_retry_waits(arguments: FieldTable, waits: &[u64]) -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(arguments).await?;
    client.fill(&queue, ["m"]).await?;
    let mut inbox = client.consume(&queue).await?;
    let mut delivery = inbox.next().await?;
    assert_eq!(delivery_count(&delivery), None);
    for (count, &wait) in (1..).zip(waits) {
        let began = Instant::now();
        client.requeue(delivery.delivery_tag).await?;
        delivery = inbox.next().await?;
        assert_waited(began, wait);
        assert!(delivery.redelivered);
        assert_eq!(delivery_count(&delivery), Some(count));
    }
    Ok(())
}

#[tokio::test]
async fn the_nth_requeue_waits_n_times_the_minimum() -> Result<()> {
    assert_retry_waits(table! { "x-delayed-retry-min" => 150 }, &[150, 300, 450]).await
}

#[tokio::test]
async fn a_multiplier_makes_the_wait_grow_by_its_powers() -> Result<()> {
    for (multiplier, waits) in [(4.field(), [40, 160, 640]), (2.5.field(), [40, 100, 250])] {
        let arguments =
            table! { "x-delayed-retry-min" => 40, "x-delayed-retry-multiplier" => multiplier };
        assert_retry_waits(arguments, &waits).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_multiplier_of_one_gives_a_fixed_interval() -> Result<()> {
    let arguments = table! { "x-delayed-retry-min" => 10, "x-delayed-retry-multiplier" => 1 };
    // Waits that grew would add up to nearly two minutes.
    within_deadline("the retries", assert_retry_waits(arguments, &[10; 150])).await?
}

#[tokio::test]
async fn the_maximum_caps_the_wait() -> Result<()> {
    let arguments = table! {
        "x-delayed-retry-min" => 10,
        "x-delayed-retry-multiplier" => HOUR,
        "x-delayed-retry-max" => 150,
    };
    assert_retry_waits(arguments, &[10, 150, 150, 150, 150, 150]).await
}

#[tokio::test]
async fn the_retry_type_chooses_which_requeues_wait() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let of_type = |kind: &str| table! { "x-delayed-retry-type" => kind };
    for (arguments, waiting) in [
        (table! {}, &EVERY_WAY[..]),
        (of_type("all"), &EVERY_WAY),
        (of_type("failed"), &[Way::Reject, Way::LostChannel]),
        (of_type("returned"), &[Way::Nack]),
        (of_type("disabled"), &[]),
    ] {
        for way in EVERY_WAY {
            let arguments = table! { "x-delayed-retry-min" => HOUR; arguments.clone() };
            let queue = client.queue(arguments.clone()).await?;
            client.fill(&queue, ["m"]).await?;
            client.give_back(&queue, way).await?;
            let delayed = waiting.contains(&way).into();
            let counted = broker.await_counts(&queue, counts(1 - delayed, delayed, 0));
            counted
                .await
                .with_context(|| format!("{way:?} with {arguments:?}"))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn others_pass_a_message_that_waits_for_its_retry() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-delayed-retry-min" => HOUR })
        .await?;
    client.fill(&queue, ["failing", "b", "c"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    assert_eq!(client.drain(&queue).await?, ["b", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_retry_that_is_due_returns_ahead_of_the_backlog_of_its_priority() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-delayed-retry-min" => 50, "x-max-priority" => 1 };
    let queue = client.queue(arguments).await?;
    client.fill(&queue, ["failing", "b"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    client
        .publish(Message::to(&queue, "urgent").priority(1))
        .await?;
    let order = client.drain_at(&queue, 3).await?;
    assert_eq!(order, ["urgent", "failing", "b"]);
    Ok(())
}

#[tokio::test]
async fn delayed_retries_count_toward_the_limit() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let arguments =
        table! { "x-delayed-retry-min" => 20, "x-delivery-limit" => 2; dead_letters_to(&dead) };
    let queue = client.queue(arguments).await?;
    client.fill(&queue, ["m"]).await?;
    for way in EVERY_WAY {
        client.give_back(&queue, way).await?;
    }
    let deaths = client.get(&dead).await?.deaths()?;
    assert_eq!(deaths, [format!("{queue} delivery_limit 1")]);
    Ok(())
}

#[tokio::test]
async fn a_waiting_retry_is_not_ready_but_blocks_if_empty_until_a_purge() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-delayed-retry-min" => HOUR })
        .await?;
    client.fill(&queue, ["m"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    broker.await_counts(&queue, counts(0, 1, 0)).await?;
    assert_eq!(client.depth(&queue).await?, 0);

    let delete_if_empty = async || {
        let options = QueueDeleteOptions {
            if_empty: true,
            ..Default::default()
        };
        let channel = client.new_channel().await?;
        anyhow::Ok(channel.queue_delete(queue.as_str().into(), options).await?)
    };
    assert_eq!(error_code(delete_if_empty().await)?, 406);
    client.purge(&queue).await?;
    broker.await_counts(&queue, counts(0, 0, 0)).await?;
    assert_eq!(delete_if_empty().await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_waiting_retry_still_expires() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    for manner in [
        table! {},
        table! { "x-single-active-consumer" => true },
        table! { "x-group-header" => "key" },
    ] {
        let arguments = table! {
            "x-delayed-retry-min" => HOUR,
            "x-dead-letter-exchange" => "",
            "x-dead-letter-routing-key" => dead;
            manner
        };
        let queue = client.queue(arguments).await?;
        let mut inbox = client.consume(&queue).await?;
        let keyed = |label| Message::to(&queue, label).headers(table! { "key" => "k" });
        let began = Instant::now();
        client.publish(keyed("brief").expiration(500)).await?;
        client.requeue(inbox.next().await?.delivery_tag).await?;
        let deaths = client.get(&dead).await?.deaths()?;
        assert_eq!(deaths, [format!("{queue} expired 1")]);
        assert_waited(began, 500);
        broker.await_counts(&queue, counts(0, 0, 0)).await?;
        client.publish(keyed("next")).await?;
        assert_eq!(inbox.exactly(1).await?, ["next"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_value_is_ignored_and_the_first_declaration_wins() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let bad = table! {
        "x-delayed-retry-min" => "soon",
        "x-delayed-retry-type" => "sometimes",
        "x-dead-letter-limit" => "few",
        "x-storm-rate" => "slow",
        "x-deduplication-window" => -1,
        "x-group-header" => 7,
    };
    let queue = client.queue(bad).await?;
    let good = table! { "x-delayed-retry-min" => HOUR };
    client.declare(&queue, DURABLE, good).await?;
    client.fill(&queue, ["m"]).await?;
    client.give_back(&queue, Way::Reject).await?;
    assert_eq!(client.drain(&queue).await?, ["m"]);
    Ok(())
}

/// Holds a delivery until the broker closes the channel, and checks that the message comes back.
pub async fn assert_times_out(client: &Client, queue: &str, millis: u64) -> Result<()> {
    let slow = client.new_channel().await?;
    let mut inbox = slow.consume(queue).await?;
    let began = Instant::now();
    client.fill(queue, ["m"]).await?;
    inbox.next().await?;
    assert_eq!(error_code(inbox.next().await)?, 406);
    assert_waited(began, millis);
    assert!(client.get(queue).await?.redelivered);
    Ok(())
}

#[tokio::test]
async fn a_delivery_held_past_the_queues_timeout_closes_its_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-consumer-timeout" => 400 }).await?;
    assert_times_out(&client, &queue, 400).await
}

#[tokio::test]
async fn the_configured_timeout_applies_to_a_queue_without_its_own() -> Result<()> {
    let (_broker, client) =
        TestBroker::configured(|config| config.consumer_timeout = Duration::from_millis(400))
            .await?;
    let patient = client
        .queue(table! { "x-consumer-timeout" => HOUR })
        .await?;
    client.fill(&patient, ["held"]).await?;
    let holder = client.new_channel().await?;
    let held = holder.get(&patient).await?;
    let queue = client.queue(table! {}).await?;
    assert_times_out(&client, &queue, 400).await?;
    holder.ack(held.delivery_tag).await?;
    assert_eq!(holder.depth(&patient).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_message_from_get_times_out_too() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-consumer-timeout" => 300 }).await?;
    client.fill(&queue, ["m"]).await?;
    let slow = client.new_channel().await?;
    let began = Instant::now();
    let _held = slow.get(&queue).await?;
    client.await_depth(&queue, 1).await?;
    assert_waited(began, 300);
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_is_never_idle_but_acks_each_in_time_keeps_its_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-consumer-timeout" => 2000 })
        .await?;
    let mut inbox = client.consume(&queue).await?;
    client.fill(&queue, ["first"]).await?;
    let mut held = inbox.next().await?;
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(3500) {
        client.fill(&queue, ["next"]).await?;
        let next = inbox.next().await?;
        client.ack(held.delivery_tag).await?;
        held = next;
        inbox.expect_silence().await?;
    }
    Ok(())
}
