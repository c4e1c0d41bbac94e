use leveret_codec::{ConnectionClose, Method};

use super::*;

const NO_DISK_HAS_THIS: u64 = 1 << 60;

async fn await_blocked(client: &Client, is_blocked: bool) -> Result<()> {
    eventually("the notice", async || {
        Ok((client.connection.status().blocked() == is_blocked).then_some(()))
    })
    .await
}

#[tokio::test]
async fn during_a_disk_alarm_clients_still_declare_consume_ack_cancel_and_close() -> Result<()> {
    let (broker, api, publisher) = start("").await?;
    let queue = publisher.queue(table! {}).await?;
    publisher.fill(&queue, ["first", "second"]).await?;
    api.put(
        "node-limits",
        json!({ "disk_free_limit": NO_DISK_HAS_THIS }),
    )
    .await?;
    let confirm = publisher.send(Message::to(&queue, "blocked")).await?;
    await_blocked(&publisher, true).await?;

    let client = Client::connect(broker.addr("amqp")?).await?;
    client.bound_queue("amq.direct", "k").await?;
    client.prefetch(1).await?;
    let mut inbox = client.consume(&queue).await?;
    let first = inbox.next().await?;
    client.cancel(&inbox).await?;
    client.ack(first.delivery_tag).await?;
    assert_eq!(client.purge(&queue).await?, 1);
    client.disconnect().await?;

    assert_eq!(api.get("connections").await?[0]["state"], "blocked");
    api.send("GET", "health/checks/alarms", "")
        .await?
        .assert_refusal(503, "low on disk");
    let message = json!({ "routing_key": queue, "payload": "refused" });
    api.send("POST", "exchanges/%2F/amq.default/publish", message)
        .await?
        .assert_refusal(503, "low on disk");
    assert_eq!(api.status("/health/ready").await?, 200);

    api.put("node-limits", json!({ "disk_free_limit": "1MB" }))
        .await?;
    await_blocked(&publisher, false).await?;
    assert!(within_deadline("the confirm", confirm).await??.is_ack());
    assert_eq!(publisher.drain(&queue).await?, ["blocked"]);
    Ok(())
}

#[tokio::test]
async fn a_blocked_connection_goes_on_using_its_other_channels() -> Result<()> {
    let (broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    let mut wire = Wire::open(broker.addr("amqp")?).await?;
    api.put("node-limits", json!({ "memory_limit": 1 })).await?;
    wire.write(&publish_frames(&queue, NO_PROPERTIES, 1, b"m"))
        .await?;
    wire.send(2, leveret_codec::ChannelOpen {}).await?;
    assert!(matches!(
        wire.next_method().await?,
        Method::ChannelOpenOk(_)
    ));
    assert_eq!(api.get("nodes").await?[0]["mem_alarm"], true);

    // A clean close waits for the publish before it.
    wire.send(
        0,
        ConnectionClose {
            reply_code: 200,
            ..Default::default()
        },
    )
    .await?;
    assert_eq!(client.depth(&queue).await?, 0);
    api.put("node-limits", json!({ "memory_limit": { "relative": 1 } }))
        .await?;
    assert!(matches!(
        wire.next_method().await?,
        Method::ConnectionCloseOk(_)
    ));
    assert_eq!(client.drain(&queue).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_blocked_publisher_does_not_hold_up_a_stop() -> Result<()> {
    let (mut broker, api, _client) =
        start(&format!("disk_free_limit.absolute = {NO_DISK_HAS_THIS}")).await?;
    let mut wire = Wire::open(broker.addr("amqp")?).await?;
    wire.write(&publish_frames("q", NO_PROPERTIES, 1, b"m"))
        .await?;
    api.await_value("connections", "/1/state", json!("blocked"))
        .await?;
    let (stopped, close) = tokio::join!(broker.process.terminate(), wire.connection_close());
    assert_eq!(close?.0, 320);
    stopped
}
