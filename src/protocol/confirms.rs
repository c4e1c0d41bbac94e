//! A channel's publisher confirms, which go out in order and each once.

use std::collections::VecDeque;

use leveret_codec::{BasicAck, BasicNack};

use crate::broker::Ticket;
use crate::store::Position;

#[derive(Default)]
pub struct Confirms {
    /// The numbers of the last publish read, the last one applied, and the last one answered.
    published: u64,
    applied: u64,
    answered: u64,
    /// The last one that has left the batch.
    committed: u64,
    pending: VecDeque<Verdict>,
}

/// Covers the publishes since the verdict before it.
struct Verdict {
    through: u64,
    is_ack: bool,
    position: Position,
}

impl Confirms {
    pub fn next_publish(&mut self) -> u64 {
        self.published += 1;
        self.published
    }

    /// The number of the last publish, if there has been one since the last call.
    pub fn take_new(&mut self) -> Option<u64> {
        (std::mem::replace(&mut self.committed, self.published) < self.published)
            .then_some(self.published)
    }

    /// Notes that the publishes up to `last` have been applied, but for the `refused`, which are
    /// sorted and may be of any channel.
    pub fn applied(&mut self, last: Ticket, position: Position, refused: &[Ticket]) {
        let refused = &refused[refused.partition_point(|ticket| ticket.channel < last.channel)..];
        for Ticket { seq, .. } in refused
            .iter()
            .take_while(|ticket| ticket.channel == last.channel)
        {
            self.decide(seq - 1, true, position);
            self.refuse_through(*seq);
        }
        self.decide(last.seq, true, position);
    }

    pub fn refuse_through(&mut self, seq: u64) {
        self.decide(seq, false, Position::default());
    }

    fn decide(&mut self, through: u64, is_ack: bool, position: Position) {
        if through > self.applied {
            self.applied = through;
            match self.pending.back_mut() {
                Some(last) if last.is_ack == is_ack && last.position >= position => {
                    last.through = through
                }
                _ => self.pending.push_back(Verdict {
                    through,
                    is_ack,
                    position,
                }),
            }
        }
    }

    /// How many publishes there have been, and how many of them have been answered.
    pub fn progress(&self) -> (u64, u64) {
        (self.published, self.answered)
    }

    pub fn is_settled(&self) -> bool {
        self.answered == self.published
    }

    /// The positions that the pending confirms wait for.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let last = self.pending.iter().rev().find(|verdict| verdict.is_ack);
        self.pending
            .front()
            .into_iter()
            .chain(last)
            .map(|verdict| verdict.position)
    }

    pub fn answer(&mut self, synced: Position, channel: u16, out: &mut Vec<u8>) {
        while let Some(Verdict {
            mut through,
            is_ack,
            ..
        }) = self.pending.pop_front_if(|first| first.position <= synced)
        {
            while let Some(next) = self
                .pending
                .pop_front_if(|next| next.is_ack == is_ack && next.position <= synced)
            {
                through = next.through;
            }
            let multiple = through > std::mem::replace(&mut self.answered, through) + 1;
            if is_ack {
                BasicAck {
                    delivery_tag: through,
                    multiple,
                }
                .encode(channel, out);
            } else {
                BasicNack {
                    delivery_tag: through,
                    multiple,
                    requeue: false,
                }
                .encode(channel, out);
            }
        }
    }
}
