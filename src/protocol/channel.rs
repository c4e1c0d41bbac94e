//! One channel: its modes, and which part handles each method.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use leveret_codec::{
    AccessRequestOk, BasicRecoverOk, ChannelFlowOk, ConfirmSelectOk, Method, MethodId, TxCommitOk,
    TxRollbackOk, TxSelectOk,
};

use super::confirms::Confirms;
use super::consume::Subscriptions;
use super::link::{Link, Output};
use super::publish::Incoming;
use super::remote::Sequel;
use super::unacked::{Taken, Unacked};
use crate::broker::{Batch, ChannelReport, Request};
use crate::error::AmqpError;
use crate::queue::Outcome;
use crate::stats::{Count, Counts};
use crate::store::Position;

#[derive(Default)]
pub struct Channel {
    pub number: u16,
    pub report: Arc<ChannelReport>,
    pub life: Life,
    /// While it waits, its frames are kept in `deferred`, so that other channels carry on.
    pub wait: Option<Wait>,
    pub deferred: Vec<u8>,
    /// Whether it is in the link's list of waiting channels.
    pub is_listed: bool,
    pub incoming: Incoming,
    pub confirms: Option<Confirms>,
    pub transaction: Option<Box<Transaction>>,
    pub subscriptions: Subscriptions,
    pub unacked: Unacked,
    /// What an empty queue name stands for.
    pub last_queue: Box<str>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Life {
    #[default]
    Open,
    /// The broker has closed it, and discards all until the client agrees.
    Closing,
    Closed,
}

pub enum Wait {
    /// The answer goes out once the position is synced.
    Sync(Position, Vec<u8>),
    /// The first deferred frame is tried again when a page is loaded, or the output is written.
    Load,
    Output,
    /// A method that needs a leader's answer.
    Call(MethodId, BoxFuture<'static, Sequel>),
    /// The first deferred frame is a publish, which waits for the end of an alarm.
    Alarm,
}

#[derive(Default)]
pub struct Transaction {
    pub batch: Batch,
    /// The size of its messages.
    pub bytes: usize,
    taken: Vec<Taken>,
    /// How many deliveries to consumers it settles.
    settled: u64,
    /// Its acks, requeues and rejects.
    counts: Counts,
    pub returns: Output,
}

impl Channel {
    pub fn new(report: Arc<ChannelReport>) -> Box<Self> {
        Box::new(Self {
            number: report.number,
            report,
            ..Self::default()
        })
    }

    /// Handles any method but those that open and close channels, publish and settle.
    pub fn method(
        &mut self,
        method: Method,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let number = self.number;
        match method {
            Method::ChannelFlow(flow) if flow.active => {
                ChannelFlowOk { active: true }.encode(number, out.frames())
            }
            Method::ChannelFlow(_) => return Err(AmqpError::not_implemented("active=false")),
            Method::AccessRequest(_) => AccessRequestOk { ticket: 1 }.encode(number, out.frames()),

            Method::ExchangeDeclare(declare) => self.declare_exchange(declare, link, out)?,
            Method::ExchangeDelete(delete) => self.delete_exchange(delete, link, out)?,
            Method::ExchangeBind(bind) => self.bind_exchange(bind, link, out)?,
            Method::ExchangeUnbind(unbind) => self.unbind_exchange(unbind, link, out)?,
            Method::QueueDeclare(declare) => self.declare_queue(declare, link, out)?,
            Method::QueueBind(bind) => self.bind_queue(bind, link, out)?,
            Method::QueueUnbind(unbind) => self.unbind_queue(unbind, link, out)?,
            Method::QueuePurge(purge) => self.purge_queue(purge, link, out)?,
            Method::QueueDelete(delete) => self.delete_queue(delete, link, out)?,

            Method::BasicQos(qos) => self.qos(qos, link, out)?,
            Method::BasicConsume(consume) => self.consume(consume, link, out)?,
            Method::BasicCancel(cancel) => self.cancel(cancel, link, out)?,
            // Some clients answer the notice that their queue was deleted.
            Method::BasicCancelOk(_) => {}
            Method::BasicGet(get) => self.get(get, link, out)?,
            Method::BasicRecoverAsync(recover) => self.recover(recover.requeue, link)?,
            Method::BasicRecover(recover) => {
                self.recover(recover.requeue, link)?;
                BasicRecoverOk {}.encode(number, out.frames());
            }

            Method::ConfirmSelect(_) if self.transaction.is_some() => {
                return Err(AmqpError::precondition_failed(
                    "cannot switch from tx to confirm mode",
                ));
            }
            Method::ConfirmSelect(select) => {
                self.confirms.get_or_insert_default();
                self.report.confirms.store(true, Ordering::Relaxed);
                self.answer(
                    ConfirmSelectOk {},
                    select.no_wait,
                    Position::default(),
                    link,
                    out,
                );
            }
            Method::TxSelect(_) if self.confirms.is_some() => {
                return Err(AmqpError::precondition_failed(
                    "cannot switch from confirm to tx mode",
                ));
            }
            Method::TxSelect(_) => {
                self.transaction.get_or_insert_default();
                self.report.transactional.store(true, Ordering::Relaxed);
                TxSelectOk {}.encode(number, out.frames());
            }
            Method::TxCommit(_) | Method::TxRollback(_) if self.transaction.is_none() => {
                return Err(AmqpError::precondition_failed(
                    "channel is not transactional",
                ));
            }
            Method::TxCommit(_) => self.commit(link, out)?,
            Method::TxRollback(_) => {
                self.roll_back();
                TxRollbackOk {}.encode(number, out.frames());
            }
            _ => {
                return Err(AmqpError::command_invalid(format!(
                    "unexpected {} on channel {number}",
                    method.id()
                )));
            }
        }
        Ok(())
    }

