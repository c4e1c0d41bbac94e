//! Messages that wait for a time, in memory that does not grow with their number.
//!
//! New ones are sorted in memory, and written out as a sorted run. They leave in order, so all that
//! a run must remember is the slot that it has reached.

mod reader;
mod withdrawal;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

pub use self::reader::Reader;
use self::withdrawal::Withdrawn;
use super::Message;
use super::block::Payload;
use super::page::{Load, Owner};
use super::runs::{MergeRule, OnDisk};
use crate::clock::{Millis, NEVER};
use crate::gather::Gather;
use crate::store::{self, Charge, Place, SegmentId, SegmentWriter, Segments, StoredPlace};

/// Small, since every run that is coming due keeps one page in memory.
const RUN_PAGE_BYTES: usize = 16 * 1024;
/// A page whose first message is further off than this is not kept.
const KEEP_PAGE_MS: u64 = 10_000;
const RELEASE_AT_ONCE: usize = 1024;
const MERGES: MergeRule = MergeRule {
    beyond: 128,
    runs: 16,
    least_bytes: RUN_PAGE_BYTES,
    most_bytes: 2 << 30,
};
const MERGE_WRITE_BYTES: usize = 256 * 1024;

/// A place in the order of release. Equal due times keep the order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub(super) due: Millis,
    pub(super) seq: u64,
}

impl Slot {
    pub(super) fn next(self) -> Self {
        Self {
            seq: self.seq + 1,
            ..self
        }
    }
}

#[derive(Default)]
pub struct Timetable {
    fresh: BTreeMap<Slot, Bytes>,
    fresh_bytes: usize,
    charges: Vec<Arc<Charge>>,
    runs: Vec<Run>,
    next_seq: u64,
    next_run: u64,
    pub count: u64,
    pub body_bytes: u64,
    /// Slots before this time may be on their way out, so no new message may take one.
    horizon: Millis,
    withdrawn: Withdrawn,
}

#[derive(Clone)]
struct Run {
    id: u64,
    /// Never empty.
    places: VecDeque<Place>,
    /// No message before this slot remains.
    resume_at: Slot,
    last: Slot,
    head: Option<Head>,
    /// It may not grow, as a copy of it is being written.
    is_merging: bool,
}

/// A run's first page.
#[derive(Clone)]
struct Head {
    page: Bytes,
    /// Never empty.
    rest: Bytes,
    last: Slot,
}

#[derive(Serialize, Deserialize)]
pub struct StoredTimetable {
    runs: Vec<(Slot, Slot, Vec<StoredPlace>)>,
    next_seq: u64,
    count: u64,
    body_bytes: u64,
    withdrawn: Withdrawn,
}

/// Messages whose time has come. They stay until the `Release` is applied.
pub struct Due {
    pub messages: Vec<Bytes>,
    pub(super) before: Slot,
    pub(super) body_bytes: u64,
}

/// Runs that are being rewritten as one.
pub struct Merge {
    owner: Owner,
    durable: bool,
    inputs: Vec<Run>,
    withdrawn: RoaringTreemap,
}

impl Timetable {
    pub fn horizon(&self) -> Millis {
        self.horizon
    }

    pub fn insert(&mut self, payload: &Payload, not_before: Millis) {
        for (message, encoded) in Message::each(&payload.data) {
            let slot = Slot {
                due: message.due.unwrap_or(0).max(not_before),
                seq: self.next_seq,
            };
            self.fresh.insert(slot, payload.data.slice_ref(encoded));
            self.next_seq += 1;
            self.count += 1;
            self.body_bytes += message.body.len() as u64;
        }
        self.fresh_bytes += payload.data.len();
        self.charges.push(payload.charge.clone());
    }

    pub fn clear(&mut self) {
        (self.runs, self.count, self.body_bytes) = Default::default();
        self.withdrawn = Withdrawn::after_clearing(self.next_seq);
        self.forget_fresh();
    }

    pub fn release(&mut self, before: Slot, count: u64, body_bytes: u64) {
        self.count -= count;
        self.body_bytes -= body_bytes;
        self.fresh = self.fresh.split_off(&before);
        if self.fresh.is_empty() {
            self.forget_fresh();
        }
        self.runs.retain_mut(|run| run.skip_to(before));
        self.withdrawn.note_release(before);
    }

    fn forget_fresh(&mut self) {
        (self.fresh, self.fresh_bytes, self.charges) = Default::default();
    }

    pub fn resident_bytes(&self) -> usize {
        self.fresh_bytes
    }

    /// No message is due before this.
    pub fn next_due(&self) -> Millis {
        let fresh = self.fresh.keys().next().copied();
        self.runs
            .iter()
            .map(|run| run.resume_at)
            .chain(fresh)
            .min()
            .map_or(NEVER, |slot| slot.due)
    }

