//! Where queues live, and what becomes of each kind when its node dies.

use serde_json::json;

use crate::support::cluster::TestCluster;
use crate::support::*;

async fn await_deletion(client: &Client, queue: &str) -> Result<()> {
    // A passive declare is refused for other reasons too, but this is returned only if it is gone.
    client.await_expiry(queue).await?;
    assert!(!client.queue_exists(queue).await?);
    Ok(())
}

#[tokio::test]
async fn a_durable_queue_of_any_type_outlasts_its_leader() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let client = cluster[1].client().await?;
    let mut queues = Vec::new();
    for arguments in [
        table! {},
        table! { "x-queue-type" => "classic" },
        table! { "x-queue-type" => "quorum" },
        table! { "x-queue-type" => "quorum", "x-quorum-initial-group-size" => 5 },
        table! { "x-max-priority" => 3 },
    ] {
        queues.push(cluster.queue_led_by(0, arguments).await?);
    }
    let mirror = json!({ "ha-mode": "all", "ha-sync-mode": "automatic" });
    cluster[2].api().policy(mirror).await?;
    queues.push(cluster.queue_led_by(0, table! {}).await?);
    for queue in &queues {
        client.fill(queue, 0..20).await?;
        client.publish(Message::to(queue, 20).transient()).await?;
    }

    cluster[0].kill().await?;
    for queue in &queues {
        assert_eq!(client.drain(queue).await?, numbers(0..21));
    }
    Ok(())
}

#[tokio::test]
async fn a_group_size_of_one_keeps_a_queue_on_its_node_and_out_of_reach_without_it() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let policy = json!({ "pattern": "^lone$", "definition": { "quorum-initial-group-size": 1 } });
    cluster[1].api().put("policies/%2F/lone", policy).await?;
    let (home, client) = (cluster[0].client().await?, cluster[1].client().await?);
    home.declare("lone", DURABLE, table! {}).await?;
    let size = table! { "x-queue-type" => "quorum", "x-quorum-initial-group-size" => 1 };
    let queues = ["lone".to_owned(), home.queue(size).await?];
    for queue in &queues {
        client.fill(queue, 0..10).await?;
    }

    cluster[0].kill().await?;
    for queue in &queues {
        assert_eq!(client.offer([Message::to(queue, "no")]).await?, [false]);
        let refusal = client.new_channel().await?.try_get(queue).await;
        assert_eq!(error_code(refusal)?, 404);
    }

    cluster[0].start().await?;
    cluster.settle().await?;
    for queue in &queues {
        assert_eq!(client.drain(queue).await?, numbers(0..10));
    }
    Ok(())
}

#[tokio::test]
async fn an_exclusive_queue_takes_messages_from_any_node_and_goes_with_its_owner() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let other = cluster[1].client().await?;
    for is_killed in [false, true] {
        let owner = cluster[0].client().await?;
        let queue = owner.queue_with(QueueDeclareOptions::exclusive(), table! {});
        let queue = queue.await?;
        other.fill(&queue, 0..3).await?;
        assert_eq!(owner.drain(&queue).await?, numbers(0..3));
        let refusal = other.new_channel().await?.consume(&queue).await;
        assert_eq!(error_code(refusal)?, 405);

        if is_killed {
            cluster[0].kill().await?;
        } else {
            owner.disconnect().await?;
        }
        await_deletion(&other, &queue).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_auto_delete_queue_goes_with_its_last_consumer_on_any_node() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let (home, other) = (cluster[0].client().await?, cluster[1].client().await?);
    let options = QueueDeclareOptions {
        auto_delete: true,
        ..Default::default()
    };
    let queue = home.queue_with(options, table! {}).await?;
    let (first, mut last) = (home.consume(&queue).await?, other.consume(&queue).await?);
    home.cancel(&first).await?;
    home.fill(&queue, ["m"]).await?;
    assert_eq!(last.next().await?.label()?, "m");
    other.cancel(&last).await?;
    await_deletion(&home, &queue).await?;

    let queue = home.queue_with(options, table! {}).await?;
    let _doomed = other.consume(&queue).await?;
    cluster[1].kill().await?;
    await_deletion(&home, &queue).await
}

#[tokio::test]
async fn a_transient_queue_serves_every_node_and_frees_its_name_when_its_own_dies() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let home = cluster[0].client().await?;
    let (publisher, consumer) = (cluster[1].client().await?, cluster[2].client().await?);
    let queue = home.queue_with(Default::default(), table! {}).await?;
    let mut inbox = consumer.consume(&queue).await?;
    publisher.fill(&queue, 0..50).await?;
    assert_eq!(inbox.exactly(50).await?, numbers(0..50));

    cluster[0].kill().await?;
    assert!(inbox.next_or_cancel().await?.is_none());
    consumer.ack_up_to(50).await?;
    await_deletion(&publisher, &queue).await?;
    consumer.declare(&queue, DURABLE, table! {}).await?;
    publisher.fill(&queue, ["again"]).await?;

    cluster[0].start().await?;
    assert_eq!(cluster[0].client().await?.drain(&queue).await?, ["again"]);
    Ok(())
}

#[tokio::test]
async fn a_direct_reply_reaches_a_requester_on_another_node_while_that_lives() -> Result<()> {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let mut cluster = TestCluster::start().await?;
    let (requester, server) = (cluster[0].client().await?, cluster[1].client().await?);
    let requests = server.queue(table! {}).await?;
    let replies = requester.consume_with(REPLY_TO, table! {}, |options| options.no_ack = true);
    let mut replies = replies.await?;
    let request = Message::to(&requests, "ping").with(|p| p.with_reply_to(REPLY_TO.into()));
    requester.publish(request).await?;

    let request = server.get(&requests).await?;
    let address = request.properties.reply_to().clone();
    let address = address.context("no reply-to")?.to_string();
    server.fill(&address, ["pong"]).await?;
    assert_eq!(replies.exactly(1).await?, ["pong"]);

    // A late reply is answered one way or the other, and costs the server nothing.
    cluster[0].kill().await?;
    server.offer([Message::to(&address, "late")]).await?;
    assert!(server.queue_exists(&requests).await?);
    Ok(())
}

#[tokio::test]
async fn leaders_are_spread_evenly_and_again_when_a_node_returns() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let client = cluster[1].client().await?;
    let mut queues = Vec::new();
    for _ in 0..24 {
        let queue = client.queue(table! {}).await?;
        client.fill(&queue, ["m"]).await?;
        queues.push(queue);
    }
    let shares = async |cluster: &TestCluster| {
        let mut shares = [0; 3];
        for queue in &queues {
            shares[cluster.leader_of(queue, 1).await?] += 1;
        }
        anyhow::Ok(shares)
    };
    let before = shares(&cluster).await?;
    assert!(before.iter().all(|share| *share >= 6), "{before:?}");

    cluster[0].kill().await?;
    assert_eq!(shares(&cluster).await?[0], 0);
    cluster[0].start().await?;
    cluster.settle().await?;
    let after = shares(&cluster).await?;
    assert!(after.iter().all(|share| *share >= 6), "{after:?}");
    Ok(())
}
