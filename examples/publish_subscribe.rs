//! Each subscriber binds its own queue to a topic exchange, and gets the events that match.

mod support;

use anyhow::{Result, ensure};

const EXCHANGE: &str = "amq.topic";
const EVENTS: [&str; 3] = ["shop.order.placed", "shop.user.joined", "shop.order.paid"];
const SUBSCRIPTIONS: [(&str, &[&str]); 2] = [
    ("shop.order.*", &["shop.order.placed", "shop.order.paid"]),
    ("shop.#", &EVENTS),
];

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;

    let mut subscribers = Vec::new();
    for (pattern, _) in SUBSCRIPTIONS {
        let queue = support::temporary_queue(&channel, Default::default()).await?;
        channel
            .queue_bind(
                queue.clone(),
                EXCHANGE.into(),
                pattern.into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        subscribers.push(support::consume(&channel, queue).await?);
    }

    for event in EVENTS {
        channel
            .basic_publish(
                EXCHANGE.into(),
                event.into(),
                Default::default(),
                b"{}",
                Default::default(),
            )
            .await?;
    }

    for (subscriber, (pattern, expected)) in subscribers.iter_mut().zip(SUBSCRIPTIONS) {
        for &event in expected {
            let delivery = support::next_delivery(subscriber).await?;
            let key = delivery.routing_key.as_str();
            println!("{pattern} gets {key:?}");
            ensure!(key == event, "expected {event}");
            delivery.ack(Default::default()).await?;
        }
    }
    Ok(connection.close(200, "done".into()).await?)
}
