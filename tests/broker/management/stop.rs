use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn a_stop_fails_readiness_ends_deliveries_and_waits_for_acks() -> Result<()> {
    let (mut broker, api, client) = start("shutdown_grace = 600000").await?;
    let (queue, mut bystander) = (
        client.queue(table! {}).await?,
        Wire::open(broker.addr("amqp")?).await?,
    );
    client.fill(&queue, ["held"]).await?;
    let mut inbox = client.consume(&queue).await?;
    let (held, probes) = (inbox.next().await?, Http::anonymous(&broker)?);
    assert_eq!(probes.status("/health/ready").await?, 200);

    broker.process.signal(Signal::TERM)?;
    eventually("readiness to fail", async || {
        Ok((probes.status("/health/ready").await? == 503).then_some(()))
    })
    .await?;
    assert_eq!(probes.status("/health/live").await?, 200);
    client.fill(&queue, ["kept"]).await?;
    inbox.expect_silence().await?;
    assert!(client.try_get(&queue).await?.is_none());
    assert_eq!(
        api.get(&format!("queues/%2F/{queue}")).await?["messages_ready"],
        1
    );

    client.ack(held.delivery_tag).await?;
    assert_eq!(bystander.connection_close().await?.0, 320);
    drop(bystander);
    assert!(broker.process.exit_status().await?.success());
    broker.start_again("").await?;
    assert_eq!(
        Client::connect(broker.addr("amqp")?)
            .await?
            .drain(&queue)
            .await?,
        ["kept"]
    );
    Ok(())
}

#[tokio::test]
async fn what_is_unacked_after_the_grace_period_is_delivered_again() -> Result<()> {
    let (mut broker, _api, client) = start("shutdown_grace = 50").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held"]).await?;
    client.get(&queue).await?;
    broker.process.terminate().await?;
    broker.start_again("").await?;
    assert!(
        Client::connect(broker.addr("amqp")?)
            .await?
            .get(&queue)
            .await?
            .redelivered
    );
    Ok(())
}
