//! Cuts a stream into segments, and removes the oldest for their age or for room. It reads no page.

use super::LANE;
use super::log::{Log, LogChange};
use crate::arguments::Retention;
use crate::clock::{Millis, NEVER};
use crate::queue::backlog::{Backlog, Context};
use crate::queue::cursor::Parcel;
use crate::queue::stored::Change;

const SEGMENT_BYTES: u64 = 8 * 1024 * 1024;
const SEGMENT_MS: u64 = 60_000;
/// RabbitMQ never removes the last segment, so under a short age programs still expect to find it.
const LAST_SEGMENT_MS: u64 = 60_000;
const SEGMENT_MESSAGES: u32 = 1 << 30;
/// A segment may always take one part in this many of the stream's size and of its age, so the
/// number of segments grows only with the logarithm of those.
const PARTS: u64 = 64;

impl Retention {
    fn is_due_to_roll(&self, log: &Log, now: Millis) -> bool {
        let (Some(first), Some(last)) = (log.segments.front(), log.segments.back()) else {
            return false;
        };
        let most_bytes = self.segment_bytes.unwrap_or(SEGMENT_BYTES);
        let longest_ms = self.max_age_ms.map_or(SEGMENT_MS, |age| age / PARTS);
        log.is_open
            && (last.bytes >= most_bytes.max(log.bytes / PARTS)
                || now - last.oldest > longest_ms.max((now - first.oldest) / PARTS)
                || last.count >= SEGMENT_MESSAGES)
    }

    /// When the oldest segment is to go. The last one never goes for room.
    fn next_removal(&self, log: &Log) -> Millis {
        if log.segments.len() > 1 && self.max_bytes.is_some_and(|most| log.bytes > most) {
            return 0;
        }
        let least_ms = if log.segments.len() == 1 {
            LAST_SEGMENT_MS
        } else {
            0
        };
        let both = log.segments.front().zip(self.max_age_ms);
        both.map_or(NEVER, |(oldest, age)| {
            oldest.newest.saturating_add(age.max(least_ms))
        })
    }
}

impl Backlog {
    pub(super) fn log(&self) -> &Log {
        self.stored.log.as_ref().expect("it is a stream")
    }

    fn retention(&self) -> Retention {
        self.settings.stream.unwrap_or_default()
    }

    pub(super) fn change_log(&mut self, change: LogChange, context: &mut Context) {
        self.change(Change::Log(change), None, true, context);
    }

    /// Precedes a block that enters the stream, and tells its time. Times never fall along a
    /// stream, whatever the clock does, so they can be searched.
    pub(in crate::queue) fn prepare_append(&mut self, context: &mut Context) -> Millis {
        let now = context.now.max(self.log().newest());
        if self.retention().is_due_to_roll(self.log(), now) {
            self.change_log(LogChange::Roll, context);
        }
        now
    }

    /// Tells when to look again.
    pub(super) fn retain(&mut self, context: &mut Context) -> Millis {
        loop {
            let (log, next) = (self.log(), self.retention().next_removal(self.log()));
            if next > context.now {
                return next;
            }
            let parcel = Parcel {
                lane: LANE,
                persistent: true,
                count: log.segments[0].count,
                deliveries: 0,
                first_seq: log.first_offset,
                body_bytes: log.segments[0].body_bytes,
            };
            self.claim(&parcel);
            self.remove(&parcel, context);
            self.change_log(LogChange::DropSegment, context);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::block::BlockHead;

    fn append(log: &mut Log, retention: Retention, bytes: u64, now: Millis) {
        if retention.is_due_to_roll(log, now) {
            log.apply(&LogChange::Roll);
        }
        let head = BlockHead {
            first_seq: log.next_offset,
            count: 1,
            persistent: true,
            entered: now,
            queue_ttl_ms: None,
        };
        log.append(&head, bytes, bytes);
    }

    #[test]
    fn the_last_segment_stays_for_a_minute_at_least() {
        let retention = Retention {
            max_age_ms: Some(1000),
            max_bytes: Some(25),
            segment_bytes: None,
        };
        let mut log = Log::default();
        append(&mut log, retention, 10, 5000);
        assert_eq!(retention.next_removal(&log), 65_000);
        append(&mut log, retention, 10, 5500);
        assert_eq!(retention.next_removal(&log), 6000);
        append(&mut log, retention, 100, 5500);
        assert_eq!(retention.next_removal(&log), 0);
        log.apply(&LogChange::DropSegment);
        assert_eq!(retention.next_removal(&log), 65_500);
    }

    #[test]
    fn a_terabyte_over_a_year_has_few_segments() {
        let mut log = Log::default();
        (0..1_000_000).for_each(|n| append(&mut log, Retention::default(), 1_000_000, n * 31_536));
        assert!(log.segments.len() < 1000, "{}", log.segments.len());
    }
}
