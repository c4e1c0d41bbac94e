//! What failed, where and why: messages counted by origin, reason and routing key.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::find_to;
use super::item::shown;
use super::selection::{NothingElse, Select, Selection};
use crate::access::Right;
use crate::arguments::parse_delay;
use crate::broker::{Match, Matcher};
use crate::clock::Millis;
use crate::management::api::prelude::*;

/// Past this many rows, new routing keys share a row. Past twice as many, all that is new does.
const MOST_ROWS: usize = 1000;
/// No queue's name is longer, but a header that claims to hold one may be.
const NAME_BYTES: usize = 256;

#[derive(Serialize, JsonSchema)]
pub struct SummaryRow {
    origin: Option<String>,
    reason: Option<String>,
    /// Null stands for all keys that found no room for a row of their own.
    routing_key: Option<String>,
    count: u64,
    /// The age of the oldest. It is not known of messages that wait for a retry.
    oldest_ms: Option<u64>,
}

/// Origin, reason and routing key.
type Key<'a> = [Option<&'a [u8]>; 3];

struct Row {
    key: [Option<Vec<u8>>; 3],
    count: u64,
    first_entered: Option<Millis>,
}

#[derive(Default)]
struct Tally {
    rows: HashTable<Row>,
    hasher: RandomState,
}

impl Row {
    fn key(&self) -> Key<'_> {
        self.key.each_ref().map(Option::as_deref)
    }
}

impl Tally {
    fn add(
        &mut self,
        Match {
            found,
            properties,
            failure,
        }: &Match,
    ) {
        let [origin, reason] = [failure.origin.as_deref(), failure.reason]
            .map(|name| name.map(|name| &name[..name.len().min(NAME_BYTES)]));
        let choices: [(Key, usize); 3] = [
            ([origin, reason, Some(found.message.routing_key)], MOST_ROWS),
            ([origin, reason, None], 2 * MOST_ROWS),
            ([None; 3], usize::MAX),
        ];
        // A delayed exchange stores only when its message is due.
        let entered = found.entered.or_else(|| {
            let delay = parse_delay(properties.headers?.get("x-delay")?)?;
            found.due?.checked_sub(delay + 1)
        });
        for (key, most_rows) in choices {
            let hash = self.hasher.hash_one(key);
            if let Some(row) = self.rows.find_mut(hash, |row| row.key() == key) {
                row.count += 1;
                row.first_entered = row.first_entered.into_iter().chain(entered).min();
                return;
            }
            if self.rows.len() < most_rows {
                let row = Row {
                    key: key.map(|part| part.map(Vec::from)),
                    count: 1,
                    first_entered: entered,
                };
                self.rows
                    .insert_unique(hash, row, |row| self.hasher.hash_one(row.key()));
                return;
            }
        }
    }
}

pub fn summary(
    call: &Call,
    Select(selection, _): Select<NothingElse>,
) -> Reply<Json<Vec<SummaryRow>>> {
    let (holder, Selection { stage, filter }) = (find_to(call, Right::Read)?, selection);
    let (scope, matcher) = (
        holder.scope(&call.node, stage),
        Matcher::new(holder, filter),
    );
    let mut sheets = std::pin::pin!(matcher.scanner(&call.node, scope, None).into_stream());
    let mut tally = Tally::default();
    while let Some(sheet) = call.block_on(futures_util::TryStreamExt::try_next(&mut sheets))? {
        let matches = sheet.iter().filter_map(|found| matcher.check(found));
        matches.for_each(|matched| tally.add(&matched));
    }
    let (mut rows, now) = (Vec::from_iter(tally.rows), call.node.clock.now());
    rows.sort_by(|a, b| (Reverse(a.count), &a.key).cmp(&(Reverse(b.count), &b.key)));
    let view = |row: &Row| {
        let [origin, reason, routing_key] = row.key().map(shown);
        SummaryRow {
            origin,
            reason,
            routing_key,
            count: row.count,
            oldest_ms: row.first_entered.map(|entered| now.saturating_sub(entered)),
        }
    };
    Ok(Json::of(&rows.iter().map(view).collect()))
}
