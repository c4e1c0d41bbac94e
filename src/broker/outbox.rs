//! Moves messages from one shard to another, which no single record can do.
//!
//! They leave their queue and enter a hidden one, the outbox for that pair of shards, as one record.
//! A courier ships what is committed there. The other side applies each number once, and sends
//! what its queues refuse back the same way.

use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::group::{Receipt, Sealed};
use super::jobs::{Redriven, Verdict};
use super::queue::Locked;
use super::remote::{Consignment, Request};
use super::{Node, Queue, Ticket};
use crate::catalog::{Id, QueueDefinition, Shard};
use crate::error::AmqpError;
use crate::policy::Applied;
use crate::queue::{
    Consumer, ConsumerId, Context, Draft, EventKind, Message, Outcome, Outlet, Refuse, State,
};
use crate::store;

/// An outbox's id is this bit and the two shards, so every node knows it without the catalog.
const OUTBOX_BIT: Id = 1 << 63;
const SHARD_BITS: u32 = 31;
const RETRY: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub(super) enum Shipment {
    /// With the queue that keeps what is refused.
    Deliver(Option<Id>, Consignment),
    Refused {
        source: Id,
        target: Id,
        /// No other target of the shipment took them.
        are_only_copies: bool,
        data: Bytes,
    },
    Redriven(Redriven),
    Verdict(Verdict),
}

/// The shards that an outbox leads from and to.
pub(super) fn ends(id: Id) -> Option<(Shard, Shard)> {
    let shard = |bits: Id| Shard((bits % (1 << SHARD_BITS)) as u32);
    (id >= OUTBOX_BIT).then(|| (shard(id >> SHARD_BITS), shard(id)))
}

impl Shipment {
    pub fn enter(&self, outbox: &mut State, context: &mut Context) {
        let mut draft = Draft::default();
        draft.push(&Message {
            body: &store::encode(self),
            ..Message::default()
        });
        outbox.publish(
            0,
            &draft.finish(&context.store.memory, 1),
            true,
            Refuse::Nothing,
            context,
        );
    }
}

impl Node {
    pub(super) fn outbox(self: &Arc<Self>, from: Shard, to: Shard) -> Arc<Queue> {
        let id = OUTBOX_BIT | Id::from(from.0) << SHARD_BITS | Id::from(to.0);
        let shards = self.shards();

        let mut is_new = false;
        let outbox = shards.add(id, || {
            is_new = true;
            let definition = QueueDefinition {
                durable: true,
                ..QueueDefinition::default()
            };
            let place = (from, from == shards.own);
            let (settings, now) = (Default::default(), self.clock.now());
            Queue::placed(
                id,
                definition,
                settings,
                Applied::default(),
                Weak::new(),
                place,
                now,
            )
        });
        // Each time, as whoever has just made it may not have come this far.
        self.settle_in(&outbox);
        if is_new && outbox.is_direct && self.cluster().is_some() {
            self.resume_courier(&outbox);
        }
        outbox
    }

    /// In a cluster. An outbox exists from when it is first named.
    pub(super) fn queue_by_id(self: &Arc<Self>, id: Id) -> Option<Arc<Queue>> {
        match ends(id) {
            Some((from, to)) => Some(self.outbox(from, to)),
            None => self.shards().queue(id),
        }
    }

    /// For the outboxes that were recovered before there was a cluster to ship to.
    pub fn resume_own_couriers(self: &Arc<Self>) {
        let own = self.shards().queues(|queue| queue.is_direct);
        own.iter().for_each(|queue| self.resume_courier(queue));
    }

    pub(super) fn resume_courier(self: &Arc<Self>, queue: &Arc<Queue>) {
        if let Some((from, to)) = ends(queue.id) {
            self.spawn_for(queue, self.clone().carry(queue.clone(), from, to));
        }
    }

    async fn carry(self: Arc<Self>, outbox: Arc<Queue>, from: Shard, to: Shard) {
        let (id, outlet) = (ConsumerId(outbox.id), Arc::<Outlet>::default());
        let consumer = Consumer::sole(id, outlet.clone());
        let (is_only_one, _) = self.with_queue(&outbox, self.clock.now(), |state, _| {
            state.add_consumer(consumer)
        });
        if is_only_one != Some(true) {
            return;
        }
        let mut events = Vec::new();
        loop {
            std::future::poll_fn(|context| match outlet.park(context.waker(), false) {
                true => Poll::Pending,
                false => Poll::Ready(()),
            })
            .await;
            outlet.take(&mut events);
            let runs = Vec::from_iter(events.drain(..).filter_map(|event| match event.kind {
                EventKind::Deliver { run, .. } => Some(run),
                _ => None,
            }));
            let shipments = Vec::from_iter(runs.iter().flat_map(|run| {
                let bodies =
                    Message::each(&run.data).map(|(message, _)| run.data.slice_ref(message.body));
                run.parcel.seqs().zip(bodies)
            }));
            if self.synced(outbox.position()).await.is_err() {
                return;
            }
            while self
                .call(to, outbox.id, Request::Ship(from, shipments.clone()))
                .await
                .is_err()
            {
                if self.shards().is_gone(to) {
                    self.take_back(from, &shipments);
                    break;
                }
                tokio::time::sleep(RETRY).await;
            }
            outlet.written();
            while outlet.next_to_resume().is_some() {}
            self.with_queue(&outbox, self.clock.now(), |state, context| {
                for run in &runs {
                    state.settle(Some(id), &run.parcel, Outcome::Remove, context);
                }
                state.resume_consumer(id);
            });
        }
    }

