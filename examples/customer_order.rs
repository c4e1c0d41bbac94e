//! Workers share one queue, yet each customer's events are handled in order, even when one fails.

mod support;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::select_all;
use lapin::BasicProperties;
use lapin::options::BasicRejectOptions;
use support::{table, text};

const CUSTOMERS: [&str; 3] = ["customer 1", "customer 2", "customer 3"];
const EVENTS: [&str; 3] = ["ordered", "paid", "shipped"];
const WORKERS: usize = 2;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    let arguments = table([
        ("x-group-header", text("customer")),
        ("x-delayed-retry-min", 200.into()),
    ]);
    let queue = support::temporary_queue(&channel, arguments).await?;

    let mut workers = Vec::new();
    for worker in 1..=WORKERS {
        let consumer = support::consume(&connection.create_channel().await?, queue.clone()).await?;
        workers.push(consumer.map(move |delivery| (worker, delivery)));
    }
    for customer in CUSTOMERS {
        for event in EVENTS {
            let headers = table([("customer", text(customer))]);
            let properties = BasicProperties::default().with_headers(headers);
            let body = format!("{customer}: {event}");
            channel
                .basic_publish(
                    "".into(),
                    queue.clone(),
                    Default::default(),
                    body.as_bytes(),
                    properties,
                )
                .await?;
        }
    }

    let mut deliveries = select_all(workers);
    let mut handled = BTreeMap::<String, Vec<String>>::new();
    while handled.values().flatten().count() < CUSTOMERS.len() * EVENTS.len() {
        let (worker, delivery) = deliveries
            .next()
            .await
            .context("the workers were cancelled")?;
        let delivery = delivery?;
        let body = str::from_utf8(&delivery.data)?;
        if body == "customer 1: paid" && !delivery.redelivered {
            println!("worker {worker} fails {body:?}; only that customer waits");
            delivery
                .reject(BasicRejectOptions { requeue: true })
                .await?;
            continue;
        }
        println!("worker {worker} handles {body:?}");
        let (customer, event) = body.split_once(": ").context("not an event")?;
        handled
            .entry(customer.into())
            .or_default()
            .push(event.into());
        delivery.ack(Default::default()).await?;
    }
    ensure!(
        handled.values().all(|events| *events == EVENTS),
        "out of order: {handled:?}"
    );
    Ok(connection.close(200, "done".into()).await?)
}
