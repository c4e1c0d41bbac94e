//! Sorts queues by their common fields without making a view of each, which for 100,000 queues
//! would take seconds.

use crate::broker::Queue;
use crate::management::census::Census;
use crate::management::output::SortKey;
use crate::queue::QueueStats;
use crate::stats::Count::{self, Ack, Deliver, DeliverNoAck, Get, GetNoAck, Publish};

/// Nothing for a field that only the view can give.
pub fn sort_key(census: &Census, queue: &Queue, field: &str) -> Option<SortKey> {
    let number =
        |read: &dyn Fn(QueueStats) -> u64| SortKey::Number(read(census.stats(queue)).into());
    let rate = |parts: &[Count]| {
        let rates = census.figures(queue).unwrap_or_default().rates;
        SortKey::Number(parts.iter().map(|part| i128::from(rates[*part])).sum())
    };
    Some(match field {
        "type" => SortKey::Text(queue.definition.kind.name().into()),
        "consumers" => number(&|stats| stats.consumers),
        "messages" => number(&|stats| stats.messages()),
        "messages_ready" => number(&|stats| stats.ready),
        "messages_unacknowledged" => number(&|stats| stats.unacked),
        "messages_delayed" => number(&|stats| stats.delayed),
        "messages_parked" => number(&|stats| stats.parked),
        "head_message_age_ms" => number(&|stats| stats.head_age_ms.unwrap_or(0)),
        "message_stats.publish_details.rate" => rate(&[Publish]),
        "message_stats.deliver_get_details.rate" => rate(&[Deliver, DeliverNoAck, Get, GetNoAck]),
        "message_stats.ack_details.rate" => rate(&[Ack]),
        _ => return None,
    })
}
