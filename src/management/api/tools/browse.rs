//! A page of messages.

use std::time::{Duration, Instant};

use super::selection::{Select, Selection};
use super::{Item, Look, Page, find_to};
use crate::access::Right;
use crate::broker::Matcher;
use crate::management::api::messages::Encoding;
use crate::management::api::prelude::*;
use crate::queue::MessageId;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// A page is built in memory, so it ends early past this.
const PAGE_BYTES: usize = 4 << 20;
/// A search answers with what it has after this long.
const SEARCH_TIME: Duration = Duration::from_secs(5);
/// How long a full page waits to learn whether it is the last.
const LOOK_AHEAD_TIME: Duration = Duration::from_millis(50);

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// By default 100. A page holds at most 1,000.
    limit: Option<Integer>,
    /// The `next` of the page before.
    after: Option<String>,
    /// `auto` or `base64`.
    #[serde(default)]
    encoding: Encoding,
    /// How many bytes of each body to show.
    truncate: Option<Integer>,
}

pub fn browse(call: &Call, Select(selection, paging): Select<Paging>) -> Reply<Json<Page<Item>>> {
    let (holder, Selection { stage, filter }) = (find_to(call, Right::Read)?, selection);
    let limit = (paging.limit).map_or(Ok(DEFAULT_LIMIT), |limit| limit.within("limit"))?;
    if limit == 0 {
        return Err(ApiError::bad_field("limit", "it must be at least 1"));
    }
    let after = paging.after.filter(|after| !after.is_empty());
    let after = after.map(|after| after.parse::<MessageId>()).transpose();
    let mut last = after.map_err(|_| ApiError::bad_field("after", "not the `next` of a page"))?;
    let mut look = Look {
        encoding: paging.encoding,
        ..Look::default()
    };
    if let Some(bytes) = paging.truncate {
        look.truncate = bytes.within("truncate")?;
    }

    let scope = holder.scope(&call.node, stage);
    let (others, matcher) = (scope.count.saturating_sub(1), Matcher::new(holder, filter));
    let mut scanner = matcher.scanner(&call.node, scope, last);
    let (mut items, mut bytes, mut end) = (Vec::new(), 0, Instant::now() + SEARCH_TIME);
    let mut is_full = false;
    let next = 'search: loop {
        let Some(sheet) = scanner.next_sheet()? else {
            break None;
        };
        for found in sheet.iter() {
            if let Some(matched) = matcher.check(found) {
                if is_full {
                    break 'search last;
                }
                items.push(Item::of(&matched, stage, others, look));
                bytes +=
                    found.message.properties.len() + found.message.body.len().min(look.truncate);
                is_full = items.len() == limit.min(MAX_LIMIT) || bytes >= PAGE_BYTES;
                if is_full {
                    end = Instant::now() + LOOK_AHEAD_TIME;
                }
            }
            last = Some(found.id);
        }
        if last.is_some() && Instant::now() >= end {
            break last;
        }
    };
    let next = next.map(|id| id.to_string());
    Ok(Json::of(&Page { items, next }))
}
