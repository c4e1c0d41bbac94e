use super::*;

#[tokio::test]
async fn a_route_is_explained_without_publishing() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let front = client
        .exchange("topic", table! { "alternate-exchange" => "amq.fanout" })
        .await?;
    let (orders, rest) = (
        client.bound_queue(&front, "order.*").await?,
        client.bound_queue("amq.fanout", "").await?,
    );
    let path = format!("exchanges/%2F/{front}/route");
    let direct = api
        .ok("POST", &path, json!({ "routing_key": "order.new" }))
        .await?;
    assert_eq!(
        direct,
        json!({ "routed": true, "queues": [orders], "exchanges": [], "delayed_at": [] })
    );
    let fallen = api
        .ok("POST", &path, json!({ "routing_key": "other" }))
        .await?;
    assert_eq!(
        (&fallen["queues"], &fallen["exchanges"]),
        (&json!([rest]), &json!(["amq.fanout"]))
    );
    assert_eq!(client.depth(&orders).await? + client.depth(&rest).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_delayed_exchange_counts_what_waits_and_what_is_parked() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let exchange = client.delayed_exchange("direct").await?;
    client
        .publish_all(
            [3_600_000, 3_600_000, 1].map(|delay| Message::via(&exchange, "k", delay).delay(delay)),
        )
        .await?;
    let path = format!("exchanges/%2F/{exchange}");
    api.await_value(&path, "/messages_parked", json!(1)).await?;
    assert_eq!(api.get(&path).await?["messages_delayed"], 2);
    let probe = json!({ "properties": { "headers": { "x-delay": 500 } } });
    let route = api.ok("POST", &format!("{path}/route"), probe).await?;
    assert_eq!(
        (&route["delayed_at"], &route["delay_ms"]),
        (&json!([exchange]), &json!(500))
    );
    Ok(())
}

#[tokio::test]
async fn a_rate_rises_with_traffic_and_falls_back_to_zero() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    let (path, rate) = (
        format!("queues/%2F/{queue}"),
        "/message_stats/publish_details/rate",
    );
    client.fill(&queue, 0..100).await?;
    for (path, pointer) in [
        (&*path, rate),
        (&path, "/messages_details/rate"),
        ("overview", rate),
    ] {
        let document = api.get(path).await?;
        assert!(
            document.pointer(pointer).and_then(Value::as_f64) > Some(0.0),
            "{document}"
        );
    }
    api.await_value(&path, rate, json!(0.0)).await?;
    let idle = api.get(&path).await?;
    assert!(
        idle["head_message_age_ms"].as_u64() > Some(1000) && idle["idle_since"].is_string(),
        "{idle}"
    );
    assert_eq!(idle["message_stats"]["publish"], 100);
    Ok(())
}

#[tokio::test]
async fn a_get_reads_a_backlog_on_disk_and_puts_it_back_in_order() -> Result<()> {
    let (_broker, api, client) = start("message_memory = 65536").await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish_all((0..300).map(|label| Message::to(&queue, label).padded(4000)))
        .await?;
    let fetch = json!({ "count": 1000, "ackmode": "ack_requeue_true", "truncate": 1 });
    let messages = api
        .ok("POST", &format!("queues/%2F/{queue}/get"), fetch)
        .await?;
    assert_eq!(messages.as_array().map(Vec::len), Some(300));
    assert_eq!(client.drain(&queue).await?, numbers(0..300));
    Ok(())
}

#[tokio::test]
async fn looking_at_a_message_does_not_count_toward_its_delivery_limit() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client
        .queue(table! { "x-queue-type" => "quorum", "x-delivery-limit" => 1 })
        .await?;
    client.fill(&queue, ["kept"]).await?;
    for _ in 0..3 {
        let fetch = json!({ "count": 1, "ackmode": "reject_requeue_true" });
        api.ok("POST", &format!("queues/%2F/{queue}/get"), fetch)
            .await?;
    }
    assert_eq!(
        api.get(&format!("queues/%2F/{queue}")).await?["delivery_limit"],
        1
    );
    assert_eq!(client.drain(&queue).await?, ["kept"]);
    Ok(())
}

#[tokio::test]
async fn totals_keep_the_traffic_of_closed_connections_and_the_gauges_return_to_zero() -> Result<()>
{
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..3).await?;
    let transaction = client.transactional_channel().await?;
    let _inbox = transaction.consume(&queue).await?;
    api.await_value("overview", "/message_stats/deliver", json!(3))
        .await?;
    transaction.ack(1).await?;
    transaction.tx_commit().await?;
    assert_eq!(api.get("channels").await?[1]["messages_unacknowledged"], 2);
    client.disconnect().await?;
    api.await_value("overview", "/object_totals/connections", json!(0))
        .await?;
    let overview = api.get("overview").await?;
    for (pointer, count) in [
        ("/message_stats/publish", 3),
        ("/message_stats/confirm", 3),
        ("/message_stats/ack", 1),
        ("/queue_totals/messages_ready", 2),
        ("/queue_totals/messages_unacknowledged", 0),
        ("/object_totals/consumers", 0),
        ("/churn_rates/channel_closed", 2),
    ] {
        assert_eq!(overview.pointer(pointer), Some(&json!(count)), "{pointer}");
    }
    Ok(())
}

#[tokio::test]
async fn the_description_has_the_schemas_that_it_refers_to() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    let description = api.get("openapi.json").await?;
    let queue = &description["components"]["schemas"]["QueueView"]["properties"];
    assert_eq!(queue["messages_parked"]["type"], "integer");
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let (pointer, _) = reference.split_once('"').context("no end")?;
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_shows_its_next_timestamp_and_whether_consumers_have_room() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish(Message::to(&queue, "m").with(|properties| properties.with_timestamp(77)))
        .await?;
    let path = format!("queues/%2F/{queue}");
    let shown = api.get(&path).await?;
    assert_eq!(
        (
            &shown["head_message_timestamp"],
            &shown["consumer_utilisation"]
        ),
        (&json!(77), &json!(0.0))
    );
    let _inbox = client.consume(&queue).await?;
    eventually("the utilisation to rise", async || {
        Ok((api.get(&path).await?["consumer_utilisation"].as_f64() > Some(0.0)).then_some(()))
    })
    .await
}
