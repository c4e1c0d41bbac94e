//! A channel's consumers, and its deliveries.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicQos, BasicQosOk,
};

use super::channel::{Channel, Wait};
use super::link::{Link, Output};
use super::streams::{OFFSET_HEADER, Stamp};
use super::topology::unique_name;
use super::unacked::Holder;
use crate::access::{Resource, Right};
use crate::arguments::ConsumerSettings;
use crate::broker::{
    self, ConsumerReport, Eventual, GroupSeat, Queue, REPLY_TO, Request, Subscribed,
};
use crate::catalog::QueueDefinition;
use crate::error::AmqpError;
use crate::queue::{ConsumerId, EventKind, Message, Run};
use crate::stats::Count;
use crate::store::Position;

#[derive(Default)]
pub struct Subscriptions {
    by_id: HashMap<ConsumerId, Subscription>,
    by_tag: HashMap<Box<str>, ConsumerId>,
    /// For consumers that start from now on.
    prefetch: u16,
    has_shared_limit: bool,
    /// In a cluster each leader fills the shared limit by itself. What is past it waits here.
    withheld: VecDeque<(ConsumerId, Run, bool)>,
    pub last_delivery_tag: u64,
    /// The consumer of direct replies.
    reply: Option<ConsumerId>,
}

struct Subscription {
    tag: Box<str>,
    no_ack: bool,
    holder: Arc<Holder>,
    /// A leader's first delivery can overtake its answer.
    owes_consume_ok: bool,
    _group: Option<GroupSeat>,
}

impl Subscriptions {
    pub fn ids(&self) -> Vec<ConsumerId> {
        self.by_id.keys().copied().collect()
    }

    /// Where replies to this channel go.
    pub fn reply_address(&self) -> Option<&str> {
        Some(self.by_id.get(&self.reply?)?.holder.queue.name())
    }

    #[inline]
    pub fn settled(&self, channel: u16, count: u64, link: &Link) {
        if self.has_shared_limit {
            link.outlet.settled(channel, count);
        }
    }
}

impl Channel {
    fn forget_consumer(&mut self, id: ConsumerId, link: &Link) -> Option<Subscription> {
        let subscriptions = &mut self.subscriptions;
        let subscription = subscriptions.by_id.remove(&id)?;
        subscriptions.by_tag.remove(&subscription.tag);
        subscriptions.reply.take_if(|reply| *reply == id);
        link.outlet.forget(id);

        self.report.consumers.lock().remove(&id);
        Some(subscription)
    }

    /// Fails if a consumer's queue may no longer be read.
    pub fn check_consumers(&self, link: &Link) -> Result<(), AmqpError> {
        let Subscriptions { by_id, reply, .. } = &self.subscriptions;
        let mut named = by_id.iter().filter(|(id, _)| Some(**id) != *reply);
        named.try_for_each(|(_, own)| {
            link.permit(Right::Read, Resource::Queue(own.holder.queue.name()))
        })
    }

    pub fn qos(
        &mut self,
        qos: BasicQos,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        if qos.prefetch_size != 0 {
            return Err(AmqpError::not_implemented(format!(
                "prefetch_size!=0 ({})",
                qos.prefetch_size
            )));
        }
        if !qos.global {
            self.subscriptions.prefetch = qos.prefetch_count;
            self.report.prefetch.set(qos.prefetch_count.into());
        }
        self.set_shared_limit(if qos.global { qos.prefetch_count } else { 0 }, link);
        BasicQosOk {}.encode(self.number, out.frames());
        Ok(())
    }

    pub fn set_shared_limit(&mut self, limit: u16, link: &Link) {
        self.report.shared_prefetch.set(limit.into());
        let subscriptions = &mut self.subscriptions;
        if std::mem::replace(&mut subscriptions.has_shared_limit, limit > 0) || limit > 0 {
            let must_ack = |id| {
                subscriptions
                    .by_id
                    .get(&id)
                    .is_some_and(|subscription| !subscription.no_ack)
            };
            link.outlet
                .set_limit(self.number, limit, self.unacked.held_by_consumers, must_ack);
            link.tell_attached(|| Request::Limit(self.number, limit));
        }
    }

