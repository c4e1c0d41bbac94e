//! An `x-delayed-message` exchange holds each message for the milliseconds in its `x-delay` header.

mod support;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, ExchangeKind};

const EXCHANGE: &str = "example.reminders";
const REMINDERS: [(&str, u32); 2] = [("later", 1500), ("sooner", 200)];

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;

    // Once a message is due, the exchange routes it as this type would.
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-delayed-type".into(),
        AMQPValue::LongString("fanout".into()),
    );
    let kind = ExchangeKind::Custom("x-delayed-message".into());
    channel
        .exchange_declare(EXCHANGE.into(), kind, Default::default(), arguments)
        .await?;
    let queue = support::temporary_queue(&channel, Default::default()).await?;
    channel
        .queue_bind(
            queue.clone(),
            EXCHANGE.into(),
            "".into(),
            Default::default(),
            Default::default(),
        )
        .await?;

    let began = Instant::now();
    for (text, delay) in REMINDERS {
        let mut headers = FieldTable::default();
        headers.insert("x-delay".into(), delay.into());
        let properties = BasicProperties::default().with_headers(headers);
        channel
            .basic_publish(
                EXCHANGE.into(),
                "".into(),
                Default::default(),
                text.as_bytes(),
                properties,
            )
            .await?;
    }

    let mut reminders = support::consume(&channel, queue).await?;
    for (text, delay) in REMINDERS.into_iter().rev() {
        let reminder = support::next_delivery(&mut reminders).await?;
        let waited = began.elapsed();
        ensure!(reminder.data == text.as_bytes(), "expected {text:?} next");
        ensure!(
            waited >= Duration::from_millis(delay.into()),
            "{text:?} came early"
        );
        println!("{text:?} comes after {} ms", waited.as_millis());
        reminder.ack(Default::default()).await?;
    }
    channel
        .exchange_delete(EXCHANGE.into(), Default::default())
        .await?;
    Ok(connection.close(200, "done".into()).await?)
}
