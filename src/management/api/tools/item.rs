//! A message as a page of messages shows it.

use crate::broker::Match;
use crate::clock::Millis;
use crate::death::Failure;
use crate::management::api::messages::{Encoding, MessageView};
use crate::management::api::prelude::*;
use crate::management::json::text;
use crate::queue::{Message, Stage};

#[derive(Serialize, JsonSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page, or null at the end.
    pub next: Option<String>,
}

/// How to show a body.
#[derive(Clone, Copy)]
pub struct Look {
    pub encoding: Encoding,
    pub truncate: usize,
}

impl Default for Look {
    fn default() -> Self {
        Self {
            encoding: Encoding::default(),
            truncate: usize::MAX,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Item {
    id: String,
    #[serde(flatten)]
    message: MessageView,
    /// How often it has been given back, where the queue counts that.
    delivery_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The queue where it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entered_at: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parked_at: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due_at: Option<Millis>,
}

impl Item {
    pub fn new(id: String, message: &Message, look: Look) -> Self {
        let failure = Failure::told_by(message.parsed_properties().headers.unwrap_or_default());
        Self {
            id,
            message: MessageView::of(message, look.encoding, look.truncate),
            delivery_count: 0,
            reason: shown(failure.reason),
            origin: shown(failure.origin.as_deref()),
            entered_at: None,
            parked_at: None,
            due_at: None,
        }
    }

    /// `others` is how many more are in its stage.
    pub(super) fn of(
        Match { found, failure, .. }: &Match,
        stage: Stage,
        others: u64,
        look: Look,
    ) -> Self {
        let mut item = Self {
            delivery_count: found.deliveries,
            reason: shown(failure.reason),
            origin: shown(failure.origin.as_deref()),
            entered_at: found.entered.filter(|_| stage != Stage::Parked),
            parked_at: found.entered.filter(|_| stage == Stage::Parked),
            due_at: found.due.filter(|_| stage == Stage::Delayed),
            ..Self::new(found.id.to_string(), &found.message, look)
        };
        item.message.redelivered = found.redelivered;
        item.message.message_count = others.try_into().unwrap_or(u32::MAX);
        item
    }
}

pub(super) fn shown(bytes: Option<&[u8]>) -> Option<String> {
    bytes.map(|bytes| text(bytes).into())
}
