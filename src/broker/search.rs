//! Finds the messages of a queue or a delayed exchange that match a filter, a page at a time.

use std::fmt;
use std::sync::Arc;

use futures_util::Stream;
use leveret_codec::{Properties, Value};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::queue::Slot;
use super::{Exchange, Node, Queue};
use crate::access::Resource;
use crate::death::Failure;
use crate::queue::{Found, Message, MessageId, ParkReason, Purpose, Scan, Scope, Sheet, Stage};
use crate::store::StoreError;

/// Where messages are kept.
#[derive(Clone)]
pub struct Holder {
    pub queue: Arc<Queue>,
    /// The queue is a delayed exchange's store.
    pub is_exchange: bool,
}

/// All that are given must match. An empty `reason` or `origin` matches a message without one.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub id: Option<String>,
    pub message_id: Option<Vec<u8>>,
    pub routing_key: Option<Vec<u8>>,
    pub reason: Option<Vec<u8>>,
    pub origin: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub contains: Option<Vec<u8>>,
}

/// A filter that is ready for use on one holder's messages.
pub struct Matcher {
    holder: Holder,
    filter: Filter,
    needle: Option<Finder<'static>>,
}

pub struct Match<'a> {
    pub found: Found<'a>,
    pub properties: Properties<'a>,
    pub failure: Failure<'a>,
}

/// It takes the queue's lock only to plan each page, so the queue works on meanwhile.
pub struct Scanner {
    node: Arc<Node>,
    queue: Arc<Queue>,
    reign: Option<u64>,
    scan: Scan,
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("it has been deleted")]
    Deleted,
    #[error("another node has the lead of it now; try again")]
    Moved,
    #[error("the broker is stopping")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Holder {
    pub fn of_queue(queue: Arc<Queue>) -> Self {
        Self {
            queue,
            is_exchange: false,
        }
    }

    /// Nothing unless it is a delayed exchange.
    pub fn of_exchange(exchange: &Exchange) -> Option<Self> {
        Some(Self {
            queue: exchange.delayed()?.clone(),
            is_exchange: true,
        })
    }

    pub fn resource(&self) -> Resource<'_> {
        match self.is_exchange {
            true => Resource::Exchange(self.queue.name()),
            false => Resource::Queue(self.queue.name()),
        }
    }

    /// Fails unless this node looks after it. The answer differs once it has lost the lead.
    pub fn reign(&self) -> Result<Option<u64>, ScanError> {
        reign_of(&self.queue, &self.queue.slot.lock())
    }

    pub fn scope(&self, node: &Node, stage: Stage) -> Scope {
        let mut slot = self.queue.slot.lock();
        slot.state.scope(stage, node.clock.now())
    }

    fn failure<'a>(&'a self, message: &Message, properties: &Properties<'a>) -> Failure<'a> {
        let told = || Failure::told_by(properties.headers.unwrap_or_default());
        let Some(reason) = noted_reason(message) else {
            return told();
        };
        let mut failure = Failure::at(self.queue.name(), reason);
        if self.is_exchange {
            failure.origin = told().origin;
        }
        failure
    }
}

fn reign_of(queue: &Queue, slot: &Slot) -> Result<Option<u64>, ScanError> {
    let reign = slot.reign.as_ref().filter(|reign| !reign.is_over());
    match reign {
        _ if slot.state.is_deleted() => Err(ScanError::Deleted),
        None if !queue.is_direct => Err(ScanError::Moved),
        _ => Ok(reign.map(|reign| reign.id)),
    }
}

/// Why a message failed in the queue that still holds it.
pub(super) fn noted_reason(message: &Message) -> Option<&'static str> {
    match message.note()?.purpose {
        Purpose::Parked(reason) => Some(park_reason_name(reason)),
        Purpose::DeadLetter { reason, .. } => Some(reason.name()),
        Purpose::Redeliver { .. } | Purpose::Resend(_) => None,
    }
}

fn park_reason_name(reason: ParkReason) -> &'static str {
    match reason {
        ParkReason::DeliveryLimit => "delivery_limit",
        ParkReason::DeadLetterUnroutable => "dead_letter_unroutable",
        ParkReason::DeadLetterRefused => "dead_letter_refused",
        ParkReason::DeadLetterLimit => "dead_letter_limit",
        ParkReason::Unroutable => "unroutable",
    }
}