    /// Like `get`, it may have to wait and be called again.
    pub fn consume(
        &mut self,
        consume: BasicConsume,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let tag: Box<str> = match consume.consumer_tag {
            "" => unique_name("amq.ctag-").into(),
            tag => tag.into(),
        };
        if self.subscriptions.by_tag.contains_key(&tag) {
            return Err(AmqpError::not_allowed(format!(
                "attempt to reuse consumer tag '{tag}'"
            )));
        }
        let request = broker::Subscription {
            id: ConsumerId(link.node.new_id()),
            channel: self.number,
            no_ack: consume.no_ack,
            exclusive: consume.exclusive,
            prefetch: self.subscriptions.prefetch,
            arguments: consume.arguments.into(),
            resume_at: None,
        };
        let no_wait = consume.no_wait;
        if consume.queue != REPLY_TO {
            let queue = self.queue_to_read(consume.queue, link)?;
            return self.subscribe(queue, request, (tag, no_wait), link, out);
        }
        let declared = self.declare_reply_queue(consume.no_ack, link)?;
        self.then(declared, link, out, move |channel, name, link, out| {
            channel.subscriptions.reply = Some(request.id);
            channel.subscribe(
                link.session.vhost.queue(&name, link.id)?,
                request,
                (tag, no_wait),
                link,
                out,
            )
        })
    }

    fn subscribe(
        &mut self,
        queue: Arc<Queue>,
        request: broker::Subscription,
        (tag, no_wait): (Box<str>, bool),
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let broker::Subscription {
            id,
            no_ack,
            exclusive,
            prefetch,
            ..
        } = request;
        let (arguments, what) = (
            request.arguments.clone(),
            link.session.vhost.queue_named(queue.name()),
        );
        let ConsumerSettings { timeout_ms, .. } =
            ConsumerSettings::from_arguments(queue.definition.kind, arguments.table(), &what)?;
        let (started, _group) = if queue.is_direct {
            let Subscribed::Yes(_, group) =
                link.node
                    .subscribe(&queue, &request, link.id, &link.outlet)?
            else {
                self.wait_for(Wait::Load, link);
                return Ok(());
            };
            (Eventual::Now(()), group)
        } else {
            link.attach(queue.shard);
            if self.subscriptions.has_shared_limit {
                link.node.tell(
                    queue.shard,
                    link.id,
                    Request::Limit(self.number, self.report.shared_prefetch.get() as u16),
                );
            }
            let queue_id = queue.id;
            (
                link.node
                    .ask_leader(&queue, link.id, move || {
                        Request::Subscribe(queue_id, request.clone())
                    })
                    .map(drop),
                None,
            )
        };
        let report = ConsumerReport {
            tag: tag.clone(),
            queue: queue.clone(),
            no_ack,
            exclusive,
            prefetch,
            arguments,
        };
        self.report.consumers.lock().insert(id, Box::new(report));
        let timeout_ms = link.timeout_ms(timeout_ms.or(queue.consumer_timeout_ms()));
        let holder = Holder::new(queue, Some(id), timeout_ms);
        self.subscriptions.by_tag.insert(tag.clone(), id);
        self.subscriptions.by_id.insert(
            id,
            Subscription {
                tag,
                no_ack,
                holder,
                owes_consume_ok: !no_wait,
                _group,
            },
        );
        self.then(started, link, out, move |channel, (), link, out| {
            channel.send_consume_ok(id, link, out);
            Ok(())
        })
    }

    #[inline]
    fn send_consume_ok(&mut self, id: ConsumerId, link: &Link, out: &mut Output) {
        if let Some(subscription) = self.subscriptions.by_id.get_mut(&id)
            && std::mem::take(&mut subscription.owes_consume_ok)
        {
            let consumer_tag = &*subscription.tag.clone();
            self.answer_confirms(link.node.store.journal.synced(), out);
            BasicConsumeOk { consumer_tag }.encode(self.number, out.frames());
        }
    }

