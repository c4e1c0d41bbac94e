//! The archive gets each message once, whoever leads its queue and whether or not that still exists.

use std::fs;
use std::ops::Range;

use serde_json::json;
use tempfile::TempDir;

use crate::support::cluster::{TestCluster, TestNode};
use crate::support::*;

const AT_ONCE: &str = "archive.upload_interval = 10\n";
const NEVER: &str = "archive.upload_interval = 3600000\n";

/// A directory that can be out of reach, as a file is in its place.
struct Store(TempDir);

impl Store {
    fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    fn that_is_down() -> Result<Self> {
        let store = Self::new()?;
        fs::write(store.0.path().join("archive"), "")?;
        Ok(store)
    }

    fn come_up(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.path().join("archive"))?)
    }

    fn settings(&self, more: &str) -> String {
        let url = format!("archive.url = file://{}/archive\n", self.0.path().display());
        url + &Sizes::TINY.config_file() + "archive.object_size = 32KiB\n" + more
    }

    /// Waits until the archive alone holds so many messages, which must be these, in one series.
    async fn await_history(&self, queue: &str, expected: Range<u32>) -> Result<()> {
        let host = Served::start(&self.settings(NEVER)).await?;
        let api = Http::guest(host.addr("http")?);
        let has_all = async || {
            let count = api.get(&format!("archive/%2F/{queue}/count")).await?["count"].as_u64();
            Ok((count >= Some(expected.len() as u64)).then_some(()))
        };
        eventually("the uploads", has_all).await?;
        assert_eq!(history(&api, queue).await?, numbers(expected));
        let folder = self.0.path().join("archive/queues/~2F").join(queue);
        assert_eq!(fs::read_dir(folder)?.count(), 1);
        Ok(())
    }
}

async fn history(api: &Http, queue: &str) -> Result<Vec<String>> {
    let page = api
        .get(&format!(
            "archive/%2F/{queue}/messages?limit=1000&truncate=5"
        ))
        .await?;
    assert_eq!(
        (&page["damaged"], &page["next"]),
        (&json!(null), &json!(null))
    );
    let items = page["items"].as_array().context("no items")?.iter();
    Ok(Vec::from_iter(items.filter_map(|item| {
        Some(item["payload"].as_str()?.trim().into())
    })))
}

async fn publish(node: &TestNode, queue: &str, numbers: Range<u32>) -> Result<()> {
    let messages = numbers.map(|n| Message::to(queue, format!("{n:<2000}")));
    node.client().await?.publish_all(messages).await
}

async fn await_nothing_pending(cluster: &TestCluster) -> Result<()> {
    for node in cluster.running() {
        node.api()
            .await_value("archive", "/pending_messages", json!(0))
            .await?;
    }
    Ok(())
}

fn archived() -> lapin::types::FieldTable {
    table! { "x-archive" => true }
}

#[tokio::test]
async fn each_message_is_uploaded_once_though_leaders_crash_while_they_upload() -> Result<()> {
    let store = Store::new()?;
    let mut cluster = TestCluster::start_with(3, &store.settings(AT_ONCE)).await?;
    let queue = cluster[0].client().await?.queue(archived()).await?;
    for round in 0..3 {
        cluster.settle().await?;
        let leader = cluster.leader_of(&queue, 0).await?;
        publish(&cluster[leader], &queue, round * 300..round * 300 + 300).await?;
        cluster[leader].kill().await?;
        store.await_history(&queue, 0..round * 300 + 300).await?;
        cluster.start_stopped().await?;
    }
    await_nothing_pending(&cluster).await?;
    store.await_history(&queue, 0..900).await
}

