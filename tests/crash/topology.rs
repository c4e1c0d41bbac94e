//! The queues of a campaign, and the routes that messages take to them.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::ledger::{Id, Place};
use crate::support::{Client, DURABLE, Message, Result, dead_letters_to, table};

/// A consumer acks most of these, rejects some into [`REJECTED`], and never settles a few.
pub const WORK: &str = "work";
pub const REJECTED: &str = "rejected";
/// A consumer moves these to [`RELAYED`] in transactions.
pub const TO_RELAY: &str = "to-relay";
pub const RELAYED: &str = "relayed";
/// A consumer requeues some messages of each of these, and rejects the rest.
pub const FAILING: [&str; 3] = [RETRYING, KEYED, QUORUM];
const RETRYING: &str = "retrying";
const KEYED: &str = "keyed";
const QUORUM: &str = "quorum";
const KEYS: u64 = 8;
/// The dead-letter exchange of [`QUORUM`] leads here, but for one key only during an audit.
const RESCUED: &str = "rescued";
const HOUR: i32 = 3_600_000;

/// One publisher's messages.
pub struct Route {
    pub name: &'static str,
    /// Each gets one copy of each message.
    pub places: &'static [Place],
    pub transactional: bool,
    /// Whether what went unconfirmed is sent again, for the queue to drop if it has it.
    pub idempotent: bool,
    /// Every queue must keep order among numbers that differ by a multiple of this.
    pub order: Option<u64>,
    /// Nearly all bodies are small; a few are up to this long.
    largest_body: usize,
    address: fn(Id) -> Message,
}

const fn route(name: &'static str, places: &'static [Place], address: fn(Id) -> Message) -> Route {
    Route {
        name,
        places,
        transactional: false,
        idempotent: false,
        order: Some(1),
        largest_body: 8_000,
        address,
    }
}

pub static ROUTES: [Route; 15] = [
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
    Route {
        order: None,
        ..route("retry", &[&[RETRYING, "given-up"]], |id| {
            Message::to(RETRYING, id)
        })
    },
    Route {
        order: Some(KEYS),
        ..route("keyed", &[&[KEYED, "in-turn"]], |id| {
            Message::to(KEYED, id).headers(table! { "key" => format!("{}", id.number % KEYS) })
        })
    },
    Route {
        idempotent: true,
        ..route("idempotent", &[&["unique"]], |id| {
            Message::to("unique", id)
                .with(|properties| properties.with_message_id(id.to_string().into()))
        })
    },
    Route {
        order: None,
        ..route("quorum", &[&[QUORUM, RESCUED]], |id| {
            let key = if id.number % 4 == 0 { "closed" } else { "open" };
            Message::via("to-quorum", key, id).transient()
        })
    },
];

impl Route {
    pub fn named(name: &str) -> Option<&'static Self> {
        ROUTES.iter().find(|route| route.name == name)
    }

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
            RETRYING => table! {
                "x-delayed-retry-min" => 40, "x-delivery-limit" => 2; dead_letters_to("given-up")
            },
            KEYED => table! {
                "x-group-header" => "key", "x-delayed-retry-min" => 5, "x-delayed-retry-max" => 20;
                dead_letters_to("in-turn")
            },
            // Its messages are transient, so a classic queue would not keep them.
            RESCUED => table! { "x-queue-type" => "quorum", "x-delivery-limit" => -1 },
            "unique" => table! { "x-deduplication-window" => HOUR },
            QUORUM => table! {
                "x-queue-type" => "quorum",
                "x-overflow" => "reject-publish",
                "x-dead-letter-strategy" => "at-least-once",
                "x-dead-letter-exchange" => "rescue",
            },
            _ => table! {},
        };
        client.declare(queue, DURABLE, arguments).await?;
    }
    let expiring = table! { "x-message-ttl" => 50; dead_letters_to("expired") };
    client.declare("expiring", DURABLE, expiring).await?;

    for (name, kind) in [
        ("fanout", "fanout"),
        ("to-quorum", "fanout"),
        ("rescue", "direct"),
    ] {
        client
            .declare_exchange(name, kind, table! {}, |_| ())
            .await?;
    }
    let delayed = table! { "x-delayed-type" => "fanout" };
    client
        .declare_exchange("delayed", "x-delayed-message", delayed, |_| ())
        .await?;
    for (queue, exchange) in [
        ("left", "fanout"),
        ("right", "fanout"),
        ("due", "delayed"),
        (QUORUM, "to-quorum"),
    ] {
        client.bind(queue, exchange, "").await?;
    }
    client.bind(RESCUED, "rescue", "open").await
}

/// Runs `audit` with a route for the dead letters that have waited for one.
pub async fn with_every_route(
    client: &Client,
    audit: impl Future<Output = Result<()>>,
) -> Result<()> {
    client.bind(RESCUED, "rescue", "closed").await?;
    audit.await?;
    client.unbind(RESCUED, "rescue", "closed").await
}