/// Nothing, or such as ` with reason="expired", header.region="eu"`.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = [
            ("id", self.id.as_deref().map(str::as_bytes)),
            ("message_id", self.message_id.as_deref()),
            ("routing_key", self.routing_key.as_deref()),
            ("reason", self.reason.as_deref()),
            ("origin", self.origin.as_deref()),
            ("contains", self.contains.as_deref()),
        ];
        let fields = (fields.into_iter()).filter_map(|(name, value)| Some(("", name, value?)));
        let headers = (self.headers.iter()).map(|(name, value)| ("header.", &**name, &**value));
        for (index, (prefix, name, value)) in fields.chain(headers).enumerate() {
            let lead = if index == 0 { " with" } else { "," };
            write!(
                f,
                "{lead} {prefix}{name}={:?}",
                String::from_utf8_lossy(value)
            )?;
        }
        Ok(())
    }
}

impl Matcher {
    pub fn new(holder: Holder, filter: Filter) -> Self {
        Self {
            needle: (filter.contains.as_ref()).map(|bytes| Finder::new(bytes).into_owned()),
            holder,
            filter,
        }
    }

    /// The scan alone sees to the filter's `id`.
    pub fn scanner(&self, node: &Arc<Node>, scope: Scope, after: Option<MessageId>) -> Scanner {
        let scan = match &self.filter.id {
            Some(id) => Scan::of_one(scope, id.parse().ok().filter(|_| after.is_none())),
            None => Scan::after(scope, after),
        };
        Scanner {
            node: node.clone(),
            queue: self.holder.queue.clone(),
            reign: self.holder.reign().unwrap_or_default(),
            scan,
        }
    }

    #[inline]
    pub fn check<'a>(&'a self, found: Found<'a>) -> Option<Match<'a>> {
        let (filter, message) = (&self.filter, &found.message);
        let is = |wanted: &Option<Vec<u8>>, value: Option<&[u8]>| {
            (wanted.as_ref()).is_none_or(|wanted| wanted == value.unwrap_or_default())
        };
        if !is(&filter.routing_key, Some(message.routing_key))
            || (self.needle.as_ref()).is_some_and(|needle| needle.find(message.body).is_none())
        {
            return None;
        }
        let properties = message.parsed_properties();
        let has_header = |(name, wanted): &(String, Vec<u8>)| match properties
            .headers
            .and_then(|headers| headers.get(name))
        {
            Some(Value::String(bytes) | Value::Bytes(bytes)) => bytes == wanted,
            Some(other) => other.to_string().as_bytes() == wanted,
            None => false,
        };
        let failure = self.holder.failure(message, &properties);
        let matches = is(&filter.message_id, properties.message_id)
            && is(&filter.reason, failure.reason)
            && is(&filter.origin, failure.origin.as_deref())
            && filter.headers.iter().all(has_header);
        matches.then_some(Match {
            found,
            properties,
            failure,
        })
    }
}

impl Scanner {
    /// This blocks on the disk.
    pub fn next_sheet(&mut self) -> Result<Option<Sheet>, ScanError> {
        let (node, slot) = (&self.node, self.queue.slot.lock());
        if node.stopping.is_cancelled() {
            return Err(ScanError::Stopping);
        }
        if reign_of(&self.queue, &slot)? != self.reign {
            return Err(ScanError::Moved);
        }
        let plan = self.scan.plan(&slot.state, node.clock.now());
        drop(slot);
        let sheet = plan.map(|plan| self.scan.read(plan, &node.store.segments));
        Ok(sheet.transpose()?)
    }

    /// Reads one sheet ahead, on a thread that may block.
    pub fn into_stream(self) -> impl Stream<Item = Result<Sheet, ScanError>> {
        let read = |mut scanner: Self| {
            let tracker = scanner.node.janitors.clone();
            tracker.spawn_blocking(move || (scanner.next_sheet(), scanner))
        };
        futures_util::stream::try_unfold(read(self), move |reading| async move {
            let (sheet, scanner) = reading.await.map_err(|_| ScanError::Stopping)?;
            Ok(sheet?.map(|sheet| (sheet, read(scanner))))
        })
    }
}
