//! Mistakes in setting a cluster up.

use crate::support::cluster::TestCluster;
use crate::support::*;

#[tokio::test]
async fn a_node_with_another_secret_is_kept_out_and_told_why() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let stranger = cluster.plan_node()?;
    let secret = std::mem::replace(&mut cluster[stranger].secret, "some other secret!".into());
    cluster[stranger].spawn().await?;
    cluster[stranger].logged("another secret").await?;
    assert!(!cluster[stranger].is_ready().await?);
    assert_eq!(cluster[0].view().await?.members.len(), 3);

    cluster[stranger].kill().await?;
    cluster[stranger].secret = secret;
    cluster[stranger].start().await?;
    assert_eq!(cluster.settle().await?.members.len(), 4);
    Ok(())
}

#[tokio::test]
async fn the_directory_of_a_member_is_refused_without_the_clusters_flags() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let client = cluster[0].client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    cluster[0].stop().await?;
    cluster[0].peers.clear();
    let log = cluster[0].refusal().await?;
    assert!(log.contains("needs the cluster's flags"), "{log}");

    cluster.introduce();
    cluster[0].start().await?;
    cluster.settle().await?;
    assert_eq!(cluster[0].client().await?.drain(&queue).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn no_kind_of_partition_handling_lets_a_minority_serve() -> Result<()> {
    let mut cluster = TestCluster::plan(3, "")?;
    for (number, kind) in ["ignore", "autoheal", "pause_minority"].iter().enumerate() {
        cluster[number].settings += &format!("cluster_partition_handling = {kind}\n");
    }
    cluster.start_stopped().await?;
    cluster[1].kill().await?;
    cluster[2].kill().await?;
    cluster[0].await_readiness(false).await
}
