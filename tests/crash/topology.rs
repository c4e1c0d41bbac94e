//! The queues of a campaign, and the routes that messages take to them.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::ledger::{Id, Place};
use crate::support::{Client, DURABLE, Message, Result, dead_letters_to, table};

/// A consumer acks most of these, rejects some into [`REJECTED`], and never settles a few.
pub const WORK: &str = "work";
const REJECTED: &str = "rejected";
/// A consumer moves these to [`RELAYED`] in transactions.
pub const TO_RELAY: &str = "to-relay";
pub const RELAYED: &str = "relayed";

/// One publisher's messages. Every queue must keep them in order.
pub struct Route {
    pub name: &'static str,
    /// Each gets one copy of each message.
    pub places: &'static [Place],
    pub transactional: bool,
    /// Nearly all bodies are small; a few are up to this long.
    largest_body: usize,
    address: fn(Id) -> Message,
}

const fn route(name: &'static str, places: &'static [Place], address: fn(Id) -> Message) -> Route {
    Route {
        name,
        places,
        transactional: false,
        largest_body: 8_000,
        address,
    }
}

pub static ROUTES: [Route; 11] = [
    route("small", &[&["shared"]], |id| Message::to("shared", id)),
    Route {
        largest_body: 300_000,
        ..route("large", &[&["shared"]], |id| Message::to("shared", id))
    },
    route("low", &[&["ranked"]], |id| Message::to("ranked", id)),
    route("high", &[&["ranked"]], |id| {
        Message::to("ranked", id).priority(2)
    }),
    Route {
        largest_body: 100_000,
        ..route("fanout", &[&["left"], &["right"]], |id| {
            Message::via("fanout", "", id)
        })
    },
    Route {
        transactional: true,
        ..route("transaction", &[&["left"], &["right"]], |id| {
            Message::via("fanout", "", id)
        })
    },
    route("work", &[&[WORK, REJECTED]], |id| Message::to(WORK, id)),
    route("relay", &[&[TO_RELAY, RELAYED]], |id| {
        Message::to(TO_RELAY, id)
    }),
    route("expiring", &[&["expired"]], |id| {
        Message::to("expiring", id)
    }),
    route("soon", &[&["due"]], |id| {
        Message::via("delayed", "", id).delay(20)
    }),
    route("later", &[&["due"]], |id| {
        Message::via("delayed", "", id).delay(700)
    }),
];

impl Route {
    pub fn message(&self, id: Id, rng: &mut Rng) -> Message {
        let longest = if rng.u8(..20) == 0 {
            self.largest_body
        } else {
            300
        };
        (self.address)(id).padded(rng.usize(..longest))
    }
}

/// The queues in which messages come to rest.
pub fn resting_queues() -> BTreeSet<&'static str> {
    ROUTES
        .iter()
        .flat_map(|route| route.places.concat())
        .collect()
}

pub async fn declare(client: &Client) -> Result<()> {
    for queue in resting_queues() {
        let arguments = match queue {
            "ranked" => table! { "x-max-priority" => 2 },
            WORK => dead_letters_to(REJECTED),
            _ => table! {},
        };
        client.declare(queue, DURABLE, arguments).await?;
    }
    let expiring = table! { "x-message-ttl" => 50; dead_letters_to("expired") };
    client.declare("expiring", DURABLE, expiring).await?;

    client
        .declare_exchange("fanout", "fanout", table! {}, |_| ())
        .await?;
    let delayed = table! { "x-delayed-type" => "fanout" };
    client
        .declare_exchange("delayed", "x-delayed-message", delayed, |_| ())
        .await?;
    for (queue, exchange) in [("left", "fanout"), ("right", "fanout"), ("due", "delayed")] {
        client.bind(queue, exchange, "").await?;
    }
    Ok(())
}
