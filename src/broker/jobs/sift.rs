//! The jobs that take matching messages out of a queue: to delete them, or to redrive them.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use leveret_codec::{Properties, TableBuf};
use serde::{Deserialize, Serialize};

use super::runner::{JobError, Runner, STEP_MESSAGES, Step};
use super::{NewJob, was_refused};
use crate::access::{Resource, Right, Rights};
use crate::broker::{Batch, Filter, Holder, Match, Matcher, Node, Queue, ScanError, Ticket, Vhost};
use crate::death::{Failure, without_history};
use crate::queue::{JobKind, Message, MessageId, Scope, Stage};
use crate::store;

/// A job counts its matches before it starts if they lie within this many sheets.
const COUNTED_SHEETS: usize = 64;

pub struct Sift {
    pub stage: Stage,
    pub filter: Filter,
    pub kind: JobKind,
    /// Without it, a redrive takes each message to its origin.
    pub to_queue: Option<String>,
    pub rate: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Task {
    scope: Scope,
    filter: Filter,
    to_queue: Option<String>,
    /// The job's total includes messages that may turn out not to match.
    is_total_rough: bool,
}

/// A message to be taken out, with the queue that it goes to, if any.
type Pick<'a> = (Match<'a>, Option<Arc<Queue>>);

impl Sift {
    /// Fixes which messages it concerns. This blocks on the disk.
    pub fn plan(self, node: &Arc<Node>, holder: &Holder, user: &str) -> Result<NewJob, ScanError> {
        let (scope, filter) = (holder.scope(node, self.stage), self.filter);
        let counted = match filter == Filter::default() {
            true => Some(scope.count),
            false => count(node, &Matcher::new(holder.clone(), filter.clone()), &scope)?,
        };
        let target = match (self.kind, &self.to_queue) {
            (JobKind::Delete, _) => String::new(),
            (_, Some(queue)) => format!(" to queue {queue:?}"),
            (_, None) => " to their origins".into(),
        };
        Ok(NewJob {
            kind: self.kind,
            user: user.into(),
            description: format!("{} messages{filter}{target}", self.stage.name()),
            rate: self.rate,
            total: counted.unwrap_or(scope.count),
            task: store::encode(&Task {
                scope,
                filter,
                to_queue: self.to_queue,
                is_total_rough: counted.is_none(),
            }),
        })
    }
}

fn count(node: &Arc<Node>, matcher: &Matcher, scope: &Scope) -> Result<Option<u64>, ScanError> {
    let (mut scanner, mut count) = (matcher.scanner(node, scope.clone(), None), 0);
    for _ in 0..COUNTED_SHEETS {
        let Some(sheet) = scanner.next_sheet()? else {
            return Ok(Some(count));
        };
        count += sheet.iter().filter_map(|it| matcher.check(it)).count() as u64;
    }
    Ok(None)
}

pub(super) async fn run(runner: &mut Runner) -> Result<(), JobError> {
    let (task, holder) = (runner.task::<Task>()?, runner.holder());
    let matcher = Matcher::new(holder.clone(), task.filter.clone());
    let scanner = matcher.scanner(&runner.node, task.scope.clone(), runner.cursor()?);
    let mut sheets = pin!(scanner.into_stream());
    while let Some(sheet) = sheets.try_next().await? {
        let mut unseen = sheet.iter().peekable();
        while let Some(mut last) = unseen.peek().map(|found| found.id) {
            let (most, rights) = (runner.turn().await?, runner.rights()?);
            rights.check(Right::Read, holder.resource())?;
            let mut targets = Targets::new(runner.vhost()?, rights, &task)?;
            let (mut picks, mut skipped, mut others) = (Vec::new(), 0, 0);
            for found in unseen.by_ref().take(STEP_MESSAGES) {
                last = found.id;
                match matcher.check(found) {
                    None => others += 1,
                    Some(pick) if runner.kind() == JobKind::Delete => picks.push((pick, None)),
                    Some(pick) => match targets.find(&pick) {
                        None => skipped += 1,
                        target => picks.push((pick, target)),
                    },
                }
                if picks.len() == most {
                    break;
                }
            }
            if task.is_total_rough {
                runner.set_total(runner.total().saturating_sub(others));
            }
            take_out(runner, task.scope.stage, picks, skipped, last)?;
        }
    }
    Ok(())
}

/// The queues that one step may move messages to.
struct Targets {
    vhost: Arc<Vhost>,
    rights: Rights,
    given: Option<Arc<Queue>>,
    origins: HashMap<Vec<u8>, Option<Arc<Queue>>>,
}

