//! A span: consecutive sequence numbers whose messages lie in one block or in one page on disk.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bits::Bits;
use super::block::Block;
use crate::clock::{Millis, NEVER};
use crate::store::{self, Charge, Place, Segments, StoredPlace};

#[derive(Clone)]
pub struct Span {
    first_seq: u64,
    len: u32,
    alive: u32,
    removed: Bits,
    /// No ready message in it expires earlier. This only says when to look.
    pub expiry: Millis,
    /// No message in it, ready or not, expires earlier.
    pub first_deadline: Millis,
    /// When its oldest message entered the queue.
    pub entered: Millis,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Memory {
        block: Block,
        charge: Arc<Charge>,
    },
    Disk {
        place: Place,
        /// How many messages the page holds, dead or alive.
        held: u32,
        /// Matters only in a durable place; in any other, all messages are transient.
        transient: Bits,
    },
}

/// A page as a checkpoint records it: without its transient messages.
#[derive(Serialize, Deserialize)]
pub struct StoredSpan {
    first_seq: u64,
    len: u32,
    /// The lengths of runs of messages that are alive, removed, alive and so on; the rest are alive.
    runs: Vec<u32>,
    expiry: Option<Millis>,
    entered: Millis,
    place: StoredPlace,
    held: u32,
}

impl Span {
    pub fn in_memory(block: Block, expiry: Millis, charge: Arc<Charge>) -> Self {
        let len = block.head.count;
        Self {
            first_seq: block.head.first_seq,
            len,
            alive: len,
            removed: Bits::default(),
            expiry,
            first_deadline: expiry,
            entered: block.head.entered,
            content: Content::Memory { block, charge },
        }
    }

    /// The span of a page that holds all that is alive in `spans`.
    pub fn covering<'a>(
        spans: impl Iterator<Item = &'a Self> + Clone,
        place: Place,
        held: u32,
    ) -> Option<Self> {
        let alive = || spans.clone().flat_map(|span| span.alive_runs(span.seqs()));
        let seqs = alive().next()?.start..alive().last()?.end;
        let (first_seq, len) = (seqs.start, (seqs.end - seqs.start) as u32);
        let within = |range: Range<u64>| offsets(&seqs, range);

        let (mut removed, mut transient, mut end) = (Bits::default(), Bits::default(), first_seq);
        for run in alive() {
            removed.insert(within(end..run.start), len);
            end = run.end;
        }
        for run in spans
            .clone()
            .filter(|_| place.is_durable())
            .flat_map(Self::transient_runs)
        {
            transient.insert(within(run), len);
        }
        Some(Self {
            first_seq,
            len,
            alive: spans.clone().map(|span| span.alive).sum(),
            removed,
            expiry: spans.clone().map(|span| span.expiry).min()?,
            first_deadline: spans.clone().map(|span| span.first_deadline).min()?,
            entered: spans.clone().next()?.entered,
            content: Content::Disk {
                place,
                held,
                transient,
            },
        })
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + u64::from(self.len)
    }

    pub fn alive(&self) -> u32 {
        self.alive
    }

    pub fn block(&self) -> Option<&Block> {
        match &self.content {
            Content::Memory { block, .. } => Some(block),
            Content::Disk { .. } => None,
        }
    }

    pub fn place(&self) -> Option<&Place> {
        match &self.content {
            Content::Memory { .. } => None,
            Content::Disk { place, .. } => Some(place),
        }
    }

    /// Whether it may hold messages that survive a restart.
    pub fn is_durable(&self) -> bool {
        match &self.content {
            Content::Memory { block, .. } => block.head.persistent,
            Content::Disk { place, .. } => place.is_durable(),
        }
    }

    /// An estimate of how much of its page is still needed.
    pub fn live_bytes(&self) -> usize {
        match &self.content {
            Content::Memory { .. } => 0,
            Content::Disk { place, held, .. } => place.len() * self.alive as usize / *held as usize,
        }
    }

    pub fn alive_runs(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.removed
            .runs(false, offsets(&self.seqs(), within))
            .map(|run| self.absolute(run))
    }

    fn transient_runs(&self) -> Vec<Range<u64>> {
        match &self.content {
            _ if !self.is_durable() => vec![self.seqs()],
            Content::Disk { transient, .. } => transient
                .runs(true, 0..self.len)
                .map(|run| self.absolute(run))
                .collect(),
            Content::Memory { .. } => Vec::new(),
        }
    }

    fn absolute(&self, run: Range<u32>) -> Range<u64> {
        self.first_seq + u64::from(run.start)..self.first_seq + u64::from(run.end)
    }

    pub fn remove(&mut self, seqs: Range<u64>) {
        let range = offsets(&self.seqs(), seqs);
        if range == (0..self.len) {
            self.alive = 0;
        } else {
            self.alive -= self.removed.insert(range, self.len);
        }
    }

    pub fn stored(&self) -> Option<StoredSpan> {
        let Content::Disk { place, held, .. } = &self.content else {
            return None;
        };
        let (place, held) = (place.is_durable().then(|| place.stored())?, *held);
        let mut gone = self.removed.clone();
        for run in self.transient_runs() {
            gone.insert(offsets(&self.seqs(), run), self.len);
        }
        let (mut runs, mut end) = (Vec::new(), 0);
        for run in gone.runs(true, 0..self.len) {
            runs.extend([run.start - end, run.end - run.start]);
            end = run.end;
        }
        let expiry = Some(self.first_deadline).filter(|deadline| *deadline != NEVER);
        (runs != [0, self.len]).then_some(StoredSpan {
            first_seq: self.first_seq,
            len: self.len,
            runs,
            expiry,
            entered: self.entered,
            place,
            held,
        })
    }

    pub fn restore(stored: StoredSpan, segments: &Segments) -> store::Result<Self> {
        let (mut removed, mut alive, mut end) = (Bits::default(), stored.len, 0);
        for &[kept, gone] in stored.runs.as_chunks().0 {
            alive -= removed.insert(end + kept..end + kept + gone, stored.len);
            end += kept + gone;
        }
        Ok(Self {
            first_seq: stored.first_seq,
            len: stored.len,
            alive,
            removed,
            expiry: stored.expiry.unwrap_or(NEVER),
            first_deadline: stored.expiry.unwrap_or(NEVER),
            entered: stored.entered,
            content: Content::Disk {
                place: segments.resolve(stored.place)?,
                held: stored.held,
                transient: Bits::default(),
            },
        })
    }
}

/// The part of `range` that lies in `seqs`, counted from the start of `seqs`.
fn offsets(seqs: &Range<u64>, range: Range<u64>) -> Range<u32> {
    let offset = |seq: u64| (seq.clamp(seqs.start, seqs.end) - seqs.start) as u32;
    offset(range.start)..offset(range.end)
}
