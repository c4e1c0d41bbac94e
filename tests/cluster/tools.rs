//! The message tools on replicated queues.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::cluster::{TestCluster, TestNode};
use crate::support::*;

fn numbered(queue: &str, count: u32) -> impl Iterator<Item = Message> {
    (0..count).map(move |number| Message::to(queue, number).padded(500))
}

/// Gives the job's path.
async fn redrive(node: &TestNode, queue: &str, body: Value) -> Result<String> {
    let path = format!("queues/%2F/{queue}/redrive");
    let accepted = node.api().ok("POST", &path, body).await?;
    Ok(format!(
        "jobs/{}",
        accepted["id"].as_str().context("no id")?
    ))
}

/// While its queue has no leader, nobody can tell of a job.
async fn await_job(
    node: &TestNode,
    job: &str,
    is_awaited: impl Fn(&Value) -> bool,
) -> Result<Value> {
    eventually("the job", async || {
        let answer = node.api().send("GET", job, "").await?;
        Ok(Some(answer.body).filter(|job| answer.status == 200 && is_awaited(job)))
    })
    .await
}

/// How many were done, and how many skipped.
async fn finish(node: &TestNode, job: &str) -> Result<[Value; 2]> {
    let job = await_job(node, job, |job| job["state"] != "running").await?;
    assert_eq!(job["state"], "done", "{job}");
    Ok(["done", "skipped"].map(|field| job[field].clone()))
}

#[tokio::test]
async fn a_redrive_outlasts_the_leaders_of_its_source_and_its_target() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let source = cluster.queue_led_by(0, table! {}).await?;
    let target = cluster.queue_led_by(1, table! {}).await?;
    cluster[2]
        .client()
        .await?
        .publish_all(numbered(&source, 4000))
        .await?;
    let job = redrive(
        &cluster[2],
        &source,
        json!({ "to_queue": target, "rate": 400 }),
    )
    .await?;
    for (queue, done) in [(&source, 400), (&target, 1200)] {
        await_job(&cluster[2], &job, |job| job["done"].as_u64() >= Some(done)).await?;
        let leader = cluster.leader_of(queue, 2).await?;
        cluster[leader].kill().await?;
        cluster.leader_of(queue, cluster.others(leader)[0]).await?;
        cluster.start_stopped().await?;
    }
    assert_eq!(finish(&cluster[2], &job).await?, [4000, 0]);

    cluster.settle().await?;
    for node in cluster.running() {
        assert_eq!(
            node.api().get("jobs").await?.as_array().map(Vec::len),
            Some(1)
        );
    }
    let client = cluster[0].client().await?;
    assert_eq!(client.drain(&target).await?, numbers(0..4000));
    assert_eq!(client.depth(&source).await?, 0);
    Ok(())
}

#[tokio::test]
async fn what_another_group_refuses_comes_back_with_its_history() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let dead = cluster
        .queue_led_by(0, table! { "x-parking" => false })
        .await?;
    let limits =
        table! { "x-max-length" => 3, "x-overflow" => "reject-publish"; dead_letters_to(&dead) };
    let origin = cluster.queue_led_by(1, limits).await?;
    let client = cluster[2].client().await?;
    for label in 0..5 {
        client.fill(&origin, [label]).await?;
        client.reject_next(&origin).await?;
    }
    client.await_depth(&dead, 5).await?;

    let job = redrive(&cluster[2], &dead, json!({})).await?;
    assert_eq!(finish(&cluster[2], &job).await?, [3, 2]);
    let (moved, left) = (
        client.take_ready(&origin).await?,
        client.take_ready(&dead).await?,
    );
    assert_eq!(
        (labels(&moved)?, labels(&left)?),
        (numbers(0..3), numbers(3..5))
    );
    assert_eq!(
        (moved[0].routing_key.as_str(), moved[0].header("x-death")),
        (&*origin, None)
    );
    assert_eq!(left[0].deaths()?, [format!("{origin} rejected 1")]);
    Ok(())
}

