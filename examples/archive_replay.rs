//! Finds one customer's consumed orders in the archive, from another broker, and has them sent again.

mod support;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Channel, Connection};
use leveret::{Broker, Config};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::support::{consume, next_delivery, table, text};

#[tokio::main]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let archive = dir.path().join("archive");

    let (broker, _connection, channel) = start(&dir.path().join("first"), &archive).await?;
    let arguments = table([
        ("x-archive", true.into()),
        ("x-archive-key-header", text("customer")),
    ]);
    channel
        .queue_declare("orders".into(), QueueDeclareOptions::durable(), arguments)
        .await?;
    let mut consumer = consume(&channel, "orders".into()).await?;
    for (customer, order) in [("ann", "tea"), ("bob", "jam"), ("ann", "milk")] {
        let properties =
            BasicProperties::default().with_headers(table([("customer", text(customer))]));
        channel
            .basic_publish(
                "".into(),
                "orders".into(),
                Default::default(),
                order.as_bytes(),
                properties,
            )
            .await?;
        next_delivery(&mut consumer)
            .await?
            .ack(Default::default())
            .await?;
    }
    // History is uploaded every 30 seconds, and at a clean stop.
    broker.shutdown().await?;

    // This broker has never seen the queue.
    let (broker, _connection, channel) = start(&dir.path().join("second"), &archive).await?;
    let found = call(
        &broker,
        "GET",
        "archive/%2F/orders/count?key=ann",
        json!({}),
    )
    .await?;
    println!("the archive has {} orders of ann's", found["count"]);
    channel
        .queue_declare(
            "again".into(),
            QueueDeclareOptions::durable(),
            Default::default(),
        )
        .await?;
    let replay = json!({ "key": "ann", "to_queue": "again", "rate": 100 });
    call(&broker, "POST", "archive/%2F/orders/replay", replay).await?;

    let mut consumer = consume(&channel, "again".into()).await?;
    for expected in ["tea", "milk"] {
        let delivery = next_delivery(&mut consumer).await?;
        ensure!(delivery.data == expected.as_bytes(), "another order came");
        println!("replayed: {expected}");
        delivery.ack(Default::default()).await?;
    }
    Ok(broker.shutdown().await?)
}

/// `leveret serve` takes the same from the line `archive.url = ...` of its configuration.
async fn start(data_dir: &Path, archive: &Path) -> Result<(Broker, Connection, Channel)> {
    let mut config = Config::new(data_dir).on_free_ports();
    config.archive.url = Some(format!("file://{}", archive.display()));
    let broker = Broker::start(config).await?;
    let url = format!("amqp://guest:guest@{}/%2f", broker.amqp_addr());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((broker, connection, channel))
}

/// Any HTTP client would do.
async fn call(broker: &Broker, method: &str, path: &str, body: Value) -> Result<Value> {
    let (login, body) = (BASE64_STANDARD.encode("guest:guest"), body.to_string());
    let request = format!(
        "{method} /api/{path} HTTP/1.0\r\nAuthorization: Basic {login}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut socket = tokio::net::TcpStream::connect(broker.http_addr()).await?;
    socket.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    socket.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.starts_with("HTTP/1.0 2"), "{path}: {body}");
    Ok(serde_json::from_str(body)?)
}
