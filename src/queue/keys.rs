//! The keys by which repeats are known, in two bytes of memory each.
//!
//! New keys are in a table. That is written out as a sorted run, behind a filter that answers for
//! nearly every key which the run lacks. No key is ever removed: each says how long it is in force,
//! and merges leave out those that no longer are.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::block::Payload;
use super::key::{Entry, Life, start_mark};
use super::key_run::{KeyRun, KeyRunWriter, Probe};
use super::page::Owner;
use super::runs::{MergeRule, OnDisk};
use crate::clock::Millis;
use crate::store::{self, Charge, Place, SegmentId, SegmentWriter, Segments, StoredPlace};

/// What a key costs until it is written.
pub const KEY_MEMORY_BYTES: usize = 96;
const MERGES: MergeRule = MergeRule {
    beyond: 8,
    runs: 6,
    least_bytes: 64 * 1024,
    most_bytes: 64 * 1024 * 1024,
};

#[derive(Default)]
pub struct Keys {
    fresh: HashMap<u128, Life>,
    charges: Vec<Arc<Charge>>,
    runs: Vec<Arc<KeyRun>>,
    /// The last run's keys, sorted, as its pages may not have been written yet.
    unwritten: Option<(Vec<Entry>, Place)>,
    pub next_number: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredKeys {
    runs: Vec<StoredPlace>,
    next_number: u64,
}

/// Runs that are being rewritten as one.
pub struct KeyMerge {
    owner: Owner,
    durable: bool,
    inputs: Vec<Arc<KeyRun>>,
}

impl Backlog {
    pub(super) fn is_in_force(&self, life: Life, now: Millis) -> bool {
        let stored = &self.stored;
        match life {
            Life::Waiting { due, purges } => purges == stored.purges && stored.next_due() <= due,
            Life::Message { seq, lane } => stored.is_alive(lane, seq),
            Life::Timed {
                until,
                number,
                start,
            } => {
                until > now
                    && (start == 0 || start == start_mark(self.started))
                    && self
                        .settings
                        .key_cache
                        .is_none_or(|cache| stored.next_key_number() - number <= cache.size)
            }
        }
    }

    pub(super) fn flush_keys(&mut self, writer: &mut SegmentWriter, now: Millis) {
        let Some(keys) = self
            .stored
            .keys
            .as_mut()
            .filter(|keys| !keys.fresh.is_empty())
        else {
            return;
        };
        let fresh = std::mem::take(&mut keys.fresh);
        keys.charges
            .drain(..)
            .for_each(|charge| writer.hold(charge));
        let mut entries: Vec<Entry> = fresh
            .into_iter()
            .map(|(hash, life)| Entry { hash, life })
            .collect();
        self.sift_keys(&mut entries, now);
        entries.sort_unstable_by_key(|entry| entry.hash);
        let mut run =
            KeyRunWriter::new(Owner::Keys { queue: self.id }, self.durable, entries.len());
        entries.iter().for_each(|entry| run.push(entry));
        if let (Some(run), Some(keys)) = (run.finish(writer), &mut self.stored.keys) {
            keys.unwritten = Some((entries, run.index.clone()));
            keys.runs.push(Arc::new(run));
            self.changed = true;
        }
    }

    pub fn has_keys(&self) -> bool {
        self.stored.keys.is_some()
    }

    pub fn sift_keys(&self, entries: &mut Vec<Entry>, now: Millis) {
        entries.retain(|entry| self.is_in_force(entry.life, now));
    }

    /// Picks a run whose keys have probably all lapsed, or else as for any runs.
    pub fn plan_key_merge(
        &mut self,
        is_wasteful: impl Fn(SegmentId) -> bool,
        now: Millis,
    ) -> Option<KeyMerge> {
        self.stored
            .keys
            .as_mut()?
            .unwritten
            .take_if(|(_, place)| place.is_written());
        let runs = &self.stored.keys.as_ref()?.runs;
        let inputs = match runs.iter().find(|run| !self.is_in_force(run.longest, now)) {
            Some(lapsed) => vec![lapsed.clone()],
            None => MERGES.choose(runs, is_wasteful)?,
        };
        Some(KeyMerge {
            owner: Owner::Keys { queue: self.id },
            durable: self.durable,
            inputs,
        })
    }

