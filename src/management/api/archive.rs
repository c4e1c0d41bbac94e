//! The archive: what it holds, searches and replays.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use super::jobs::{self, Accepted};
use super::messages::Encoding;
use super::prelude::*;
use super::tools::{Item, Look, Page};
use crate::access::{Resource, Right};
use crate::archive::{ArchiveError, Damage, Filter, Found, MessageId, Search};
use crate::broker::{Archiver, NewJob, Replay};
use crate::clock::Millis;
use crate::management::input::parse_object;
use crate::management::json::text;
use crate::queue::JobKind;
use crate::store;

const DEFAULT_LIMIT: usize = 100;
const MOST_ITEMS: usize = 1000;
/// A page ends early with the item that takes it past this.
const PAGE_BYTES: usize = 16 << 20;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("archive", Management, overview, "The archive's health, and the queues that have history");
    routes.get("archive/{vhost}/{queue}", Management, show, "How much history a queue has").at(super::queues::at_leader);
    routes.get("archive/{vhost}/{queue}/count", Management, count, "Counts the matches in a queue's history").at(super::queues::at_leader);
    routes.get("archive/{vhost}/{queue}/messages", Management, messages, "A page of a queue's history, in order of entry").at(super::queues::at_leader);
    routes.post("archive/{vhost}/{queue}/replay", Management, replay, "Starts a job that puts the matches in a queue").at(at_target);
    routes.answer::<Spools>();
}

/// RFC 3339, or milliseconds since the epoch.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "RFC 3339, or milliseconds since the epoch")]
#[schemars(inline)]
enum Time {
    Millis(Millis),
    Text(String),
}

impl Time {
    fn millis(&self, field: &str) -> Reply<Millis> {
        let text = match self {
            Self::Millis(millis) => return Ok(*millis),
            Self::Text(text) => text,
        };
        let as_date = || {
            // A plus that was not encoded arrives as a space.
            let texts = [text.clone(), text.replace(' ', "+")];
            let time =
                (texts.iter()).find_map(|it| chrono::DateTime::parse_from_rfc3339(it).ok())?;
            Some(time.timestamp_millis().max(0) as Millis)
        };
        let expected = "it must be like 2027-01-31T09:30:00Z, or milliseconds since the epoch";
        (text.parse().ok().or_else(as_date)).ok_or_else(|| ApiError::bad_field(field, expected))
    }
}

/// All that are given must match.
#[derive(Deserialize, JsonSchema)]
struct Matching {
    /// When it entered the queue, at the earliest.
    from: Option<Time>,
    /// It entered the queue before this.
    to: Option<Time>,
    /// An item's `id`.
    id: Option<String>,
    message_id: Option<String>,
    /// The correlation id, or the header that `x-archive-key-header` names.
    key: Option<String>,
}

impl Matching {
    fn filter(&self) -> Reply<Filter> {
        let mut filter = Filter::default();
        if let Some(from) = &self.from {
            filter.since(from.millis("from")?);
        }
        if let Some(to) = &self.to {
            filter.before(to.millis("to")?);
        }
        if let Some(id) = &self.id {
            filter.only(parse_id("id", id)?);
        }
        filter.message_id = self.message_id.as_ref().map(|id| id.as_bytes().into());
        filter.key = self.key.as_ref().map(|key| key.as_bytes().into());
        Ok(filter)
    }
}

/// A filter that is misspelt, or that only a queue has, would otherwise match everything.
fn refuse_unknown(call: &Call, also: &[&str]) -> Reply<()> {
    let known = [&["from", "to", "id", "message_id", "key"], also].concat();
    let mut pairs = url::form_urlencoded::parse(call.query.as_bytes());
    pairs
        .find(|(name, _)| !known.contains(&&**name))
        .map_or(Ok(()), |(name, _)| {
            Err(ApiError::bad_field(
                &name,
                format!("unknown; there are {}", known.join(", ")),
            ))
        })
}