#[tokio::test]
async fn refused_messages_are_parked_or_delayed_again_as_they_were() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let arguments =
        table! { "x-delayed-retry-min" => 3_600_000, "x-dead-letter-exchange" => "missing" };
    let source = cluster.queue_led_by(0, arguments).await?;
    let full = table! { "x-max-length" => 0, "x-overflow" => "reject-publish" };
    let target = cluster.queue_led_by(1, full).await?;
    let (client, api) = (cluster[2].client().await?, cluster[2].api());
    client.fill(&source, ["parked", "delayed"]).await?;
    client.reject_next(&source).await?;
    client
        .requeue(client.get(&source).await?.delivery_tag)
        .await?;
    for state in ["parked", "delayed"] {
        let path = format!("queues/%2F/{source}/messages?state={state}");
        api.await_value(&path, "/items/0/payload", json!(state))
            .await?;
        let facts = async || -> Result<Value> {
            let page = api.get(&path).await?;
            let fields = [
                "payload",
                "reason",
                "due_at",
                "delivery_count",
                "message_count",
            ];
            Ok(json!(fields.map(|field| &page["items"][0][field])))
        };
        let before = facts().await?;
        let job = redrive(
            &cluster[2],
            &source,
            json!({ "state": state, "to_queue": target }),
        )
        .await?;
        assert_eq!(finish(&cluster[2], &job).await?, [0, 1]);
        assert_eq!(facts().await?, before);
    }
    Ok(())
}

#[tokio::test]
async fn a_redrive_waits_for_a_target_that_is_out_of_reach() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let source = cluster.queue_led_by(0, table! {}).await?;
    let alone = table! { "x-quorum-initial-group-size" => 1 };
    let target = cluster[1].client().await?.queue(alone).await?;
    let client = cluster[0].client().await?;
    client.fill(&source, 0..8000).await?;
    cluster[1].kill().await?;
    let job = redrive(&cluster[0], &source, json!({ "to_queue": target })).await?;
    eventually("some to leave", async || {
        Ok((client.depth(&source).await? < 3904).then_some(()))
    })
    .await?;
    let waiting = await_job(&cluster[0], &job, |_| true).await?;
    assert_eq!(
        (&waiting["state"], &waiting["done"]),
        (&json!("running"), &json!(0))
    );
    assert!(client.depth(&source).await? >= 8000 - 5120);

    cluster.start_stopped().await?;
    assert_eq!(finish(&cluster[0], &job).await?, [8000, 0]);
    assert_eq!(
        cluster[1].client().await?.drain(&target).await?,
        numbers(0..8000)
    );
    Ok(())
}

#[tokio::test]
async fn a_pause_and_an_import_through_any_node_outlast_the_leader() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (source, copy) = (
        cluster.queue_led_by(1, table! {}).await?,
        cluster.queue_led_by(0, table! {}).await?,
    );
    cluster[2]
        .client()
        .await?
        .publish_all(numbered(&source, 3000))
        .await?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("all.jsonl").display().to_string();
    for line in [
        format!("export {source} {file}"),
        format!("import {copy} {file}"),
        format!("pause {copy}"),
    ] {
        cluster[2].ctl(&line).await?;
    }
    cluster[0].kill().await?;
    cluster.leader_of(&copy, 2).await?;
    let (client, api) = (cluster[2].client().await?, cluster[2].api());
    client.await_depth(&copy, 3000).await?;
    assert!(client.try_get(&copy).await?.is_none());
    assert_eq!(
        api.get(&format!("queues/%2F/{copy}/summary")).await?[0]["count"],
        3000
    );
    cluster[1].ctl(&format!("resume {copy}")).await?;
    assert_eq!(client.drain(&copy).await?, numbers(0..3000));
    Ok(())
}

#[tokio::test]
async fn an_export_breaks_off_visibly_when_the_lead_moves() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let queue = cluster.queue_led_by(0, table! {}).await?;
    // More than the sockets can hold, so that the scan is still going.
    let large = (0..60).map(|number| Message::to(&queue, number).padded(500_000));
    cluster[0].client().await?.publish_all(large).await?;
    let Http { addr, headers } = cluster[0].api();
    let mut socket = tokio::net::TcpStream::connect(addr).await?;
    let request =
        format!("GET /api/queues/%2F/{queue}/export HTTP/1.1\r\nHost: {addr}\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).await?;
    let mut answer = vec![0; 12];
    socket.read_exact(&mut answer).await?;
    assert_eq!(answer, b"HTTP/1.1 200");

    cluster[0].ctl("drain").await?;
    eventually("the lead to move", async || {
        Ok((cluster.leader_of(&queue, 1).await? != 0).then_some(()))
    })
    .await?;
    within_deadline("the end", socket.read_to_end(&mut answer)).await??;
    assert!(!answer.ends_with(b"\r\n0\r\n\r\n"), "it looks complete");
    Ok(())
}
