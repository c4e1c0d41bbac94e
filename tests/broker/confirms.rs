//! Publisher confirms and returns.

use crate::support::*;

#[tokio::test]
async fn a_confirmed_message_is_in_its_queue() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..1000).await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..1000));
    Ok(())
}

/// Fast and slow confirms are interleaved with nacks, so a careless `multiple` would ack a refused
/// publish. lapin closes the channel if a tag is confirmed twice.
#[tokio::test]
async fn each_publish_of_a_mixed_burst_gets_its_own_outcome_once() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let durable = client.queue(table! {}).await?;
    let full = client
        .queue(table! { "x-max-length" => 0, "x-overflow" => "reject-publish" })
        .await?;
    let kinds = [
        (Message::to(&durable, "persistent"), true),
        (Message::to(&durable, "transient").transient(), true),
        (Message::to(&unique_name(), "unroutable"), true),
        (Message::to(&full, "refused"), false),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let (messages, expected): (Vec<_>, Vec<_>) = (0..2000)
        .map(|_| kinds[rng.usize(..kinds.len())].clone())
        .unzip();
    assert_eq!(client.offer(messages).await?, expected);
    assert_eq!(client.depth(&full).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_publish_is_nacked_if_one_of_its_queues_refuses_it() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let open = client.bound_queue(&exchange, "").await?;
    let full = client
        .queue(table! { "x-max-length" => 0, "x-overflow" => "reject-publish" })
        .await?;
    client.bind(&full, &exchange, "").await?;
    assert_eq!(
        client.offer([Message::via(&exchange, "", "m")]).await?,
        [false]
    );
    assert_eq!(client.drain_at(&open, 1).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn an_unroutable_mandatory_message_is_returned_before_its_ack() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("direct", table! {}).await?;
    let message = Message::via(&exchange, "nowhere", "m")
        .padded(200_000)
        .priority(3)
        .mandatory();
    let confirmation = within_deadline("a confirm", client.send(message.clone()).await?).await??;
    assert!(confirmation.is_ack());
    let returned = confirmation
        .take_message()
        .context("nothing was returned")?;
    assert_eq!(
        (returned.reply_code, returned.reply_text.as_str()),
        (312, "NO_ROUTE")
    );
    assert_eq!(returned.delivery.exchange.as_str(), exchange);
    assert_eq!(returned.delivery.routing_key.as_str(), "nowhere");
    assert_eq!(returned.delivery.properties, message.properties);
    assert_eq!(returned.delivery.label()?, "m");
    Ok(())
}

#[tokio::test]
async fn concurrent_publishers_each_keep_their_order() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let publishers = ["a", "b", "c", "d"];
    futures_util::future::try_join_all(publishers.map(async |name| {
        broker
            .client()
            .await?
            .fill(&queue, (0..300).map(|n| format!("{name}{n}")))
            .await
    }))
    .await?;
    let received = client.drain(&queue).await?;
    for name in publishers {
        let own: Vec<_> = received
            .iter()
            .filter_map(|label| label.strip_prefix(name))
            .collect();
        assert_eq!(own, numbers(0..300));
    }
    Ok(())
}