fn parse_id(field: &str, text: &str) -> Reply<MessageId> {
    MessageId::parse(text)
        .ok_or_else(|| ApiError::bad_field(field, "not one that the archive gave"))
}

/// An answer, with what it leaves out.
#[derive(Serialize, JsonSchema)]
struct Searched<T> {
    #[serde(flatten)]
    answer: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<Damage>,
}

fn archiver(call: &Call) -> Reply<&Archiver> {
    let (status, reason) = (axum::http::StatusCode::NOT_FOUND, "archive.url is not set");
    (call.node.archiver.as_ref()).ok_or_else(|| ApiError::new(status, "not_found", reason))
}

/// History needs the same permission as its queue, whether or not that exists.
fn search<T>(
    call: &Call,
    filter: &Filter,
    work: impl AsyncFnOnce(&Search) -> Result<T, ArchiveError>,
) -> Reply<Searched<T>> {
    let (vhost, queue) = (call.vhost()?, call.named("queue"));
    (call.rights(&vhost)?).check(Right::Read, Resource::Queue(queue))?;
    // No connection has the id 0.
    if vhost.has_queue(queue) {
        vhost.queue(queue, 0)?;
    }
    let _turn = turn(call)?;
    let searched = archiver(call)?.search(&call.node, (&vhost.name, queue), filter, async |it| {
        let answer = work(it).await?;
        let damaged = it.damaged();
        Ok(Searched { answer, damaged })
    });
    searched.map_err(|error| ApiError::unavailable(format!("the archive cannot be read: {error}")))
}

/// A store that hangs must not take up every thread of the API.
fn turn(call: &Call) -> Reply<impl Sized> {
    (archiver(call)?.searches.try_acquire())
        .map_err(|_| ApiError::unavailable("too many searches of the archive are under way"))
}

#[derive(Default, Serialize, JsonSchema)]
struct Overview {
    configured: bool,
    /// Shown to `monitoring` and `administrator`.
    url: Option<String>,
    /// Why the store is failing.
    error: Option<String>,
    /// Of the queues that are listed.
    pending_messages: u64,
    pending_bytes: u64,
    pending_age_ms: u64,
    /// Those that the caller may read. While the store fails, only those with messages to upload.
    queues: Vec<ArchivedQueue>,
}

#[derive(Serialize, JsonSchema)]
struct ArchivedQueue {
    vhost: String,
    name: String,
    /// Whether this broker has such a queue now.
    exists: bool,
    pending_messages: u64,
}

/// The virtual host and name of each queue with a spool, its messages and bytes, and their age.
#[derive(Serialize, Deserialize)]
struct Spools;

impl Question for Spools {
    const PATH: &str = "/spools";
    type Answer = (Vec<((String, String), u64, u64, Millis)>, Option<String>);

    /// Also tells why the store fails.
    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let (archiver, now) = (api.node.archiver.as_ref(), api.node.clock.now());
        let spools = archiver
            .into_iter()
            .flat_map(Archiver::pending)
            .map(|spool| {
                let names = (spool.series.vhost.into(), spool.series.queue.into());
                (
                    names,
                    spool.messages,
                    spool.bytes,
                    now.saturating_sub(spool.oldest.unwrap_or(now)),
                )
            });
        (spools.collect(), archiver.and_then(Archiver::failure))
    }
}

