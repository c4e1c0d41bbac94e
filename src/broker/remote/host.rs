//! Serves the calls of one node, this one or another, in order.
//!
//! Nothing is answered or delivered before the records that it rests on are committed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use foldhash::HashMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::guest::Guest;
use super::{Call, Failure, News, Notice, Reply, Request};
use crate::broker::{Batch, Node, Queue, Reign};
use crate::catalog::{Id, Shard};
use crate::error::AmqpError;
use crate::queue::{ConsumerId, Outcome};
use crate::store::Position;

type GuestKey = (Shard, Id);

struct Host<F> {
    node: Arc<Node>,
    guests: HashMap<GuestKey, Guest>,
    wake: UnboundedSender<GuestKey>,
    outgoing: Outgoing<F>,
}

struct Outgoing<F> {
    waiting: VecDeque<(Position, Notice)>,
    /// Those in which a record was lost. All that follows rests on it.
    broken_reigns: HashMap<Shard, u64>,
    send: F,
}

struct GuestWaker(GuestKey, UnboundedSender<GuestKey>);

impl Wake for GuestWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

/// Once it is `closed`, what the caller's connections hold goes back to the queues.
pub async fn host(
    node: Arc<Node>,
    mut calls: UnboundedReceiver<Call>,
    send: impl FnMut(Notice),
    closed: CancellationToken,
) {
    let (wake, mut woken) = mpsc::unbounded_channel();
    let outgoing = Outgoing {
        waiting: VecDeque::new(),
        broken_reigns: HashMap::default(),
        send,
    };
    let mut host = Host {
        node: node.clone(),
        guests: HashMap::default(),
        wake,
        outgoing,
    };
    let (mut closed, mut next) = (std::pin::pin!(closed.cancelled()), None);
    loop {
        let awaited = host.outgoing.flush(&node);
        tokio::select! {
            biased;
            Some(key) = woken.recv() => host.collect(key),
            Some(call) = admit(&node, &mut calls, &mut next) => host.serve(call),
            () = node.store.journal.reach(awaited.unwrap_or_default()), if awaited.is_some() => {}
            () = &mut closed => break,
        }
    }
    for key in Vec::from_iter(host.guests.keys().copied()) {
        let reign = host.guests[&key].reign.clone();
        let _at_work = reign.tasks.token();
        if !reign.ending.is_cancelled() {
            let abandoned = host.release(key, |_, _| true, Some((None, Outcome::Requeue)));
            drop(node.delete_abandoned(&abandoned));
        }
    }
}

/// It can be cancelled, as the call waits in `next`.
async fn admit(
    node: &Node,
    calls: &mut UnboundedReceiver<Call>,
    next: &mut Option<Call>,
) -> Option<Call> {
    let call = match next {
        Some(call) => call,
        None => next.insert(calls.recv().await?),
    };
    let shards = node.shards();
    if *shards.catalog_index.borrow() < call.catalog_index
        && let Some(reign) = node
            .reign_over(call.shard)
            .filter(|reign| reign.id == call.reign)
    {
        reign
            .ending
            .run_until_cancelled(shards.reach_catalog(call.catalog_index))
            .await;
    }
    if call.request.bytes() > 0 {
        node.store.room().await;
    }
    next.take()
}

impl<F: FnMut(Notice)> Outgoing<F> {
    fn push(&mut self, shard: Shard, reign: u64, position: Position, news: News) {
        self.waiting
            .push_back((position, Notice { shard, reign, news }));
    }

    /// Tells what the rest waits for.
    fn flush(&mut self, node: &Node) -> Option<Position> {
        let journal = &node.store.journal;
        let synced = journal.synced();
        while let Some((position, mut notice)) = self
            .waiting
            .pop_front_if(|(position, _)| *position <= synced)
        {
            if notice.shard.is_group() && journal.is_lost(position) {
                self.broken_reigns.insert(notice.shard, notice.reign);
            }
            if self.broken_reigns.get(&notice.shard) == Some(&notice.reign) {
                match &mut notice.news {
                    News::Reply(Err(Failure::NotLeader)) => {}
                    News::Reply(reply) => *reply = Err(Failure::Unknown),
                    News::Deliver { .. } | News::Cancelled { .. } => continue,
                }
            }
            (self.send)(notice);
        }
        self.waiting.front().map(|(position, _)| *position)
    }
}

impl<F: FnMut(Notice)> Host<F> {
    fn collect(&mut self, key: GuestKey) {
        let Some(guest) = self.guests.get_mut(&key) else {
            return;
        };
        let (_at_work, reign) = (guest.reign.tasks.token(), guest.reign.id);
        let is_ending = guest.reign.ending.is_cancelled();
        guest.collect(&self.node, |position, news| {
            self.outgoing.push(key.0, reign, position, news)
        });
        if is_ending {
            self.guests.remove(&key);
        }
    }

