//! What the API has for the console's sake. `console/tests` has the console itself.

use super::*;

/// The whole answer, as text.
async fn exchange(api: &Http, method: &str, path: &str) -> Result<String> {
    let (Http { addr, headers }, mut socket) = (api, Wire::connect(api.addr).await?);
    let request = format!("{method} {path} HTTP/1.0\r\nHost: {addr}\r\n{headers}\r\n");
    socket.write(request.as_bytes()).await?;
    Ok(String::from_utf8(socket.read_to_end().await?)?)
}

fn header<'a>(answer: &'a str, name: &str) -> &'a str {
    let mut lines = answer.lines().filter_map(|line| line.split_once(": "));
    let found = lines.find_map(|(own, value)| (own == name).then_some(value));
    found.unwrap_or_default()
}

async fn declare(api: &Http, queue: &str, arguments: Value) -> Result<()> {
    let spec = json!({ "durable": true, "arguments": arguments });
    api.put(&format!("queues/%2F/{queue}"), spec).await
}

async fn bind(api: &Http, exchange: &str, queue: &str, key: &str) -> Result<()> {
    let path = format!("bindings/%2F/e/{exchange}/q/{queue}");
    let binding = json!({ "routing_key": key });
    api.ok("POST", &path, binding).await.map(drop)
}

fn dead_letters(exchange: &str, key: &str) -> Value {
    json!({ "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key })
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[tokio::test]
async fn the_console_comes_with_a_strict_policy_and_is_not_sent_twice() -> Result<()> {
    let broker = Served::start("").await?;
    let anyone = Http::anonymous(&broker)?;
    let page = exchange(&anyone, "GET", "/").await?;
    assert!(page.contains("<title>Leveret</title>"), "{page}");
    let policy = header(&page, "content-security-policy");
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
    let script = exchange(&anyone, "GET", "/console/main.js").await?;
    assert!(header(&script, "content-type").starts_with("text/javascript"));
    let again = anyone.with(&format!("If-None-Match: {}", header(&script, "etag")));
    assert_eq!(again.status("/console/main.js").await?, 304);
    assert_eq!(again.status("/").await?, 200);
    assert_eq!(
        anyone.status("/console/../playwright.config.js").await?,
        404
    );
    Ok(())
}

#[tokio::test]
async fn a_session_stands_for_the_password_until_that_changes() -> Result<()> {
    let (broker, api, _client) = start("").await?;
    let ops = api.add_user("ops", "management", "%2F").await?;
    let answer = exchange(&ops, "POST", "/api/session").await?;
    let (cookie, attributes) =
        (header(&answer, "set-cookie").split_once("; ")).context("no cookie")?;
    assert_eq!(attributes, "HttpOnly; SameSite=Strict");
    let browser = Http::anonymous(&broker)?.with(&format!("Cookie: other=1; {cookie}"));
    assert_eq!(
        browser.get("session").await?,
        json!({ "name": "ops", "tags": ["management"], "vhosts": ["/"] })
    );
    assert_eq!(browser.status("users").await?, 401);
    let renewal = browser.send("POST", "session", "").await?;
    renewal.assert_refusal(401, "needs the password");
    let elsewhere = browser.with("Sec-Fetch-Site: same-site");
    assert_eq!(elsewhere.status("session").await?, 401);

    let changed = json!({ "password": "other", "tags": "management" });
    api.put("users/ops", changed).await?;
    let script = browser.with("X-Requested-With: console");
    let refusal = exchange(&script, "GET", "/api/session").await?;
    assert_eq!(&refusal[9..12], "401");
    assert_eq!(header(&refusal, "www-authenticate"), "Session");
    Ok(())
}

#[tokio::test]
async fn history_has_a_queues_traffic_and_hides_other_virtual_hosts() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    api.put("vhosts/other", json!({})).await?;
    let outsider = api.add_user("outsider", "management", "other").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..100).await?;
    for path in [
        "history",
        "history/%2F",
        &format!("queues/%2F/{queue}/history"),
    ] {
        let path = format!("{path}?range=day");
        api.await_value(&path, "/messages_ready/143", json!(100.0))
            .await?;
        let past = api.get(&path).await?;
        assert!(
            each(&past["publish"]).any(|rate| rate.as_f64() > Some(0.0)),
            "{past}"
        );
        assert_eq!(
            (&past["step_ms"], &past["publish"][0]),
            (&json!(600_000), &Value::Null)
        );
    }
    let theirs = outsider.get("history").await?;
    assert!(each(&theirs["messages_ready"]).all(|ready| ready.as_f64() <= Some(0.0)));
    let refusal = api.send("GET", "history?range=week", "").await?;
    refusal.assert_refusal(400, "range");
    Ok(())
}

#[tokio::test]
async fn attention_tells_dead_letters_from_neglect_and_from_timers() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    declare(&api, "work", dead_letters("amq.direct", "failed")).await?;
    let mut timer = dead_letters("amq.direct", "nowhere");
    timer["x-message-ttl"] = json!(3_600_000);
    declare(&api, "timer", timer).await?;
    let lost = json!({ "x-dead-letter-exchange": "missing", "x-message-ttl": 0 });
    declare(&api, "lost", lost).await?;
    for queue in ["dead", "neglected", "empty"] {
        declare(&api, queue, json!({})).await?;
    }
    bind(&api, "amq.direct", "dead", "failed").await?;
    bind(&api, "amq.direct", "neglected", "other").await?;
    for (queue, count) in [("dead", 2), ("neglected", 3), ("timer", 4), ("lost", 5)] {
        client.fill(queue, 0..count).await?;
    }
    api.await_value("attention", "/concerns/0/messages", json!(5))
        .await?;
    assert_eq!(
        api.get("findings?columns=name,concern,messages").await?,
        json!([
            { "name": "lost", "concern": "parked", "messages": 5 },
            { "name": "neglected", "concern": "unconsumed", "messages": 3 },
            { "name": "dead", "concern": "dead_letters", "messages": 2 },
        ])
    );
    Ok(())
}