fn overview(call: &Call, (): ()) -> Reply<Json<Overview>> {
    let node = &call.node;
    let Some(archiver) = &node.archiver else {
        return Ok(Json::of(&Overview::default()));
    };
    let vhosts = call.vhosts()?.into_iter();
    let rights: BTreeMap<_, _> = vhosts
        .filter_map(|vhost| Some((vhost.name.clone(), call.rights(&vhost).ok()?)))
        .collect();
    // An administrator sees names in any virtual host, and so which ones a new broker lacks.
    let may_list = |vhost: &str| call.is(Administrator) || rights.contains_key(vhost);
    let may_see = |vhost: &str, queue: &str| {
        let own = rights.get(vhost);
        call.is(Administrator)
            || own.is_some_and(|own| own.check(Right::Read, Resource::Queue(queue)).is_ok())
    };

    let (mut view, mut queues) = (Overview::default(), BTreeMap::<_, u64>::new());
    let (spools, failures): (Vec<_>, Vec<_>) = call.api.ask_all(Spools).into_iter().unzip();
    for (names, messages, bytes, age_ms) in spools.into_iter().flatten() {
        if may_see(&names.0, &names.1) {
            view.pending_age_ms = view.pending_age_ms.max(age_ms);
            view.pending_messages += messages;
            view.pending_bytes += bytes;
            *queues.entry(names).or_default() += messages;
        }
    }
    let listing = turn(call).map_err(|busy| busy.reason).and_then(|_turn| {
        let listing = archiver.wait_for(node, archiver.archive.queues(may_list));
        listing.map_err(|error| error.to_string())
    });
    let error = failures
        .into_iter()
        .flatten()
        .next()
        .or(listing.as_ref().err().cloned());
    for names in listing.unwrap_or_default() {
        if may_see(&names.0, &names.1) {
            queues.entry(names).or_default();
        }
    }
    let queues = queues
        .into_iter()
        .map(|((vhost, name), pending)| ArchivedQueue {
            exists: node.vhost(&vhost).is_some_and(|it| it.has_queue(&name)),
            pending_messages: pending,
            vhost,
            name,
        });
    // The cause can name the store, and other users' queues.
    let is_trusted = call.is(Monitoring);
    Ok(Json::of(&Overview {
        configured: true,
        url: node.config.archive.url.clone().filter(|_| is_trusted),
        error: error.map(|cause| {
            if is_trusted {
                cause
            } else {
                "the store fails".into()
            }
        }),
        queues: queues.collect(),
        ..view
    }))
}

#[derive(Serialize, JsonSchema)]
struct History {
    /// With those that are not uploaded yet.
    messages: u64,
    pending_messages: u64,
    /// Their size before compression.
    raw_bytes: u64,
    /// The size of the objects that hold them, without summaries.
    stored_bytes: u64,
    oldest: Option<Millis>,
    newest: Option<Millis>,
}

fn show(call: &Call, (): ()) -> Reply<Json<Searched<History>>> {
    let history = search(call, &Filter::default(), async |search| {
        let all = search.tally().await?;
        let pending = search.unsent().iter().map(|it| &it.progress.pending);
        Ok(History {
            messages: all.count,
            pending_messages: pending.map(|seqs| seqs.end - seqs.start).sum(),
            raw_bytes: all.raw_bytes,
            stored_bytes: all.stored_bytes,
            oldest: (all.count > 0).then_some(all.first_time),
            newest: (all.count > 0).then_some(all.last_time),
        })
    })?;
    Ok(Json::of(&history))
}

#[derive(Serialize, JsonSchema)]
struct Count {
    count: u64,
}

fn count_of(call: &Call, filter: &Filter) -> Reply<Searched<Count>> {
    search(call, filter, async |search| {
        let count = search.tally().await?.count;
        Ok(Count { count })
    })
}

fn count(call: &Call, Query(matching): Query<Matching>) -> Reply<Json<Searched<Count>>> {
    refuse_unknown(call, &[])?;
    Ok(Json::of(&count_of(call, &matching.filter()?)?))
}

#[derive(Deserialize, JsonSchema)]
struct Paging {
    /// The default is 100, and a page has at most 1,000.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
    /// With `false`, bodies are left empty.
    body: Option<Flag>,
    /// How many bytes of each body to show.
    truncate: Option<usize>,
    /// `auto` or `base64`.
    #[serde(default)]
    encoding: Encoding,
}

