//! Progress, rate, cancelling, and going on after a restart.

use std::time::Instant;

use super::*;

async fn await_done(api: &Http, job: &str, at_least: u64) -> Result<Value> {
    eventually("progress", async || {
        Ok(Some(api.get(job).await?).filter(|job| job["done"].as_u64() >= Some(at_least)))
    })
    .await
}

/// A source with a hundred messages, an empty target, and a job that moves one a second.
async fn slow_job(broker: &TestBroker, client: &Client) -> Result<(String, String, String)> {
    let (source, target) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.fill(&source, 0..100).await?;
    let tools = broker.tools(&source)?;
    let job = tools
        .start("POST", "redrive", json!({ "to_queue": target, "rate": 1 }))
        .await?;
    await_done(&tools.api, &job, 1).await?;
    Ok((source, target, job))
}

#[tokio::test]
async fn a_job_keeps_to_its_rate_and_to_the_messages_that_were_there() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (source, target) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.publish_all(numbered(&source, 0..42)).await?;
    let (tools, started) = (broker.tools(&source)?, Instant::now());
    let body = json!({ "to_queue": target, "rate": 30, "header.odd": 0 });
    let job = tools.start("POST", "redrive", body).await?;
    assert_eq!(tools.api.get(&job).await?["total"], 21);
    client.publish_all(numbered(&source, 42..50)).await?;
    assert_eq!(tools.finish(&job).await?, (21, 0));
    assert_waited(started, 20 * 1000 / 30);

    let listed = &tools.api.get("jobs").await?[0];
    assert_eq!(listed, &tools.api.get(&job).await?);
    let description = format!(r#"ready messages with header.odd="0" to queue "{target}""#);
    assert_eq!(
        ["kind", "queue", "user", "description"].map(|field| &listed[field]),
        ["redrive", &source, "guest", &description]
    );
    Ok(())
}

#[tokio::test]
async fn a_cancelled_job_stays_cancelled_and_loses_nothing() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let (source, target, job) = slow_job(&broker, &client).await?;
    let api = broker.tools(&source)?.api;
    assert_eq!(api.send("DELETE", &job, "").await?.status, 204);
    let cancelled = api.get(&job).await?;
    assert_eq!(
        (&cancelled["state"], &cancelled["total"]),
        (&json!("cancelled"), &json!(100))
    );

    let (broker, client) = broker.restart().await?;
    let api = broker.tools(&source)?.api;
    api.delete(&job).await?;
    assert_eq!(api.get(&job).await?, cancelled);
    let done = cancelled["done"].as_u64().context("no count")? as u32;
    assert_eq!(client.drain(&target).await?, numbers(0..done));
    assert_eq!(client.drain(&source).await?, numbers(done..100));
    assert_eq!(
        [api.status("jobs/1").await?, api.status("jobs/x").await?],
        [404, 404]
    );
    Ok(())
}

#[tokio::test]
async fn a_redrive_goes_on_after_each_stop_and_neither_loses_nor_doubles() -> Result<()> {
    for stop in EVERY_STOP {
        let (mut broker, mut client) = TestBroker::restartable(stop, Sizes::TINY).await?;
        let (source, target) = (
            client.queue(table! {}).await?,
            client.queue(table! {}).await?,
        );
        client.publish_all(numbered(&source, 0..6000)).await?;
        let body = json!({ "to_queue": target, "header.odd": 1, "rate": 1500 });
        let job = broker
            .tools(&source)?
            .start("POST", "redrive", body)
            .await?;
        for round in 1..=6 {
            await_done(&broker.tools(&source)?.api, &job, round * 400).await?;
            (broker, client) = broker.restart().await?;
        }
        assert_eq!(broker.tools(&source)?.finish(&job).await?, (3000, 0));
        assert_eq!(client.drain(&target).await?, numbers((1..6000).step_by(2)));
        assert_eq!(client.drain(&source).await?, numbers((0..6000).step_by(2)));
    }
    Ok(())
}