    /// Sends `reply` once `position` is synced, and after the confirms that are due by then.
    pub fn answer<'a>(
        &mut self,
        reply: impl Into<Method<'a>>,
        no_wait: bool,
        position: Position,
        link: &mut Link,
        out: &mut Output,
    ) {
        if no_wait {
            link.position = link.position.max(position);
        } else if position <= link.node.store.journal.synced() {
            self.answer_confirms(link.node.store.journal.synced(), out);
            reply.into().encode(self.number, out.frames());
        } else {
            let mut encoded = Vec::new();
            reply.into().encode(self.number, &mut encoded);
            self.wait_for(Wait::Sync(position, encoded), link);
        }
    }

    pub fn answer_confirms(&mut self, synced: Position, out: &mut Output) {
        if let Some(confirms) = &mut self.confirms {
            confirms.answer(synced, self.number, out.frames());
            let (published, answered) = confirms.progress();
            self.report.traffic[Count::PublishToConfirm].set(published);
            self.report.traffic[Count::Confirm].set(answered);
        }
    }

    pub fn wait_for(&mut self, wait: Wait, link: &mut Link) {
        self.wait = Some(wait);
        self.enlist(link);
    }

    #[inline]
    pub fn enlist(&mut self, link: &mut Link) {
        if !std::mem::replace(&mut self.is_listed, true) {
            link.waiting.push(self.number);
        }
    }

    #[inline]
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        link: &mut Link,
    ) -> Result<(), AmqpError> {
        let Some(transaction) = &mut self.transaction else {
            return self.settle_now(tag, multiple, outcome, link);
        };
        let held = self.unacked.held_by_consumers;
        self.unacked.take(tag, multiple, |holder, parcel, taken| {
            holder.settle(parcel, outcome, &mut transaction.batch);
            transaction.taken.push(taken);
            transaction.counts[outcome.count()] += u64::from(parcel.count);
        })?;
        transaction.settled += held - self.unacked.held_by_consumers;
        Ok(())
    }

    #[inline]
    fn settle_now(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        link: &mut Link,
    ) -> Result<(), AmqpError> {
        let held = self.unacked.held_by_consumers;
        self.unacked.take(tag, multiple, |holder, parcel, _| {
            self.report.settled(outcome.count(), parcel.count.into());
            holder.settle(parcel, outcome, &mut link.batch)
        })?;
        if self
            .transaction
            .as_ref()
            .is_none_or(|transaction| transaction.taken.is_empty())
        {
            self.unacked.prune();
        }
        self.subscriptions
            .settled(self.number, held - self.unacked.held_by_consumers, link);
        Ok(())
    }

    fn recover(&mut self, requeue: bool, link: &mut Link) -> Result<(), AmqpError> {
        if !requeue {
            return Err(AmqpError::not_implemented("requeue=false"));
        }
        self.settle_now(0, true, Outcome::Recover, link)
    }

    /// The parts for leaders come first. Each is atomic, and so is that for direct queues.
    fn commit(&mut self, link: &mut Link, out: &mut Output) -> Result<(), AmqpError> {
        let transaction = self
            .transaction
            .as_mut()
            .expect("the channel is transactional");
        if link.node.is_cut_off() {
            return Err(AmqpError::no_majority());
        }
        let parts = transaction.batch.take_requests(&link.node, true);
        self.then(
            link.commit_parts(parts),
            link,
            out,
            |channel, (), link, out| channel.finish_commit(link, out),
        )
    }

    fn finish_commit(&mut self, link: &mut Link, out: &mut Output) -> Result<(), AmqpError> {
        let transaction = self
            .transaction
            .as_mut()
            .expect("the channel is transactional");
        link.has_published |= transaction.batch.has_messages();
        let position = transaction.batch.commit_as_one(&link.node, link.now)?;
        out.bytes.append(&mut transaction.returns.bytes);
        self.subscriptions
            .settled(self.number, std::mem::take(&mut transaction.settled), link);
        for count in [Count::Ack, Count::Requeue, Count::Reject] {
            self.report
                .settled(count, std::mem::take(&mut transaction.counts[count]));
        }
        transaction.taken.clear();
        transaction.bytes = 0;
        self.unacked.prune();
        self.answer(TxCommitOk {}, false, position, link, out);
        Ok(())
    }

    fn roll_back(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            std::mem::take(&mut **transaction)
                .taken
                .into_iter()
                .for_each(|taken| self.unacked.restore(taken));
        }
    }

    /// Gives back all that it holds. The link's batch must be empty.
    pub fn release(&mut self, link: &mut Link, out: &mut Output) {
        self.roll_back();
        self.incoming = Incoming::default();
        let consumers = self.subscriptions.ids();
        self.halt(&consumers, link, out);
        let (number, outcome) = (self.number, link.outcome_of_loss());
        self.settle_now(0, true, outcome, link)
            .expect("tag 0 is always known");
        // Leaders know what it holds, deliveries that are on their way included.
        link.batch.take_requests(&link.node, false);
        link.commit_direct();
        link.release_everywhere(|| Request::Release(number, outcome));
        consumers
            .into_iter()
            .for_each(|consumer| self.unsubscribe(consumer, link));
        self.set_shared_limit(0, link);
    }
}
