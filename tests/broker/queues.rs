//! Declaring, purging and deleting queues, and queues that delete themselves.

use std::time::Instant;

use crate::support::*;

async fn await_deletion(client: &Client, queue: &str) -> Result<()> {
    eventually("the queue to go", async || {
        Ok((!client.queue_exists(queue).await?).then_some(()))
    })
    .await
}

#[tokio::test]
async fn the_broker_names_a_queue_that_has_no_name() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let first = client
        .declare("", QueueDeclareOptions::exclusive(), table! {})
        .await?;
    let second = client
        .declare("", QueueDeclareOptions::exclusive(), table! {})
        .await?;
    assert!(first.name().as_str().starts_with("amq.gen-"));
    assert_ne!(first.name(), second.name());
    Ok(())
}

#[tokio::test]
async fn declare_ok_counts_ready_messages_and_consumers() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["a", "b", "c"]).await?;
    client.prefetch(1).await?;
    let mut inbox = client.consume(&queue).await?;
    inbox.next().await?;
    let counts = client.declare(&queue, DURABLE, table! {}).await?;
    assert_eq!((counts.message_count(), counts.consumer_count()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_redeclare_must_match_the_first_declaration() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let limit = |length: i32| table! { "x-max-length" => length };
    let queue = client.queue(limit(5)).await?;
    for (options, arguments) in [
        (DURABLE, limit(6)),
        (DURABLE, table! {}),
        (DURABLE.auto_delete(), limit(5)),
        (QueueDeclareOptions::default(), limit(5)),
    ] {
        let channel = client.new_channel().await?;
        assert_eq!(
            error_code(channel.declare(&queue, options, arguments).await)?,
            406
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_redeclare_ignores_unknown_arguments() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-custom" => 1 }).await?;
    client.fill(&queue, ["kept"]).await?;
    for arguments in [table! {}, table! { "x-custom" => 2, "other" => true }] {
        assert_eq!(
            client
                .declare(&queue, DURABLE, arguments)
                .await?
                .message_count(),
            1
        );
    }
    Ok(())
}

#[tokio::test]
async fn bad_arguments_are_refused() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for arguments in [
        table! { "x-message-ttl" => -1 },
        table! { "x-expires" => 0 },
        table! { "x-max-length" => "ten" },
        table! { "x-overflow" => "explode" },
        table! { "x-max-priority" => 256 },
        table! { "x-dead-letter-routing-key" => "no exchange" },
    ] {
        let outcome = client.new_channel().await?.queue(arguments.clone()).await;
        assert_eq!(error_code(outcome)?, 406, "{arguments:?}");
    }
    Ok(())
}

#[tokio::test]
async fn transient_and_lazy_queues_and_a_master_locator_are_allowed() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-queue-mode" => "lazy", "x-queue-master-locator" => "client-local" };
    let queue = client.queue_with(Default::default(), arguments).await?;
    client.fill(&queue, ["a", "b"]).await?;
    assert_eq!(client.drain(&queue).await?, ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_purge_spares_unacknowledged_messages() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held", "b", "c"]).await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.purge(&queue).await?, 2);
    client.requeue(held.delivery_tag).await?;
    assert_eq!(client.drain_at(&queue, 1).await?, ["held"]);
    Ok(())
}

#[tokio::test]
async fn a_deleted_queue_leaves_nothing_to_its_namesake() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held", "ready"]).await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.delete_queue(&queue).await?, 1);
    client.declare(&queue, DURABLE, table! {}).await?;
    client.requeue(held.delivery_tag).await?;
    client.fill(&queue, ["new"]).await?;
    assert_eq!(client.drain(&queue).await?, ["new"]);
    Ok(())
}

#[tokio::test]
async fn conditional_deletes_spare_a_queue_in_use() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (filled, consumed) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.fill(&filled, ["m"]).await?;
    let _inbox = client.consume(&consumed).await?;
    for (queue, if_empty, if_unused) in [(filled, true, false), (consumed, false, true)] {
        let options = QueueDeleteOptions {
            if_empty,
            if_unused,
            nowait: false,
        };
        let channel = client.new_channel().await?;
        assert_eq!(
            error_code(channel.queue_delete(queue.as_str().into(), options).await)?,
            406
        );
        assert!(client.queue_exists(&queue).await?);
    }
    Ok(())
}

#[tokio::test]
async fn an_exclusive_queue_belongs_to_its_connection() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let owner = broker.client().await?;
    let queue = owner
        .queue_with(QueueDeclareOptions::exclusive(), table! {})
        .await?;
    client.fill(&queue, ["from anyone"]).await?;
    assert_eq!(error_code(client.try_get(&queue).await)?, 405);
    assert_eq!(owner.drain(&queue).await?, ["from anyone"]);
    owner.disconnect().await?;
    assert!(!client.queue_exists(&queue).await?);
    Ok(())
}

#[tokio::test]
async fn an_auto_delete_queue_goes_with_its_last_consumer() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue_with(DURABLE.auto_delete(), table! {}).await?;
    let other = client.new_channel().await?;
    let (first, _last) = (client.consume(&queue).await?, other.consume(&queue).await?);
    client.cancel(&first).await?;
    assert!(client.queue_exists(&queue).await?);
    other.close_channel().await?;
    await_deletion(&client, &queue).await
}

#[tokio::test]
async fn an_unused_queue_expires_and_one_with_a_consumer_does_not() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let consumed = client.queue(table! { "x-expires" => 2000 }).await?;
    let _inbox = client.consume(&consumed).await?;
    let began = Instant::now();
    let unused = client.queue(table! { "x-expires" => 2200 }).await?;
    client.await_expiry(&unused).await?;
    assert_waited(began, 2200);
    assert!(client.queue_exists(&consumed).await?);
    Ok(())
}
