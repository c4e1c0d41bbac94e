//! Two workers share the partitions of a topic as a consumer group. When one leaves, the other
//! carries on where it stopped, and each customer's events stay in order.

mod support;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll, select_all};
use lapin::message::Delivery;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, Connection, ExchangeKind};
use support::{table, text};

const TOPIC: &str = "example.orders";
const PARTITIONS: [&str; 4] = [
    "example.orders.0",
    "example.orders.1",
    "example.orders.2",
    "example.orders.3",
];
const CUSTOMERS: usize = 6;
const EVENTS: [&str; 2] = ["ordered", "paid"];

/// Deliveries, each with the name of its worker and of its partition.
type Work = SelectAll<BoxStream<'static, (&'static str, &'static str, lapin::Result<Delivery>)>>;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    declare_topic(&channel).await?;

    let mut work = select_all([]);
    let (first, second) = (
        join("first", &mut work).await?,
        join("second", &mut work).await?,
    );
    let mut handled = BTreeMap::<String, Vec<String>>::new();
    pass(EVENTS[0], &channel, &mut work, &mut handled).await?;
    println!("the first worker leaves");
    first.close(200, "done".into()).await?;
    pass(EVENTS[1], &channel, &mut work, &mut handled).await?;
    ensure!(
        handled.values().all(|events| *events == EVENTS),
        "out of order: {handled:?}"
    );

    second.close(200, "done".into()).await?;
    for partition in PARTITIONS {
        channel
            .queue_delete(partition.into(), Default::default())
            .await?;
    }
    channel
        .exchange_delete(TOPIC.into(), Default::default())
        .await?;
    Ok(connection.close(200, "done".into()).await?)
}

/// A topic is an exchange that hashes the routing key, in front of a stream for each partition.
async fn declare_topic(channel: &Channel) -> Result<()> {
    let kind = ExchangeKind::Custom("x-consistent-hash".into());
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    channel
        .exchange_declare(TOPIC.into(), kind, durable, table([]))
        .await?;
    for partition in PARTITIONS {
        let arguments = table([("x-queue-type", text("stream")), ("x-max-age", text("7D"))]);
        channel
            .queue_declare(partition.into(), QueueDeclareOptions::durable(), arguments)
            .await?;
        let weight = "1".into();
        channel
            .queue_bind(
                partition.into(),
                TOPIC.into(),
                weight,
                Default::default(),
                table([]),
            )
            .await?;
    }
    Ok(())
}

/// A worker consumes from every partition, and the broker makes it active on its share of them.
async fn join(worker: &'static str, work: &mut Work) -> Result<Connection> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(100, Default::default()).await?;
    for partition in PARTITIONS {
        let arguments = table([
            ("x-stream-group", text("billing")),
            ("x-stream-offset", text("first")),
        ]);
        let consumer = channel
            .basic_consume(partition.into(), "".into(), Default::default(), arguments)
            .await?;
        work.push(
            consumer
                .map(move |delivery| (worker, partition, delivery))
                .boxed(),
        );
    }
    Ok(connection)
}

/// Publishes one event for each customer, and handles them.
async fn pass(
    event: &str,
    channel: &Channel,
    work: &mut Work,
    handled: &mut BTreeMap<String, Vec<String>>,
) -> Result<()> {
    for customer in 1..=CUSTOMERS {
        let key = format!("customer {customer}").into();
        channel
            .basic_publish(
                TOPIC.into(),
                key,
                Default::default(),
                event.as_bytes(),
                Default::default(),
            )
            .await?;
    }
    for _ in 0..CUSTOMERS {
        let (worker, partition, delivery) = work.next().await.context("no worker is left")?;
        let delivery = delivery?;
        let (customer, event) = (
            delivery.routing_key.as_str(),
            str::from_utf8(&delivery.data)?,
        );
        println!("the {worker} worker reads from {partition}: {customer} {event}");
        handled
            .entry(customer.into())
            .or_default()
            .push(event.into());
        delivery.ack(Default::default()).await?;
    }
    Ok(())
}