    /// For shipments to a node that no longer has any queue.
    fn take_back(self: &Arc<Self>, here: Shard, shipments: &[(u64, Bytes)]) {
        for (_, bytes) in shipments {
            let shipment = store::decode(&mut &bytes[..]);
            if let Ok(Shipment::Redriven(redriven)) = &shipment {
                let verdict = redriven.verdict(|_| true);
                if let Some(source) = self.shards().queue(verdict.source) {
                    self.with_queue(&source, self.clock.now(), |state, context| {
                        verdict.carry_out(state, context)
                    });
                }
            }
            if let Ok(Shipment::Deliver(Some(source), consignment)) = shipment
                && let Some(source) = self
                    .shards()
                    .queue(source)
                    .filter(|source| source.shard == here)
            {
                let target = consignment.targets.first().map_or(0, |(id, _)| *id);
                self.with_queue(&source, self.clock.now(), |state, context| {
                    state.keep_refused(&consignment.data, target, true, source.is_store(), context)
                });
            }
        }
    }

    /// Applies the shipments that are new, each as one record.
    pub(super) fn unpack(
        self: &Arc<Self>,
        from: Shard,
        here: Shard,
        shipments: &[(u64, Bytes)],
    ) -> Result<(), AmqpError> {
        let (back, now) = (self.outbox(here, from), self.clock.now());
        for (number, bytes) in shipments {
            let shipment = store::decode(&mut &bytes[..]);
            let is_new = |locked: &mut Locked, context: &mut Context| {
                locked
                    .state(&back)
                    .is_some_and(|back| back.receive(*number, context))
            };
            match shipment.map_err(|error| AmqpError::frame_error(error.to_string()))? {
                Shipment::Deliver(source, consignment) => {
                    let mut group = Sealed::arrived(self, &consignment);
                    group.is_move = true;
                    let tickets = (0..consignment.summary.count).map(|index| {
                        (
                            index,
                            Ticket {
                                channel: 0,
                                seq: index.into(),
                            },
                        )
                    });
                    group.tickets = Some(tickets.collect());
                    group.confine(self, here, source);
                    // Behind a gate, a refused message may have come from a third shard.
                    let origin = source.and_then(|id| self.shards().queue(id));
                    let way_back = origin.as_ref().map(|origin| match origin.shard {
                        shard if shard == here => origin.clone(),
                        shard => self.outbox(here, shard),
                    });
                    let queues = group.queues().chain([&back]).chain(&way_back);
                    self.with_queues(queues, now, |locked, context| {
                        if is_new(locked, context) {
                            let mut receipt = Receipt::default();
                            group.enter(Refuse::RepeatsAndOverflow, locked, context, &mut receipt);
                            if let Some((origin, way_back)) = origin.as_ref().zip(way_back.as_ref())
                                && let Some(state) = locked.state(way_back)
                            {
                                for refusal in self.refusals(origin.id, &consignment, receipt) {
                                    refusal.send_back(origin, origin == way_back, state, context);
                                }
                            }
                        }
                    });
                }
                Shipment::Redriven(redriven) => redriven.arrive(self, &back, *number),
                refusal @ (Shipment::Refused { source, .. }
                | Shipment::Verdict(Verdict { source, .. })) => {
                    let origin = self.shards().queue(source);
                    self.with_queues(origin.iter().chain([&back]), now, |locked, context| {
                        if is_new(locked, context)
                            && let Some(origin) = &origin
                            && let Some(state) = locked.state(origin)
                        {
                            refusal.send_back(origin, true, state, context);
                        }
                    });
                }
            }
        }
        Ok(())
    }

    /// One for each stretch of messages that a target refused. A target that is gone refuses all.
    fn refusals(
        &self,
        source: Id,
        consignment: &Consignment,
        mut receipt: Receipt,
    ) -> Vec<Shipment> {
        for (id, _) in &consignment.targets {
            if self.shards().queue(*id).is_none() {
                let all =
                    (0..consignment.summary.count.into()).map(|seq| Ticket { channel: 0, seq });
                receipt.refused.extend(all.map(|ticket| (ticket, *id)));
            }
        }
        receipt.refused.sort_unstable();
        receipt.refused.dedup();
        let messages = Vec::from_iter(Message::each(&consignment.data).map(|(_, encoded)| encoded));
        let mut parts = std::collections::BTreeMap::<(Id, bool), Vec<u8>>::new();
        for refusers in receipt.refused.chunk_by(|a, b| a.0 == b.0) {
            for (index, (ticket, target)) in refusers.iter().enumerate() {
                let is_only_copy = index == 0 && refusers.len() == consignment.targets.len();
                let data = parts.entry((*target, is_only_copy)).or_default();
                data.extend_from_slice(messages[ticket.seq as usize]);
            }
        }
        let refusal = |((target, are_only_copies), data): (_, Vec<u8>)| Shipment::Refused {
            source,
            target,
            are_only_copies,
            data: data.into(),
        };
        parts.into_iter().map(refusal).collect()
    }
}

impl Shipment {
    /// `state` is that of the refused messages' origin if it `is_here`, or else of the outbox to it.
    fn send_back(&self, origin: &Queue, is_here: bool, state: &mut State, context: &mut Context) {
        match self {
            Self::Refused {
                target,
                are_only_copies,
                data,
                ..
            } if is_here => {
                state.keep_refused(data, *target, *are_only_copies, origin.is_store(), context)
            }
            Self::Verdict(verdict) => verdict.carry_out(state, context),
            _ => self.enter(state, context),
        }
    }
}
