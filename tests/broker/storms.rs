//! Messages that are dead-lettered round and round: the dead-letter limit and the storm brake.

use std::time::Instant;

use crate::counts::counts;
use crate::support::*;

/// How often a message dies in one queue before it counts as looping.
pub const FREE_TURNS: u32 = 10;

#[tokio::test]
async fn a_message_past_the_dead_letter_limit_is_parked_once() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let work = unique_name();
    let dead = client.queue(dead_letters_to(&work)).await?;
    let arguments = table! { "x-dead-letter-limit" => 3; dead_letters_to(&dead) };
    client.declare(&work, DURABLE, arguments).await?;
    client.fill(&work, 0..20).await?;
    for _ in 0..3 {
        client.reject_many(&work, 20).await?;
        client.reject_many(&dead, 20).await?;
    }
    broker.await_counts(&work, counts(20, 0, 0)).await?;
    client.reject_many(&work, 20).await?;
    broker.await_counts(&work, counts(0, 0, 20)).await?;
    assert_eq!(broker.counts(&dead).await?, counts(0, 0, 0));
    Ok(())
}

#[tokio::test]
async fn deaths_that_a_client_claims_do_not_count_toward_the_limit() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let arguments = table! { "x-dead-letter-limit" => 1; dead_letters_to(&dead) };
    let queue = client.queue(arguments).await?;
    let claim = table! { "queue" => queue, "reason" => "rejected", "count" => 50_i64 };
    let message = Message::to(&queue, "m").headers(table! { "x-death" => [claim] });
    client.publish(message).await?;
    client.reject_next(&queue).await?;
    let deaths = client.get(&dead).await?.deaths()?;
    assert_eq!(deaths, [format!("{queue} rejected 1")]);
    Ok(())
}

#[tokio::test]
async fn looping_messages_wait_their_turn_and_none_is_lost() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .looping_queue(table! { "x-storm-rate" => 10 })
        .await?;
    client.fill(&queue, 0..21).await?;
    client.reject_many(&queue, 21 * FREE_TURNS).await?;
    let began = Instant::now();
    client.reject_many(&queue, 21).await?;
    client.await_depth(&queue, 21).await?;
    assert_waited(began, 2000);
    let letters = client.take_ready(&queue).await?;
    assert_eq!(labels(&letters)?, numbers(0..21));
    assert_eq!(letters[20].deaths()?, [format!("{queue} rejected 11")]);
    Ok(())
}

#[tokio::test]
async fn the_brake_holds_only_looping_messages_and_a_purge_removes_them() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let work = unique_name();
    let dead = client.queue(dead_letters_to(&work)).await?;
    let arguments = table! { "x-storm-rate" => 1; dead_letters_to(&dead) };
    client.declare(&work, DURABLE, arguments).await?;
    client.fill(&work, 0..100).await?;
    let free_turns = async {
        for _ in 0..FREE_TURNS {
            client.reject_many(&work, 100).await?;
            client.reject_many(&dead, 100).await?;
        }
        anyhow::Ok(())
    };
    within_deadline("the turns before the brake", free_turns).await??;
    client.reject_many(&work, 100).await?;

    client.fill(&work, ["first failure"]).await?;
    client.reject_next(&work).await?;
    let mut inbox = client.consume(&dead).await?;
    let passing = async {
        while inbox.next().await?.label()? != "first failure" {}
        anyhow::Ok(())
    };
    within_deadline("a dead letter to pass", passing).await??;
    let braked = broker.counts(&work).await?;
    assert!(braked.delayed > 0);
    assert_eq!(braked, counts(0, braked.delayed, 0));
    assert_eq!(client.depth(&work).await?, 0);

    client.purge(&work).await?;
    assert_eq!(broker.counts(&work).await?, counts(0, 0, 0));
    Ok(())
}

#[tokio::test]
async fn the_brake_is_on_by_default_and_minus_one_releases_it() -> Result<()> {
    const COUNT: u32 = 500;
    let (broker, client) = TestBroker::with_client().await?;
    for (arguments, braked) in [(table! {}, true), (table! { "x-storm-rate" => -1 }, false)] {
        let queue = client.looping_queue(arguments).await?;
        client.fill(&queue, 0..COUNT).await?;
        let channel = client.new_channel().await?;
        let mut inbox = channel.consume(&queue).await?;
        let mut began = Instant::now();
        for turn in 1..=FREE_TURNS + 1 {
            inbox.take(COUNT as usize).await?;
            began = Instant::now();
            let (multiple, requeue) = (true, false);
            let options = BasicNackOptions { multiple, requeue };
            channel.basic_nack((turn * COUNT).into(), options).await?;
        }
        channel.depth(&queue).await?;
        assert!(braked || broker.counts(&queue).await?.delayed == 0);
        inbox.take(COUNT as usize).await?;
        if braked {
            assert_waited(began, (COUNT - 1).into());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_braked_message_expires_but_leaves_only_in_its_turn_and_the_log_says_so_once()
-> Result<()> {
    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    let work = unique_name();
    let dead = client.queue(dead_letters_to(&work)).await?;
    let arguments = table! { "x-storm-rate" => 1, "x-message-ttl" => 1000; dead_letters_to(&dead) };
    client.declare(&work, DURABLE, arguments).await?;
    let mut inbox = client.consume(&work).await?;
    client.fill(&work, 0..3).await?;
    let mut began = Instant::now();
    for turn in 0..=FREE_TURNS {
        began = Instant::now();
        for delivery in inbox.take(3).await? {
            client.reject(delivery.delivery_tag).await?;
        }
        if turn < FREE_TURNS {
            client.reject_many(&dead, 3).await?;
        }
    }
    let letters = client.consume(&dead).await?.take(3).await?;
    assert_waited(began, 2000);
    assert_eq!(letters[2].deaths()?[0], format!("{work} expired 1"));
    assert_eq!(broker.process.log()?.matches("storm brake").count(), 1);
    Ok(())
}
