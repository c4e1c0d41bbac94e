//! Export and import.

use lapin::types::{DecimalValue, LongString};

use super::*;

fn with_everything(message: Message) -> Message {
    let nested = table! { "$timestamp" => 1, "list" => [1.5, f64::INFINITY], "$type" => "a.B" };
    let headers = table! {
        "bool" => true,
        "i8" => AMQPValue::ShortShortInt(-1),
        "u8" => AMQPValue::ShortShortUInt(255),
        "i16" => AMQPValue::ShortInt(-2),
        "u16" => AMQPValue::ShortUInt(65535),
        "i32" => -3,
        "u32" => AMQPValue::LongUInt(u32::MAX),
        "i64" => i64::MAX,
        "f32" => AMQPValue::Float(0.1),
        "f64" => 2.0,
        "decimal" => AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 1999 }),
        "text" => "<b>\u{1b}[2J\"é\"\n",
        "not text" => AMQPValue::LongString(LongString::from(vec![0xff, 0])),
        "bytes" => AMQPValue::ByteArray(b"text".to_vec().into()),
        "time" => AMQPValue::Timestamp(u64::MAX),
        "nested" => nested,
        "void" => AMQPValue::Void,
    };
    message
        .headers(headers)
        .priority(200)
        .expiration(HOUR as u64)
        .with(|properties| {
            properties
                .with_content_type("a".into())
                .with_content_encoding("".into())
                .with_correlation_id("c".into())
                .with_reply_to("d".into())
                .with_message_id("é".into())
                .with_timestamp(u64::MAX)
                .with_type("f".into())
                .with_user_id("guest".into())
                .with_app_id("g".into())
                .with_cluster_id("h".into())
        })
}

#[tokio::test]
async fn export_then_import_loses_no_property_header_type_or_byte() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let (source, target) = (
        client.bound_queue("amq.fanout", "").await?,
        client.queue(table! {}).await?,
    );
    let plain = |label| Message::via("amq.fanout", "k\t\"", label);
    let mut messages = vec![
        with_everything(plain("{\"a\": \"é\\\"\"}\r\n")),
        plain("").headers(table! {}),
        plain("\0\u{1b}"),
        plain("large").padded(3 << 20),
    ];
    messages.extend((0..2000).map(|_| plain("many").padded(1000)));
    client.publish_all(messages).await?;
    let file = broker.tools(&source)?.export("").await?;
    let first: Value = serde_json::from_str(file.lines().next().context("it is empty")?)?;
    assert_eq!(
        first["properties"]["headers"]["i32"],
        json!({ "$signedint": -3 })
    );
    assert_eq!(first["payload"], "{\"a\": \"é\\\"\"}\r\n");
    assert_eq!(
        broker.tools(&target)?.import(file).await?.body,
        json!({ "count": 2004 })
    );

    let (_broker, client) = broker.restart().await?;
    let (originals, copies) = (
        client.take_ready(&source).await?,
        client.take_ready(&target).await?,
    );
    assert_eq!((originals.len(), copies.len()), (2004, 2004));
    for (original, copy) in originals.iter().zip(&copies) {
        assert_eq!(
            (&original.exchange, &original.routing_key),
            (&copy.exchange, &copy.routing_key)
        );
        assert_eq!(original.properties, copy.properties);
        assert!(original.data == copy.data);
    }
    Ok(())
}

#[tokio::test]
async fn exported_dead_letters_can_be_imported_elsewhere_and_redriven() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let ((origin, dead), copy) = (
        rejected(&client, &["a", "b"]).await?,
        client.queue(table! {}).await?,
    );
    let (file, copy) = (
        broker.tools(&dead)?.export("contains=b").await?,
        broker.tools(&copy)?,
    );
    copy.import(file).await?;
    assert_eq!(copy.redrive(json!({ "reason": "rejected" })).await?, (1, 0));
    assert_eq!(client.drain(&origin).await?, ["b"]);
    Ok(())
}

#[tokio::test]
async fn a_file_loads_however_it_was_saved() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let (tools, a, b) = (
        broker.tools(&queue)?,
        r#"{"payload":"é"}"#,
        r#"{"payload":"b","properties":[]}"#,
    );
    let marked = format!("\u{feff}{a}\r\n{b}\r\n");
    let files: [Vec<u8>; 5] = [
        format!("{a}\n{b}").into(),
        format!("\n\n  {a} \r\n\t\r\n{b}\n\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    for file in files {
        assert_eq!(
            tools.import(&file).await?.body,
            json!({ "count": 2 }),
            "{file:?}"
        );
        assert_eq!(client.drain(&queue).await?, ["é", "b"]);
    }
    assert_eq!(tools.import("").await?.body, json!({ "count": 0 }));
    Ok(())
}

