//! One connection's consumers and deliveries on one shard, for one reign.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::held::Held;
use super::{News, Reply, Settled};
use crate::broker::{Batch, GroupSeat, Node, Queue, Reign, Subscribed, Subscription};
use crate::catalog::Id;
use crate::error::AmqpError;
use crate::queue::{ConsumerId, EventKind, Got, Outcome, Outlet};
use crate::store::Position;

pub struct Guest {
    pub reign: Arc<Reign>,
    pub outlet: Arc<Outlet>,
    connection: Id,
    waker: Waker,
    consumers: BTreeMap<ConsumerId, Seat>,
    held: Held,
}

struct Seat {
    queue: Arc<Queue>,
    channel: u16,
    no_ack: bool,
    start: Option<u64>,
    _group: Option<GroupSeat>,
}

impl Guest {
    pub fn new(connection: Id, reign: Arc<Reign>, waker: Waker) -> Self {
        Self {
            reign,
            outlet: Arc::default(),
            connection,
            waker,
            consumers: BTreeMap::new(),
            held: Held::default(),
        }
    }

    /// Passes on what its queues have delivered, each with the position that it must wait for.
    pub fn collect(&mut self, node: &Arc<Node>, mut send: impl FnMut(Position, News)) {
        let is_ending = self.reign.ending.is_cancelled();
        if is_ending || self.reign.is_winding_down.load(Ordering::Relaxed) {
            self.outlet.shut();
        }
        let (connection, mut events) = (self.connection, Vec::new());
        loop {
            while let Some((_, id)) = self.outlet.next_to_resume() {
                if let Some(Seat { queue, .. }) = self.consumers.get(&id) {
                    node.with_queue(queue, node.clock.now(), |state, _| {
                        state.resume_consumer(id)
                    });
                }
            }
            if self.outlet.park(&self.waker, false) {
                return;
            }
            self.outlet.take(&mut events);
            for event in events.drain(..) {
                match event.kind {
                    EventKind::Deliver {
                        consumer,
                        run,
                        redelivered,
                    } => {
                        let seat = &self.consumers[&consumer];
                        // Under the lock, as the record that brought the messages comes after them.
                        let mut position = seat.queue.position();
                        if is_ending {
                            position = position.max(self.reign.position());
                        }
                        if !seat.no_ack {
                            self.held
                                .add((seat.queue.id, Some(consumer)), seat.channel, &run);
                            self.reign
                                .unacked
                                .fetch_add(run.parcel.count.into(), Ordering::Relaxed);
                        }
                        send(
                            position,
                            News::Deliver {
                                connection,
                                consumer,
                                run,
                                redelivered,
                            },
                        );
                    }
                    // The next leader takes it on.
                    EventKind::Cancelled(_) if is_ending => {}
                    EventKind::Cancelled(consumer) => {
                        self.consumers.remove(&consumer);
                        send(
                            Position::default(),
                            News::Cancelled {
                                connection,
                                consumer,
                            },
                        );
                    }
                    EventKind::Restarted(_) | EventKind::Loaded | EventKind::Alert => {}
                }
            }
        }
    }

    pub fn subscribe(
        &mut self,
        node: &Arc<Node>,
        queue: Arc<Queue>,
        subscription: &Subscription,
    ) -> Result<Reply, AmqpError> {
        let &Subscription {
            id,
            channel,
            no_ack,
            ..
        } = subscription;
        if !self.consumers.contains_key(&id) {
            let Subscribed::Yes(start, _group) =
                node.subscribe(&queue, subscription, self.connection, &self.outlet)?
            else {
                return Ok(Reply::NotYet);
            };
            self.consumers.insert(
                id,
                Seat {
                    queue,
                    channel,
                    no_ack,
                    start,
                    _group,
                },
            );
        }
        Ok(Reply::Subscribed(self.consumers[&id].start))
    }

    /// Stops deliveries to some consumers, and tells which. `collect` and `remove` must follow.
    pub fn halt(
        &self,
        node: &Arc<Node>,
        is_meant: impl Fn(ConsumerId, u16) -> bool,
    ) -> Vec<ConsumerId> {
        let meant = self
            .consumers
            .iter()
            .filter(|(id, seat)| is_meant(**id, seat.channel));
        let halted = meant.map(|(id, seat)| {
            node.with_queue(&seat.queue, node.clock.now(), |state, _| {
                state.halt_consumer(*id)
            });
            *id
        });
        halted.collect()
    }

    /// Tells which auto-delete queues have lost their last consumer.
    pub fn remove(&mut self, node: &Arc<Node>, consumers: &[ConsumerId]) -> Vec<Id> {
        let abandoned = consumers.iter().filter_map(|id| {
            self.outlet.forget(*id);
            let Seat { queue, .. } = self.consumers.remove(id)?;
            node.unsubscribe(&queue, *id).then_some(queue.id)
        });
        abandoned.collect()
    }

    pub fn give_back(
        &mut self,
        node: &Arc<Node>,
        of_channel: impl Fn(u16) -> bool,
        outcome: Outcome,
    ) {
        let mut batch = Batch::default();
        for ((queue, consumer), parcel) in self.held.take_all(of_channel) {
            self.reign
                .unacked
                .fetch_sub(parcel.count.into(), Ordering::Relaxed);
            if let Some(queue) = node.shards().queue(queue) {
                batch.settle(&queue, consumer, parcel, outcome);
            }
        }
        batch.commit(node, node.clock.now());
    }

    pub fn settle(&mut self, node: &Node, settlements: &[Settled], batch: &mut Batch) {
        for &Settled {
            queue,
            consumer,
            outcome,
            parcel,
        } in settlements
        {
            let target = node.shards().queue(queue);
            self.held
                .take((queue, consumer), &parcel, |channel, parcel| {
                    self.reign
                        .unacked
                        .fetch_sub(parcel.count.into(), Ordering::Relaxed);
                    if consumer.is_some() {
                        self.outlet.settled(channel, parcel.count.into());
                    }
                    if let Some(queue) = &target {
                        batch.settle(queue, consumer, parcel, outcome);
                    }
                });
        }
    }

    /// Nothing may be left to `collect`.
    pub fn limit(&self, channel: u16, limit: u16) {
        let held = (self.held).count(|own, (_, consumer)| own == channel && consumer.is_some());
        let must_ack = |id| self.consumers.get(&id).is_some_and(|seat| !seat.no_ack);
        self.outlet.set_limit(channel, limit, held, must_ack);
    }

    pub fn get(
        &mut self,
        node: &Arc<Node>,
        queue: &Arc<Queue>,
        channel: u16,
        no_ack: bool,
    ) -> Result<Reply, AmqpError> {
        let ((got, remaining), _) = node.get(queue, &self.outlet, channel, no_ack)?;
        Ok(match got {
            Got::Empty => Reply::Done,
            Got::Loading => Reply::NotYet,
            Got::Message { run, redelivered } => {
                if !no_ack {
                    self.held.add((queue.id, None), channel, &run);
                    self.reign.unacked.fetch_add(1, Ordering::Relaxed);
                }
                Reply::Message(run, redelivered, remaining)
            }
        })
    }
}
