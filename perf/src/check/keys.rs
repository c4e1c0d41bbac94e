//! Order by key: each key's messages come in order, and only after the one before was acked.

use anyhow::{Result, ensure};

use super::MessageId;
use crate::layout::Layout;

pub struct KeyOrder {
    layout: Layout,
    keys: Vec<Latest>,
    /// Counts the times that acks were sent, from one.
    round: u64,
}

#[derive(Clone, Default)]
struct Latest {
    sequence: u64,
    round: u64,
}

impl KeyOrder {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            keys: vec![Latest::default(); layout.keys + 1],
            round: 1,
        }
    }

    #[inline]
    pub fn note(&mut self, id: MessageId) -> Result<()> {
        let latest = &mut self.keys[self.layout.key_of(id)];
        ensure!(
            id.sequence >= latest.sequence,
            "{id} arrived out of order, after message {} of its key",
            latest.sequence
        );
        ensure!(
            latest.round < self.round,
            "{id} arrived while message {} of its key was unacked",
            latest.sequence
        );
        let is_held = self.layout.is_held(id);
        *latest = Latest {
            sequence: id.sequence,
            round: if is_held { u64::MAX } else { self.round },
        };
        Ok(())
    }

    pub fn note_acks(&mut self) {
        self.round += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    /// Whether these rounds of deliveries pass, on a queue with one key besides the hot one.
    fn passes(hot: u64, rounds: &[&[u64]]) -> bool {
        let settings = Settings {
            keys: 1,
            hot,
            ..Settings::default()
        };
        let mut order = KeyOrder::new(Layout::new(&settings));
        rounds.iter().all(|round| {
            order.note_acks();
            round.iter().all(|&sequence| {
                let producer = 0;
                order.note(MessageId { producer, sequence }).is_ok()
            })
        })
    }

    #[test]
    fn a_key_comes_in_order_and_one_unacked_at_a_time() {
        assert!(passes(0, &[&[0], &[1], &[2]]));
        assert!(!passes(0, &[&[1], &[0]]));
        assert!(!passes(0, &[&[0, 1]]));
    }

    #[test]
    fn only_the_first_of_the_hot_key_may_come() {
        assert!(passes(2, &[&[0, 2], &[3]]));
        assert!(!passes(2, &[&[0], &[1]]));
    }
}