    /// Direct replies pass through a private queue, which bounds memory if the requester is slow.
    fn declare_reply_queue(
        &self,
        no_ack: bool,
        link: &mut Link,
    ) -> Result<Eventual<Box<str>>, AmqpError> {
        if self.subscriptions.reply.is_some() {
            return Err(AmqpError::precondition_failed("reply consumer already set"));
        }
        if !no_ack {
            return Err(AmqpError::precondition_failed(
                "reply consumer cannot acknowledge",
            ));
        }
        let name: Box<str> = unique_name(&format!("{REPLY_TO}.")).into();
        let definition = QueueDefinition {
            name: name.clone(),
            auto_delete: true,
            owner: Some(link.id),
            ..QueueDefinition::default()
        };
        link.owns_queues = true;
        Ok(link
            .session
            .vhost
            .declare_queue(&link.node, definition)?
            .map(|_| name))
    }

    pub fn cancel(
        &mut self,
        cancel: BasicCancel,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let (tag, no_wait) = (Box::<str>::from(cancel.consumer_tag), cancel.no_wait);
        let id = self.subscriptions.by_tag.get(&tag).copied();
        if let Some(id) = id {
            let queue = &self.subscriptions.by_id[&id].holder.queue;
            if queue.is_direct {
                self.halt(&[id], link, out);
                self.unsubscribe(id, link);
            } else {
                let cancelled = link.node.release(queue.shard, link.id, Request::Cancel(id));
                link.follow_up(cancelled);
            }
        }
        self.then(
            link.take_loose_ends(),
            link,
            out,
            move |channel, (), link, out| {
                if let Some(id) = id {
                    channel.halt(&[id], link, out);
                    channel.unsubscribe(id, link);
                }
                channel.answer(
                    BasicCancelOk { consumer_tag: &tag },
                    no_wait,
                    Position::default(),
                    link,
                    out,
                );
                Ok(())
            },
        )
    }

    /// Stops deliveries to the consumers, and sends those that are already on their way.
    pub fn halt(&mut self, consumers: &[ConsumerId], link: &mut Link, out: &mut Output) {
        for (id, subscription) in consumers
            .iter()
            .filter_map(|id| self.subscriptions.by_id.get_key_value(id))
            .filter(|(_, subscription)| subscription.holder.queue.is_direct)
        {
            // The queue's position covers what an auto-ack consumer has been given.
            let halted = link.with_queue(&subscription.holder.queue, |state, _| {
                state.halt_consumer(*id);
                state.position()
            });
            if let Some(position) = halted.ok().filter(|_| subscription.no_ack) {
                link.position = link.position.max(position);
            }
        }
        if !consumers.is_empty() {
            for event in link.outlet.take_for_channel(self.number) {
                link.remote.owes_credit = true;
                self.event(event.kind, link, out);
            }
            for (id, run, redelivered) in std::mem::take(&mut self.subscriptions.withheld) {
                match consumers.contains(&id) {
                    true => self.deliver(id, &run, redelivered, link, out),
                    false => self
                        .subscriptions
                        .withheld
                        .push_back((id, run, redelivered)),
                }
            }
        }
    }

    pub fn unsubscribe(&mut self, id: ConsumerId, link: &mut Link) {
        let Some(Subscription { holder, .. }) = self.forget_consumer(id, link) else {
            return;
        };
        if holder.queue.is_direct && link.node.unsubscribe(&holder.queue, id) {
            let deleted = link.node.delete_if_abandoned(&holder.queue);
            link.follow_up(deleted);
        }
    }

    pub fn resume(&self, id: ConsumerId, link: &Link) {
        if let Some(subscription) = self.subscriptions.by_id.get(&id) {
            link.node
                .with_queue(&subscription.holder.queue, link.now, |state, _| {
                    state.resume_consumer(id)
                });
        }
    }