#[tokio::test]
async fn kills_during_redrives_at_full_speed_neither_lose_nor_double() -> Result<()> {
    let (mut broker, mut client) = TestBroker::restartable(Stop::Kill, Sizes::TINY).await?;
    let mut queues = [
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    ];
    client.publish_all(numbered(&queues[0], 0..4000)).await?;
    for _ in 0..5 {
        let tools = broker.tools(&queues[0])?;
        let job = tools
            .start("POST", "redrive", json!({ "to_queue": queues[1] }))
            .await?;
        await_done(&tools.api, &job, fastrand::u64(..3000)).await?;
        (broker, client) = broker.restart().await?;
        assert_eq!(broker.tools(&queues[0])?.finish(&job).await?, (4000, 0));
        queues.reverse();
    }
    assert_eq!(client.drain(&queues[0]).await?, numbers(0..4000));
    assert_eq!(client.depth(&queues[1]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_resumed_delete_spares_messages_that_came_after_the_crash() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..40).await?;
    client
        .publish_all((0..5).map(|label| Message::to(&queue, label).transient()))
        .await?;
    let job = broker
        .tools(&queue)?
        .start("DELETE", "messages?rate=20", "")
        .await?;
    let (broker, client) = broker.restart().await?;
    client.fill(&queue, ["new"]).await?;
    broker.tools(&queue)?.finish(&job).await?;
    assert_eq!(client.drain(&queue).await?, ["new"]);
    Ok(())
}

#[tokio::test]
async fn a_job_fails_when_its_source_or_its_target_is_deleted() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let api = Http::guest(broker.http_addr()?);
    let (source, target, job) = slow_job(&broker, &client).await?;
    client.delete_queue(&target).await?;
    let failed = api.await_job(&job).await?;
    assert!(
        failed["state"] == "failed" && failed["error"].to_string().contains(&target),
        "{failed}"
    );
    assert_eq!(failed["done"], 100 - client.depth(&source).await?);

    let (source, _, job) = slow_job(&broker, &client).await?;
    client.delete_queue(&source).await?;
    assert_eq!(api.get(&job).await?["state"], "failed");
    Ok(())
}

#[tokio::test]
async fn a_queue_runs_sixteen_jobs_at_most_and_forgets_old_ones() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let tools = broker.tools(&queue)?;
    for _ in 0..20 {
        tools.delete("").await?;
    }
    assert_eq!(
        tools.api.get("jobs").await?.as_array().map(Vec::len),
        Some(17)
    );
    client.fill(&queue, 0..2000).await?;
    for _ in 0..16 {
        tools.start("DELETE", "messages?rate=1", "").await?;
    }
    tools
        .send("DELETE", "messages", "")
        .await?
        .assert_refusal(400, "16 jobs");
    Ok(())
}

#[tokio::test]
async fn during_a_disk_alarm_a_delete_works_a_redrive_waits_and_an_import_is_refused() -> Result<()>
{
    let (broker, client) = TestBroker::with_client().await?;
    let (origin, dead) = rejected(&client, &["a", "b"]).await?;
    let tools = broker.tools(&dead)?;
    tools
        .api
        .put("node-limits", json!({ "disk_free_limit": 1u64 << 60 }))
        .await?;
    let job = tools.start("POST", "redrive", "").await?;
    assert_eq!(tools.delete("contains=a").await?, 1);
    tools
        .import(r#"{"payload": "c"}"#)
        .await?
        .assert_refusal(503, "low on disk");
    assert_eq!(tools.api.get(&job).await?["done"], 0);
    tools
        .api
        .put("node-limits", json!({ "disk_free_limit": "1MB" }))
        .await?;
    assert_eq!(tools.finish(&job).await?, (1, 0));
    assert_eq!(client.drain(&origin).await?, ["b"]);
    Ok(())
}
