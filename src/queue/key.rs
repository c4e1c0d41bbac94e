//! One deduplication key, in 32 bytes: its hash, and how long it is in force.

use crate::clock::Millis;

pub const ENTRY_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub hash: u128,
    pub life: Life,
}

/// Of two that are alike, the greater usually lasts longer.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Life {
    /// While its message waits for a retry.
    Waiting { due: Millis, purges: u64 },
    /// While this message is alive.
    Message { seq: u64, lane: u16 },
    Timed {
        until: Millis,
        /// Counts the keys of an exchange, which keeps only so many. It is stored in 44 bits.
        number: u64,
        /// Unless 0, only while the broker with this `start_mark` runs.
        start: u32,
    },
}

const START_BITS: u32 = 20;
const KIND_SHIFT: u32 = 62;
const LATEST: Millis = (1 << KIND_SHIFT) - 1;

/// Tells one start of the broker from the others, by its time.
pub fn start_mark(started: Millis) -> u32 {
    (started % ((1 << START_BITS) - 1)) as u32 + 1
}

impl Entry {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (kind, first, second) = match self.life {
            Life::Waiting { due, purges } => (0, due, purges),
            Life::Message { seq, lane } => (1, seq, lane.into()),
            Life::Timed {
                until,
                number,
                start,
            } => (
                2,
                until.min(LATEST),
                number << START_BITS | u64::from(start),
            ),
        };
        let life = u128::from(kind << KIND_SHIFT | first) << 64 | u128::from(second);
        out.extend_from_slice([self.hash, life].map(u128::to_le_bytes).as_flattened());
    }

    #[inline]
    pub fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let halves = bytes.as_chunks().0;
        let (hash, life) = (
            u128::from_le_bytes(halves[0]),
            u128::from_le_bytes(halves[1]),
        );
        let (first, second) = ((life >> 64) as u64, life as u64);
        let life = match (first >> KIND_SHIFT, first & LATEST) {
            (0, due) => Life::Waiting {
                due,
                purges: second,
            },
            (1, seq) => Life::Message {
                seq,
                lane: second as u16,
            },
            (_, until) => Life::Timed {
                until,
                number: second >> START_BITS,
                start: (second % (1 << START_BITS)) as u32,
            },
        };
        Self { hash, life }
    }

    pub fn each(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.as_chunks().0.iter().map(Self::decode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_life_comes_back_as_it_was() {
        let timed = Life::Timed {
            until: LATEST,
            number: (1 << 44) - 1,
            start: start_mark((1 << START_BITS) - 2),
        };
        let lives = [
            Life::Waiting {
                due: 1 << 45,
                purges: u64::MAX,
            },
            Life::Message {
                seq: 1 << 53,
                lane: 513,
            },
            timed,
        ];
        let (entries, mut bytes) = (
            lives.map(|life| Entry {
                hash: u128::MAX - 7,
                life,
            }),
            Vec::new(),
        );
        entries.iter().for_each(|entry| entry.encode(&mut bytes));
        assert_eq!(Entry::each(&bytes).collect::<Vec<_>>(), entries);
    }
}
