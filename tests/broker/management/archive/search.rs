//! Counting and listing history.

use axum::http::Method;

use super::fake_s3::FakeS3;
use super::*;

#[tokio::test]
async fn a_search_finds_the_same_before_and_after_the_upload() -> Result<()> {
    let dir = TempDir::new()?;
    let settings = in_directory(&dir) + NEVER + &Sizes::TINY.config_file();
    let mut keeper = Keeper::with_queue(settings).await?;
    let messages = (0..1500).map(|n| bulky(order(n), 400));
    keeper.client.publish_all(messages).await?;
    let all = keeper.get("messages?limit=1000&body=false").await?;
    let items = all["items"].as_array().context("no items")?;
    let time = |index: usize| items[index]["archived_at"].as_u64().unwrap_or_default();
    let (from, to, id) = (
        time(100),
        time(900),
        items[555]["id"].as_str().context("no id")?,
    );
    let between = || (0..1000).filter(|n| (from..to).contains(&time(*n as usize)));
    assert_eq!(
        (&items[7]["payload"], &items[7]["payload_bytes"]),
        (&json!(""), &json!(400))
    );
    assert_eq!(
        (&items[7]["key"], &items[7]["routing_key"]),
        (&json!("k-7"), &json!(QUEUE))
    );

    for is_uploaded in [false, true] {
        assert_eq!(
            files_under(dir.path(), "messages")?.len(),
            usize::from(is_uploaded)
        );
        assert_eq!(keeper.get("messages?limit=1000&body=false").await?, all);
        for (filter, expected) in [
            (String::new(), numbers(0..1500)),
            ("message_id=m-1499".into(), numbers([1499])),
            ("message_id=m-1500".into(), vec![]),
            ("message_id=m-14&key=k-5".into(), vec![]),
            ("key=k-3".into(), numbers((3..1500).step_by(10))),
            (format!("id={id}"), numbers([555])),
            (format!("from={from}&to={to}"), numbers(between())),
            (
                format!("from={from}&to={to}&key=k-0"),
                numbers(between().filter(|n| n % 10 == 0)),
            ),
            (format!("from={to}&to={from}"), vec![]),
            (
                "from=2020-01-01T01:00:00+01:00&to=2999-01-01T00:00:00.5Z".into(),
                numbers(0..1500),
            ),
            ("to=1969-01-01T00:00:00Z".into(), vec![]),
        ] {
            assert_eq!(keeper.history(&filter).await?, expected, "{filter}");
        }
        let history = keeper.get("").await?;
        assert_eq!(
            (&history["messages"], &history["oldest"]),
            (&json!(1500), &json!(time(0)))
        );
        assert_eq!(
            history["pending_messages"],
            if is_uploaded { 0 } else { 1500 }
        );
        keeper.broker.process.terminate().await?;
        keeper.start_again().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_header_can_be_the_business_key() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper.publish_and_upload(0..1).await?;
    keeper
        .api
        .policy(json!({ "archive-key-header": "customer" }))
        .await?;
    let by_text = order(1).headers(table! { "customer" => "42" });
    let by_number = order(2).headers(table! { "customer" => 42 });
    keeper
        .client
        .publish_all([by_text, by_number, order(10)])
        .await?;
    keeper.await_uploads().await?;
    assert_eq!(keeper.history("key=42").await?, ["1", "2"]);
    assert_eq!(keeper.history("key=k-0").await?, ["0"]);
    Ok(())
}

#[tokio::test]
async fn a_search_fetches_no_object_that_cannot_match() -> Result<()> {
    let store = FakeS3::start().await?;
    let keeper = Keeper::with_queue(in_s3(store.addr) + AT_ONCE).await?;
    for n in 0..32 {
        keeper.publish_and_upload(n..n + 1).await?;
    }
    eventually("two summaries", async || {
        Ok((store.count(".summary") == 2).then_some(()))
    })
    .await?;
    let item = keeper.get("messages?message_id=m-20").await?["items"][0].take();
    let (id, time) = (item["id"].as_str().context("no id")?, &item["archived_at"]);
    drop(keeper);

    let host = Keeper::start(in_s3(store.addr) + NEVER).await?;
    host.await_metric("requests_total", 1.0).await?;
    for (call, objects, most_requests) in [
        ("messages?message_id=m-20".to_owned(), 1, 10),
        (format!("messages?id={id}"), 1, 4),
        ("messages?key=k-5".into(), 3, 14),
        ("messages?message_id=none".into(), 0, 5),
        (format!("count?from={time}"), 0, 3),
    ] {
        let before = host.metric("requests_total").await?;
        let signed_on = store.contents.lock().log.len();
        host.get(&call).await?;
        let log = store.contents.lock().log.split_off(signed_on);
        let fetched: std::collections::BTreeSet<_> = (log.iter())
            .filter_map(|(method, key)| {
                (*method == Method::GET && key.ends_with(".messages")).then_some(key)
            })
            .collect();
        assert!(
            fetched.len() == objects && log.len() <= most_requests,
            "{call}: {log:#?}"
        );
        assert_eq!(
            host.metric("requests_total").await? - before,
            log.len() as f64
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_or_missing_object_is_named_and_the_rest_is_served() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    for n in 0..5 {
        keeper.publish_and_upload(n..n + 1).await?;
    }
    let files = files_under(dir.path(), "messages")?;
    let mut bytes = std::fs::read(&files[1])?;
    *bytes.last_mut().context("it is empty")? ^= 1;
    std::fs::write(&files[1], bytes)?;
    std::fs::remove_file(&files[4])?;

    let page = keeper.get("messages").await?;
    assert_eq!(labels_in(&page), ["0", "2", "3"]);
    let damaged = page["damaged"].as_array().context("no damage")?;
    for (index, problem) in [(1, "it fails its checksum"), (4, "it is missing")] {
        let object = files[index]
            .strip_prefix(dir.path())?
            .to_str()
            .context("not text")?;
        assert!(
            damaged.contains(&json!({ "object": object, "problem": problem })),
            "{page}"
        );
        keeper.broker.logged(object).await?;
    }
    assert_eq!(keeper.metric("damaged_objects_total").await?, 2.0);
    Ok(())
}

#[tokio::test]
async fn history_needs_the_permissions_of_its_queue() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper.publish_and_upload(0..1).await?;
    keeper.client.delete_queue(QUEUE).await?;
    keeper.client.declare("mine", DURABLE, table! {}).await?;
    let (user, replay) = (
        keeper.api.add_user("ann", "management", "%2F").await?,
        "archive/%2F/orders/replay",
    );
    let to_mine = json!({ "to_queue": "mine" });

    keeper.api.grant("ann", "%2F", ".*", "^mine$").await?;
    for call in ["", "/count", "/messages"] {
        assert_eq!(
            user.status(&format!("archive/%2F/orders{call}")).await?,
            401
        );
    }
    assert_eq!(user.send("POST", replay, &to_mine).await?.status, 401);
    let overview = user.get("archive").await?;
    assert_eq!(
        (&overview["queues"], &overview["url"]),
        (&json!([]), &Value::Null)
    );

    keeper.api.grant("ann", "%2F", "^$", "^orders$").await?;
    assert_eq!(user.get("archive/%2F/orders/count").await?["count"], 1);
    assert_eq!(user.get("archive").await?["queues"][0]["name"], QUEUE);
    assert_eq!(user.send("POST", replay, &to_mine).await?.status, 401);

    keeper.api.grant("ann", "%2F", "^mine$", "^orders$").await?;
    assert_eq!(user.send("POST", replay, &to_mine).await?.status, 202);
    keeper.client.await_depth("mine", 1).await
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir)).await?;
    for (query, field) in [
        ("from=yesterday", "from"),
        ("to=2027-01-31", "to"),
        ("to=-1", "to"),
        ("id=7", "id"),
        ("after=7", "after"),
        ("limit=0", "limit"),
        ("routing_key=a", "routing_key"),
        ("body=perhaps", "body"),
    ] {
        let path = format!("archive/%2F/orders/messages?{query}");
        keeper
            .api
            .send("GET", &path, "")
            .await?
            .assert_refusal(400, field);
    }
    for (query, body, reason) in [
        ("", json!({ "rate": 0 }), "rate"),
        ("", json!({ "from": [] }), "from"),
        ("", json!({ "mesage_id": "m-1" }), "mesage_id"),
        ("", json!({ "to_queue": "nowhere" }), "no queue 'nowhere'"),
    ] {
        let path = format!("archive/%2F/orders/replay{query}");
        keeper
            .api
            .send("POST", &path, body)
            .await?
            .assert_refusal(400, reason);
    }
    let far = format!("from={0}&id={0}-ffffffffffffffff-{0}", u64::MAX);
    assert_eq!(keeper.history(&far).await?, [""; 0]);
    Ok(())
}
