//! What the examples share: connecting, writing tables, and waiting for a delivery.

#![allow(dead_code, reason = "each example uses only some of this")]

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, ConnectionProperties, Consumer};

/// Connects to `AMQP_URL`, or to a broker on this machine with the default settings.
pub async fn connect() -> Result<Connection> {
    let url = std::env::var("AMQP_URL");
    let url = url
        .as_deref()
        .unwrap_or("amqp://guest:guest@127.0.0.1:5672/%2f");
    let connection = Connection::connect(url, ConnectionProperties::default()).await;
    connection.context("cannot connect: start `leveret serve`, or set AMQP_URL")
}

/// Arguments or headers.
pub fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Declares a queue that the broker names, and deletes when the connection closes.
pub async fn temporary_queue(channel: &Channel, arguments: FieldTable) -> Result<ShortString> {
    let queue = channel
        .queue_declare("".into(), QueueDeclareOptions::exclusive(), arguments)
        .await?;
    Ok(queue.name().clone())
}

pub async fn consume(channel: &Channel, queue: ShortString) -> Result<Consumer> {
    let consuming = channel.basic_consume(queue, "".into(), Default::default(), Default::default());
    Ok(consuming.await?)
}

pub async fn next_delivery(consumer: &mut Consumer) -> Result<Delivery> {
    let next = tokio::time::timeout(Duration::from_secs(30), consumer.next()).await;
    Ok(next
        .context("no message came")?
        .context("the consumer was cancelled")??)
}