#[tokio::test]
async fn a_deleted_queues_spool_outlasts_restarts_a_snapshot_and_its_leader() -> Result<()> {
    let store = Store::that_is_down()?;
    let mut cluster = TestCluster::start_with(3, &store.settings(AT_ONCE)).await?;
    cluster.settle().await?;
    let queue = cluster.queue_led_by(0, archived()).await?;
    publish(&cluster[0], &queue, 0..100).await?;
    // It learns of the deletion before it gets the rest of the messages.
    cluster[1].kill().await?;
    cluster.await_ready().await?;
    publish(&cluster[0], &queue, 100..300).await?;
    cluster[0].client().await?.delete_queue(&queue).await?;
    cluster.start_stopped().await?;
    cluster.settle().await?;
    // This one never knows the queue.
    cluster[2].wipe().await?;
    cluster.start_stopped().await?;
    cluster.settle().await?;
    for number in 0..3 {
        cluster[number].kill().await?;
    }
    cluster.start_stopped().await?;
    cluster.settle().await?;
    for node in cluster.running() {
        node.api()
            .await_value("archive", "/pending_messages", json!(300))
            .await?;
    }

    cluster[0].kill().await?;
    store.come_up()?;
    store.await_history(&queue, 0..300).await?;
    cluster.start_stopped().await?;
    await_nothing_pending(&cluster).await?;
    for node in cluster.running() {
        assert_eq!(history(&node.api(), &queue).await?, numbers(0..300));
    }
    store.await_history(&queue, 0..300).await
}

#[tokio::test]
async fn an_exclusive_queues_history_stays_with_its_node_across_a_crash() -> Result<()> {
    let store = Store::that_is_down()?;
    let mut cluster = TestCluster::start_with(3, &store.settings(AT_ONCE)).await?;
    cluster.settle().await?;
    let owner = cluster[1].client().await?;
    let queue = owner
        .queue_with(QueueDeclareOptions::exclusive(), archived())
        .await?;
    publish(&cluster[0], &queue, 0..200).await?;
    owner.disconnect().await?;
    for _ in 0..2 {
        cluster[1].kill().await?;
        cluster.start_stopped().await?;
    }
    store.come_up()?;
    store.await_history(&queue, 0..200).await
}

#[tokio::test]
async fn any_node_searches_and_replays_what_is_not_uploaded_and_a_stop_uploads_it() -> Result<()> {
    let store = Store::new()?;
    let mut cluster = TestCluster::start_with(3, &store.settings(NEVER)).await?;
    cluster.settle().await?;
    let source = cluster.queue_led_by(0, archived()).await?;
    let target = cluster.queue_led_by(1, archived()).await?;
    publish(&cluster[2], &source, 0..5).await?;
    let path = format!("archive/%2F/{source}");
    for node in cluster.running() {
        node.api()
            .await_value(&path, "/pending_messages", json!(5))
            .await?;
        assert_eq!(history(&node.api(), &source).await?, numbers(0..5));
    }
    let replay = json!({ "to_queue": target });
    cluster[1]
        .api()
        .ok("POST", &format!("{path}/replay"), replay)
        .await?;
    let replayed = cluster[2].client().await?.drain_at(&target, 5).await?;
    assert_eq!(
        Vec::from_iter(replayed.iter().map(|it| it.trim())),
        numbers(0..5)
    );
    assert_eq!(history(&cluster[1].api(), &target).await?, [""; 0]);

    publish(&cluster[2], &source, 5..10).await?;
    cluster[0].stop().await?;
    store.await_history(&source, 0..10).await
}

#[tokio::test]
async fn the_history_of_a_deleted_queue_expires_after_its_leader_has_gone() -> Result<()> {
    let store = Store::new()?;
    let mut cluster = TestCluster::start_with(3, &store.settings(AT_ONCE)).await?;
    cluster.settle().await?;
    let brief = table! { "x-archive" => true, "x-archive-max-age" => "3s" };
    let (expiring, kept) = (
        cluster.queue_led_by(0, brief).await?,
        cluster.queue_led_by(0, archived()).await?,
    );
    for queue in [&expiring, &kept] {
        publish(&cluster[0], queue, 0..10).await?;
        cluster[0].client().await?.delete_queue(queue).await?;
    }
    await_nothing_pending(&cluster).await?;
    cluster[0].kill().await?;
    let left = json!([{ "vhost": "/", "name": kept, "exists": false, "pending_messages": 0 }]);
    cluster[1]
        .api()
        .await_value("archive", "/queues", left)
        .await?;
    store.await_history(&kept, 0..10).await
}
