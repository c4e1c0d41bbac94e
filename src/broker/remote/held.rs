//! The deliveries that one connection holds, as their leader knows them.
//!
//! Only what is in here can be settled, so an ack from before a failover is harmless.

use std::collections::{BTreeMap, VecDeque};

use crate::catalog::Id;
use crate::queue::{ConsumerId, Message, Parcel, Run};

/// A queue, and one of its consumers or else `basic.get`.
pub type Holder = (Id, Option<ConsumerId>);

/// By holder, lane and the number after the last.
#[derive(Default)]
pub struct Held(BTreeMap<(Holder, u16, u64), Stretch>);

struct Stretch {
    channel: u16,
    parcel: Parcel,
    body_sizes: VecDeque<u32>,
}

impl Held {
    pub fn add(&mut self, holder: Holder, channel: u16, run: &Run) {
        let sizes = Message::each(&run.data).map(|(message, _)| message.body.len() as u32);
        self.insert(
            holder,
            Stretch {
                channel,
                parcel: run.parcel,
                body_sizes: sizes.collect(),
            },
        );
    }

    fn insert(&mut self, holder: Holder, stretch: Stretch) {
        if stretch.parcel.count > 0 {
            self.0.insert(
                (holder, stretch.parcel.lane, stretch.parcel.seqs().end),
                stretch,
            );
        }
    }

    /// Takes what is held of a parcel, and shows each part with its channel.
    pub fn take(&mut self, holder: Holder, wanted: &Parcel, mut visit: impl FnMut(u16, Parcel)) {
        let seqs = wanted.seqs();
        let keys = (holder, wanted.lane, seqs.start + 1)..=(holder, wanted.lane, u64::MAX);
        while let Some((&key, _)) =
            (self.0.range(keys.clone()).next()).filter(|(_, next)| next.parcel.first_seq < seqs.end)
        {
            let mut rest = self.0.remove(&key).expect("it was just seen");
            let (before, taken) = (rest.split_before(seqs.start), rest.split_before(seqs.end));
            visit(taken.channel, taken.parcel);
            self.insert(holder, before);
            self.insert(holder, rest);
        }
    }

    pub fn take_all(&mut self, of_channel: impl Fn(u16) -> bool) -> Vec<(Holder, Parcel)> {
        let taken = self
            .0
            .extract_if(.., |_, stretch| of_channel(stretch.channel));
        taken
            .map(|((holder, ..), stretch)| (holder, stretch.parcel))
            .collect()
    }

    pub fn count(&self, is_counted: impl Fn(u16, Holder) -> bool) -> u64 {
        let counted = self
            .0
            .iter()
            .filter(|((holder, ..), stretch)| is_counted(stretch.channel, *holder));
        counted
            .map(|(_, stretch)| u64::from(stretch.parcel.count))
            .sum()
    }
}

impl Stretch {
    fn split_before(&mut self, seq: u64) -> Self {
        let count = seq
            .saturating_sub(self.parcel.first_seq)
            .min(self.parcel.count.into());
        let body_sizes: VecDeque<_> = self.body_sizes.drain(..count as usize).collect();
        let parcel = Parcel {
            count: count as u32,
            body_bytes: body_sizes.iter().copied().map(u64::from).sum(),
            ..self.parcel
        };
        self.parcel.skip(&parcel);
        Self {
            channel: self.channel,
            parcel,
            body_sizes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parcel(first_seq: u64, count: u32, body_bytes: u64) -> Parcel {
        Parcel {
            lane: 0,
            persistent: true,
            count,
            deliveries: 0,
            first_seq,
            body_bytes,
        }
    }

    #[test]
    fn only_what_is_held_is_taken_and_the_rest_keeps_its_sizes() {
        let mut data = Vec::new();
        for size in 1..=5 {
            Message {
                body: &vec![0; size],
                ..Message::default()
            }
            .encode(&mut data);
        }
        let (mut held, mut taken) = (Held::default(), Vec::new());
        held.add(
            (1, None),
            7,
            &Run {
                parcel: parcel(10, 5, 15),
                data: data.into(),
            },
        );
        for wanted in [
            parcel(11, 2, 0),
            parcel(12, 2, 0),
            parcel(0, 10, 0),
            parcel(15, 3, 0),
        ] {
            held.take((1, None), &wanted, |_, parcel| taken.push(parcel));
        }
        assert_eq!(taken, [parcel(11, 2, 5), parcel(13, 1, 4)]);
        let rest = held.take_all(|channel| channel == 7);
        assert_eq!(
            rest,
            [((1, None), parcel(10, 1, 1)), ((1, None), parcel(14, 1, 5))]
        );
    }
}
