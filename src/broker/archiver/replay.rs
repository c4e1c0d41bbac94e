//! The job that puts history into a queue.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{Resource, Right};
use crate::archive::{ArchiveError, Filter, Found, MessageId};
use crate::arguments::parse_expiration;
use crate::broker::Node;
use crate::broker::jobs::{JobError, Runner};
use crate::queue::Message;

/// Each read of the archive starts with a few listings, so it takes this much at a time.
const READ_BYTES: usize = 4 << 20;
const STEP_BYTES: usize = 512 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    /// The queue whose history it is, in the virtual host of the job's own queue.
    pub source: Box<str>,
    pub filter: Filter,
}

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    last: Option<MessageId>,
    /// The first object that could not be read.
    damaged: Option<String>,
}

#[derive(Default)]
struct Stock {
    encoded: Vec<u8>,
    ids: Vec<MessageId>,
    damaged: Option<String>,
}

pub async fn run(runner: &mut Runner) -> Result<(), JobError> {
    let replay: Replay = runner.task()?;
    let mut cursor: Cursor = runner.cursor()?.unwrap_or_default();
    loop {
        let Some(stock) = fetch(runner, replay.clone(), cursor.last).await? else {
            tokio::time::sleep(RETRY_PAUSE).await;
            runner.check_running()?;
            continue;
        };
        cursor.damaged = cursor.damaged.or(stock.damaged);
        let mut rest = Message::each(&stock.encoded).zip(&stock.ids).peekable();
        while rest.peek().is_some() {
            let (most, mut bytes, mut step) = (runner.turn().await?, 0, Vec::new());
            let rights = runner.rights()?;
            rights.check(Right::Read, Resource::Queue(&replay.source))?;
            rights.check(Right::Write, Resource::Queue(runner.queue.name()))?;
            while let Some(((message, encoded), id)) =
                rest.next_if(|_| step.len() < most && bytes < STEP_BYTES)
            {
                (bytes, cursor.last) = (bytes + encoded.len(), Some(*id));
                step.push(message);
            }
            runner.put(step.into_iter(), &cursor)?;
        }
        if stock.encoded.len() < READ_BYTES {
            return cursor.damaged.map_or(Ok(()), |object| {
                let cause =
                    format!("{object} is damaged or missing; all that could be read is replayed");
                Err(JobError::new(cause))
            });
        }
    }
}

/// Nothing while the store or the source's leader is down, which the job waits out.
async fn fetch(
    runner: &Runner,
    mut replay: Replay,
    after: Option<MessageId>,
) -> Result<Option<Stock>, JobError> {
    after.inspect(|id| replay.filter.after(*id));
    let (node, vhost) = (runner.node.clone(), runner.vhost()?);
    let gathering = node.gather_history((&vhost.name, &replay.source), replay.filter.end());
    if gathering.await.is_err() {
        return Ok(None);
    }
    let reading = move || read(&node, &vhost.name, &replay);
    let stock = runner.node.janitors.spawn_blocking(reading).await;
    stock.map_err(JobError::new)?
}

fn read(node: &Arc<Node>, vhost: &str, replay: &Replay) -> Result<Option<Stock>, JobError> {
    let archiver =
        (node.archiver.as_ref()).ok_or_else(|| JobError::new("archive.url is not set"))?;
    let stock = archiver.search(
        node,
        (vhost, &replay.source),
        &replay.filter,
        async |search| {
            let mut stock = Stock::default();
            search.each(|found| stock.add(found)).await?;
            stock.damaged = search.damaged().into_iter().next().map(|it| it.object);
            Ok(stock)
        },
    );
    match stock {
        Err(ArchiveError::Unavailable(_)) => Ok(None),
        outcome => outcome.map(Some).map_err(JobError::new),
    }
}

impl Stock {
    fn add(&mut self, Found { id, message, .. }: Found) -> ControlFlow<()> {
        let expiration = message.parsed_properties().expiration;
        let message = Message {
            ttl_ms: expiration.and_then(|text| parse_expiration(text).ok()),

            ..message
        };
        message.encode(&mut self.encoded);
        self.ids.push(id);
        match self.encoded.len() < READ_BYTES {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }
}