    /// The pages without which the messages due by `now` cannot all be found.
    pub fn loads(&self, owner: Owner, now: Millis) -> impl Iterator<Item = Load> {
        let unread = self
            .runs
            .iter()
            .filter(move |run| run.head.is_none() && run.resume_at.due <= now);
        unread.map(move |run| Load {
            owner,
            place: run.places[0].clone(),
        })
    }

    pub fn loaded(&mut self, place: &Place, page: Bytes, now: Millis) -> store::Result<()> {
        let Some(index) = self
            .runs
            .iter()
            .position(|run| run.places[0].starts_with(place))
        else {
            return Ok(());
        };
        let run = &mut self.runs[index];
        if !run.set_head(page)? {
            self.runs.swap_remove(index);
        } else if run.resume_at.due > now + KEEP_PAGE_MS {
            run.head = None;
        }
        Ok(())
    }

    pub fn due(&mut self, now: Millis) -> Option<Due> {
        self.horizon = self.horizon.max(now + 1);
        let crowd = self
            .fresh
            .keys()
            .take_while(|slot| slot.due <= now)
            .nth(RELEASE_AT_ONCE)
            .copied();
        let unknown = self.runs.iter().map(|run| {
            run.head
                .as_ref()
                .map_or(run.resume_at, |head| head.last.next())
        });
        let before = unknown.chain(crowd).fold(
            Slot {
                due: now + 1,
                seq: 0,
            },
            Slot::min,
        );

        let mut due: Vec<_> = self
            .fresh
            .range(..before)
            .map(|(slot, message)| (*slot, message.clone()))
            .collect();
        for head in self.runs.iter().filter_map(|run| run.head.as_ref()) {
            let ready = entries(&head.rest).take_while(|(slot, _)| *slot < before);
            due.extend(ready.map(|(slot, message)| (slot, head.rest.slice_ref(message))));
        }
        // Even if all are withdrawn, the runs must move on.
        let is_any_due = !due.is_empty();
        due.retain(|(slot, _)| !self.withdrawn.seqs.contains(slot.seq));
        due.sort_by_key(|(slot, _)| *slot);
        let bodies = due
            .iter()
            .map(|(_, message)| Message::decode(&mut &message[..]).body.len() as u64);
        let body_bytes = bodies.sum();
        is_any_due.then(|| Due {
            body_bytes,
            messages: due.into_iter().map(|(_, message)| message).collect(),
            before,
        })
    }

    pub fn flush(&mut self, owner: Owner, durable: bool, writer: &mut SegmentWriter) {
        if let (Some(&first), Some(&last)) =
            (self.fresh.keys().next(), self.fresh.keys().next_back())
        {
            let mut run = RunWriter::new(owner, durable);
            self.fresh
                .iter()
                .for_each(|(slot, message)| run.push(*slot, message, message));
            run.hand_over(writer);
            self.charges
                .drain(..)
                .for_each(|charge| writer.hold(charge));
            // Messages that all have one delay thus make one run, which never needs merging.
            let earlier = self
                .runs
                .iter_mut()
                .filter(|run| !run.is_merging && run.last.max(run.resume_at) < first);
            match earlier.max_by_key(|run| run.last) {
                Some(earlier) => {
                    earlier.places.append(&mut run.places);
                    earlier.last = last;
                }
                None => self.add_run(run.places, first, last),
            }
            self.forget_fresh();
        }
    }

    fn add_run(&mut self, places: VecDeque<Place>, resume_at: Slot, last: Slot) {
        self.runs.push(Run {
            id: self.next_run,
            places,
            resume_at,
            last,
            head: None,
            is_merging: false,
        });
        self.next_run += 1;
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.runs.iter().flat_map(|run| &run.places)
    }

    pub fn plan_merge(
        &mut self,
        owner: Owner,
        durable: bool,
        is_wasteful: impl Fn(SegmentId) -> bool,
    ) -> Option<Merge> {
        let inputs = match !self.runs.is_empty() && self.withdrawn.take_sweep(self.count) {
            true => self.runs.clone(),
            false => MERGES.choose(&self.runs, is_wasteful)?,
        };
        for run in &mut self.runs {
            run.is_merging = inputs.iter().any(|input| input.id == run.id);
        }
        Some(Merge {
            owner,
            durable,
            inputs,
            withdrawn: self.withdrawn.seqs.clone(),
        })
    }

    pub fn finish_merge(&mut self, merge: &Merge, places: VecDeque<Place>) {
        let inputs = self.runs.extract_if(.., |run| {
            merge.inputs.iter().any(|input| input.id == run.id)
        });
        let bounds = inputs
            .map(|run| (run.resume_at, run.last))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        if let Some((resume_at, last)) = bounds.filter(|_| !places.is_empty()) {
            self.add_run(places, resume_at, last);
        }
    }

