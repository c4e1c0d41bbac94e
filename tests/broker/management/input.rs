use super::*;

#[tokio::test]
async fn bad_input_is_refused_with_its_field_and_changes_nothing() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    api.put("queues/%2F/q", json!({ "durable": true })).await?;
    let (before, long) = (api.get("definitions").await?, "x".repeat(256));
    let deep = format!(
        r#"{{"arguments": {}1{}}}"#,
        r#"{"a":"#.repeat(100),
        "}".repeat(100)
    );
    let message = |properties| {
        json!({ "routing_key": "q", "payload": "", "properties": properties }).to_string()
    };
    let publish = "POST exchanges/%2F/amq.default/publish";
    for (request, body, field) in [
        ("PUT queues/%2F/new", r#"{"durable": "#.into(), "durable"),
        ("POST definitions", String::new(), "empty"),
        ("PUT queues/%2F/new", "[]".into(), "body"),
        ("PUT queues/%2F/new", "{} {}".into(), "body"),
        ("PUT queues/%2F/new", r#"{"durable": 1}"#.into(), "durable"),
        (
            "PUT queues/%2F/new",
            r#"{"arguments": "x"}"#.into(),
            "arguments",
        ),
        ("PUT queues/%2F/new", deep, "arguments"),
        (
            "PUT queues/%2F/new",
            json!({ "arguments": { &long: 1 } }).to_string(),
            "arguments",
        ),
        ("PUT queues/%2F/a%0Ab", "{}".into(), "name"),
        (&format!("PUT queues/%2F/{long}"), "{}".into(), "queue"),
        ("PUT queues/%2F/%FF", "{}".into(), "path"),
        ("PUT exchanges/%2F/new", "{}".into(), "type"),
        (
            "POST bindings/%2F/e/amq.direct/q/q",
            json!({ "routing_key": long }).to_string(),
            "routing_key",
        ),
        (
            "PUT users/new",
            r#"{"password": 1, "tags": ""}"#.into(),
            "password",
        ),
        ("PUT users/new", r#"{"tags": [1]}"#.into(), "tags"),
        (
            "PUT users/new",
            r#"{"password_hash": "AAAA", "tags": ""}"#.into(),
            "password_hash",
        ),
        (
            "PUT users/new",
            r#"{"hashing_algorithm": "rot13", "tags": ""}"#.into(),
            "hashing_algorithm",
        ),
        (
            "PUT vhosts/new",
            r#"{"default_queue_type": "qorum"}"#.into(),
            "default_queue_type",
        ),
        (
            "PUT permissions/%2F/guest",
            r#"{"configure": "", "write": "(", "read": ""}"#.into(),
            "write",
        ),
        (
            "PUT policies/%2F/p",
            r#"{"pattern": "", "definition": {"max-lenght": 1}}"#.into(),
            "did you mean 'max-length'",
        ),
        (
            "PUT policies/%2F/p",
            r#"{"pattern": "", "definition": {"overflow": 1}}"#.into(),
            "'overflow' must be drop-head",
        ),
        (
            "PUT policies/%2F/p",
            r#"{"pattern": "", "definition": {"expires": 1}, "priority": 1.5}"#.into(),
            "priority",
        ),
        (
            "PUT parameters/federation-upstream/%2F/u",
            r#"{"value": {}}"#.into(),
            "federation-upstream",
        ),
        (
            "PUT global-parameters/internal_cluster_id",
            r#"{"value": "x"}"#.into(),
            "name",
        ),
        (
            "PUT node-limits",
            r#"{"disk_free_limit": "9999TB", "memory_limit": "lots"}"#.into(),
            "memory_limit",
        ),
        (
            publish,
            message(json!({ "priority": 256 })),
            "properties.priority",
        ),
        (
            publish,
            message(json!({ "message_id": long })),
            "properties.message_id",
        ),
        (
            publish,
            message(json!({ "headers": { "a": long.repeat(1000) } })),
            "properties",
        ),
        (
            "POST queues/%2F/q/get",
            r#"{"count": -1, "ackmode": "ack_requeue_true"}"#.into(),
            "count",
        ),
        (
            "GET queues?page=1&page_size=501",
            String::new(),
            "page_size",
        ),
        (
            "DELETE queues/%2F/q?if-empty=perhaps",
            String::new(),
            "if-empty",
        ),
        (
            "POST definitions?dry_run=yes",
            r#"{"vhosts": [{"name": "new"}]}"#.into(),
            "dry_run",
        ),
        (
            "POST definitions",
            r#"{"vhosts": [{"name": "new"}], "queues": [{"name": 1}]}"#.into(),
            "queues[0].name",
        ),
    ] {
        let (method, path) = request.split_once(' ').context("no path")?;
        api.send(method, path, body)
            .await?
            .assert_refusal(400, field);
    }
    api.raw("PUT", "queues/%2F/new", 3, b"{\xff}")
        .await?
        .assert_refusal(400, "UTF-8");
    assert_eq!(api.get("definitions").await?, before);
    assert_eq!(api.get("queues/%2F/q").await?["messages"], 0);
    api.get("health/checks/alarms").await?;
    Ok(())
}

#[tokio::test]
async fn an_oversized_body_is_refused_before_it_is_sent() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    for (method, path, length) in [
        ("PUT", "queues/%2F/q", 2 << 20),
        ("POST", "definitions", 1 << 30),
    ] {
        api.raw(method, path, length, b"")
            .await?
            .assert_refusal(413, "body");
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_outlasts_a_refusal_whose_body_comes_in_pieces() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    for (path, status) in [("users/u", "401"), ("absent", "404"), ("overview", "405")] {
        let (mut socket, body) = (Wire::connect(api.addr).await?, " ".repeat(500_000));
        let refused = format!(
            "PUT /api/{path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write(refused.as_bytes()).await?;
        socket
            .write(b"GET /health/live HTTP/1.1\r\nConnection: close\r\n\r\n")
            .await?;
        let answers = String::from_utf8(socket.read_to_end().await?)?;
        assert!(
            answers[9..].starts_with(status) && answers.ends_with("ok\n"),
            "{answers}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn null_fields_an_empty_body_and_a_trailing_slash_are_accepted() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    api.put(
        "queues/%2F/a/",
        json!({ "durable": null, "arguments": null }),
    )
    .await?;
    api.ok("PUT", "queues/%2F/b", "").await?;
    assert_eq!(
        api.get("queues/%2F/?columns=name").await?,
        json!([{ "name": "a" }, { "name": "b" }])
    );
    Ok(())
}
