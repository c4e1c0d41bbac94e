//! Queues, exchanges and bindings across a restart.

use super::push_through_checkpoints;
use crate::support::*;

across_restarts! {
    durable_definitions_keep_their_settings,
    transient_and_exclusive_definitions_vanish,
    deleted_definitions_stay_deleted,
    a_queue_declared_again_has_only_its_new_messages,
    a_consistent_hash_exchange_keeps_its_placement,
}

async fn durable_definitions_keep_their_settings(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let alternate = client.exchange("headers", table! {}).await?;
    let outer = client
        .exchange("direct", table! { "alternate-exchange" => alternate })
        .await?;
    let inner = client.exchange("topic", table! {}).await?;
    client.bind_exchange(&inner, &outer, "a.b").await?;
    let limit = table! { "x-max-length" => 1 };
    let limited = client.queue(limit.clone()).await?;
    client.bind(&limited, &inner, "a.*").await?;
    push_through_checkpoints(&client).await?;
    let reports = client.queue(table! {}).await?;
    client
        .bind_with(&reports, &alternate, "", table! { "kind" => "report" })
        .await?;
    let standard = client.bound_queue("amq.direct", &reports).await?;

    let (broker, _) = broker.restart().await?;
    let (_broker, client) = broker.restart().await?;
    client
        .publish_all([
            Message::via(&outer, "a.b", "dropped"),
            Message::via(&outer, "a.b", "kept"),
            Message::via(&outer, "other", "report").headers(table! { "kind" => "report" }),
            Message::via(&outer, "other", "unmatched"),
            Message::via("amq.direct", &reports, "standard"),
        ])
        .await?;
    assert_eq!(client.drain(&limited).await?, ["kept"]);
    assert_eq!(client.drain(&reports).await?, ["report"]);
    assert_eq!(client.drain(&standard).await?, ["standard"]);
    client.declare(&limited, DURABLE, limit).await?;
    assert_eq!(
        error_code(client.declare(&limited, DURABLE, table! {}).await)?,
        406
    );
    Ok(())
}

async fn transient_and_exclusive_definitions_vanish(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let durable_exchange = client.exchange("fanout", table! {}).await?;
    let transient_exchange = unique_name();
    client
        .declare_exchange(&transient_exchange, "fanout", table! {}, |o| {
            o.durable = false
        })
        .await?;
    let durable = client.bound_queue(&transient_exchange, "").await?;
    let transient = client.queue_with(Default::default(), table! {}).await?;
    let exclusive = client
        .queue_with(
            QueueDeclareOptions {
                exclusive: true,
                ..DURABLE
            },
            table! {},
        )
        .await?;
    for queue in [&transient, &exclusive] {
        client.bind(queue, &durable_exchange, "").await?;
    }
    client
        .publish(Message::via(&durable_exchange, "", "m"))
        .await?;
    push_through_checkpoints(&client).await?;

    let (_broker, client) = broker.restart().await?;
    assert!(client.queue_exists(&durable).await?);
    assert!(!client.queue_exists(&transient).await?);
    assert!(!client.queue_exists(&exclusive).await?);
    assert!(!client.exchange_exists(&transient_exchange).await?);
    // Their bindings do not pass to namesakes.
    client
        .declare(&transient, Default::default(), table! {})
        .await?;
    client
        .declare_exchange(&transient_exchange, "fanout", table! {}, |_| ())
        .await?;
    for exchange in [&durable_exchange, &transient_exchange] {
        assert!(!client.routes(Message::via(exchange, "", "m")).await?);
    }
    assert_eq!(client.depth(&transient).await?, 0);
    Ok(())
}

async fn deleted_definitions_stay_deleted(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let deleted_exchange = client.exchange("fanout", table! {}).await?;
    let unbound = client.bound_queue(&exchange, "").await?;
    let deleted_queue = client.bound_queue(&exchange, "").await?;
    client.fill(&deleted_queue, ["m"]).await?;
    push_through_checkpoints(&client).await?;
    client.unbind(&unbound, &exchange, "").await?;
    client.delete_exchange(&deleted_exchange).await?;
    client.delete_queue(&deleted_queue).await?;

    let (_broker, client) = broker.restart().await?;
    assert!(client.queue_exists(&unbound).await?);
    assert!(!client.queue_exists(&deleted_queue).await?);
    assert!(!client.exchange_exists(&deleted_exchange).await?);
    assert!(!client.routes(Message::via(&exchange, "", "m")).await?);
    Ok(())
}

async fn a_queue_declared_again_has_only_its_new_messages(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish_all((0..200).map(|n| Message::to(&queue, n).padded(1000)))
        .await?;
    client.delete_queue(&queue).await?;
    client
        .declare(&queue, DURABLE, table! { "x-max-priority" => 2 })
        .await?;
    client.fill(&queue, ["new"]).await?;

    let (_broker, client) = broker.restart().await?;
    let later = client.queue(table! {}).await?;
    assert_eq!(client.depth(&later).await?, 0);
    assert_eq!(client.drain(&queue).await?, ["new"]);
    Ok(())
}

async fn a_consistent_hash_exchange_keeps_its_placement(stop: Stop, sizes: Sizes) -> Result<()> {
    let (broker, client) = TestBroker::restartable(stop, sizes).await?;
    let exchange = client.exchange("x-consistent-hash", table! {}).await?;
    let mut queues = Vec::new();
    for weight in ["3", "1", "5", "2"] {
        queues.push(client.bound_queue(&exchange, weight).await?);
    }
    let place = async |client: &Client| {
        client
            .publish_all(
                numbers(0..100)
                    .iter()
                    .map(|key| Message::via(&exchange, key, key)),
            )
            .await?;
        let mut shares = Vec::new();
        for queue in &queues {
            shares.push(client.drain(queue).await?);
        }
        anyhow::Ok(shares)
    };
    let before = place(&client).await?;
    push_through_checkpoints(&client).await?;

    let (_broker, client) = broker.restart().await?;
    assert_eq!(place(&client).await?, before);
    Ok(())
}
