//! Which messages a search is for.

use std::fmt::{self, Display};
use std::ops::Range;

use leveret_codec::Properties;
use serde::{Deserialize, Serialize};

use super::format::Extent;
use super::{index, records};
use crate::clock::{Millis, NEVER};

/// Identifies a message among a queue's history, which is in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageId {
    /// When it entered the queue.
    pub time: Millis,
    pub(super) series: u64,
    pub(super) seq: u64,
}

impl MessageId {
    pub fn parse(text: &str) -> Option<Self> {
        let (time, rest) = text.split_once('-')?;
        let (series, seq) = rest.split_once('-')?;
        Some(Self {
            time: time.parse().ok()?,
            series: u64::from_str_radix(series, 16).ok()?,
            seq: seq.parse().ok()?,
        })
    }

    fn first_at(time: Millis) -> Self {
        Self {
            time,
            ..Self::default()
        }
    }

    fn next(self) -> Self {
        Self {
            seq: self.seq.saturating_add(1),
            ..self
        }
    }

    /// No message of the extent has an id outside these.
    pub(super) fn bounds(series: u64, extent: &Extent) -> Range<Self> {
        let at = |time, seq| Self { time, series, seq };
        at(extent.first_time, extent.first_seq)..at(extent.last_time, extent.seqs().end)
    }
}

impl Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}-{}", self.time, self.series, self.seq)
    }
}

/// All that it has must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    ids: Range<MessageId>,
    pub message_id: Option<Box<[u8]>>,
    pub key: Option<Box<[u8]>>,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            ids: MessageId::default()..MessageId::first_at(NEVER),
            message_id: None,
            key: None,
        }
    }
}

impl Filter {
    pub fn since(&mut self, time: Millis) {
        self.ids.start = self.ids.start.max(MessageId::first_at(time));
    }

    pub fn before(&mut self, time: Millis) {
        self.ids.end = self.ids.end.min(MessageId::first_at(time));
    }

    /// Nothing that entered from then on matches.
    pub fn end(&self) -> Millis {
        self.ids.end.time.saturating_add(1)
    }

    pub fn after(&mut self, id: MessageId) {
        self.ids.start = self.ids.start.max(id.next());
    }

    pub fn only(&mut self, id: MessageId) {
        self.ids = self.ids.start.max(id)..self.ids.end.min(id.next());
    }

    pub(super) fn hashes(&self) -> Vec<u32> {
        let id = self.message_id.as_deref().map(index::hash_message_id);
        let key = self.key.as_deref().map(index::hash_key);
        id.into_iter().chain(key).collect()
    }

    pub(super) fn may_match_series(&self, series: u64) -> bool {
        let Range { start, end } = self.ids;
        start < end && (start.time < end.time || (start.series..=end.series).contains(&series))
    }

    pub(super) fn may_match_times(&self, first: Millis, last: Millis) -> bool {
        MessageId::first_at(first) < self.ids.end && self.ids.start.time <= last
    }

    pub(super) fn may_match(&self, ids: &Range<MessageId>) -> bool {
        ids.start < self.ids.end && self.ids.start < ids.end
    }

    pub(super) fn matches_all(&self, ids: &Range<MessageId>) -> bool {
        (&self.message_id, &self.key) == (&None, &None)
            && self.ids.start <= ids.start
            && ids.end <= self.ids.end
    }

    pub(super) fn matches(
        &self,
        id: MessageId,
        properties: &Properties,
        key_header: Option<&[u8]>,
    ) -> bool {
        let has_id = |wanted| properties.message_id == Some(wanted);
        let has_key = |wanted| records::key_of(properties, key_header).as_deref() == Some(wanted);
        self.ids.contains(&id)
            && self.message_id.as_deref().is_none_or(has_id)
            && self.key.as_deref().is_none_or(has_key)
    }
}