    /// Fresh messages must have been flushed.
    pub fn stored(&self) -> StoredTimetable {
        let runs = self.runs.iter().map(|run| {
            (
                run.resume_at,
                run.last,
                run.places.iter().map(Place::stored).collect(),
            )
        });
        StoredTimetable {
            runs: runs.collect(),
            next_seq: self.next_seq,
            count: self.count,
            body_bytes: self.body_bytes,
            withdrawn: self.withdrawn.clone(),
        }
    }

    pub fn restore(stored: StoredTimetable, segments: &Segments) -> store::Result<Self> {
        let mut timetable = Self {
            next_seq: stored.next_seq,
            count: stored.count,
            body_bytes: stored.body_bytes,
            withdrawn: stored.withdrawn,
            ..Self::default()
        };
        for (resume_at, last, places) in stored.runs {
            let places = places
                .into_iter()
                .map(|place| segments.resolve(place))
                .collect::<store::Result<_>>()?;
            timetable.add_run(places, resume_at, last);
        }
        Ok(timetable)
    }
}

impl OnDisk for Run {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.places.iter()
    }
}

impl Run {
    /// Like `skip_to`, tells whether the run may have more.
    fn set_head(&mut self, page: Bytes) -> store::Result<bool> {
        let rest = page.slice_ref(Owner::skip(&page)?);
        let last = entries(&rest)
            .last()
            .map_or(self.resume_at, |(slot, _)| slot);
        self.head = Some(Head { page, rest, last });
        Ok(self.skip_to(self.resume_at))
    }

    fn skip_to(&mut self, slot: Slot) -> bool {
        self.resume_at = self.resume_at.max(slot);
        let Some(head) = &mut self.head else {
            return true;
        };
        let mut rest = &head.rest[..];
        while let Some((slot, _, after)) = first_entry(rest) {
            if slot >= self.resume_at {
                self.resume_at = slot;
                head.rest.advance(head.rest.len() - rest.len());
                return true;
            }
            rest = after;
        }
        if !self.places[0].advance(&head.page) {
            self.places.pop_front();
        }
        self.head = None;
        !self.places.is_empty()
    }
}

impl Merge {
    /// Writes the merged run, for as long as `go_on` agrees between writes. This blocks on the disk.
    pub fn write(
        &self,
        segments: &Segments,
        mut go_on: impl FnMut() -> bool,
    ) -> store::Result<Option<VecDeque<Place>>> {
        let mut inputs = Reader::of(self.inputs.clone(), self.withdrawn.clone());
        let mut output = RunWriter::new(self.owner, self.durable);
        loop {
            let next = inputs.next(segments)?;
            if let Some((slot, message)) = &next {
                output.push(*slot, message, message);
            }
            if output.bytes >= MERGE_WRITE_BYTES || next.is_none() {
                let mut writer = segments.writer();
                output.hand_over(&mut writer);
                writer.write()?;
                if !go_on() {
                    return Ok(None);
                }
            }
            if next.is_none() {
                return Ok(Some(output.places));
            }
        }
    }
}

struct RunWriter {
    owner: Owner,
    durable: bool,
    pages: Vec<Gather>,
    bytes: usize,
    places: VecDeque<Place>,
}

impl RunWriter {
    fn new(owner: Owner, durable: bool) -> Self {
        Self {
            owner,
            durable,
            pages: Vec::new(),
            bytes: 0,
            places: VecDeque::new(),
        }
    }

    fn push(&mut self, slot: Slot, owner: &Bytes, message: &[u8]) {
        if self
            .pages
            .last()
            .is_none_or(|page| page.len() + message.len() + size_of::<Slot>() > RUN_PAGE_BYTES)
        {
            self.pages.push(self.owner.start_page());
        }
        let page = self.pages.last_mut().expect("one was just added");
        page.inline.put_u64_le(slot.due);
        page.inline.put_u64_le(slot.seq);
        page.push(owner, message);
        self.bytes += message.len();
    }

    fn hand_over(&mut self, writer: &mut SegmentWriter) {
        for page in self.pages.drain(..) {
            let place = writer.add(page, self.durable);
            if !self
                .places
                .back_mut()
                .is_some_and(|last| last.extend(&place))
            {
                self.places.push_back(place);
            }
        }
        self.bytes = 0;
    }
}

/// The slot and the encoded message at the front of a page's entries, and what follows them.
fn first_entry(mut bytes: &[u8]) -> Option<(Slot, &[u8], &[u8])> {
    let slot = Slot {
        due: bytes.try_get_u64_le().ok()?,
        seq: bytes.get_u64_le(),
    };
    let (_, message) = Message::each(bytes).next()?;
    Some((slot, message, &bytes[message.len()..]))
}

fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (Slot, &[u8])> {
    std::iter::from_fn(move || {
        let (slot, message, rest) = first_entry(bytes)?;
        bytes = rest;
        Some((slot, message))
    })
}
