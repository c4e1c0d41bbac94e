//! The management API, and what it makes the broker do. `compat/conformance/management` has what
//! RabbitMQ does alike.

mod access;
mod alarms;
mod archive;
mod console;
mod definitions;
mod input;
mod policies;
mod reports;
mod stop;
mod streams;
mod tools;

use anyhow::ensure;
use serde_json::{Value, json};

pub use crate::support::Http;
use crate::support::*;

/// A broker process, its API as `guest`, and a client.
async fn start(settings: &str) -> Result<(Served, Http, Client)> {
    let broker = Served::start(settings).await?;
    let (api, client) = (
        Http::anonymous(&broker)?.login("guest", "guest"),
        Client::connect(broker.addr("amqp")?).await?,
    );
    Ok((broker, api, client))
}

async fn connect(broker: &Served, user: &str, vhost: &str) -> Result<Client> {
    Client::connect_to_url(&format!(
        "amqp://{user}:{PASSWORD}@{}/{vhost}",
        broker.addr("amqp")?
    ))
    .await
}
