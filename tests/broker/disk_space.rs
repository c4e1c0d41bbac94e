//! Disk use follows what is still unacknowledged.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::*;

const COUNT: u32 = 2000;
const PADDING: usize = 8 << 10;
const BACKLOG_BYTES: u64 = COUNT as u64 * PADDING as u64;

/// A file that is deleted while it is measured counts as nothing.
fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| bytes_under(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

async fn await_segments(broker: &TestBroker, what: &str, wanted: fn(u64) -> bool) -> Result<()> {
    let segments = broker.data_dir().join("segments");
    let waited = eventually(what, async || {
        Ok(wanted(bytes_under(&segments)).then_some(()))
    })
    .await;
    waited.with_context(|| format!("the segments hold {} bytes", bytes_under(&segments)))
}

async fn await_reclaimed(broker: &TestBroker) -> Result<()> {
    await_segments(broker, "the space to come back", |bytes| {
        bytes < BACKLOG_BYTES / 8
    })
    .await
}

/// A broker with one queue, most of whose messages are in segments.
async fn broker_with_backlog() -> Result<(TestBroker, Client, String)> {
    let sizes = Sizes::Custom {
        journal_file_size: 512 << 10,
        message_memory: 256 << 10,
    };
    let (broker, client) = TestBroker::restartable(Stop::Clean, sizes).await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish_all((0..COUNT).map(|n| Message::to(&queue, n).padded(PADDING)))
        .await?;
    await_segments(&broker, "a backlog on disk", |bytes| {
        bytes > BACKLOG_BYTES / 2
    })
    .await?;
    Ok((broker, client, queue))
}

#[tokio::test]
async fn space_comes_back_after_a_drain() -> Result<()> {
    let (broker, client, queue) = broker_with_backlog().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..COUNT));
    await_reclaimed(&broker).await
}

#[tokio::test]
async fn space_comes_back_after_a_purge() -> Result<()> {
    let (broker, client, queue) = broker_with_backlog().await?;
    assert_eq!(client.purge(&queue).await?, COUNT);
    await_reclaimed(&broker).await
}

#[tokio::test]
async fn space_comes_back_after_a_delete() -> Result<()> {
    let (broker, client, queue) = broker_with_backlog().await?;
    assert_eq!(client.delete_queue(&queue).await?, COUNT);
    await_reclaimed(&broker).await
}

#[tokio::test]
async fn space_comes_back_after_a_restart_and_a_drain() -> Result<()> {
    let (broker, _, queue) = broker_with_backlog().await?;
    let (broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, numbers(0..COUNT));
    await_reclaimed(&broker).await
}

#[tokio::test]
async fn one_unacknowledged_message_does_not_pin_the_space_behind_it() -> Result<()> {
    let (broker, client, queue) = broker_with_backlog().await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.drain(&queue).await?, numbers(1..COUNT));
    await_reclaimed(&broker).await?;

    client.requeue(held.delivery_tag).await?;
    assert_eq!(client.get(&queue).await?.label()?, "0");
    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["0"]);
    Ok(())
}