#[derive(Serialize, JsonSchema)]
struct ArchivedItem {
    #[serde(flatten)]
    item: Item,
    /// When it entered the queue.
    archived_at: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

fn messages(
    call: &Call,
    (Query(matching), Query(paging)): (Query<Matching>, Query<Paging>),
) -> Reply<Json<Searched<Page<ArchivedItem>>>> {
    let (mut filter, limit) = (matching.filter()?, paging.limit.unwrap_or(DEFAULT_LIMIT));
    refuse_unknown(call, &["limit", "after", "body", "truncate", "encoding"])?;
    if limit == 0 {
        return Err(ApiError::bad_field("limit", "it must be at least 1"));
    }
    if let Some(after) = paging.after.as_ref().filter(|it| !it.is_empty()) {
        filter.after(parse_id("after", after)?);
    }
    let look = Look {
        encoding: paging.encoding,
        truncate: match paging.body {
            Some(Flag(false)) => 0,
            _ => paging.truncate.unwrap_or(usize::MAX),
        },
    };
    let page = search(call, &filter, async |search| {
        let (mut items, mut next, mut last, mut bytes) = (Vec::new(), None, None, 0);
        let add = |Found { id, message, key }: Found| {
            if items.len() == limit.min(MOST_ITEMS) || bytes > PAGE_BYTES {
                next = last.as_ref().map(MessageId::to_string);
                return ControlFlow::Break(());
            }
            bytes += message.properties.len() + message.body.len().min(look.truncate);
            last = Some(id);
            items.push(ArchivedItem {
                item: Item::new(id.to_string(), &message, look),
                archived_at: id.time,
                key: key.map(|key| text(&key).into()),
            });
            ControlFlow::Continue(())
        };
        search.each(add).await?;
        Ok(Page { items, next })
    })?;
    Ok(Json::of(&page))
}

/// A filter that is misspelt would replay everything, so unknown keys are refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReplayRequest {
    from: Option<Time>,
    to: Option<Time>,
    id: Option<String>,
    message_id: Option<String>,
    key: Option<String>,
    /// The default is the queue whose history it is.
    to_queue: Option<Name>,
    /// Messages a second.
    rate: Option<Integer>,
}

/// The job is the target's.
fn at_target(call: &Call, body: &[u8]) -> Place {
    let request = parse_object::<ReplayRequest>(body).ok();
    let to_queue = request.and_then(|request| request.to_queue);
    let name = to_queue.as_deref().unwrap_or(call.named("queue"));
    let target = call.vhost().ok().and_then(|vhost| vhost.find_queue(name));
    target.map_or(Place::Here, |target| Place::Leader(target.shard))
}

fn replay(call: &Call, Body(request): Body<ReplayRequest>) -> Reply<Accepted> {
    if !call.query.is_empty() {
        return Err(ApiError::bad_request(
            "the filters of a replay go in its body",
        ));
    }
    let ReplayRequest {
        from,
        to,
        id,
        message_id,
        key,
        to_queue,
        rate,
    } = request;
    let mut filter = Matching {
        from,
        to,
        id,
        message_id,
        key,
    }
    .filter()?;
    let rate = rate.map(|rate| rate.within::<u64>("rate")).transpose()?;
    if rate == Some(0) {
        return Err(ApiError::bad_field("rate", "it must be at least 1"));
    }
    let (vhost, source) = (call.vhost()?, call.named("queue"));
    let name = to_queue.as_deref().unwrap_or(source);
    (call.rights(&vhost)?).check(Right::Write, Resource::Queue(name))?;
    // No connection has the id 0, so an exclusive queue is refused.
    let target = vhost.queue(name, 0).map_err(ApiError::invalid)?;

    // It takes what is there now, and so waits for this millisecond to be over.
    let newest = search(call, &filter, async |search| {
        let times = search.unsent().iter().map(|it| it.progress.last_entered);
        Ok(times.fold(call.node.clock.now(), Millis::max))
    })?;
    filter.before(newest.answer + 1);
    std::thread::sleep(Duration::from_millis(1));
    let job = NewJob {
        kind: JobKind::Replay,
        user: call.user.name.clone(),
        description: format!("replay the history of queue '{source}'"),
        rate,
        total: count_of(call, &filter)?.answer.count,
        task: store::encode(&Replay {
            source: source.into(),
            filter,
        }),
    };
    jobs::start(call, &target, job)
}
