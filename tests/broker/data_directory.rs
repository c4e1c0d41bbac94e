//! What a broker does with a data directory that is taken, foreign or torn.

use std::fs;
use std::path::Path;

use crate::support::*;

/// Keeps the journal short enough to search, and long enough to need no checkpoint.
const ONE_JOURNAL_FILE: Sizes = Sizes::Custom {
    journal_file_size: 1 << 20,
    message_memory: 8 << 20,
};

/// Why both an embedded broker and the program refuse the directory, in the former's words.
async fn refusal(data_dir: &Path) -> Result<String> {
    let program = BrokerProcess::start(data_dir, Sizes::Default).await;
    assert!(program.is_err(), "the program started");
    let error = start_embedded(data_dir, |_| ())
        .await
        .err()
        .context("the broker started")?;
    assert!(error.is::<leveret::Error>(), "{error:#}");
    Ok(format!("{error:#}"))
}

/// Zeroes the second half of the message's body where the journal holds it.
fn tear(data_dir: &Path, message: &Message) -> Result<()> {
    let middle = &message.body[message.body.len() / 2..];
    for entry in fs::read_dir(data_dir.join("journal"))? {
        let path = entry?.path();
        let mut bytes = fs::read(&path)?;
        if let Some(at) = bytes
            .windows(middle.len())
            .position(|window| window == middle)
        {
            bytes[at..at + middle.len()].fill(0);
            return Ok(fs::write(path, bytes)?);
        }
    }
    anyhow::bail!("the message is not in the journal")
}

#[tokio::test]
async fn a_second_broker_on_one_directory_is_refused() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["before"]).await?;
    let reason = refusal(broker.data_dir()).await?;
    assert!(
        reason.contains(&*broker.data_dir().to_string_lossy()),
        "{reason}"
    );
    client.fill(&queue, ["after"]).await?;
    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["before", "after"]);
    Ok(())
}

#[tokio::test]
async fn an_unknown_format_version_is_refused_and_left_alone() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["kept"]).await?;
    let stopped = broker.stop().await?;
    let format = stopped.data_dir().join("format");
    let current = fs::read(&format)?;
    fs::write(&format, "9999\n")?;
    let reason = refusal(stopped.data_dir()).await?;
    assert!(reason.contains("9999"), "{reason}");

    fs::write(&format, current)?;
    let (_broker, client) = stopped.start().await?;
    assert_eq!(client.drain(&queue).await?, ["kept"]);
    Ok(())
}

#[tokio::test]
async fn a_half_written_last_record_is_cut_off() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, ONE_JOURNAL_FILE).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["a", "b"]).await?;
    let last = Message::to(&queue, "torn").padded(1000);
    client.publish(last.clone()).await?;
    let stopped = broker.stop().await?;
    tear(stopped.data_dir(), &last)?;

    let (broker, client) = stopped.start().await?;
    client.fill(&queue, ["c"]).await?;
    let (_broker, client) = broker.restart().await?;
    assert_eq!(client.drain(&queue).await?, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn damage_before_later_commits_is_not_mistaken_for_a_torn_end() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, ONE_JOURNAL_FILE).await?;
    let queue = client.queue(table! {}).await?;
    let damaged = Message::to(&queue, "damaged").padded(1000);
    client.publish(damaged.clone()).await?;
    for label in ["a", "b"] {
        client.fill(&queue, [label]).await?;
    }
    let stopped = broker.stop().await?;
    tear(stopped.data_dir(), &damaged)?;
    let reason = refusal(stopped.data_dir()).await?;
    assert!(reason.contains("journal"), "{reason}");
    Ok(())
}
