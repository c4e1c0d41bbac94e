//! Streams' offsets, and their consumer groups.

use std::task::Poll;
use std::time::UNIX_EPOCH;

use leveret_codec::Value;

use super::prelude::*;
use super::queues::{at_leader, find_to};
use crate::access::Right;
use crate::arguments::Start;
use crate::broker::Queue;
use crate::queue::{Context, GroupError, GroupStats, Outlet, State, StreamStats};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.put("queues/{vhost}/{queue}/groups/{group}", Management, set, "Sets the offset of a stream's consumer group").at(at_leader);
    routes.delete("queues/{vhost}/{queue}/groups/{group}", Management, remove, "Removes a stream's consumer group").at(at_leader);
}

/// Only of a stream.
#[derive(Serialize, JsonSchema)]
pub struct StreamView {
    /// Of the oldest message that retention has left.
    first_offset: u64,
    /// What the next message will get.
    next_offset: u64,
    segments: usize,
    /// What counts against `x-max-length-bytes`.
    retained_bytes: u64,
    groups: Vec<GroupView>,
}

#[derive(Serialize, JsonSchema)]
struct GroupView {
    name: Arc<str>,
    /// Of the first message that it has not acked, nacked or rejected.
    offset: u64,
    /// The messages from there on.
    lag: u64,
    /// How many messages retention has removed before it got them.
    missed: u64,
    /// The active one and those that stand by.
    consumers: u64,
}

impl From<StreamStats> for StreamView {
    fn from(stats: StreamStats) -> Self {
        let view = |group: GroupStats| GroupView {
            name: group.name,
            offset: group.offset,
            lag: group.lag,
            missed: group.missed,
            consumers: group.consumers,
        };
        Self {
            first_offset: stats.first_offset,
            next_offset: stats.next_offset,
            segments: stats.segments,
            retained_bytes: stats.bytes,
            groups: stats.groups.into_iter().map(view).collect(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct GroupSpec {
    /// An offset, `first`, `last`, `next`, an age such as `2h`, or a time in RFC 3339.
    offset: serde_json::Value,
}

impl GroupSpec {
    fn start(&self) -> Option<Start> {
        let Some(text) = self.offset.as_str() else {
            return self.offset.as_u64().map(Start::Offset);
        };
        let time = || {
            let time = humantime::parse_rfc3339(text).ok()?;
            Some(Start::Time(
                time.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64,
            ))
        };
        (text.parse().ok().map(Start::Offset))
            .or_else(time)
            .or_else(|| Start::parse(Value::from(text)).ok())
    }
}

fn set(call: &Call, Body(spec): Body<GroupSpec>) -> Reply<Done> {
    let stream = find_stream(call)?;
    let start = spec.start().ok_or_else(|| {
        let expected = "expected an integer from 0, first, last, next, an age such as 2h, \
                        or a time such as 2030-01-31T12:00:00Z";
        ApiError::bad_field("offset", expected)
    })?;
    let offset = locate(call, &stream, start)?;
    change(call, &stream, |state, context| {
        state.set_group(&call.named("group").into(), offset, context)
    })
}

fn remove(call: &Call, (): ()) -> Reply<Done> {
    change(call, &find_stream(call)?, |state, context| {
        state.remove_group(call.named("group"), context)
    })
}

fn find_stream(call: &Call) -> Reply<Arc<Queue>> {
    let (vhost, queue) = find_to(call, Right::Read)?;
    if !queue.is_stream() {
        let what = vhost.queue_named(queue.name());
        return Err(ApiError::bad_request(format!("{what} is not a stream")));
    }
    Ok(queue)
}

fn locate(call: &Call, stream: &Arc<Queue>, start: Start) -> Reply<u64> {
    let node = &call.node;
    loop {
        let outlet = Arc::<Outlet>::default();
        let (found, _) = node.with_queue(stream, node.clock.now(), |state, context| {
            state.locate(start, (&outlet, 0), context.now)
        });
        if let Some(offset) = found.ok_or_else(ApiError::not_found)? {
            return Ok(offset);
        }
        let loaded = std::future::poll_fn(|context| match outlet.park(context.waker(), false) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        });
        call.block_on(node.stopping.run_until_cancelled(loaded))
            .ok_or_else(|| ApiError::unavailable("the broker is stopping"))?;
    }
}

fn change(
    call: &Call,
    stream: &Arc<Queue>,
    work: impl FnOnce(&mut State, &mut Context) -> Result<(), GroupError>,
) -> Reply<Done> {
    match call.node.with_queue(stream, call.node.clock.now(), work) {
        (Some(Ok(())), position) => call.finish(position),
        (None | Some(Err(GroupError::Unknown)), _) => Err(ApiError::not_found()),
        (Some(Err(error)), _) => Err(ApiError::bad_request(error.to_string())),
    }
}
