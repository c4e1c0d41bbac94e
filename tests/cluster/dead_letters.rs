//! Dead letters whose target is in another group.

use crate::state::await_count;
use crate::support::cluster::TestCluster;
use crate::support::*;

#[tokio::test]
async fn none_is_lost_or_doubled_when_either_leader_dies_on_the_way() -> Result<()> {
    const COUNT: u32 = 600;
    let mut cluster = TestCluster::start().await?;
    let client = cluster[1].client().await?;
    for victim in [0, 2] {
        cluster.settle().await?;
        let target = cluster.queue_led_by(2, table! {}).await?;
        let source = cluster.queue_led_by(0, dead_letters_to(&target)).await?;
        client.fill(&source, 0..COUNT).await?;

        let channel = client.new_channel().await?;
        channel.prefetch(50).await?;
        let mut inbox = channel.consume(&source).await?;
        let rejecting = async {
            for rejected in 0.. {
                channel.reject(inbox.next().await?.delivery_tag).await?;
                if rejected == COUNT / 2 {
                    cluster[victim].kill().await?;
                }
            }
            anyhow::Ok(())
        };
        let all_there = eventually("the dead letters", async || {
            Ok((client.depth(&target).await? >= COUNT).then_some(()))
        });
        tokio::select! {
            failed = rejecting => failed?,
            done = all_there => done?,
        }
        channel.close_channel().await?;

        // A second copy could also come from the node that returns.
        cluster[victim].start().await?;
        cluster.settle().await?;
        assert_eq!(client.depth(&source).await?, 0);
        assert_eq!(client.drain(&target).await?, numbers(0..COUNT));
    }
    Ok(())
}

#[tokio::test]
async fn one_that_is_refused_is_parked_or_else_tried_again() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let client = cluster[1].client().await?;
    let limit = table! { "x-max-length" => 1, "x-overflow" => "reject-publish" };
    let full = cluster.queue_led_by(2, limit).await?;
    client.fill(&full, ["filler"]).await?;
    let parking = cluster.queue_led_by(0, dead_letters_to(&full)).await?;
    let at_least_once = table! {
        "x-queue-type" => "quorum",
        "x-overflow" => "reject-publish",
        "x-dead-letter-strategy" => "at-least-once";
        dead_letters_to(&full)
    };
    let retrying = cluster.queue_led_by(0, at_least_once).await?;
    for (queue, label) in [(&retrying, "retried"), (&parking, "parked")] {
        client.fill(queue, [label]).await?;
        client.reject_many(queue, 1).await?;
    }
    await_count(&cluster, &parking, "parked", 1).await?;

    cluster[0].kill().await?;
    let mut inbox = client.consume(&full).await?;
    assert_eq!(inbox.exactly(2).await?, ["filler", "retried"]);
    assert_eq!(client.depth(&retrying).await?, 0);
    await_count(&cluster, &retrying, "parked", 0).await?;
    await_count(&cluster, &parking, "parked", 1).await
}

#[tokio::test]
async fn one_for_a_queue_whose_only_node_is_down_waits_for_it() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let size = table! { "x-queue-type" => "quorum", "x-quorum-initial-group-size" => 1 };
    let target = cluster[0].client().await?.queue(size).await?;
    let source = cluster.queue_led_by(2, dead_letters_to(&target)).await?;
    let client = cluster[1].client().await?;
    client.fill(&source, 0..5).await?;
    cluster[0].kill().await?;
    client.reject_many(&source, 5).await?;

    cluster[2].kill().await?;
    cluster.start_stopped().await?;
    cluster.settle().await?;
    assert_eq!(client.drain_at(&target, 5).await?, numbers(0..5));
    Ok(())
}