    fn serve(&mut self, call: Call) {
        let reign = self
            .node
            .reign_over(call.shard)
            .filter(|reign| reign.id == call.reign);
        let _at_work = reign.as_ref().map(|reign| reign.tasks.token());
        let (key, mut position) = ((call.shard, call.connection), Position::default());
        let reply = match reign.filter(|reign| !reign.ending.is_cancelled()) {
            Some(reign) => {
                if self
                    .guests
                    .get(&key)
                    .is_some_and(|guest| guest.reign.id != reign.id)
                {
                    self.collect(key);
                }
                let reply = self.obey(key, &reign, &call.request, &mut position);
                position = position.max(reign.position());
                reply.map_err(Failure::Error)
            }
            None => Err(Failure::NotLeader),
        };
        if call.wants_reply {
            self.outgoing
                .push(call.shard, call.reign, position, News::Reply(reply));
        }
        self.collect(key);
    }

    fn guest(&mut self, key: GuestKey, reign: &Arc<Reign>) -> &mut Guest {
        self.guests.entry(key).or_insert_with(|| {
            let waker = Waker::from(Arc::new(GuestWaker(key, self.wake.clone())));
            Guest::new(key.1, reign.clone(), waker)
        })
    }

    fn obey(
        &mut self,
        key: GuestKey,
        reign: &Arc<Reign>,
        request: &Request,
        position: &mut Position,
    ) -> Result<Reply, AmqpError> {
        let node = &self.node.clone();
        let find = |id: &Id| -> Result<Arc<Queue>, AmqpError> {
            node.shards()
                .queue(*id)
                .ok_or_else(|| AmqpError::not_found("the queue has been deleted"))
        };
        let mut after_all = |reply| {
            if !key.0.is_group() {
                *position = node.store.journal.appended();
            }
            reply
        };
        Ok(match request {
            Request::Commit {
                consignments,
                settlements,
                is_transaction,
            } => {
                let mut batch = Batch::of(node, key.0, consignments);
                if let Some(guest) = self.guests.get_mut(&key) {
                    guest.settle(node, settlements, &mut batch);
                }
                if *is_transaction {
                    *position = batch.commit_or_give_back(node)?;
                    return Ok(Reply::Done);
                }
                let receipt = batch.commit(node, node.clock.now());
                *position = receipt.publish_position;
                Reply::Refused(
                    receipt
                        .refused
                        .into_iter()
                        .map(|(ticket, _)| ticket)
                        .collect(),
                )
            }
            Request::Subscribe(queue, subscription) => {
                self.guest(key, reign)
                    .subscribe(node, find(queue)?, subscription)?
            }
            Request::Cancel(id) => {
                Reply::Abandoned(self.release(key, |other, _| other == *id, None))
            }
            &Request::Release(channel, outcome) => {
                let held = Some((Some(channel), outcome));
                after_all(Reply::Abandoned(self.release(
                    key,
                    |_, own| own == channel,
                    held,
                )))
            }
            &Request::Leave(outcome) => {
                let abandoned = self.release(key, |_, _| true, Some((None, outcome)));
                self.guests.remove(&key);
                after_all(Reply::Abandoned(abandoned))
            }
            Request::Credit(bytes) => {
                self.guests
                    .get(&key)
                    .inspect(|guest| guest.outlet.credit(*bytes));
                Reply::Done
            }
            &Request::Limit(channel, limit) => {
                self.collect(key);
                self.guest(key, reign).limit(channel, limit);
                Reply::Done
            }
            &Request::Get {
                queue,
                channel,
                no_ack,
            } => self
                .guest(key, reign)
                .get(node, &find(&queue)?, channel, no_ack)?,
            Request::Inspect(queue) => {
                let (messages, consumers) = node.inspect_here(&find(queue)?)?;
                Reply::Counts(messages, consumers)
            }
            Request::Purge(queue) => after_all(Reply::Counts(node.purge_here(&find(queue)?)?.0, 0)),
            Request::Condemn(queue, only_if) => {
                let count =
                    find(queue).map_or(Ok(0), |queue| node.condemn_here(&queue, *only_if))?;
                Reply::Counts(count, 0)
            }
            Request::Upload(queue, time) => node.upload_here(find(queue).ok().as_deref(), *time),
            Request::Ship(from, shipments) => {
                node.unpack(*from, key.0, shipments)?;
                after_all(Reply::Done)
            }
        })
    }

    /// Ends some consumers. Before they go, one channel or all may give back what they hold.
    fn release(
        &mut self,
        key: GuestKey,
        is_meant: impl Fn(ConsumerId, u16) -> bool,
        held: Option<(Option<u16>, Outcome)>,
    ) -> Vec<Id> {
        let Some(guest) = self.guests.get_mut(&key) else {
            return Vec::new();
        };
        let (node, reign) = (&self.node, guest.reign.id);
        let halted = guest.halt(node, is_meant);
        guest.collect(node, |position, news| {
            self.outgoing.push(key.0, reign, position, news)
        });
        if let Some((channel, outcome)) = held {
            guest.give_back(
                node,
                |own| channel.is_none_or(|channel| channel == own),
                outcome,
            );
            channel.inspect(|channel| guest.limit(*channel, 0));
        }
        guest.remove(node, &halted)
    }
}
