//! An order is cancelled unless it is paid in time. Its time-out waits in a delayed exchange, so
//! it outlasts a restart of the shop or of the broker.

mod support;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use lapin::options::ExchangeDeclareOptions;
use lapin::{BasicProperties, ExchangeKind};
use support::{table, text};

const TIMEOUTS: &str = "example.order-timeouts";
const MILLIS_TO_PAY: i32 = 500;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;

    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let kind = ExchangeKind::Custom("x-delayed-message".into());
    let arguments = table([("x-delayed-type", text("fanout"))]);
    channel
        .exchange_declare(TIMEOUTS.into(), kind, durable, arguments)
        .await?;
    let queue = support::temporary_queue(&channel, table([])).await?;
    channel
        .queue_bind(
            queue.clone(),
            TIMEOUTS.into(),
            "".into(),
            Default::default(),
            table([]),
        )
        .await?;

    let orders = ["order 1", "order 2", "order 3"];
    let mut unpaid = HashSet::from(orders);
    for order in orders {
        let headers = table([("x-delay", MILLIS_TO_PAY.into())]);
        let properties = BasicProperties::default().with_headers(headers);
        let confirm = channel
            .basic_publish(
                TIMEOUTS.into(),
                "".into(),
                Default::default(),
                order.as_bytes(),
                properties,
            )
            .await?;
        ensure!(confirm.await?.is_ack(), "the time-out was not stored");
        println!("{order} is placed");
    }
    for order in ["order 1", "order 3"] {
        unpaid.remove(order);
        println!("{order} is paid");
    }

    // A time-out is never withdrawn. When it comes, the order's state decides what it means.
    let mut timeouts = support::consume(&channel, queue).await?;
    let mut cancelled = Vec::new();
    for _ in orders {
        let timeout = support::next_delivery(&mut timeouts).await?;
        if let Some(order) = unpaid.take(str::from_utf8(&timeout.data)?) {
            println!("{order} is cancelled");
            cancelled.push(order);
        }
        timeout.ack(Default::default()).await?;
    }
    ensure!(cancelled == ["order 2"], "cancelled {cancelled:?}");
    channel
        .exchange_delete(TIMEOUTS.into(), Default::default())
        .await?;
    Ok(connection.close(200, "done".into()).await?)
}