    pub fn event(&mut self, event: EventKind, link: &mut Link, out: &mut Output) {
        if let (
            Some(Wait::Call(..)),
            EventKind::Deliver { consumer, .. } | EventKind::Cancelled(consumer),
        ) = (&self.wait, &event)
        {
            self.send_consume_ok(*consumer, link, out);
        }
        match event {
            EventKind::Deliver {
                consumer,
                run,
                redelivered,
            } => {
                let Subscriptions {
                    has_shared_limit,
                    withheld,
                    by_id,
                    ..
                } = &mut self.subscriptions;
                let is_limited =
                    (*has_shared_limit || !withheld.is_empty()) && link.node.shards.is_some();
                if is_limited && by_id.get(&consumer).is_some_and(|own| !own.no_ack) {
                    withheld.push_back((consumer, run, redelivered));
                    if !link.remote.withholding.contains(&self.number) {
                        link.remote.withholding.push(self.number);
                    }
                } else {
                    self.deliver(consumer, &run, redelivered, link, out)
                }
            }
            EventKind::Cancelled(id) => {
                if let Some(subscription) = self
                    .forget_consumer(id, link)
                    .filter(|_| link.session.wants_cancel_notice)
                {
                    BasicCancel {
                        consumer_tag: &subscription.tag,
                        no_wait: true,
                    }
                    .encode(self.number, out.frames());
                }
            }
            EventKind::Loaded => drop(self.wait.take_if(|wait| matches!(wait, Wait::Load))),
            EventKind::Restarted(id) => {
                self.subscriptions
                    .withheld
                    .retain(|(other, ..)| *other != id);
                if let Some(subscription) = self.subscriptions.by_id.get_mut(&id) {
                    subscription.holder = subscription.holder.restart();
                }
            }
            EventKind::Alert => {}
        }
    }

    /// Delivers what the shared limit has room for, and tells whether more is withheld.
    pub fn deliver_withheld(&mut self, link: &Link, out: &mut Output) -> bool {
        let limit = Some(self.report.shared_prefetch.get())
            .filter(|limit| *limit > 0)
            .unwrap_or(u32::MAX.into());
        while let room @ 1.. = limit.saturating_sub(self.unacked.held_by_consumers)
            && let Some((id, run, redelivered)) = self.subscriptions.withheld.front_mut()
        {
            let (id, first, redelivered) = (*id, run.split_to(room as u32), *redelivered);
            self.subscriptions
                .withheld
                .pop_front_if(|(_, rest, _)| rest.parcel.count == 0);
            self.deliver(id, &first, redelivered, link, out);
        }
        !self.subscriptions.withheld.is_empty()
    }

    fn deliver(
        &mut self,
        consumer: ConsumerId,
        run: &Run,
        redelivered: bool,
        link: &Link,
        out: &mut Output,
    ) {
        let Subscriptions {
            by_id,
            last_delivery_tag,
            ..
        } = &mut self.subscriptions;
        // A leader takes back what was on its way when the channel closed.
        let Some(Subscription {
            tag,
            no_ack,
            holder,
            ..
        }) = by_id.get(&consumer)
        else {
            return;
        };
        let how = if *no_ack {
            Count::DeliverNoAck
        } else {
            Count::Deliver
        };
        self.report
            .handed_out(how, run.parcel.count.into(), redelivered);
        let (before, deadline) = (out.bytes.len(), holder.deadline(link.now));
        if !no_ack {
            link.note_deadline(deadline);
        }
        let mut stamp = holder.queue.is_stream().then(Stamp::default);
        for (seq, (message, _)) in run.parcel.seqs().zip(Message::each(&run.data)) {
            *last_delivery_tag += 1;
            let (
                Message {
                    exchange,
                    routing_key,
                    ..
                },
                delivery_tag,
            ) = (message, *last_delivery_tag);
            BasicDeliver {
                consumer_tag: tag,
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
            }
            .encode(self.number, out.frames());
            let frame_max = link.session.frame_max;
            match &mut stamp {
                None => out.delivered_content(self.number, frame_max, &message, run),
                Some(stamp) => {
                    let message = stamp.set(&message, OFFSET_HEADER, seq as i64);
                    out.content(self.number, frame_max, &message, Some(&run.data));
                }
            }
            if !no_ack {
                self.unacked.push(
                    delivery_tag,
                    (holder, deadline),
                    &run.parcel,
                    seq,
                    message.body.len(),
                );
            }
        }
        out.delivery_bytes += out.bytes.len() - before;
    }
}
