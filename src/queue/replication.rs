//! What a queue does, and stores, because it has replicas.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::State;
use super::backlog::Context;
use super::block::Payload;
use super::stored::{Change, grow_to_hold};
use crate::clock::Millis;
use crate::store::{self, Memory};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replication {
    /// Of the last record of its group that the queue reflects.
    pub(super) stamp: u64,
    /// For an outbox: the number of the first shipment that has yet to come the other way.
    pub(super) expected: u64,
    /// From a hand-over until the next leader starts: for each lane, how far it was delivered.
    pub(super) delivered_before: Option<Box<[u64]>>,
}

impl State {
    /// Notes the record of its group that holds its latest changes.
    pub fn stamped(&mut self, stamp: u64) {
        self.backlog.stored.replication.stamp = stamp;
    }

    /// Applies its changes in one record, unless it has already. The queues of a fan-out share the
    /// copy of a payload through `shared`.
    pub fn follow<'a>(
        &mut self,
        stamp: u64,
        changes: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        memory: &Arc<Memory>,
        shared: &mut Option<(&'a [u8], Payload)>,
    ) -> store::Result<()> {
        let backlog = &mut self.backlog;
        if stamp <= backlog.stored.replication.stamp {
            return Ok(());
        }
        for (mut change, bytes) in changes {
            let change = store::decode::<Change>(&mut change)?;
            if self.deleted && !matches!(change, Change::Spool(_)) {
                continue;
            }
            let is_copied = matches!(shared, Some((last, _)) if std::ptr::eq(*last, bytes));
            if !bytes.is_empty() && !is_copied {
                *shared = Some((
                    bytes,
                    Payload::new(Bytes::copy_from_slice(bytes), memory, 1),
                ));
            }
            let payload = shared.as_ref().filter(|_| !bytes.is_empty());
            backlog
                .stored
                .apply(&change, payload.map(|(_, payload)| payload));
        }
        (backlog.stored.replication.stamp, backlog.changed) = (stamp, true);
        Ok(())
    }

    /// Builds the dispatch half of a replica.
    pub fn take_the_lead(&mut self, now: Millis) {
        let backlog = &mut self.backlog;
        let marks = backlog.stored.replication.delivered_before.clone();
        for (lane, before) in (0..).zip(marks.iter().flatten()) {
            grow_to_hold(&mut backlog.cursors, lane).delivered_before = *before;
        }
        self.finish_recovery(marks.is_some(), Default::default(), now);
    }

    /// Must follow `take_the_lead` before anything is delivered.
    pub fn start_reign(&mut self, context: &mut Context) {
        self.renew_lease(context.now);
        if self.backlog.stored.replication.delivered_before.is_some() {
            self.backlog
                .change(Change::HandOver(None), None, true, context);
        }
    }

    pub fn hand_over(&mut self, context: &mut Context) {
        self.cancel_consumers();
        let backlog = &mut self.backlog;
        if backlog
            .stored
            .lanes
            .iter()
            .any(|lane| !lane.spans().is_empty())
        {
            let marks = backlog.cursors.iter().map(|cursor| cursor.delivered_before);
            backlog.change(Change::HandOver(Some(marks.collect())), None, true, context);
        }
    }

    /// For an outbox: tells whether a shipment that comes the other way is new, and notes it.
    pub fn receive(&mut self, number: u64, context: &mut Context) -> bool {
        let is_new = number >= self.backlog.stored.replication.expected;
        if is_new {
            self.backlog
                .change(Change::Expect(number + 1), None, true, context);
        }
        is_new
    }
}