impl Targets {
    fn new(vhost: Arc<Vhost>, rights: Rights, task: &Task) -> Result<Self, JobError> {
        let given = task.to_queue.as_deref().map(|name| {
            rights.check(Right::Write, Resource::Queue(name))?;
            (vhost.find_queue(name)).ok_or_else(|| vhost.queue_named(name).not_found())
        });
        Ok(Self {
            given: given.transpose()?,
            vhost,
            rights,
            origins: HashMap::default(),
        })
    }

    fn find(&mut self, pick: &Match) -> Option<Arc<Queue>> {
        if self.given.is_some() {
            return self.given.clone();
        }
        let origin = pick.failure.origin.as_deref()?;
        if let Some(known) = self.origins.get(origin) {
            return known.clone();
        }
        let queue = str::from_utf8(origin)
            .ok()
            .and_then(|name| self.vhost.find_queue(name));
        let queue = queue.filter(|queue| {
            (self
                .rights
                .check(Right::Write, Resource::Queue(queue.name())))
            .is_ok()
        });
        self.origins.insert(origin.into(), queue.clone());
        queue
    }
}

/// Consumers and deadlines may have taken some since they were read. It then tries without those.
fn take_out(
    runner: &mut Runner,
    stage: Stage,
    mut picks: Vec<Pick>,
    skipped: u64,
    last: MessageId,
) -> Result<(), JobError> {
    loop {
        let abroad = picks
            .iter()
            .filter_map(|pick| foreign_target(pick, runner))
            .count() as u64;
        let mut are_there = Vec::new();
        let is_committed = runner.commit(
            batch_of(&picks, runner, stage),
            &last,
            |backlog| {
                let ids = picks.iter().map(|(pick, _)| pick.found.id);
                are_there.extend(ids.map(|id| backlog.can_withdraw(id)));
                !are_there.contains(&false)
            },
            |backlog, context, refused| {
                let taken = (0..)
                    .zip(&picks)
                    .filter(|(index, _)| !was_refused(refused, *index));
                let count = taken.clone().count() as u64;
                backlog.withdraw(taken.map(|(_, (pick, _))| &pick.found), context);
                Step {
                    done: count - abroad,
                    skipped: skipped + picks.len() as u64 - count,
                    under_way: abroad,
                }
            },
        )?;
        if is_committed {
            return Ok(());
        }
        let mut are_there = are_there.into_iter();
        picks.retain(|_| are_there.next() == Some(true));
    }
}

fn foreign_target<'a>((_, target): &'a Pick, runner: &Runner) -> Option<&'a Arc<Queue>> {
    target
        .as_ref()
        .filter(|target| target.shard != runner.queue.shard)
}

fn batch_of(picks: &[Pick], runner: &Runner, stage: Stage) -> Batch {
    let mut redriver = Redriver::new((stage != Stage::Parked).then_some(&runner.queue));
    let mut abroad = Vec::new();
    for (
        seq,
        pick @ (
            Match {
                found,
                properties,
                failure,
            },
            target,
        ),
    ) in (0..).zip(picks)
    {
        if let Some(target) = foreign_target(pick, runner) {
            abroad.push((target, found));
        } else if let Some(target) = target {
            redriver.add(
                target,
                (&found.message, properties, failure),
                found.persistent,
                seq,
            );
        }
    }
    abroad.sort_by_key(|(target, _)| target.id);
    for same in abroad.chunk_by(|a, b| a.0 == b.0) {
        let (ends, messages) = (
            [&*runner.queue, same[0].0],
            same.iter().map(|(_, found)| *found),
        );
        redriver
            .batch
            .send_abroad(&runner.node, runner.id(), ends, messages);
    }
    redriver.batch
}

/// Fills a batch with messages that start afresh.
pub(super) struct Redriver {
    pub batch: Batch,
    headers: TableBuf,
    properties: Vec<u8>,
}

impl Redriver {
    /// `home` has the messages already, so it has room for them and their keys are their own.
    pub fn new(home: Option<&Arc<Queue>>) -> Self {
        Self {
            batch: Batch::for_move().always_taken_by(home),
            headers: TableBuf::new(),
            properties: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        target: &Arc<Queue>,
        (original, properties, failure): (&Message, &Properties, &Failure),
        persistent: bool,
        seq: u64,
    ) {
        let way = failure.way_into(target.name());
        let (exchange, routing_key) = way.unwrap_or((original.exchange, original.routing_key));
        let properties = without_history(properties, &mut self.headers);
        self.properties.clear();
        properties.encode(&mut self.properties);
        let message = Message {
            exchange,
            routing_key,
            properties: &self.properties,
            due: None,
            note: &[],
            // As a dead letter, it is not held against the deduplication window.
            dead_lettered: true,
            ..*original
        };
        let ticket = Ticket { channel: 0, seq };
        self.batch
            .put(target, &message, &properties, persistent, ticket);
    }
}
