//! Restarting, adding, removing and replacing nodes while the cluster serves.

use crate::load::Load;
use crate::support::cluster::TestCluster;
use crate::support::*;

#[tokio::test]
async fn a_rolling_restart_under_load_nacks_nothing_and_loses_nothing() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    for number in 0..3 {
        let client = cluster[(number + 1) % 3].client().await?;
        let restart = async {
            cluster[number].stop().await?;
            cluster[number].start().await
        };
        load.during(&client, restart).await?;
        assert_eq!(load.nacks(), 0, "while node {number} restarted");
    }
    let client = cluster[0].client().await?;
    load.during(&client, cluster.settle()).await?;
    assert_eq!(load.nacks(), 0, "while the leads were spread again");
    load.check(&client).await
}

#[tokio::test]
async fn a_drained_node_leads_nothing_and_is_not_ready_until_it_is_revived() -> Result<()> {
    let cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    let client = cluster[1].client().await?;
    let drain_and_revive = async {
        cluster[0].ctl("drain").await?;
        assert!(!cluster[0].is_ready().await?);
        eventually("the leads to move", async || {
            let view = cluster[1].view().await?;
            let leads = [1, 2].map(|number| view.groups_led_by(&cluster[number].name()));
            Ok((leads[0] + leads[1] == view.groups.len()).then_some(()))
        })
        .await?;
        cluster[0].ctl("revive").await?;
        cluster.settle().await
    };
    load.during(&client, drain_and_revive).await?;
    assert_eq!(load.nacks(), 0);
    load.check(&client).await
}

#[tokio::test]
async fn a_node_can_be_added_and_another_removed_under_load() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    let client = cluster[1].client().await?;
    let change = async {
        let new = cluster.plan_node()?;
        cluster[new].start().await?;
        assert_eq!(cluster.settle().await?.members.len(), 4);
        cluster[0].stop().await?;
        let forget = format!("forget_cluster_node {}", cluster[0].name());
        cluster[2].ctl(&forget).await?;
        assert_eq!(cluster.settle().await?.members.len(), 3);
        Ok(())
    };
    load.during(&client, change).await?;
    assert_eq!(load.nacks(), 0);

    // The new node is now needed for every majority.
    cluster[1].kill().await?;
    load.check(&cluster[3].client().await?).await
}

#[tokio::test]
async fn every_node_in_turn_can_be_replaced_by_one_with_an_empty_disk() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let mut load = Load::on_every_leader(&cluster).await?;
    for number in 0..3 {
        let client = cluster[(number + 1) % 3].client().await?;
        let replace = async {
            cluster[number].wipe().await?;
            cluster[number].start().await?;
            cluster.settle().await
        };
        load.during(&client, replace).await?;
    }
    load.check(&cluster[0].client().await?).await
}

#[tokio::test]
async fn a_node_with_an_empty_disk_makes_no_majority_with_one_that_is_behind() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let queue = cluster[0].client().await?.queue(table! {}).await?;
    cluster[2].kill().await?;
    let client = cluster[0].client().await?;
    client.await_depth(&queue, 0).await?;
    client.fill(&queue, 0..20).await?;

    // Only node 0 has the messages now, and it is down.
    cluster[0].kill().await?;
    cluster[1].wipe().await?;
    cluster[1].spawn().await?;
    cluster[2].spawn().await?;
    cluster[2].logged("waiting for a majority").await?;
    assert!(!cluster[1].is_ready().await? && !cluster[2].is_ready().await?);

    cluster[0].start().await?;
    cluster.settle().await?;
    let client = cluster[1].client().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..20));
    Ok(())
}

#[tokio::test]
async fn a_single_node_grows_into_a_cluster_with_all_that_it_had() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &Sizes::TINY.config_file())?;
    cluster[1].peers.clear();
    cluster[1].start().await?;
    cluster[1].api().add_user("ann", "", "%2F").await?;
    let client = cluster[1].client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let mut queues = Vec::new();
    for _ in 0..4 {
        queues.push(client.bound_queue(&exchange, "").await?);
    }
    let message = |n| Message::via(&exchange, "", n).padded(2000);
    client.publish_all((0..200).map(message)).await?;
    cluster[1].stop().await?;

    cluster.introduce();
    cluster.start_stopped().await?;
    cluster.settle().await?;
    cluster[1].kill().await?;
    let url = format!("amqp://ann:{PASSWORD}@{}/%2f", cluster[0].amqp_addr());
    let client = Client::connect_to_url(&url).await?;
    for queue in &queues {
        client.await_depth(queue, 200).await?;
    }
    client.publish(message(200)).await?;
    for queue in &queues {
        assert_eq!(client.drain(queue).await?, numbers(0..201));
    }
    Ok(())
}

#[tokio::test]
async fn a_follower_catches_up_by_a_snapshot_on_a_backlog_larger_than_memory() -> Result<()> {
    const COUNT: u32 = 800;
    let mut cluster = TestCluster::start_with(3, &Sizes::TINY.config_file()).await?;
    cluster.settle().await?;
    let queue = cluster.queue_led_by(0, table! {}).await?;
    let message = |n| Message::to(&queue, n).padded(5000);
    let client = cluster[1].client().await?;
    client.publish_all((0..100).map(message)).await?;
    cluster[0].kill().await?;
    client.await_depth(&queue, 100).await?;
    client.publish_all((100..COUNT).map(message)).await?;
    // The log that was kept for node 0 does not outlast a restart.
    cluster[1].stop().await?;
    cluster[2].stop().await?;

    cluster.start_stopped().await?;
    cluster.settle().await?;
    cluster[0].logged("installed a snapshot").await?;
    assert_eq!(cluster.leader_of(&queue, 0).await?, 0);
    let client = cluster[0].client().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..COUNT));
    Ok(())
}
