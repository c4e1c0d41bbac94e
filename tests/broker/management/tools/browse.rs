//! Pages of messages, filters and the summary.

use super::*;

#[tokio::test]
async fn pages_cover_a_backlog_in_order_and_change_nothing() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let queue = client.queue(table! { "x-delivery-limit" => 0 }).await?;
    client.publish_all(numbered(&queue, 0..1500)).await?;
    let tools = broker.tools(&queue)?;
    assert_eq!(tools.labels("limit=170").await?, numbers(0..1500));
    assert_eq!(
        tools.labels("header.odd=1").await?,
        numbers((1..1500).step_by(2))
    );
    let largest = tools.get("messages?limit=5000").await?;
    assert_eq!(largest["items"].as_array().map(Vec::len), Some(1000));
    assert_eq!(tools.export("").await?.lines().count(), 1500);
    assert_eq!(tools.get("summary").await?[0]["count"], 1500);

    let deliveries = client.take_ready(&queue).await?;
    assert_eq!(labels(&deliveries)?, numbers(0..1500));
    assert!(
        deliveries
            .iter()
            .all(|it| !it.redelivered && delivery_count(it).is_none())
    );
    Ok(())
}

#[tokio::test]
async fn an_item_has_the_fields_of_get_and_the_last_page_has_no_next() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let message = Message::to(&queue, "né").headers(table! { "n" => 1 });
    client.publish_all([message.clone(), message]).await?;
    let tools = broker.tools(&queue)?;
    let page = tools.get("messages?limit=2").await?;
    assert_eq!(page["next"], Value::Null);
    let cut = &tools.get("messages?truncate=2").await?["items"][0];
    assert_eq!(
        (&cut["payload"], &cut["payload_bytes"]),
        (&json!("n"), &json!(3))
    );
    assert_eq!(tools.items("encoding=base64").await?[0]["payload"], "bsOp");

    let get = json!({ "count": 1, "ackmode": "ack_requeue_true" });
    let got = tools.send("POST", "get", get).await?.body;
    for (field, value) in got[0].as_object().context("nothing was got")? {
        assert_eq!(&page["items"][0][field], value, "{field}");
    }
    let items = tools.items("").await?;
    assert_eq!(
        [&items[0]["redelivered"], &items[1]["redelivered"]],
        [true, false]
    );
    assert!(items[0].get("reason").is_none() && items[0].get("origin").is_none());
    Ok(())
}

#[tokio::test]
async fn messages_are_listed_in_the_order_of_their_priorities() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! { "x-max-priority" => 9 }).await?;
    let messages = [1, 9, 0, 5].map(|level| Message::to(&queue, level).priority(level));
    client.publish_all(messages).await?;
    assert_eq!(
        broker.tools(&queue)?.labels("limit=1").await?,
        ["9", "5", "1", "0"]
    );
    Ok(())
}