#[tokio::test]
async fn attention_names_a_storm() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let mut looping = dead_letters("", "stormy");
    looping["x-storm-rate"] = json!(20);
    declare(&api, "stormy", looping).await?;
    client.fill("stormy", 0..50).await?;
    let reject = json!({ "count": 50, "ackmode": "reject_requeue_false" });
    eventually("a storm", async || {
        api.ok("POST", "queues/%2F/stormy/get", &reject).await?;
        let storms = api.get("findings?concern=storm").await?;
        Ok((storms[0]["name"] == "stormy").then_some(()))
    })
    .await
}

#[tokio::test]
async fn attention_names_a_backlog_that_outgrows_its_consumer() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client.prefetch(1).await?;
    let _inbox = client.consume(&queue).await?;
    eventually("a growing backlog", async || {
        client.fill(&queue, 0..2).await?;
        let growing = api.get("findings?concern=growing").await?;
        Ok((growing[0]["name"] == *queue).then_some(()))
    })
    .await
}

fn loop_edges(flow: &Value) -> Vec<String> {
    let name = |end: &Value| flow["nodes"][end.as_u64()? as usize]["name"].as_str();
    let looping = each(&flow["edges"]).filter(|edge| edge["in_loop"] == true);
    let mut edges: Vec<_> = looping
        .filter_map(|edge| Some(format!("{} > {}", name(&edge["from"])?, name(&edge["to"])?)))
        .collect();
    edges.sort();
    edges
}

#[tokio::test]
async fn the_flow_marks_a_loop_but_not_an_exchange_that_is_only_shared() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    for (queue, key) in [
        ("work", "wait"),
        ("wait", "work"),
        ("other", "dead"),
        ("dead", "nowhere"),
    ] {
        declare(&api, queue, dead_letters("amq.direct", key)).await?;
        bind(&api, "amq.direct", queue, queue).await?;
    }
    declare(&api, "self", dead_letters("", "self")).await?;
    declare(
        &api,
        "echo",
        json!({ "x-dead-letter-exchange": "amq.fanout" }),
    )
    .await?;
    bind(&api, "amq.fanout", "echo", "").await?;
    assert_eq!(
        loop_edges(&api.get("flow/%2F").await?),
        [
            "amq.direct > wait",
            "amq.direct > work",
            "amq.fanout > echo",
            "echo > amq.fanout",
            "self > self",
            "wait > amq.direct",
            "work > amq.direct",
        ]
    );
    let around = api.get("flow/%2F?queue=echo").await?;
    assert_eq!(each(&around["nodes"]).count(), 2);
    assert_eq!(api.status("flow/%2F?queue=missing").await?, 404);
    Ok(())
}

#[tokio::test]
async fn many_queues_fold_in_the_flow_and_sort_and_filter_in_a_listing() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let names = || (0..1000).map(|number| format!("device-{number}"));
    let queues: Vec<_> = names().map(|name| json!({ "name": name })).collect();
    let binding = |name: String| json!({ "source": "amq.topic", "destination": name, "destination_type": "queue", "routing_key": name });
    let definitions =
        json!({ "queues": queues, "bindings": names().map(binding).collect::<Vec<_>>() });
    api.ok("POST", "definitions/%2F", definitions).await?;
    client.fill("device-700", 0..3).await?;
    client.fill("device-20", 0..10).await?;

    let flow = api.get("flow/%2F").await?;
    let counts: Vec<_> = each(&flow["nodes"]).map(|node| &node["count"]).collect();
    assert_eq!(counts, [1, 1, 1, 1, 997]);
    assert_eq!(flow["nodes"][1]["name"], "device-20");
    assert_eq!(flow["edges"][3]["count"], 997);

    let deepest = "queues?sort=messages_ready&sort_reverse=true&page=1&page_size=2&columns=name";
    assert_eq!(
        api.get(deepest).await?["items"],
        json!([{ "name": "device-20" }, { "name": "device-700" }])
    );
    assert_eq!(api.get("queues?type=quorum").await?, json!([]));
    assert_eq!(
        api.get("bindings?explicit=true&search=VICE-999&columns=source,destination")
            .await?,
        json!([{ "source": "amq.topic", "destination": "device-999" }])
    );
    Ok(())
}
