//! One catalog, and any queue, through any node.

use serde_json::json;

use crate::support::cluster::TestCluster;
use crate::support::*;

#[tokio::test]
async fn what_is_defined_through_one_node_holds_at_once_on_the_others() -> Result<()> {
    let cluster = TestCluster::start().await?;
    let mut clients = Vec::new();
    for node in &cluster.nodes {
        clients.push(node.client().await?);
    }
    for _ in 0..3 {
        clients.rotate_left(1);
        let (first, second, third) = (&clients[0], &clients[1], &clients[2]);
        let exchange = first.exchange("topic", table! {}).await?;
        let queue = second.queue(table! { "x-max-length" => 5 }).await?;
        third.bind(&queue, &exchange, "a.*").await?;
        assert!(first.routes(Message::via(&exchange, "a.b", 1)).await?);
        assert_eq!(third.drain(&queue).await?, ["1"]);

        let channel = first.new_channel().await?;
        let unlike = channel.declare(&queue, DURABLE, table! {}).await;
        assert_eq!(error_code(unlike)?, 406);

        second.unbind(&queue, &exchange, "a.*").await?;
        assert!(!first.routes(Message::via(&exchange, "a.b", 2)).await?);
        first.delete_queue(&queue).await?;
        first.delete_exchange(&exchange).await?;
        assert!(!second.queue_exists(&queue).await?);
        assert!(!third.exchange_exists(&exchange).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_was_down_learns_of_users_virtual_hosts_and_policies() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster[2].kill().await?;
    cluster[0].api().put("vhosts/shop", json!({})).await?;
    cluster[1].api().add_user("ann", "", "shop").await?;
    let policy = json!({ "pattern": ".*", "definition": { "max-length": 2 } });
    cluster[0].api().put("policies/shop/short", policy).await?;

    cluster[2].start().await?;
    let url = format!("amqp://ann:{PASSWORD}@{}/shop", cluster[2].amqp_addr());
    let client = Client::connect_to_url(&url).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..5).await?;
    assert_eq!(client.drain(&queue).await?, numbers(3..5));

    cluster[0].api().delete("users/ann").await?;
    assert!(Client::connect_to_url(&url).await.is_err());
    Ok(())
}

#[tokio::test]
async fn definitions_and_messages_outlast_the_death_of_every_node() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    let client = cluster[0].client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let mut queues = Vec::new();
    for _ in 0..10 {
        queues.push(client.bound_queue(&exchange, "").await?);
    }
    let message = |n| Message::via(&exchange, "", n).padded(500);
    client.publish_all((0..20).map(message)).await?;
    for node in &mut cluster.nodes {
        node.kill().await?;
    }

    // Any two of them have everything.
    cluster[1].spawn().await?;
    cluster[2].start().await?;
    let client = cluster[2].client().await?;
    client.publish(message(20)).await?;
    for queue in &queues {
        assert_eq!(client.drain(queue).await?, numbers(0..21));
    }
    Ok(())
}