#[tokio::test]
async fn a_bad_line_is_named_and_nothing_is_imported() -> Result<()> {
    let (broker, client) = TestBroker::configured(|config| config.max_message_size = 2000).await?;
    let queue = client.queue(table! {}).await?;
    let tools = broker.tools(&queue)?;
    let with = |properties: Value| json!({ "payload": "", "properties": properties }).to_string();
    let deep = (0..70).fold(json!(1), |inner, _| json!({ "a": inner }));
    let good = format!("{}\n", json!({ "payload": "x".repeat(1000) })).repeat(1500);
    for (line, cause) in [
        ("[]".into(), "expected a JSON object"),
        ("{".into(), "the object does not end"),
        ("{}".into(), "missing field `payload`"),
        (
            r#"{"payload": "?", "payload_encoding": "base64"}"#.into(),
            "payload: not base64",
        ),
        (
            r#"{"payload": "cut", "payload_bytes": 9}"#.into(),
            "payload: it has 3 bytes",
        ),
        (
            json!({ "payload": "x".repeat(2001) }).to_string(),
            "payload: larger than",
        ),
        (
            json!({ "payload": "", "routing_key": "k".repeat(256) }).to_string(),
            "routing_key: ",
        ),
        (with(json!({ "priority": 256 })), "priority: "),
        (
            with(json!({ "messageId": "1" })),
            "messageId: no such property",
        ),
        (with(json!({ "expiration": "soon" })), "invalid expiration"),
        (
            with(json!({ "headers": { "n": { "$byte": 300 } } })),
            "not a valid $byte",
        ),
        (
            with(json!({ "headers": { "k".repeat(256): 1 } })),
            "a key is longer",
        ),
        (with(json!({ "headers": deep })), "headers: "),
        (
            with(json!({ "headers": { "h": "x".repeat(200_000) } })),
            "properties: larger than",
        ),
        ("x".repeat(3 << 20), "longer than"),
    ] {
        let answer = tools.import(format!("{good}\n{line}\n{good}")).await?;
        answer.assert_refusal(400, &format!("line 1502: {cause}"));
    }
    tools
        .import(b"{\"payload\": \"caf\xe9\"}")
        .await?
        .assert_refusal(400, "line 1: invalid unicode");
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn an_import_tells_what_a_full_queue_refused() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue =
        (client.queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })).await?;
    let answer = broker
        .tools(&queue)?
        .import("{\"payload\": \"m\"}\n".repeat(3))
        .await?;
    answer.assert_refusal(400, "refused 2 messages, and took 1");
    Ok(())
}

#[tokio::test]
async fn a_stream_can_be_read_and_filled_but_gives_nothing_up() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let stream = client.queue(table! { "x-queue-type" => "stream" }).await?;
    client
        .publish_all(numbered(&stream, 0..300).map(|it| it.expiration(0)))
        .await?;
    let (broker, client) = broker.restart().await?;
    let (tools, (_, dead)) = (broker.tools(&stream)?, rejected(&client, &["dead"]).await?);
    assert_eq!(tools.labels("").await?, numbers(0..300));
    assert_eq!(tools.items("id=0-7").await?[0]["redelivered"], false);
    assert_eq!(
        tools
            .import(tools.export("header.odd=1").await?)
            .await?
            .body["count"],
        150
    );
    assert_eq!(
        broker
            .tools(&dead)?
            .redrive(json!({ "to_queue": stream }))
            .await?,
        (1, 0)
    );
    assert_eq!(tools.labels("id=0-450").await?, ["dead"]);
    tools
        .send("DELETE", "messages", "")
        .await?
        .assert_refusal(400, "stream");
    tools
        .send("POST", "redrive", "")
        .await?
        .assert_refusal(400, "stream");
    assert_eq!(tools.get("summary").await?[0]["count"], 450);
    Ok(())
}

#[tokio::test]
async fn an_import_does_not_count_what_a_deduplication_window_dropped() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-deduplication-window" => HOUR })
        .await?;
    let line = r#"{"payload": "m", "properties": {"message_id": "1"}}"#;
    let answer = broker.tools(&queue)?.import([line; 3].join("\n")).await?;
    answer.assert_refusal(400, "refused 2 messages, and took 1");
    Ok(())
}
