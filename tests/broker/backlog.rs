//! Queue features when the messages are on disk, not in memory.

use std::ops::Range;

use crate::support::*;

/// With [`PADDING`], over twenty times what the broker may keep in memory or one journal file.
const COUNT: u32 = 1500;
const PADDING: usize = 1000;

async fn cramped_broker() -> Result<(TestBroker, Client)> {
    TestBroker::restartable(Stop::Clean, Sizes::TINY).await
}

fn backlog(queue: &str, range: Range<u32>) -> impl Iterator<Item = Message> {
    range.map(move |n| Message::to(queue, n).padded(PADDING))
}

#[tokio::test]
async fn persistent_and_transient_messages_keep_one_order() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    for options in [DURABLE, QueueDeclareOptions::default()] {
        let queue = client.queue_with(options, table! {}).await?;
        let mixed = backlog(&queue, 0..COUNT).enumerate().map(|(n, message)| {
            if n % 3 == 0 {
                message
            } else {
                message.transient()
            }
        });
        client.publish_all(mixed).await?;
        assert_eq!(client.drain(&queue).await?, numbers(0..COUNT));
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_consumer_follows_a_growing_backlog_in_order() -> Result<()> {
    let (broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    let consumer = broker.client().await?;
    consumer.prefetch(100).await?;
    let mut inbox = consumer.consume(&queue).await?;
    let mut received = Vec::new();
    for start in (0..COUNT).step_by(300) {
        client
            .publish_all(backlog(&queue, start..start + 300))
            .await?;
        received.extend(inbox.take(100).await?);
        consumer.ack_up_to(received.len() as u64).await?;
    }
    consumer.close_channel().await?;
    let rest = client
        .drain_at(&queue, COUNT - received.len() as u32)
        .await?;
    assert_eq!([labels(&received)?, rest].concat(), numbers(0..COUNT));
    Ok(())
}

#[tokio::test]
async fn get_reads_from_disk() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(backlog(&queue, 0..400)).await?;
    for label in numbers(0..400) {
        let got = client
            .try_get(&queue)
            .await?
            .context("get-empty from a queue with messages")?;
        assert_eq!(got.label()?, label);
    }
    Ok(())
}

#[tokio::test]
async fn requeued_messages_return_to_their_places() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(backlog(&queue, 0..COUNT)).await?;
    let holder = client.new_channel().await?;
    let mut inbox = holder.consume(&queue).await?;
    let held = inbox.take(COUNT as usize).await?;
    holder.cancel(&inbox).await?;
    // Checkpoints pass while the messages are held.
    client
        .publish_all(backlog(&queue, COUNT..2 * COUNT))
        .await?;
    for (n, delivery) in held.iter().enumerate().rev() {
        match n % 3 {
            0 => holder.ack(delivery.delivery_tag).await?,
            1 => holder.requeue(delivery.delivery_tag).await?,
            _ => {}
        }
    }
    holder.close_channel().await?;
    let expected = numbers((0..2 * COUNT).filter(|n| n % 3 != 0 || *n >= COUNT));
    assert_eq!(
        client.drain_at(&queue, expected.len() as u32).await?,
        expected
    );
    Ok(())
}

#[tokio::test]
async fn a_queue_ttl_dead_letters_the_whole_backlog_in_order() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client
        .queue(table! { "x-message-ttl" => 1000; dead_letters_to(&dead) })
        .await?;
    client.publish_all(backlog(&queue, 0..COUNT)).await?;
    assert_eq!(client.drain_at(&dead, COUNT).await?, numbers(0..COUNT));
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn messages_expire_from_the_middle_of_the_backlog() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    let messages = backlog(&queue, 0..COUNT).enumerate().map(|(n, message)| {
        if n % 5 == 4 {
            message.expiration(1000)
        } else {
            message
        }
    });
    client.publish_all(messages).await?;
    let (expired, kept): (Vec<_>, Vec<_>) = (0..COUNT).partition(|n| n % 5 == 4);
    assert_eq!(client.drain_at(&dead, COUNT / 5).await?, numbers(expired));
    assert_eq!(client.drain(&queue).await?, numbers(kept));
    Ok(())
}

#[tokio::test]
async fn priorities_order_the_backlog() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! { "x-max-priority" => 3 }).await?;
    let messages = backlog(&queue, 0..COUNT).zip((0..4).cycle());
    client
        .publish_all(messages.map(|(message, level)| message.priority(level)))
        .await?;
    let expected = (0..4).rev().flat_map(|level| (level..COUNT).step_by(4));
    assert_eq!(client.drain(&queue).await?, numbers(expected));
    Ok(())
}

