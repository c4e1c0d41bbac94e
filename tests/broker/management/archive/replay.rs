//! Putting history back into a queue, over HTTP and with `leveret ctl`.

use std::time::Instant;

use super::fake_s3::FakeS3;
use super::*;

impl Keeper {
    /// Gives the path of the job.
    async fn start_replay(&self, request: Value) -> Result<String> {
        let answer = self
            .api
            .send("POST", "archive/%2F/orders/replay", request)
            .await?;
        assert_eq!(answer.status, 202, "{answer:?}");
        Ok(format!(
            "jobs/{}",
            answer.body["id"].as_str().context("no id")?
        ))
    }

    async fn await_job(&self, job: &str) -> Result<Value> {
        let probe =
            async || Ok(Some(self.api.get(job).await?).filter(|it| it["state"] != "running"));
        eventually("the job to end", probe).await
    }

    pub(super) async fn replay(&self, request: Value) -> Result<Value> {
        self.await_job(&self.start_replay(request).await?).await
    }

    async fn ctl(&self, line: &str) -> Result<(bool, String)> {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_leveret"));
        let url = format!("http://{}", self.broker.addr("http")?);
        command
            .env_clear()
            .env("LEVERET_URL", url)
            .arg("ctl")
            .args(line.split(' '));
        let output = within_deadline(line, command.kill_on_drop(true).output()).await??;
        Ok((
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat())?,
        ))
    }
}

#[tokio::test]
async fn a_replay_delivers_messages_as_they_were_and_is_not_archived_again() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::start(in_directory(&dir) + AT_ONCE).await?;
    let (client, arguments) = (
        &keeper.client,
        table! { "x-archive" => true, "x-deduplication-window" => 600_000 },
    );
    client.declare(QUEUE, DURABLE, arguments).await?;
    client.bind(QUEUE, "amq.topic", "#").await?;
    let mut message = order(0)
        .padded(1 << 20)
        .headers(table! { "n" => 1, "t" => "x" })
        .priority(3);
    (message.exchange, message.routing_key) = ("amq.topic".into(), "eu.paid".into());
    client.publish_all([message, order(1).transient()]).await?;
    keeper.await_uploads().await?;
    let originals = client.take_ready(QUEUE).await?;

    let job = keeper.replay(json!({})).await?;
    assert_eq!(
        [&job["state"], &job["done"], &job["total"]],
        [&json!("done"), &json!(2), &json!(2)]
    );
    let replayed = client.take_ready(QUEUE).await?;
    assert_eq!(replayed.len(), 2);
    for (old, new) in originals.iter().zip(&replayed) {
        assert_eq!(
            (&old.exchange, &old.routing_key),
            (&new.exchange, &new.routing_key)
        );
        assert!((&old.properties, &old.data) == (&new.properties, &new.data));
    }
    keeper.publish(2..3).await?;
    assert_eq!(keeper.history("").await?, numbers(0..3));
    Ok(())
}

#[tokio::test]
async fn a_new_broker_replays_the_matches_to_another_queue_at_a_rate() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper.publish_and_upload(0..300).await?;
    let host = Keeper::start(keeper.settings).await?;
    let (target, began) = (host.client.queue(table! {}).await?, Instant::now());
    let job = host
        .replay(json!({ "key": "k-4", "to_queue": target, "rate": 100 }))
        .await?;
    assert_waited(began, 250);
    assert_eq!(job["done"], 30);
    assert_eq!(
        host.client.drain(&target).await?,
        numbers((4..300).step_by(10))
    );
    Ok(())
}

#[tokio::test]
async fn a_replay_outlasts_a_crash_and_an_outage_and_takes_only_what_was_there() -> Result<()> {
    let store = FakeS3::start().await?;
    let mut keeper = Keeper::with_queue(in_s3(store.addr) + AT_ONCE).await?;
    // More than one read of the archive takes.
    keeper
        .client
        .publish_all((0..600).map(|n| order(n).padded(10_000)))
        .await?;
    keeper.await_uploads().await?;
    keeper.client.declare("again", DURABLE, table! {}).await?;
    let job = keeper
        .start_replay(json!({ "to_queue": "again", "rate": 300 }))
        .await?;
    keeper.publish(600..610).await?;
    let has_begun = async || Ok((keeper.client.depth("again").await? > 20).then_some(()));
    eventually("the replay to begin", has_begun).await?;
    store.contents.lock().is_down = true;
    keeper.crash().await?;
    keeper.await_metric("failing", 1.0).await?;
    assert_eq!(keeper.api.get(&job).await?["state"], "running");
    store.contents.lock().is_down = false;
    assert_eq!(keeper.await_job(&job).await?["state"], "done");
    assert_eq!(keeper.client.drain("again").await?, numbers(0..600));
    Ok(())
}

#[tokio::test]
async fn ctl_lists_counts_searches_and_replays_and_fails_on_damage() -> Result<()> {
    let dir = TempDir::new()?;
    let keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper.publish_and_upload(0..1).await?;
    keeper.publish_and_upload(1..30).await?;
    keeper.client.purge(QUEUE).await?;
    assert_eq!(
        keeper.ctl("list_archive -s").await?,
        (true, "/\torders\ttrue\t0\n".into())
    );
    assert_eq!(
        keeper.ctl("count_archive orders --key k-1").await?,
        (true, "3\n".into())
    );
    let (_, table) = keeper
        .ctl("search_archive orders --key k-1 --from 2020-01-01T00:00:00Z")
        .await?;
    assert!(
        table.lines().count() == 4 && table.contains("\tm-21\t"),
        "{table}"
    );
    assert!(
        keeper
            .ctl("replay_archive orders --message-id m-7")
            .await?
            .0
    );
    assert_eq!(keeper.client.drain(QUEUE).await?, ["7"]);

    std::fs::write(&files_under(dir.path(), "messages")?[0], "")?;
    for line in [
        "search_archive orders",
        "count_archive orders",
        "replay_archive orders",
    ] {
        let (is_success, output) = keeper.ctl(line).await?;
        assert!(
            !is_success && output.contains("000000000000.messages"),
            "{line}: {output}"
        );
    }
    assert_eq!(keeper.client.drain(QUEUE).await?, numbers(1..30));
    Ok(())
}
