//! A publisher that loses its connection cannot tell which unconfirmed messages arrived. With a
//! deduplication window it sends them all again, and the queue keeps one of each.

mod support;

use anyhow::{Result, ensure};
use lapin::{BasicProperties, Channel, PublisherConfirm};
use support::table;

const PAYMENTS: [&str; 3] = ["payment 1", "payment 2", "payment 3"];
/// Longer than a publisher goes on trying.
const WINDOW_MILLIS: i32 = 10 * 60 * 1000;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    let arguments = table([("x-deduplication-window", WINDOW_MILLIS.into())]);
    let queue = support::temporary_queue(&channel, arguments).await?;

    let first_try = support::connect().await?;
    let unlucky = first_try.create_channel().await?;
    for payment in &PAYMENTS[..2] {
        publish(&unlucky, queue.as_str(), payment).await?;
    }
    first_try
        .close(200, "gone before any confirm".into())
        .await?;
    println!("two payments may or may not have arrived, so all are sent again");

    channel.confirm_select(Default::default()).await?;
    for payment in PAYMENTS {
        let confirm = publish(&channel, queue.as_str(), payment).await?;
        ensure!(confirm.await?.is_ack(), "{payment} was refused");
    }

    let mut received = Vec::new();
    while let Some(payment) = channel.basic_get(queue.clone(), Default::default()).await? {
        received.push(String::from_utf8(payment.data.clone())?);
        payment.ack(Default::default()).await?;
    }
    println!("the queue held {received:?}");
    ensure!(received == PAYMENTS, "a payment was lost or doubled");
    Ok(connection.close(200, "done".into()).await?)
}

/// The id comes from the payment, not from the attempt, so that every attempt has the same one.
async fn publish(channel: &Channel, queue: &str, payment: &str) -> Result<PublisherConfirm> {
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(payment.into());
    let body = payment.as_bytes();
    Ok(channel
        .basic_publish(
            "".into(),
            queue.into(),
            Default::default(),
            body,
            properties,
        )
        .await?)
}
