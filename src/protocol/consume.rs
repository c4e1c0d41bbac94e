//! A channel's consumers, and its deliveries.

use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicGet,
    BasicGetEmpty, BasicGetOk, BasicQos, BasicQosOk,
};

use super::channel::{Channel, Wait};
use super::link::{Link, Output};
use super::streams::{OFFSET_HEADER, Stamp};
use super::topology::{clamped, unique_name};
use super::unacked::Holder;
use crate::access::{Resource, Right};
use crate::arguments::ConsumerSettings;
use crate::broker::{ConsumerReport, DeleteIf, Queue, REPLY_TO};
use crate::catalog::QueueDefinition;
use crate::error::AmqpError;
use crate::queue::{Consumer, ConsumerId, EventKind, Got, Message, Run};
use crate::stats::Count;
use crate::store::Position;

#[derive(Default)]
pub struct Subscriptions {
    by_id: HashMap<ConsumerId, Subscription>,
    by_tag: HashMap<Box<str>, ConsumerId>,
    /// For consumers that start from now on.
    prefetch: u16,
    has_shared_limit: bool,
    last_delivery_tag: u64,
    /// The consumer of direct replies.
    reply: Option<ConsumerId>,
}

struct Subscription {
    tag: Box<str>,
    no_ack: bool,
    holder: Arc<Holder>,
    /// On a stream.
    group: Option<Arc<str>>,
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
        if let Some(group) = &subscription.group {
            link.session
                .vhost
                .leave_group(&link.node, group, &subscription.holder.queue, id);
        }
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
        }
    }

    /// Like `get`, it may have to wait and be called again.
    pub fn consume(
        &mut self,
        consume: BasicConsume,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let BasicConsume {
            consumer_tag,
            no_ack,
            exclusive,
            ..
        } = consume;
        if self.subscriptions.by_tag.contains_key(consumer_tag) {
            return Err(AmqpError::not_allowed(format!(
                "attempt to reuse consumer tag '{consumer_tag}'"
            )));
        }
        let is_reply = consume.queue == REPLY_TO;
        let queue = if is_reply {
            self.declare_reply_queue(no_ack, link)?
        } else {
            self.queue_to_read(consume.queue, link)?
        };
        let vhost = link.session.vhost.clone();
        let what = vhost.queue_named(queue.name());
        let ConsumerSettings {
            priority,
            timeout_ms,
            reading,
        } = ConsumerSettings::from_arguments(queue.definition.kind, consume.arguments, &what)?;

        let (id, prefetch) = (ConsumerId(link.node.new_id()), self.subscriptions.prefetch);
        let consumer = Consumer {
            id,
            outlet: link.outlet.clone(),
            channel: self.number,
            no_ack,
            exclusive,
            prefetch,
            priority,
        };
        let group = reading.as_ref().and_then(|reading| reading.group.clone());
        let queue_timeout_ms = if let Some(reading) = reading {
            if !link.add_reader(&queue, consumer, reading)? {
                self.wait_for(Wait::Load, link);
                return Ok(());
            }
            queue.settings().consumer_timeout_ms
        } else {
            let let_in = link.with_queue(&queue, |state, _| {
                let timeout_ms = state.backlog.settings().consumer_timeout_ms;
                state.add_consumer(consumer).then_some(timeout_ms)
            })?;
            let_in.ok_or_else(|| AmqpError::access_refused(format!("{what} in exclusive use")))?
        };
        let tag: Box<str> = if consumer_tag.is_empty() {
            unique_name("amq.ctag-").into()
        } else {
            consumer_tag.into()
        };
        self.answer(
            BasicConsumeOk { consumer_tag: &tag },
            consume.no_wait,
            Position::default(),
            link,
            out,
        );
        let report = ConsumerReport {
            tag: tag.clone(),
            queue: queue.clone(),
            no_ack,
            exclusive,
            prefetch,
            arguments: consume.arguments.into(),
        };
        self.report.consumers.lock().insert(id, Box::new(report));
        let subscriptions = &mut self.subscriptions;
        subscriptions.reply = subscriptions.reply.or(is_reply.then_some(id));
        subscriptions.by_tag.insert(tag.clone(), id);
        subscriptions.by_id.insert(
            id,
            Subscription {
                tag,
                no_ack,
                group,
                holder: Arc::new(Holder {
                    queue,
                    consumer: Some(id),
                    timeout_ms: link.timeout_ms(timeout_ms.or(queue_timeout_ms)),
                }),
            },
        );
        Ok(())
    }

    /// Direct replies pass through a private queue, which bounds memory if the requester is slow.
    fn declare_reply_queue(&self, no_ack: bool, link: &mut Link) -> Result<Arc<Queue>, AmqpError> {
        if self.subscriptions.reply.is_some() {
            return Err(AmqpError::precondition_failed("reply consumer already set"));
        }
        if !no_ack {
            return Err(AmqpError::precondition_failed(
                "reply consumer cannot acknowledge",
            ));
        }
        let name = unique_name(&format!("{REPLY_TO}.")).into();
        let definition = QueueDefinition {
            name,
            auto_delete: true,
            owner: Some(link.id),
            ..QueueDefinition::default()
        };
        link.owns_queues = true;
        link.session
            .vhost
            .declare_queue(&link.node, definition)
            .map(|(queue, ..)| queue)
    }

    pub fn cancel(&mut self, cancel: BasicCancel, link: &mut Link, out: &mut Output) {
        if let Some(&id) = self.subscriptions.by_tag.get(cancel.consumer_tag) {
            self.halt(&[id], link, out);
            self.unsubscribe(id, link);
        }
        self.answer(
            BasicCancelOk {
                consumer_tag: cancel.consumer_tag,
            },
            cancel.no_wait,
            Position::default(),
            link,
            out,
        );
    }

    /// Stops deliveries to the consumers, and sends those that are already on their way.
    pub fn halt(&mut self, consumers: &[ConsumerId], link: &mut Link, out: &mut Output) {
        for (id, subscription) in consumers
            .iter()
            .filter_map(|id| self.subscriptions.by_id.get_key_value(id))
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
                self.event(event.kind, link, out);
            }
        }
    }

    pub fn unsubscribe(&mut self, id: ConsumerId, link: &mut Link) {
        let Some(Subscription { holder, .. }) = self.forget_consumer(id, link) else {
            return;
        };
        let was_last = link.with_queue(&holder.queue, |state, context| {
            state.remove_consumer(id, context.now)
        });
        // The broker's own stop is no reason to delete a durable queue.
        if holder.queue.definition.auto_delete
            && was_last.unwrap_or(false)
            && !link.node.stopping.is_cancelled()
        {
            let deleted = link.session.vhost.delete_queue(
                &link.node,
                &holder.queue,
                DeleteIf {
                    unused: true,
                    ..DeleteIf::default()
                },
            );
            link.position = link
                .position
                .max(deleted.map(|(_, position)| position).unwrap_or_default());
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

    pub fn event(&mut self, event: EventKind, link: &Link, out: &mut Output) {
        match event {
            EventKind::Deliver {
                consumer,
                run,
                redelivered,
            } => self.deliver(consumer, &run, redelivered, link, out),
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
            EventKind::Alert => {}
        }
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
        let Subscription {
            tag,
            no_ack,
            holder,
            ..
        } = by_id
            .get(&consumer)
            .expect("a consumer's deliveries are taken before it goes");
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

    /// If it must wait, it leaves `wait` set, and is called again afterwards.
    pub fn get(
        &mut self,
        get: BasicGet,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        if out.is_backed_up() {
            self.wait_for(Wait::Output, link);
            return Ok(());
        }
        let (queue, outlet) = (self.queue_to_read(get.queue, link)?, link.outlet.clone());
        queue.check_not_stream("basic.get", &link.session.vhost)?;
        let is_draining = link.node.is_draining();
        let (got, remaining, timeout_ms) = link.with_queue(&queue, |state, context| {
            if is_draining {
                return (Got::Empty, 0, None);
            }
            (
                state.get(&outlet, self.number, get.no_ack, context),
                state.message_count(context.now),
                state.backlog.settings().consumer_timeout_ms,
            )
        })?;
        match got {
            Got::Empty => {
                self.report.traffic[Count::GetEmpty].add(1);
                BasicGetEmpty {}.encode(self.number, out.frames());
            }
            Got::Loading => self.wait_for(Wait::Load, link),
            Got::Message { run, redelivered } => {
                let how = if get.no_ack {
                    Count::GetNoAck
                } else {
                    Count::Get
                };
                self.report.handed_out(how, 1, redelivered);
                self.subscriptions.last_delivery_tag += 1;
                let (message, delivery_tag) = (
                    Message::decode(&mut &run.data[..]),
                    self.subscriptions.last_delivery_tag,
                );
                let Message {
                    exchange,
                    routing_key,
                    ..
                } = message;
                BasicGetOk {
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count: clamped(remaining),
                }
                .encode(self.number, out.frames());
                out.delivered_content(self.number, link.session.frame_max, &message, &run);
                if !get.no_ack {
                    let holder = Arc::new(Holder {
                        queue,
                        consumer: None,
                        timeout_ms: link.timeout_ms(timeout_ms),
                    });
                    let deadline = holder.deadline(link.now);
                    link.note_deadline(deadline);
                    self.unacked.push(
                        delivery_tag,
                        (&holder, deadline),
                        &run.parcel,
                        run.parcel.first_seq,
                        message.body.len(),
                    );
                }
            }
        }
        Ok(())
    }
}