#[tokio::test]
async fn drop_head_removes_the_oldest_from_disk() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let dead = client.queue(table! {}).await?;
    for others in [table! {}, dead_letters_to(&dead)] {
        let queue = client
            .queue(table! { "x-max-length" => 600; others })
            .await?;
        client.publish_all(backlog(&queue, 0..COUNT)).await?;
        assert_eq!(
            client.drain_at(&queue, 600).await?,
            numbers(COUNT - 600..COUNT)
        );
    }
    assert_eq!(
        client.drain_at(&dead, COUNT - 600).await?,
        numbers(0..COUNT - 600)
    );
    Ok(())
}

#[tokio::test]
async fn a_byte_limit_counts_the_bodies_on_disk() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    // Labels of four digits give every body the same length.
    let body_len = Message::to("", 1000).padded(PADDING).body.len() as i64;
    let queue = client
        .queue(table! { "x-max-length-bytes" => 600 * body_len })
        .await?;
    client.publish_all(backlog(&queue, 1000..2500)).await?;
    assert_eq!(client.drain_at(&queue, 600).await?, numbers(1900..2500));
    Ok(())
}

#[tokio::test]
async fn a_purge_empties_the_backlog_and_spares_what_is_held() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(backlog(&queue, 0..COUNT)).await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.purge(&queue).await?, COUNT - 1);
    client
        .publish_all(backlog(&queue, COUNT..COUNT + 300))
        .await?;
    client.requeue(held.delivery_tag).await?;
    let expected = numbers((0..1).chain(COUNT..COUNT + 300));
    assert_eq!(client.drain_at(&queue, 301).await?, expected);
    Ok(())
}

#[tokio::test]
async fn bodies_larger_than_memory_and_a_journal_file_arrive_whole() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    let lengths = [10, 70_000, 3_000_000, 0, 65_536, 500_000]
        .into_iter()
        .cycle();
    client
        .publish_all(
            (0..18)
                .zip(lengths)
                .map(|(n, len)| Message::to(&queue, n).padded(len)),
        )
        .await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..18));
    Ok(())
}

#[tokio::test]
async fn each_queue_of_a_fanout_has_its_own_backlog() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let mut queues = Vec::new();
    for _ in 0..4 {
        queues.push(client.bound_queue(&exchange, "").await?);
    }
    let len = |n| if n % 100 == 0 { 100_000 } else { PADDING };
    client
        .publish_all((0..600).map(|n| Message::via(&exchange, "", n).padded(len(n))))
        .await?;
    client.purge(&queues[0]).await?;
    client.delete_queue(&queues[1]).await?;
    for queue in &queues[2..] {
        assert_eq!(client.drain(queue).await?, numbers(0..600));
    }
    Ok(())
}

#[tokio::test]
async fn many_small_queues_keep_their_messages_apart() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let mut queues = Vec::new();
    for _ in 0..50 {
        queues.push(client.queue(table! {}).await?);
    }
    let messages = (0..COUNT).zip(queues.iter().cycle());
    client
        .publish_all(messages.map(|(n, queue)| Message::to(queue, n).padded(PADDING)))
        .await?;
    for (first, queue) in (0..).zip(&queues) {
        assert_eq!(
            client.drain(queue).await?,
            numbers((first..COUNT).step_by(50))
        );
    }
    Ok(())
}

#[tokio::test]
async fn delayed_messages_come_due_from_disk() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.bound_queue(&exchange, "").await?;
    let delay = |n| if n % 2 == 0 { 1500 } else { 3_600_000 };
    client
        .publish_all((0..COUNT).map(|n| {
            Message::via(&exchange, "", n)
                .padded(PADDING)
                .delay(delay(n))
        }))
        .await?;
    assert_eq!(
        client.drain_at(&queue, COUNT / 2).await?,
        numbers((0..COUNT).step_by(2))
    );
    Ok(())
}

#[tokio::test]
async fn a_transaction_may_be_larger_than_a_journal_file() -> Result<()> {
    let (_broker, client) = cramped_broker().await?;
    let queue = client.queue(table! {}).await?;
    let tx = client.transactional_channel().await?;
    for message in backlog(&queue, 0..COUNT) {
        tx.send(message).await?;
    }
    within_deadline("commit-ok", tx.tx_commit()).await??;
    assert_eq!(client.drain(&queue).await?, numbers(0..COUNT));
    Ok(())
}
