//! Messages that wait for a time: in a delayed exchange, or for a retry.

use super::*;

/// Its label is also its place in the order of release.
fn waiting(exchange: &str, number: u32) -> Message {
    let headers = table! { "x-delay" => HOUR + number as i32 * 60_000, "odd" => number as i32 % 2 };
    Message::via(exchange, "k", number)
        .padded(1000)
        .headers(headers)
}

#[tokio::test]
async fn an_exchange_lists_by_due_time_and_gives_up_any_of_its_messages() -> Result<()> {
    for stop in EVERY_STOP {
        let (broker, client) = TestBroker::restartable(stop, Sizes::TINY).await?;
        let (exchange, target) = (
            client.delayed_exchange("direct").await?,
            client.queue(table! {}).await?,
        );
        let scattered = (0..600).map(|index| waiting(&exchange, index * 77 % 600));
        client.publish_all(scattered).await?;
        let tools = broker.exchange_tools(&exchange)?;
        assert_eq!(
            tools.labels("state=delayed&limit=70").await?,
            numbers(0..600)
        );
        let summary = tools.get("summary").await?;
        assert!(
            summary[0]["count"] == 600 && summary[0]["oldest_ms"].is_u64(),
            "{summary}"
        );
        assert_eq!(tools.redrive(json!({})).await?, (0, 600));
        let odd = json!({ "header.odd": 1, "to_queue": target });
        assert_eq!(tools.redrive(odd).await?, (300, 0));
        let id = tools.items("").await?[299]["id"].as_str().map(String::from);
        assert_eq!(
            tools
                .delete(&format!("id={}", id.context("no id")?))
                .await?,
            1
        );

        let (broker, client) = broker.restart().await?;
        broker.await_exchange_counts(&exchange, 299, 0).await?;
        let tools = broker.exchange_tools(&exchange)?;
        assert_eq!(tools.labels("").await?, numbers((0..598).step_by(2)));
        assert_eq!(client.drain(&target).await?, numbers((1..600).step_by(2)));
        assert_eq!(tools.delete("").await?, 299);
        broker.await_exchange_counts(&exchange, 0, 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_message_does_not_come_when_it_is_due() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.bound_queue(&exchange, "").await?;
    let message = |number: u32| {
        let key = if number % 3 == 1 { "kept" } else { "doomed" };
        Message::via(&exchange, key, number)
            .padded(1000)
            .delay(3000)
    };
    client.publish_all((0..300).map(message)).await?;
    // On a slow machine some are due first, and are then no longer there to be deleted.
    let deleted = broker
        .exchange_tools(&exchange)?
        .delete("routing_key=doomed")
        .await?;
    let (broker, client) = broker.restart().await?;
    broker.await_exchange_counts(&exchange, 0, 0).await?;
    let came = client.take_ready(&queue).await?;
    assert_eq!(came.len() as u64, 300 - deleted);
    assert_eq!(
        came.iter()
            .filter(|it| it.routing_key.as_str() == "kept")
            .count(),
        100
    );
    Ok(())
}

#[tokio::test]
async fn the_disk_is_freed_when_most_waiting_messages_are_deleted() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    let message = |number: u32| {
        let key = if number.is_multiple_of(50) {
            "kept"
        } else {
            "doomed"
        };
        Message::via(&exchange, key, number)
            .padded(1000)
            .delay(HOUR)
    };
    client.publish_all((0..3000).map(message)).await?;
    let used = || -> Result<u64> {
        let files = std::fs::read_dir(broker.data_dir().join("segments"))?;
        Ok(files
            .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
            .sum())
    };
    assert!(used()? > 2_000_000);
    let tools = broker.exchange_tools(&exchange)?;
    assert_eq!(tools.delete("routing_key=doomed").await?, 2940);
    eventually(
        "the space",
        async || Ok((used()? < 1_600_000).then_some(())),
    )
    .await?;
    assert_eq!(tools.labels("").await?, numbers((0..3000).step_by(50)));
    Ok(())
}

#[tokio::test]
async fn what_an_exchange_parked_can_be_read_and_moved() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (exchange, target) = (
        client.delayed_exchange("direct").await?,
        client.queue(table! {}).await?,
    );
    client.declare(&exchange, DURABLE, table! {}).await?;
    client
        .publish(Message::via(&exchange, "k", "m").delay(1))
        .await?;
    broker.await_exchange_counts(&exchange, 0, 1).await?;
    let tools = broker.exchange_tools(&exchange)?;
    assert_eq!(tools.labels("state=parked&reason=unroutable").await?, ["m"]);
    // A queue that shares its name is not its origin.
    assert_eq!(tools.redrive(json!({ "state": "parked" })).await?, (0, 1));
    assert_eq!(
        tools
            .redrive(json!({ "state": "parked", "to_queue": target }))
            .await?,
        (1, 0)
    );
    assert_eq!(tools.api.get("jobs").await?[0]["exchange"], exchange);
    assert_eq!(client.drain(&target).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_retry_can_be_brought_forward() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-delayed-retry-min" => HOUR, "x-message-deduplication" => true };
    let queue = client.queue(arguments).await?;
    let keyed = |label: &str| {
        Message::to(&queue, label).headers(table! { "x-deduplication-header" => label })
    };
    client.publish_all(["a", "b"].map(keyed)).await?;
    for _ in 0..2 {
        client.give_back(&queue, Way::Nack).await?;
    }
    let tools = broker.tools(&queue)?;
    eventually("both to wait", async || {
        Ok((tools.labels("state=delayed").await?.len() == 2).then_some(()))
    })
    .await?;
    let now = json!({ "state": "delayed", "contains": "b", "to_queue": queue });
    assert_eq!(tools.redrive(now).await?, (1, 0));
    assert_eq!(broker.counts(&queue).await?, counts(1, 1, 0));
    let delivery = client.get(&queue).await?;
    assert_eq!(
        (delivery.label()?, delivery_count(&delivery)),
        ("b".into(), None)
    );
    Ok(())
}

#[tokio::test]
async fn an_import_into_an_exchange_keeps_the_due_times() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (old, new) = (
        client.delayed_exchange("direct").await?,
        client.delayed_exchange("direct").await?,
    );
    let queue = client.bound_queue(&new, "k").await?;
    client
        .publish_all([waiting(&old, 1), waiting(&old, 0)])
        .await?;
    let (old, new) = (broker.exchange_tools(&old)?, broker.exchange_tools(&new)?);
    let file = old.export("").await? + r#"{"routing_key": "k", "payload": "at once"}"#;
    assert_eq!(new.import(file).await?.body, json!({ "count": 3 }));
    assert_eq!(client.drain_at(&queue, 1).await?, ["at once"]);
    let dues = |items: Vec<Value>| Vec::from_iter(items.iter().map(|item| item["due_at"].as_u64()));
    assert_eq!(dues(new.items("").await?), dues(old.items("").await?));
    assert_eq!(new.labels("").await?, ["0", "1"]);
    Ok(())
}
