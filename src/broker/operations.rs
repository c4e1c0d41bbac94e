//! What a client does to one queue, whether it reaches that directly or through its leader.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::remote::{Reply, Request};
use super::{DeleteIf, Eventual, GroupSeat, Node, Queue};
use crate::arguments::{ConsumerSettings, Start};
use crate::catalog::{Arguments, Id};
use crate::clock::Millis;
use crate::error::AmqpError;
use crate::queue::{Consumer, ConsumerId, Got, Outlet, Parcel, State};
use crate::store::Position;

/// How soon a leader that must first read from disk is asked again.
const LOAD_POLL: Duration = Duration::from_millis(1);

/// A queue's numbers of ready messages and of consumers.
pub type Counts = (u64, usize);

#[derive(Clone, Serialize, Deserialize)]
pub struct Subscription {
    pub id: ConsumerId,
    pub channel: u16,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: Arguments,
    /// Where a stream's next leader is to go on.
    pub resume_at: Option<u64>,
}

pub enum Subscribed {
    /// On a stream, with the offset at which it starts.
    Yes(Option<u64>, Option<GroupSeat>),
    /// Ask again after `EventKind::Loaded`.
    NotYet,
}

impl Subscription {
    pub fn note_delivered(&mut self, parcel: &Parcel) {
        self.resume_at = self.resume_at.max(Some(parcel.seqs().end));
    }
}

impl Queue {
    pub fn not_found(&self) -> AmqpError {
        AmqpError::not_found(format!("no {}", self.described()))
    }

    fn described(&self) -> String {
        match self.vhost.upgrade() {
            Some(vhost) => vhost.queue_named(self.name()).to_string(),
            None => format!("queue '{}'", self.name()),
        }
    }

    /// Tells how many messages would go with it.
    pub(super) fn check_deletion(
        &self,
        state: &State,
        only_if: DeleteIf,
        now: Millis,
    ) -> Result<u64, AmqpError> {
        let count = state.message_count(now) + state.delayed_count(now);
        let in_use = (only_if.unused && state.consumer_count() > 0)
            || (only_if.lease_is_over && state.lease_end() > now);
        if in_use || (only_if.empty && count > 0) {
            let cause = if in_use { "in use" } else { "not empty" };
            return Err(AmqpError::precondition_failed(format!(
                "{} {cause}",
                self.described()
            )));
        }
        Ok(count)
    }
}

/// These work on a queue that is direct, or led here.
impl Node {
    pub fn subscribe(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        subscription: &Subscription,
        connection: Id,
        outlet: &Arc<Outlet>,
    ) -> Result<Subscribed, AmqpError> {
        let &Subscription {
            id,
            channel,
            no_ack,
            exclusive,
            prefetch,
            resume_at,
            ..
        } = subscription;
        let (what, now) = (queue.described(), self.clock.now());
        let ConsumerSettings {
            priority, reading, ..
        } = ConsumerSettings::from_arguments(
            queue.definition.kind,
            subscription.arguments.table(),
            &what,
        )?;
        let consumer = Consumer {
            id,
            outlet: outlet.clone(),
            channel,
            no_ack,
            exclusive,
            prefetch,
            priority,
        };
        let Some(mut reading) = reading else {
            let (is_let_in, _) =
                self.with_queue(queue, now, |state, _| state.add_consumer(consumer));
            return match is_let_in.ok_or_else(|| queue.not_found())? {
                true => Ok(Subscribed::Yes(None, None)),
                false => Err(AmqpError::access_refused(format!(
                    "{what} in exclusive use"
                ))),
            };
        };
        if prefetch == 0 {
            return Err(AmqpError::precondition_failed(format!(
                "consumer prefetch count is not set for stream {what}"
            )));
        }
        if no_ack {
            return Err(AmqpError::not_implemented(format!(
                "automatic acknowledgement not supported by stream {what}"
            )));
        }
        reading.start = resume_at.map_or(reading.start, Start::Offset);
        let group = reading.group.clone();
        let (added, _) = self.with_queue(queue, now, |state, context| {
            state.add_reader(consumer, reading, context)
        });
        let added = added.ok_or_else(|| queue.not_found())?;
        Ok(
            match added
                .map_err(|error| AmqpError::precondition_failed(format!("{what}: {error}")))?
            {
                Some(offset) => Subscribed::Yes(
                    Some(offset),
                    group.and_then(|group| GroupSeat::take(self, group, queue, id, connection)),
                ),
                None => Subscribed::NotYet,
            },
        )
    }

    /// Tells whether an auto-delete queue has lost its last consumer.
    pub fn unsubscribe(self: &Arc<Self>, queue: &Arc<Queue>, id: ConsumerId) -> bool {
        let (was_last, _) = self.with_queue(queue, self.clock.now(), |state, context| {
            state.remove_consumer(id, context.now)
        });
        queue.definition.auto_delete && was_last.unwrap_or(false)
    }

