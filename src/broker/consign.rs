//! Splits a batch by shard: into calls to leaders, or into outboxes where it is a move.

use std::sync::Arc;

use smallvec::SmallVec;

use super::group::{Entrance, Sealed};
use super::outbox::Shipment;
use super::queue::Locked;
use super::remote::{Consignment, Request, Settled};
use super::{Batch, Node, Queue};
use crate::catalog::{Id, Shard};
use crate::error::AmqpError;
use crate::queue::{Context, Outcome, Payload};
use crate::store::Position;

/// Those of a group's targets that one outbox leads to.
#[derive(Clone)]
pub(super) struct Abroad {
    pub outbox: Arc<Queue>,
    source: Option<Id>,
    gate: Option<Id>,
    targets: Vec<(Id, Entrance)>,
}

type Targets = Vec<(Id, Entrance)>;

impl Sealed {
    /// Targets that have been deleted are left out.
    pub(super) fn arrived(node: &Node, consignment: &Consignment) -> Self {
        let find = |id: &Id| node.shards().queue(*id);
        let targets = consignment
            .targets
            .iter()
            .filter_map(|(id, entrance)| Some((find(id)?, *entrance)));
        let targets: SmallVec<_> = targets.collect();
        let payload = Payload::new(
            consignment.data.clone(),
            Self::budget(&targets, &node.store),
            targets.len(),
        );
        Self {
            gate: consignment.gate.as_ref().and_then(find),
            targets,
            persistent: consignment.persistent,
            is_move: false,
            tickets: consignment.tickets.clone(),
            messages: (payload, consignment.summary),
            abroad: Vec::new(),
        }
    }

    fn consignment(&self, gate: Option<Id>, targets: Targets) -> Consignment {
        Consignment {
            gate,
            targets,
            persistent: self.persistent,
            tickets: self.tickets.clone(),
            summary: self.messages.1,
            data: self.messages.0.data.clone(),
        }
    }

    /// Takes out what is not for a shard. All that is behind a gate goes where the gate is.
    fn take_foreign(&mut self, here: Shard) -> Vec<(Shard, Option<Id>, Targets)> {
        if let Some(gate) = self.gate.take_if(|gate| gate.shard != here) {
            let targets = self
                .targets
                .drain(..)
                .map(|(queue, entrance)| (queue.id, entrance));
            return vec![(gate.shard, Some(gate.id), targets.collect())];
        }
        let mut foreign: Vec<(Shard, Option<Id>, Targets)> = Vec::new();
        self.targets.retain(|(queue, entrance)| {
            match foreign.iter_mut().find(|(shard, ..)| *shard == queue.shard) {
                Some((.., targets)) => targets.push((queue.id, *entrance)),
                None if queue.shard == here => return true,
                None => foreign.push((queue.shard, None, vec![(queue.id, *entrance)])),
            }
            false
        });
        foreign
    }

    /// Has it reach other shards through outboxes. What they refuse goes back to `source`.
    pub(super) fn confine(&mut self, node: &Arc<Node>, here: Shard, source: Option<Id>) {
        let source = source.or(self.gate.as_ref().map(|gate| gate.id));
        for (shard, gate, targets) in self.take_foreign(here) {
            self.abroad.push(Abroad {
                outbox: node.outbox(here, shard),
                source,
                gate,
                targets,
            });
        }
    }

    #[inline]
    pub(super) fn ship(&self, locked: &mut Locked, context: &mut Context) {
        for Abroad {
            outbox,
            source,
            gate,
            targets,
        } in &self.abroad
        {
            let consignment = Consignment {
                tickets: None,
                ..self.consignment(*gate, targets.clone())
            };
            // Otherwise the reign is over, and this record is never committed.
            if let Some(state) = locked.state(outbox) {
                Shipment::Deliver(*source, consignment).enter(state, context);
            }
        }
    }
}

impl Batch {
    pub(super) fn of(node: &Arc<Node>, here: Shard, consignments: &[Consignment]) -> Self {
        let mut batch = Self::default();
        for consignment in consignments {
            let mut group = Sealed::arrived(node, consignment);
            group.confine(node, here, None);
            batch.sealed.push(group);
        }
        batch
    }

    /// Takes out all that is for queues which are not direct, as a request for each shard.
    pub fn take_requests(&mut self, node: &Node, is_transaction: bool) -> Vec<(Shard, Request)> {
        let Some(shards) = node.shards.as_ref().filter(|_| !self.is_empty()) else {
            return Vec::new();
        };
        let mut parts: Vec<(Shard, Vec<Consignment>, Vec<Settled>)> = Vec::new();
        let mut add = |shard: Shard, consignment: Option<Consignment>, settled: Option<Settled>| {
            let index = parts
                .iter()
                .position(|(other, ..)| *other == shard)
                .unwrap_or_else(|| {
                    parts.push((shard, Vec::new(), Vec::new()));
                    parts.len() - 1
                });
            parts[index].1.extend(consignment);
            parts[index].2.extend(settled);
        };
        for mut group in self.seal_groups(node) {
            for (shard, gate, targets) in group.take_foreign(shards.own) {
                add(shard, Some(group.consignment(gate, targets)), None);
            }
            if !group.targets.is_empty() {
                self.sealed.push(group);
            }
        }
        for settlement in self
            .settlements
            .extract_if(.., |settlement| !settlement.queue.is_direct)
        {
            let (queue, consumer) = (settlement.queue.id, settlement.consumer);
            let settled = Settled {
                queue,
                consumer,
                outcome: settlement.outcome,
                parcel: settlement.parcel,
            };
            add(settlement.queue.shard, None, Some(settled));
        }
        let request = |(shard, consignments, settlements)| {
            (
                shard,
                Request::Commit {
                    consignments,
                    settlements,
                    is_transaction,
                },
            )
        };
        parts.into_iter().map(request).collect()
    }

    /// For a transaction's part, whose channel closes if it fails.
    pub(super) fn commit_or_give_back(&mut self, node: &Arc<Node>) -> Result<Position, AmqpError> {
        let mut lost = Self::default();
        for each in &self.settlements {
            lost.settle(&each.queue, each.consumer, each.parcel, Outcome::Lose);
        }
        self.commit_as_one(node, node.clock.now())
            .inspect_err(|_| drop(lost.commit(node, node.clock.now())))
    }
}