#[tokio::test]
async fn each_message_is_in_exactly_one_state() -> Result<()> {
    for is_single_active in [false, true] {
        let (broker, client) = TestBroker::with_client().await?;
        let arguments = table! {
            "x-delayed-retry-min" => HOUR, "x-dead-letter-exchange" => "missing",
            "x-single-active-consumer" => is_single_active
        };
        let queue = client.queue(arguments).await?;
        client
            .fill(&queue, ["parked", "unacked", "delayed", "ready"])
            .await?;
        client.reject_next(&queue).await?;
        client.get(&queue).await?;
        client.give_back(&queue, Way::Nack).await?;
        let tools = broker.tools(&queue)?;
        for state in ["parked", "delayed", "unacked", "ready"] {
            let query = format!("state={state}");
            eventually(state, async || {
                Ok((tools.labels(&query).await? == [state]).then_some(()))
            })
            .await?;
            assert_eq!(tools.get(&format!("summary?{query}")).await?[0]["count"], 1);
            assert_eq!(tools.export(&query).await?.lines().count(), 1);
            let id = tools.items(&query).await?[0]["id"]
                .as_str()
                .map(String::from);
            let by_id = format!("{query}&id={}", id.context("no id")?);
            assert_eq!(tools.labels(&by_id).await?, [state]);
        }
        let delayed = &tools.items("state=delayed").await?[0];
        assert!(
            delayed["due_at"].is_u64() && delayed["delivery_count"] == 1,
            "{delayed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_id_holds_through_a_delivery_and_a_crash() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let queue = client.queue(table! {}).await?;
    client.publish_all(numbered(&queue, 0..300)).await?;
    let ids = |items: Vec<Value>| Vec::from_iter(items.into_iter().map(|item| item["id"].clone()));
    let before = ids(broker.tools(&queue)?.items("").await?);
    client.get(&queue).await?;
    assert_eq!(
        ids(broker.tools(&queue)?.items("state=unacked").await?),
        before[..1]
    );

    let (broker, _client) = broker.restart().await?;
    let tools = broker.tools(&queue)?;
    assert_eq!(ids(tools.items("").await?), before);
    let query = format!("id={}", before[217].as_str().context("no id")?);
    assert_eq!(tools.labels(&query).await?, ["217"]);
    assert_eq!(tools.delete(&query).await?, 1);
    for query in [
        &query,
        "id=nonsense",
        "id=9-9",
        "id=d1-1",
        "id=0-18446744073709551615",
    ] {
        assert_eq!(tools.labels(query).await?, [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn every_filter_that_is_given_must_match() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.bound_queue("amq.fanout", "").await?;
    let message = |key, label, id: &str, region: &str| {
        Message::via("amq.fanout", key, label)
            .with(|properties| properties.with_message_id(id.into()))
            .headers(table! { "region" => region, "a.b" => true })
    };
    let mut binary = message("j", "d|", "4", "us");
    binary.body.extend([0xff, 0]);
    let messages = [
        message("k", "a b", "1", "eu"),
        message("k", "b", "2", "us"),
        message("", "c", "2", "eu"),
        binary,
    ];
    client.publish_all(messages).await?;
    let tools = broker.tools(&queue)?;
    for (query, expected) in [
        ("routing_key=k", &["a b", "b"][..]),
        ("routing_key=", &["c"]),
        ("message_id=2", &["b", "c"]),
        ("header.region=eu", &["a b", "c"]),
        ("header.region=e", &[]),
        ("header.other=", &[]),
        ("header.a.b=true&header.region=us", &["b", "d"]),
        ("contains=b", &["a b", "b"]),
        ("contains=a+b", &["a b"]),
        ("contains=%FF%00", &["d"]),
        ("message_id=2&header.region=eu&contains=c", &["c"]),
        ("message_id=2&routing_key=j", &[]),
        ("reason=rejected", &[]),
        ("origin=&message_id=1", &["a b"]),
    ] {
        assert_eq!(tools.labels(query).await?, expected, "{query}");
    }
    Ok(())
}

#[tokio::test]
async fn the_origin_is_a_frameworks_queue_or_else_the_newest_fault_or_else_the_newest_death()
-> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let wait = (client.queue(table! { "x-message-ttl" => 0; dead_letters_to(&dead) })).await?;
    let work = client.queue(dead_letters_to(&wait)).await?;
    client.fill(&wait, ["only expired"]).await?;
    client.await_depth(&dead, 1).await?;
    let address = "rabbitmq://host:5672/vhost/orders%20eu?bind=true";
    let messages = [
        Message::to(&work, "rejected, then expired"),
        Message::to(&work, "a").headers(table! { "NServiceBus.FailedQ" => "Sales" }),
        Message::to(&work, "b").headers(table! { "MT-Fault-InputAddress" => address }),
    ];
    client.publish_all(messages).await?;
    client.reject_many(&work, 3).await?;
    client.await_depth(&dead, 4).await?;

    let tools = broker.tools(&dead)?;
    let items = tools.items("").await?;
    let told = Vec::from_iter(
        items
            .iter()
            .map(|item| json!([item["origin"], item["reason"]])),
    );
    let expected = [
        [&*wait, "expired"],
        [&work, "rejected"],
        ["Sales", "rejected"],
        ["orders eu", "rejected"],
    ];
    assert_eq!(json!(told), json!(expected));
    assert_eq!(tools.labels("reason=expired").await?, ["only expired"]);
    assert_eq!(tools.labels("origin=Sales").await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_parked_message_tells_why_and_since_when() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for cause in EVERY_CAUSE {
        let queue = cause.queue(&client, table! {}).await?;
        cause.fail(&client, &queue).await?;
        broker.await_counts(&queue, counts(0, 0, 1)).await?;
        let reason = match cause {
            Cause::DeliveryLimit | Cause::DeliveryLimitInACycle => "delivery_limit",
            Cause::MissingExchange | Cause::NoRoute => "dead_letter_unroutable",
            Cause::Refused => "dead_letter_refused",
            Cause::DeadLetterLimit => "dead_letter_limit",
        };
        let item = &broker.tools(&queue)?.items("state=parked").await?[0];
        assert_eq!(
            [&item["reason"], &item["origin"]],
            [reason, &queue],
            "{cause:?}"
        );
        assert!(item["parked_at"].as_u64() > Some(1 << 40), "{item}");
    }
    Ok(())
}

#[tokio::test]
async fn the_summary_counts_by_origin_reason_and_key_with_the_largest_first() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (origin, dead) = rejected(&client, &["a", "b"]).await?;
    let tools = broker.tools(&dead)?;
    eventually("them to age", async || {
        Ok((tools.get("summary").await?[0]["oldest_ms"].as_u64() >= Some(50)).then_some(()))
    })
    .await?;
    client.fill(&dead, ["alive"]).await?;
    let mut rows = tools.get("summary").await?;
    let ages = [0, 1].map(|index| rows[index]["oldest_ms"].take().as_u64());
    assert!(ages[0] > ages[1] && ages[1].is_some(), "{ages:?}");
    let expected = json!([
        { "origin": origin, "reason": "rejected", "routing_key": dead, "count": 2, "oldest_ms": null },
        { "origin": null, "reason": null, "routing_key": dead, "count": 1, "oldest_ms": null },
    ]);
    assert_eq!(rows, expected);
    assert_eq!(tools.get("summary?contains=b").await?[0]["count"], 1);
    assert_eq!(tools.get("summary?state=parked").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn the_summary_folds_routing_keys_past_a_thousand() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.bound_queue("amq.fanout", "").await?;
    let messages = (0..1200).map(|key| Message::via("amq.fanout", &key.to_string(), ""));
    client.publish_all(messages).await?;
    let rows = broker.tools(&queue)?.get("summary").await?;
    assert_eq!(rows.as_array().map(Vec::len), Some(1001));
    assert_eq!(
        (&rows[0]["routing_key"], &rows[0]["count"]),
        (&Value::Null, &json!(200))
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_changes_nothing() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    let (tools, long) = (
        broker.tools(&queue)?,
        json!({ "contains": "x".repeat(9000) }).to_string(),
    );
    for (method, call, body, cause) in [
        ("GET", "messages?state=dead", "", "state: "),
        ("GET", "messages?limit=0", "", "limit: "),
        ("GET", "messages?after=x", "", "after: "),
        ("GET", "export?limit=1", "", "limit: unknown"),
        (
            "DELETE",
            "messages?routing-key=k",
            "",
            "routing-key: unknown",
        ),
        ("DELETE", "messages?reason=a&reason=b", "", "twice"),
        ("DELETE", "messages?state=unacked", "", "state: "),
        (
            "DELETE",
            "messages",
            r#"{"routing_key": null}"#,
            "routing_key: ",
        ),
        ("DELETE", "messages", &long, "longer than"),
        ("POST", "redrive", r#"{"header": {"a": 1}}"#, "header: "),
        ("POST", "redrive", r#"{"rate": 0}"#, "rate: "),
        (
            "POST",
            "redrive",
            r#"{"to_queue": "missing"}"#,
            "to_queue: ",
        ),
        ("POST", "redrive", r#"{"state": "unacked"}"#, "state: "),
    ] {
        tools
            .send(method, call, body)
            .await?
            .assert_refusal(400, cause);
    }
    assert_eq!(
        broker
            .tools("missing")?
            .send("GET", "messages", "")
            .await?
            .status,
        404
    );
    let plain = broker.exchange_tools("amq.direct")?;
    plain
        .send("GET", "messages", "")
        .await?
        .assert_refusal(400, "x-delayed-message");
    assert_eq!(tools.api.get("jobs").await?, json!([]));
    assert_eq!(client.drain(&queue).await?, ["m"]);
    Ok(())
}