    /// Also tells how many more are ready.
    pub fn get(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        outlet: &Arc<Outlet>,
        channel: u16,
        no_ack: bool,
    ) -> Result<((Got, u64), Position), AmqpError> {
        let (got, position) = self.with_queue(queue, self.clock.now(), |state, context| {
            (
                state.get(outlet, channel, no_ack, context),
                state.message_count(context.now),
            )
        });
        Ok((got.ok_or_else(|| queue.not_found())?, position))
    }

    pub(super) fn inspect_here(self: &Arc<Self>, queue: &Arc<Queue>) -> Result<Counts, AmqpError> {
        let (counts, _) = self.with_queue(queue, self.clock.now(), |state, context| {
            state.renew_lease(context.now);
            state.advance(context);
            (state.message_count(context.now), state.consumer_count())
        });
        counts.ok_or_else(|| queue.not_found())
    }

    pub(super) fn purge_here(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
    ) -> Result<(u64, Position), AmqpError> {
        let (purged, position) = self.with_queue(queue, self.clock.now(), |state, context| {
            (state.backlog.purge(context), state.position())
        });
        // It may repeat a purge that is still on its way to the disk.
        let (count, earlier) = purged.ok_or_else(|| queue.not_found())?;
        Ok((count, position.max(earlier)))
    }

    pub(super) fn condemn_here(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        only_if: DeleteIf,
    ) -> Result<u64, AmqpError> {
        let (count, _) = self.with_queue(queue, self.clock.now(), |state, context| {
            queue.check_deletion(state, only_if, context.now)
        });
        count.unwrap_or(Ok(0))
    }
}

/// These work on any queue.
impl Node {
    /// Asks the leader of a queue that is not direct, for as long as it has to read from disk.
    pub fn ask_leader(
        self: &Arc<Self>,
        queue: &Queue,
        connection: Id,
        request: impl Fn() -> Request + Send + 'static,
    ) -> Eventual<Reply> {
        let (node, shard) = (self.clone(), queue.shard);
        let mut answer = self.call(shard, connection, request());
        Eventual::later(async move {
            loop {
                match answer.await.map_err(|failure| failure.into_error(shard))? {
                    Reply::NotYet => tokio::time::sleep(LOAD_POLL).await,
                    reply => return Ok(reply),
                }
                answer = node.call(shard, connection, request());
            }
        })
    }

    pub(super) fn ask_counts(
        self: &Arc<Self>,
        queue: &Queue,
        request: impl Fn() -> Request + Send + 'static,
    ) -> Eventual<Counts> {
        self.ask_leader(queue, Id::default(), request)
            .map(|reply| match reply {
                Reply::Counts(messages, consumers) => (messages, consumers),
                _ => (0, 0),
            })
    }

    /// Also renews the queue's lease.
    pub fn inspect(self: &Arc<Self>, queue: &Arc<Queue>) -> Result<Eventual<Counts>, AmqpError> {
        let id = queue.id;
        match queue.is_direct {
            true => self.inspect_here(queue).map(Eventual::Now),
            false => Ok(self.ask_counts(queue, move || Request::Inspect(id))),
        }
    }

    /// Tells how many messages went.
    pub fn purge(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
    ) -> Result<Eventual<(u64, Position)>, AmqpError> {
        let id = queue.id;
        match queue.is_direct {
            true => self.purge_here(queue).map(Eventual::Now),
            false => Ok(self
                .ask_counts(queue, move || Request::Purge(id))
                .map(|(count, _)| (count, Position::default()))),
        }
    }

    /// Deletes an auto-delete queue, unless it has a consumer again.
    pub fn delete_if_abandoned(self: &Arc<Self>, queue: &Arc<Queue>) -> Eventual<Position> {
        // The broker's own stop is no reason to delete a durable queue.
        let vhost = queue
            .vhost
            .upgrade()
            .filter(|_| !self.stopping.is_cancelled());
        let only_if = DeleteIf {
            unused: true,
            ..DeleteIf::default()
        };
        match vhost.and_then(|vhost| vhost.delete_queue(self, queue, only_if).ok()) {
            Some(deleted) => self.detach(deleted.map(|(_, position)| position)),
            None => Eventual::Now(Position::default()),
        }
    }

    pub(super) fn delete_abandoned(
        self: &Arc<Self>,
        ids: &[Id],
    ) -> impl Future<Output = ()> + use<> {
        let queues = ids.iter().filter_map(|id| self.shards().queue(*id));
        let deletions = join_all(queues.map(|queue| self.delete_if_abandoned(&queue).get()));
        async { drop(deletions.await) }
    }

    /// For a request that ends consumers. A leader that is out of reach has forgotten them anyway.
    pub fn release(
        self: &Arc<Self>,
        shard: crate::catalog::Shard,
        connection: Id,
        request: Request,
    ) -> Eventual<Position> {
        let (node, answer) = (self.clone(), self.call(shard, connection, request));
        self.detach(Eventual::later(async move {
            if let Ok(Reply::Abandoned(ids)) = answer.await {
                node.delete_abandoned(&ids).await;
            }
            Ok(Position::default())
        }))
    }
}
