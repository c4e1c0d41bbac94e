//! Runs a broker inside this program, as a test would, and restarts it on the same directory.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use leveret::{Broker, Config};

const QUEUE: &str = "notes";
const NOTE: &[u8] = b"kept across a restart";

#[tokio::main]
async fn main() -> Result<()> {
    let data_dir = tempfile::tempdir()?;

    let (broker, _connection, channel) = start(data_dir.path()).await?;
    channel
        .queue_declare(
            QUEUE.into(),
            QueueDeclareOptions::durable(),
            Default::default(),
        )
        .await?;
    channel.confirm_select(Default::default()).await?;
    let persistent = BasicProperties::default().with_delivery_mode(2);
    let confirm = channel
        .basic_publish(
            "".into(),
            QUEUE.into(),
            Default::default(),
            NOTE,
            persistent,
        )
        .await?;
    ensure!(confirm.await?.is_ack(), "the broker refused the note");
    broker.shutdown().await?;

    let (broker, _connection, channel) = start(data_dir.path()).await?;
    let note = channel
        .basic_get(QUEUE.into(), BasicGetOptions { no_ack: true })
        .await?;
    ensure!(
        note.context("the note is gone")?.data == NOTE,
        "the note changed"
    );
    println!("the note is still there");
    broker.shutdown().await?;
    Ok(())
}

async fn start(data_dir: &Path) -> Result<(Broker, Connection, Channel)> {
    let config = Config::new(data_dir).on_free_ports();
    let broker = Broker::start(config).await?;
    println!("a broker listens on {}", broker.amqp_addr());

    let url = format!("amqp://guest:guest@{}/%2f", broker.amqp_addr());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((broker, connection, channel))
}
