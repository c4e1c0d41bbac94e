//! Messages as a scan finds them, and how some of those are then taken out of the queue.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Context};
use super::block::{BlockHead, Draft};
use super::cursor::Parcel;
use super::groups::{Lanes, Spot};
use super::lane::Return;
use super::stored::Change;
use super::timetable::Slot;
use super::{Message, Purpose};
use crate::clock::Millis;

/// Names a message for as long as it keeps its place in a lane or in the timetable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MessageId {
    InLane { lane: u16, seq: u64 },
    Waiting(Slot),
}

/// About one page of messages.
pub struct Sheet {
    pub(super) pieces: Vec<Piece>,
    /// Messages whose deadline is before this are as good as gone.
    pub(super) expired_before: Millis,
}

/// Consecutive messages that are alike.
pub(super) struct Piece {
    pub first: MessageId,
    pub data: Bytes,
    /// The timetable has no blocks.
    pub head: Option<BlockHead>,
    pub returned: Option<Return>,
    pub was_delivered: bool,
}

#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub id: MessageId,
    pub message: Message<'a>,
    /// It would survive a restart.
    pub persistent: bool,
    pub redelivered: bool,
    /// How often it has been given back, where the queue counts that.
    pub deliveries: u32,
    /// When it entered its lane.
    pub entered: Option<Millis>,
    /// The end of its latest wait.
    pub due: Option<Millis>,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InLane { lane, seq } => write!(f, "{lane}-{seq}"),
            Self::Waiting(Slot { due, seq }) => write!(f, "d{due}-{seq}"),
        }
    }
}

impl FromStr for MessageId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('-').and_then(|(place, seq)| {
            let seq = seq.parse().ok().filter(|seq| *seq < u64::MAX)?;
            Some(match place.strip_prefix('d') {
                Some(due) => Self::Waiting(Slot {
                    due: due.parse().ok()?,
                    seq,
                }),
                None => Self::InLane {
                    lane: place.parse().ok()?,
                    seq,
                },
            })
        });
        parsed.ok_or("not the id of a message")
    }
}

impl Sheet {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.data.len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Found<'_>> {
        self.pieces.iter().flat_map(move |piece| {
            let messages = (0..).zip(Message::each(&piece.data));
            messages
                .filter(move |(_, (message, _))| {
                    piece
                        .head
                        .is_none_or(|head| head.deadline(message) >= self.expired_before)
                })
                .map(move |(index, (message, _))| piece.found(index, message))
        })
    }
}

impl Piece {
    #[inline]
    fn found<'a>(&self, index: u64, message: Message<'a>) -> Found<'a> {
        let deliveries = self
            .returned
            .map_or_else(|| message.deliveries(), |returned| returned.deliveries);
        let is_transient_retry = || {
            let purpose = message.note().map(|note| note.purpose);
            matches!(purpose, Some(Purpose::Redeliver { persistent, .. }) if !persistent)
        };
        let (id, due) = match self.first {
            MessageId::InLane { lane, seq } => {
                let (seq, until) = (seq + index, self.returned.map(|returned| returned.until));
                (MessageId::InLane { lane, seq }, until)
            }
            waiting => (waiting, message.due),
        };
        Found {
            id,
            message,
            persistent: self
                .head
                .map_or_else(|| !is_transient_retry(), |head| head.persistent),
            redelivered: self.was_delivered || self.returned.is_some() || deliveries > 0,
            deliveries,
            entered: self.head.map(|head| head.entered),
            due,
        }
    }
}

impl Backlog {
    /// Whether a message that a scan found is still there, and in nobody's hands.
    pub fn can_withdraw(&self, id: MessageId) -> bool {
        match id {
            MessageId::InLane { lane, seq } => {
                Lanes(&self.stored, &self.cursors).is_ready(Spot::new(lane, seq))
            }
            MessageId::Waiting(slot) => (self.stored.timetable.iter()).any(|it| it.holds(slot)),
        }
    }

    /// Puts withdrawn messages at the ends of their former lanes, or back in the timetable.
    /// Each comes with its former id, and with whether it was persistent.
    pub fn take_back<'a>(
        &mut self,
        messages: impl Iterator<Item = ((MessageId, bool), Message<'a>)>,
        context: &mut Context,
    ) {
        let mut drafts: Vec<(_, Draft)> = Vec::new();
        for ((id, persistent), message) in messages {
            let lane = match id {
                MessageId::InLane { lane, .. } => Some(lane),
                MessageId::Waiting(_) => None,
            };
            let kind = (lane, persistent, message.note.is_empty());
            if !drafts
                .last()
                .is_some_and(|(last, draft)| *last == kind && draft.has_room_for(&message))
            {
                drafts.push((kind, Draft::default()));
            }
            drafts.last_mut().expect("there is one").1.push(&message);
        }
        for ((lane, persistent, _), draft) in drafts {
            self.keep_draft(lane.map(|lane| (lane, persistent)), draft, context);
        }
    }

    /// Removes messages of which `can_withdraw` holds.
    pub fn withdraw<'a>(
        &mut self,
        messages: impl Iterator<Item = &'a Found<'a>>,
        context: &mut Context,
    ) {
        let (mut parcels, mut slots, mut waiting_bytes) = (Vec::<Parcel>::new(), Vec::new(), 0);
        for found in messages {
            let body_bytes = found.message.body.len() as u64;
            match found.id {
                MessageId::InLane { lane, seq } => {
                    let parcel = Parcel {
                        lane,
                        persistent: found.persistent,
                        count: 1,
                        deliveries: 0,
                        first_seq: seq,
                        body_bytes,
                    };
                    if !parcels.last_mut().is_some_and(|last| last.extend(&parcel)) {
                        parcels.push(parcel);
                    }
                }
                MessageId::Waiting(slot) => {
                    slots.push(slot);
                    waiting_bytes += body_bytes;
                }
            }
        }
        for parcel in &parcels {
            self.claim(parcel);
            self.remove(parcel, context);
        }
        if !slots.is_empty() {
            let change = Change::Withdraw {
                slots: slots.into(),
                body_bytes: waiting_bytes,
            };
            self.change(change, None, true, context);
        }
    }
}
