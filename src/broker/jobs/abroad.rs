//! A redrive to a queue of another shard, which no single record can do.
//!
//! The messages go through the outbox as they are, and a verdict comes back with those that the
//! target refused. Unlike refused dead letters they are not parked, since parking has a limit and
//! a redrive may be of millions. They rejoin the lane or the timetable that they came from.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::sift::Redriver;
use crate::broker::outbox::Shipment;
use crate::broker::search::noted_reason;
use crate::broker::{Batch, Node, Queue, Ticket};
use crate::catalog::Id;
use crate::death::Failure;
use crate::queue::{Context, Control, Found, JobId, Message, MessageId, State};
use crate::store;

/// Messages as their queue held them, each with its id there and whether it was persistent.
#[derive(Default, Serialize, Deserialize)]
struct Originals {
    places: Vec<(MessageId, bool)>,
    data: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct Redriven {
    job: JobId,
    source: Id,
    target: Id,
    messages: Originals,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    job: JobId,
    pub source: Id,
    taken: u64,
    refused: Originals,
}

type Original<'a> = ((MessageId, bool), Message<'a>);

impl Originals {
    fn of<'a>(messages: impl Iterator<Item = Original<'a>> + Clone) -> Self {
        let lengths = messages.clone().map(|(_, message)| message.encoded_len());
        let (mut places, mut data) = (Vec::new(), Vec::with_capacity(lengths.sum()));
        for (place, message) in messages {
            places.push(place);
            message.encode(&mut data);
        }
        let data = data.into();
        Self { places, data }
    }

    fn iter(&self) -> impl Iterator<Item = Original<'_>> {
        let messages = Message::each(&self.data).map(|(message, _)| message);
        self.places.iter().copied().zip(messages)
    }
}

impl Batch {
    /// Adds a shipment for the outbox from `source` to `target`.
    pub(super) fn send_abroad<'a>(
        &mut self,
        node: &Arc<Node>,
        job: JobId,
        [source, target]: [&Queue; 2],
        messages: impl Iterator<Item = &'a Found<'a>> + Clone,
    ) {
        let body = &store::encode(&Shipment::Redriven(Redriven {
            job,
            source: source.id,
            target: target.id,
            messages: Originals::of(messages.map(|it| ((it.id, it.persistent), it.message))),
        }));
        let (outbox, message) = (
            node.outbox(source.shard, target.shard),
            Message {
                body,
                ..Message::default()
            },
        );
        let unused = Ticket {
            channel: 0,
            seq: u64::MAX,
        };
        self.put(&outbox, &message, &Default::default(), true, unused);
    }
}

impl Redriven {
    /// Unless shipment `number` has come before, has the messages enter their target and the
    /// verdict the outbox `back`, as one record.
    pub(in crate::broker) fn arrive(&self, node: &Arc<Node>, back: &Arc<Queue>, number: u64) {
        let (mut redriver, target) = (Redriver::new(None), node.shards().queue(self.target));
        if let Some(target) = &target {
            for (seq, ((_, persistent), message)) in (0..).zip(self.messages.iter()) {
                let properties = message.parsed_properties();
                let history = properties
                    .headers
                    .filter(|_| noted_reason(&message).is_none());
                let failure = Failure::told_by(history.unwrap_or_default());
                redriver.add(target, (&message, &properties, &failure), persistent, seq);
            }
        }
        redriver.batch.commit_move(
            node,
            back,
            node.clock.now(),
            |back, context| back.receive(number, context),
            |back, context, refused| {
                let verdict =
                    self.verdict(|index| target.is_none() || super::was_refused(refused, index));
                Shipment::Verdict(verdict).enter(back, context);
            },
        );
    }

    pub(in crate::broker) fn verdict(&self, is_refused: impl Fn(u64) -> bool) -> Verdict {
        let refused = (0..)
            .zip(self.messages.iter())
            .filter(|(index, _)| is_refused(*index));
        let refused = Vec::from_iter(refused.map(|(_, original)| original));
        Verdict {
            job: self.job,
            source: self.source,
            taken: (self.messages.places.len() - refused.len()) as u64,
            refused: Originals::of(refused.into_iter()),
        }
    }
}

impl Verdict {
    /// The job is told even if it has ended meanwhile, so that its counts are true.
    pub(in crate::broker) fn carry_out(&self, source: &mut State, context: &mut Context) {
        let backlog = &mut source.backlog;
        backlog.take_back(self.refused.iter(), context);
        if let Some(job) = backlog.jobs().iter().find(|job| job.id == self.job) {
            let (mut progress, refused) = (job.progress.clone(), self.refused.places.len() as u64);
            progress.under_way = progress.under_way.saturating_sub(self.taken + refused);
            progress.done += self.taken;
            progress.skipped += refused;
            backlog.control(Control::Advance(self.job, progress), context);
        }
    }
}
