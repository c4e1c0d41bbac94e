//! Reads waiting messages in the order of release, from a copy of the timetable's runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytes::Bytes;
use roaring::RoaringTreemap;

use super::{Run, Slot, Timetable, first_entry};
use crate::store::{self, Segments};

pub struct Reader {
    /// The next one is last.
    fresh: Vec<(Slot, Bytes)>,
    runs: Vec<Run>,
    /// No message of the run with that index comes before the slot.
    order: BinaryHeap<Reverse<(Slot, usize)>>,
    withdrawn: RoaringTreemap,
}

impl Timetable {
    pub fn read_from(&self, from: Slot) -> Reader {
        let mut runs = self.runs.clone();
        runs.retain_mut(|run| run.last >= from && run.skip_to(from));
        let fresh = self.fresh.range(from..).rev();
        Reader {
            fresh: fresh.map(|(slot, data)| (*slot, data.clone())).collect(),
            ..Reader::of(runs, self.withdrawn.seqs.clone())
        }
    }
}

impl Reader {
    pub(super) fn of(runs: Vec<Run>, withdrawn: RoaringTreemap) -> Self {
        let starts = runs.iter().map(|run| run.resume_at);
        Self {
            order: starts.zip(0..).map(Reverse).collect(),
            fresh: Vec::new(),
            runs,
            withdrawn,
        }
    }

    /// The next message, encoded. This blocks on the disk.
    pub fn next(&mut self, segments: &Segments) -> store::Result<Option<(Slot, Bytes)>> {
        loop {
            let on_disk = self.order.peek().map(|Reverse((slot, _))| *slot);
            let is_next = |(slot, _): &mut (Slot, Bytes)| on_disk.is_none_or(|other| *slot < other);
            let entry = match self.fresh.pop_if(is_next) {
                None if on_disk.is_none() => return Ok(None),
                None => self.advance_first_run(segments)?,
                fresh => fresh,
            };
            if let Some(entry) = entry.filter(|(slot, _)| !self.withdrawn.contains(slot.seq)) {
                return Ok(Some(entry));
            }
        }
    }

    /// Takes its first message, or else reads the page which tells when that one's turn is.
    fn advance_first_run(&mut self, segments: &Segments) -> store::Result<Option<(Slot, Bytes)>> {
        let Reverse((_, index)) = self.order.pop().expect("a run is left");
        let run = &mut self.runs[index];
        let entry = run.head.as_ref().map(|head| {
            let (slot, message, _) = first_entry(&head.rest).expect("a head is not empty");
            (slot, head.rest.slice_ref(message))
        });
        let has_more = match &entry {
            Some((slot, _)) => run.skip_to(slot.next()),
            None => run.set_head(segments.read(&run.places[0])?)?,
        };
        if has_more {
            self.order.push(Reverse((run.resume_at, index)));
        }
        Ok(entry)
    }
}