    pub fn finish_key_merge(&mut self, merge: &KeyMerge, merged: Option<KeyRun>) {
        if let Some(keys) = &mut self.stored.keys {
            keys.runs
                .retain(|run| !merge.inputs.iter().any(|input| Arc::ptr_eq(input, run)));
            keys.runs.extend(merged.map(Arc::new));
            self.changed = true;
        }
    }
}

impl Keys {
    pub fn insert(&mut self, payload: &Payload) {
        for Entry { hash, life } in Entry::each(&payload.data) {
            if let Life::Timed { number, .. } = life {
                self.next_number = self.next_number.max(number + 1);
            }
            self.fresh.insert(hash, life);
        }
        self.charges.push(payload.charge.clone());
    }

    /// This reads a small page for a key that a run holds, and for about one in a thousand others.
    pub fn contains(
        &self,
        hash: u128,
        segments: &Segments,
        is_in_force: impl Fn(Life) -> bool,
    ) -> store::Result<bool> {
        if self.fresh.get(&hash).is_some_and(|life| is_in_force(*life)) {
            return Ok(true);
        }
        let probe = Probe::of(hash);
        for run in self.runs.iter().filter(|run| run.may_hold(&probe)) {
            // Waiting for the writer here could wait for this queue's own lock.
            let life = match self
                .unwritten
                .as_ref()
                .filter(|(_, place)| place.starts_with(&run.index))
            {
                Some((entries, _)) => entries
                    .binary_search_by_key(&hash, |entry| entry.hash)
                    .ok()
                    .map(|index| entries[index].life),
                None => run.find(hash, segments)?,
            };
            if life.is_some_and(&is_in_force) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn resident_bytes(&self) -> usize {
        self.charges.iter().map(|charge| charge.bytes()).sum()
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.runs.iter().flat_map(|run| run.places())
    }

    /// Fresh keys must have been flushed.
    pub fn stored(&self) -> StoredKeys {
        StoredKeys {
            runs: self.runs.iter().map(|run| run.index.stored()).collect(),
            next_number: self.next_number,
        }
    }

    pub fn restore(stored: StoredKeys, segments: &Segments) -> store::Result<Self> {
        let runs = stored
            .runs
            .into_iter()
            .map(|place| KeyRun::open(place, segments).map(Arc::new));
        Ok(Self {
            runs: runs.collect::<store::Result<_>>()?,
            next_number: stored.next_number,
            ..Self::default()
        })
    }
}

impl KeyMerge {
    /// Writes what `sift` leaves of the keys. This blocks on the disk.
    pub fn write(
        &self,
        segments: &Segments,
        mut sift: impl FnMut(&mut Vec<Entry>),
    ) -> store::Result<Option<KeyRun>> {
        let most = self.inputs.iter().map(|run| run.count).sum();
        let mut output = KeyRunWriter::new(self.owner, self.durable, most);
        let mut inputs: Vec<_> = self.inputs.iter().map(|run| run.reader()).collect();
        let mut entries = Vec::new();
        loop {
            // Up to the lowest of the last hashes that have been read, no input has more to come.
            let mut known = u128::MAX;
            for input in &mut inputs {
                known = known.min(input.fill(segments)?);
            }
            entries.clear();
            inputs
                .iter_mut()
                .for_each(|input| input.take_through(known, &mut entries));
            entries.sort_by_key(|entry| entry.hash);
            let is_last = known == u128::MAX;
            sift(&mut entries);
            entries.iter().for_each(|entry| output.push(entry));
            let mut writer = segments.writer();
            if is_last {
                let run = output.finish(&mut writer);
                return writer.write().map(|()| run);
            }
            output.hand_over(&mut writer);
            writer.write()?;
        }
    }
}
