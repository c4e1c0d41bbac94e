//! The message tools, for queues and delayed exchanges: looking at messages without taking them,
//! and moving or deleting those that match a filter.

mod browse;
mod export;
mod import;
mod item;
mod line;
mod selection;
mod summary;

pub use self::item::{Item, Look, Page};
use self::selection::{Select, Selection};
use super::jobs::{self, Accepted};
use super::prelude::*;
use super::{exchanges, queues};
use crate::access::{Resource, Right};
use crate::broker::{Holder, ScanError, Sift};
use crate::queue::{JobKind, Stage};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    macro_rules! under {
        ($($base:literal),*) => {$(
            routes.get(concat!($base, "/messages"), Management, browse::browse, "A page of messages; nothing changes").at(at_holder);
            routes.get(concat!($base, "/summary"), Management, summary::summary, "Counts messages by origin, reason and routing key").at(at_holder);
            routes.post(concat!($base, "/redrive"), Management, redrive, "Starts a job that moves the matching messages").at(at_holder);
            routes.delete(concat!($base, "/messages"), Management, delete, "Starts a job that deletes the matching messages").at(at_holder);
            routes.get(concat!($base, "/export"), Management, export::export, "The matching messages as JSON Lines; nothing changes").at(at_holder);
            routes.post(concat!($base, "/import"), Management, import::import, "Adds the messages of an export").at(at_holder);
        )*};
    }
    under!("queues/{vhost}/{queue}", "exchanges/{vhost}/{exchange}");
    routes.put("queues/{vhost}/{queue}/pause", Management, |call, ()| pause(call, true), "Stops a queue's deliveries").at(at_holder);
    routes.put("queues/{vhost}/{queue}/resume", Management, |call, ()| pause(call, false), "Restarts a queue's deliveries").at(at_holder);
}

impl From<ScanError> for ApiError {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Deleted => Self::not_found(),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

fn at_holder(call: &Call, body: &[u8]) -> Place {
    if call.optional("queue").is_some() {
        return queues::at_leader(call, body);
    }
    let exchange = exchanges::find(call)
        .ok()
        .and_then(|(_, exchange)| exchange);
    (exchange.and_then(|it| Some(it.delayed()?.shard))).map_or(Place::Here, Place::Leader)
}

/// The queue or delayed exchange in the path, if this node looks after it.
fn find_to(call: &Call, right: Right) -> Reply<Holder> {
    let holder = find_anywhere(call, right)?;
    holder.reign()?;
    Ok(holder)
}

fn find_anywhere(call: &Call, right: Right) -> Reply<Holder> {
    if call.optional("queue").is_some() {
        return Ok(Holder::of_queue(queues::find_to(call, right)?.1));
    }
    let (vhost, exchange) = exchanges::find(call)?;
    let name = call.exchange_named("exchange");
    call.rights(&vhost)?
        .check(right, Resource::Exchange(name))?;
    (exchange.as_deref().and_then(Holder::of_exchange)).ok_or_else(|| {
        ApiError::bad_request("only an exchange of type x-delayed-message holds messages")
    })
}

#[derive(Deserialize, JsonSchema)]
struct Redrive {
    /// By default each message goes to its `origin`.
    to_queue: Option<Name>,
    /// Messages a second.
    rate: Option<Integer>,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// Messages a second.
    rate: Option<Integer>,
}

fn redrive(call: &Call, Select(selection, how): Select<Redrive, true>) -> Reply<Accepted> {
    let holder = find_to(call, Right::Read)?;
    if let Some(name) = how.to_queue.as_deref() {
        let vhost = call.vhost()?;
        call.rights(&vhost)?
            .check(Right::Write, Resource::Queue(name))?;
        if !vhost.has_queue(name) {
            return Err(ApiError::bad_field(
                "to_queue",
                vhost.queue_named(name).not_found().text(),
            ));
        }
    }
    let to_queue = how.to_queue.map(|name| name.0.into());
    sift(
        call,
        &holder,
        selection,
        JobKind::Redrive,
        to_queue,
        how.rate,
    )
}

fn delete(call: &Call, Select(selection, how): Select<Delete>) -> Reply<Accepted> {
    let holder = find_to(call, Right::Read)?;
    sift(call, &holder, selection, JobKind::Delete, None, how.rate)
}

fn sift(
    call: &Call,
    holder: &Holder,
    Selection { stage, filter }: Selection,
    kind: JobKind,
    to_queue: Option<String>,
    rate: Option<Integer>,
) -> Reply<Accepted> {
    if holder.queue.is_stream() {
        return Err(ApiError::bad_request(
            "only its retention removes messages from a stream; export them to copy them",
        ));
    }
    if stage == Stage::Unacked {
        return Err(ApiError::bad_field(
            "state",
            "unacked messages are their consumers' to settle; \
             pause the queue and close those connections, and they are ready again",
        ));
    }
    let rate = rate.map(|rate| {
        let positive = u64::try_from(rate.0).ok().filter(|rate| *rate > 0);
        positive.ok_or_else(|| ApiError::bad_field("rate", "it must be at least 1"))
    });
    let sift = Sift {
        stage,
        filter,
        kind,
        to_queue,
        rate: rate.transpose()?,
    };
    jobs::start(
        call,
        &holder.queue,
        sift.plan(&call.node, holder, &call.user.name)?,
    )
}

fn pause(call: &Call, paused: bool) -> Reply<Done> {
    let holder = find_to(call, Right::Configure)?;
    call.finish(
        call.node
            .pause(&holder.queue, paused)
            .ok_or(ScanError::Moved)?,
    )
}
