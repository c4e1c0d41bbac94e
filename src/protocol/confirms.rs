//! A channel's publisher confirms, which go out in order and each once.

use std::collections::VecDeque;

use leveret_codec::{BasicAck, BasicNack};

use crate::store::Position;

#[derive(Default)]
pub struct Confirms {
    /// The numbers of the last publish read, the last one applied, and the last one answered.
    published: u64,
    applied: u64,
    answered: u64,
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

    /// Notes that all publishes so far have been applied, but for the `refused`, in rising order.
    pub fn applied(&mut self, position: Position, refused: impl Iterator<Item = u64>) {
        for seq in refused {
            self.decide(seq - 1, true, position);
            self.decide(seq, false, Position::default());
        }
        self.decide(self.published, true, position);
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
