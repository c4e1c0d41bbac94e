//! What goes into the archive, and how long it stays.

use super::*;

#[tokio::test]
async fn history_stays_when_messages_are_consumed_expire_or_are_purged() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    let client = &keeper.client;
    client
        .publish_all([order(0), order(1).transient(), order(2).expiration(0)])
        .await?;
    client
        .requeue(client.get(QUEUE).await?.delivery_tag)
        .await?;
    assert_eq!(client.drain_at(QUEUE, 2).await?, ["0", "1"]);
    keeper.publish(3..5).await?;
    assert_eq!(client.purge(QUEUE).await?, 2);
    keeper.await_uploads().await?;
    client.delete_queue(QUEUE).await?;
    assert_eq!(keeper.history("").await?, numbers(0..5));
    let queues = json!([{ "vhost": "/", "name": QUEUE, "exists": false, "pending_messages": 0 }]);
    assert_eq!(keeper.api.get("archive").await?["queues"], queues);
    Ok(())
}

#[tokio::test]
async fn only_what_enters_is_archived_whichever_way_it_comes() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::start(in_directory(&dir) + NEVER).await?;
    let client = &keeper.client;
    let arguments = table! {
        "x-archive" => true, "x-max-priority" => 5, "x-deduplication-window" => 60_000,
        "x-max-length" => 4, "x-overflow" => "reject-publish", "x-delayed-retry-min" => 1
    };
    client.declare(QUEUE, DURABLE, arguments).await?;
    client
        .publish_all([order(0), order(0), order(1).priority(5)])
        .await?;
    client
        .requeue(client.get(QUEUE).await?.delivery_tag)
        .await?;
    let source = client.queue(dead_letters_to(QUEUE)).await?;
    client
        .publish(Message::to(&source, 2).expiration(0))
        .await?;
    client.await_depth(QUEUE, 3).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    client.bind(QUEUE, &exchange, "").await?;
    client
        .publish(Message::via(&exchange, "", 3).delay(1))
        .await?;
    client.await_depth(QUEUE, 4).await?;
    assert_eq!(client.offer([order(4)]).await?, [false]);
    assert_eq!(keeper.history("").await?, numbers(0..4));
    assert_eq!(
        keeper.api.get("archive").await?["queues"]
            .as_array()
            .map(Vec::len),
        Some(1)
    );
    Ok(())
}

#[tokio::test]
async fn quorum_queues_and_streams_are_archived_too() -> Result<()> {
    for kind in ["quorum", "stream"] {
        let dir = TempDir::new()?;
        let mut keeper = Keeper::start(in_directory(&dir) + AT_ONCE).await?;
        let arguments = table! { "x-archive" => true, "x-queue-type" => kind };
        keeper.client.declare(QUEUE, DURABLE, arguments).await?;
        keeper.publish(0..20).await?;
        keeper.crash().await?;
        keeper.publish_and_upload(20..30).await?;
        assert_eq!(keeper.history("").await?, numbers(0..30), "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_starts_and_ends_archiving() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::start(in_directory(&dir) + AT_ONCE).await?;
    keeper.client.declare(QUEUE, DURABLE, table! {}).await?;
    keeper.publish(0..2).await?;
    keeper.api.policy(json!({ "archive": true })).await?;
    keeper.publish(2..4).await?;
    keeper.api.delete("policies/%2F/p").await?;
    keeper.publish_and_upload(4..6).await?;
    assert_eq!(keeper.history("").await?, ["2", "3"]);

    let policy = json!({ "pattern": "", "definition": { "archive-max-age": "a week" } });
    let answer = keeper.api.send("PUT", "policies/%2F/p", policy).await?;
    answer.assert_refusal(400, "archive-max-age");
    Ok(())
}

#[tokio::test]
async fn without_an_archive_the_argument_is_ignored_with_a_warning() -> Result<()> {
    let keeper = Keeper::with_queue(String::new()).await?;
    keeper.broker.logged("nothing is archived").await?;
    assert_eq!(keeper.api.get("archive").await?["configured"], false);
    let answer = keeper
        .api
        .send("GET", "archive/%2F/orders/count", "")
        .await?;
    answer.assert_refusal(404, "archive.url is not set");
    Ok(())
}

#[tokio::test]
async fn history_expires_by_the_latest_age_even_after_its_queue_has_gone() -> Result<()> {
    let dir = TempDir::new()?;
    let mut keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper
        .api
        .policy(json!({ "archive-max-age": "7D" }))
        .await?;
    keeper.publish_and_upload(0..10).await?;
    assert_eq!(keeper.history("").await?, numbers(0..10));
    keeper
        .api
        .policy(json!({ "archive-max-age": "1s" }))
        .await?;
    let path = "archive/%2F/orders/count";
    keeper
        .api
        .await_value(path, "", json!({ "count": 0 }))
        .await?;

    // Once it is withdrawn, a second series with the old age shows that it would have struck.
    keeper.api.policy(json!({ "archive": true })).await?;
    keeper.publish_and_upload(10..20).await?;
    keeper.client.delete_queue(QUEUE).await?;
    let brief = table! { "x-archive" => true, "x-archive-max-age" => "1s" };
    keeper.client.declare(QUEUE, DURABLE, brief).await?;
    keeper.publish(20..30).await?;
    keeper.client.delete_queue(QUEUE).await?;
    keeper.crash().await?;
    keeper
        .api
        .await_value(path, "", json!({ "count": 10 }))
        .await?;
    assert_eq!(keeper.history("").await?, numbers(10..20));
    let rules = dir.path().join("retention");
    eventually("the rule to go", async || {
        Ok((!rules.exists()).then_some(()))
    })
    .await?;
    assert_eq!(keeper.metric("damaged_objects_total").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn brokers_that_share_an_archive_add_to_one_history() -> Result<()> {
    let dir = TempDir::new()?;
    let first = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    let second = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    for (turn, keeper) in (0..6).zip([&first, &second].into_iter().cycle()) {
        keeper.publish_and_upload(turn * 10..turn * 10 + 10).await?;
    }
    assert_eq!(first.history("").await?, numbers(0..60));
    assert_eq!(
        second.history("key=k-3").await?,
        numbers((3..60).step_by(10))
    );
    Ok(())
}

#[tokio::test]
async fn any_queue_name_is_archived_under_its_own_folder() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::start(in_directory(&dir) + AT_ONCE).await?;
    let long = "é/".repeat(85);
    let names = ["../../x", "A b#1?%2F~", "a b#1?%2F~", &long];
    for name in names {
        keeper.client.declare(name, DURABLE, archived()).await?;
        keeper.client.publish(Message::to(name, name)).await?;
    }
    keeper.await_uploads().await?;
    let queues = keeper.api.get("archive").await?["queues"].take();
    for (index, name) in names.into_iter().enumerate() {
        assert_eq!(queues[index]["name"], name);
        let encoded =
            percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        let page = keeper
            .api
            .get(&format!("archive/%2F/{encoded}/messages"))
            .await?;
        assert_eq!(
            (&page["items"][0]["payload"], &page["items"][1]),
            (&json!(name), &Value::Null)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_address_is_refused_at_the_start() -> Result<()> {
    let dir = TempDir::new()?;
    for url in [
        "/tmp/a",
        "file://relative/a",
        "file:a",
        "s3://",
        "gs://a",
        "s3://me:secret@a",
    ] {
        let started = start_embedded(dir.path(), |config| config.archive.url = Some(url.into()));
        let error = started.await.err().context(url)?;
        assert!(
            error.to_string().contains("archive.url must be file://"),
            "{error}"
        );
    }
    Ok(())
}
