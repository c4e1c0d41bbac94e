//! What clients of the other nodes see when a leader is lost. Node 0 is the one that fails.

use leveret_codec::{ConfirmSelect, Method};

use crate::load::Load;
use crate::support::cluster::TestCluster;
use crate::support::*;

#[tokio::test]
async fn a_publisher_stays_connected_and_loses_nothing_as_each_other_node_dies() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    let client = cluster[2].client().await?;
    for number in [0, 1] {
        load.during(&client, cluster[number].kill()).await?;
        load.during(&client, cluster[number].start()).await?;
    }
    cluster.settle().await?;
    load.check(&client).await
}

#[tokio::test]
async fn publishes_that_wait_for_a_lost_leader_are_answered_in_order() -> Result<()> {
    const COUNT: u64 = 60;
    let cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    let mut wire = Wire::open(cluster[1].amqp_addr()).await?;
    wire.send(1, ConfirmSelect::default()).await?;
    wire.next_method().await?;

    cluster[0].pause()?;
    for (n, queue) in (0..COUNT).zip(load.queues.iter().cycle()) {
        let body = n.to_string().into_bytes();
        let frames = publish_frames(queue, NO_PROPERTIES, body.len() as u64, &body);
        wire.write(&frames).await?;
    }
    while load.acked.len() < COUNT as usize {
        let (tag, multiple, is_ack) = match wire.next_method().await? {
            Method::BasicAck(ack) => (ack.delivery_tag, ack.multiple, true),
            Method::BasicNack(nack) => (nack.delivery_tag, nack.multiple, false),
            other => panic!("expected a confirm, but got {other:?}"),
        };
        let next = load.acked.len() as u64 + 1;
        let is_in_turn = tag == next || (multiple && (next..=COUNT).contains(&tag));
        assert!(is_in_turn, "{tag} came when {next} was due");
        load.acked.resize(tag as usize, is_ack);
    }

    // It wakes to find the publishes in its socket, and must not act on them.
    let client = cluster[1].client().await?;
    load.during(&client, async { cluster[0].resume() }).await?;
    cluster.settle().await?;
    load.check(&client).await
}

#[tokio::test]
async fn a_consumer_resumes_and_its_acks_for_earlier_deliveries_are_no_error() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let queue = cluster.queue_led_by(0, table! {}).await?;
    let client = cluster[1].client().await?;
    client.fill(&queue, 0..10).await?;
    client.prefetch(4).await?;
    let mut inbox = client.consume(&queue).await?;
    assert_eq!(inbox.exactly(4).await?, numbers(0..4));

    cluster[0].kill().await?;
    let again = inbox.take(4).await?;
    assert_eq!(labels(&again)?, numbers(0..4));
    assert!(again.iter().all(|delivery| delivery.redelivered));
    client.ack(1).await?;
    client.reject(2).await?;
    client.requeue(3).await?;
    client.ack_up_to(4).await?;
    client.close_channel().await?;

    // Those settled nothing, and did not hit the second deliveries either.
    let client = cluster[2].client().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..10));
    Ok(())
}

#[tokio::test]
async fn no_message_is_left_with_a_consumer_that_is_gone() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let load = Load::on_every_leader(&cluster).await?;
    let (doomed, leaving) = (cluster[0].client().await?, cluster[1].client().await?);
    let mut inboxes = Vec::new();
    for queue in &load.queues {
        leaving.fill(queue, 0..6).await?;
        for client in [&doomed, &leaving] {
            client.prefetch(2).await?;
            let mut inbox = client.consume(queue).await?;
            inbox.take(2).await?;
            inboxes.push(inbox);
        }
    }

    // One consumer dies with its node, and the other leaves while there is no leader to tell.
    cluster[0].pause()?;
    tokio::try_join!(leaving.disconnect(), cluster[0].kill())?;
    let client = cluster[2].client().await?;
    for queue in &load.queues {
        client.await_depth(queue, 6).await?;
        assert_eq!(client.inspect(queue).await?.consumer_count(), 0);
        assert_eq!(client.drain(queue).await?, numbers(0..6));
    }
    Ok(())
}

#[tokio::test]
async fn a_transaction_over_several_groups_is_whole_once_committed() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let queues = Load::on_every_leader(&cluster).await?.queues;
    let client = cluster[1].client().await?;
    client.fill(&queues[0], ["taken"]).await?;
    let tx = client.transactional_channel().await?;
    tx.send(Message::to(&queues[2], "rolled back")).await?;
    tx.tx_rollback().await?;
    tx.ack(tx.get(&queues[0]).await?.delivery_tag).await?;
    for queue in &queues {
        for n in 0..3 {
            tx.send(Message::to(queue, n)).await?;
        }
        assert_eq!(client.depth(queue).await?, 0);
    }
    tx.tx_commit().await?;

    cluster[0].kill().await?;
    for queue in &queues {
        assert_eq!(client.drain(queue).await?, numbers(0..3));
    }
    Ok(())
}

#[tokio::test]
async fn a_commit_that_loses_a_leader_is_answered_and_is_atomic_in_each_queue() -> Result<()> {
    let cluster = TestCluster::start().await?;
    let queues = Load::on_every_leader(&cluster).await?.queues;
    let client = cluster[1].client().await?;
    let tx = client.transactional_channel().await?;
    for queue in &queues {
        for n in 0..5 {
            tx.send(Message::to(queue, n)).await?;
        }
    }
    cluster[0].pause()?;
    let outcome = within_deadline("the commit", tx.tx_commit()).await?;
    let is_committed = outcome.is_ok();
    assert!(is_committed || error_code(outcome)? == 406);

    cluster[0].resume()?;
    cluster.settle().await?;
    for queue in &queues {
        let found = client.drain(queue).await?;
        let is_right = found == numbers(0..5) || (found.is_empty() && !is_committed);
        assert!(is_right, "{found:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_node_without_a_majority_confirms_nothing_and_recovers_with_one() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    let client = cluster[2].client().await?;
    cluster[0].kill().await?;
    cluster[1].kill().await?;
    load.acked = vec![false; 3];
    let messages = (0..3).map(|n| Message::to(&load.queues[n], n));
    assert_eq!(client.offer(messages).await?, load.acked);
    cluster[2].await_readiness(false).await?;

    load.during(&client, cluster.start_stopped()).await?;
    cluster.settle().await?;
    load.check(&client).await
}
