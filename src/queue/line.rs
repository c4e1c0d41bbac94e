//! The messages that wait behind one key, by number: about two bytes each, and on disk if many.

use std::collections::VecDeque;
use std::sync::Arc;

use super::groups::Spot;
use super::page::Owner;
use crate::store::{self, Charge, Memory, Place, SegmentWriter};

const CHUNK_BYTES: usize = 256;

/// Read in the order of its fields.
#[derive(Default)]
pub struct Line {
    front: VecDeque<u8>,
    on_disk: VecDeque<Place>,
    unwritten: VecDeque<(Vec<u8>, Arc<Charge>)>,
    back: Vec<u8>,
    /// Each entry holds its distance from the one before.
    last_pushed: u64,
    last_popped: u64,
}

impl Line {
    /// Tells whether it now has something to spill.
    pub fn push(&mut self, spot: Spot, level: u8, memory: &Arc<Memory>) -> bool {
        let step = spot
            .0
            .wrapping_sub(std::mem::replace(&mut self.last_pushed, spot.0));
        store::encode_into(&(step, level), &mut self.back);
        let is_full = self.back.len() >= CHUNK_BYTES;
        if is_full {
            let chunk = std::mem::take(&mut self.back);
            let charge = memory.charge(chunk.capacity());
            self.unwritten.push_back((chunk, charge));
        }
        is_full
    }

    /// Nothing if it is empty, or if `next_page` must first be loaded.
    pub fn pop(&mut self) -> Option<(Spot, u8)> {
        if self.front.is_empty() && self.on_disk.is_empty() {
            let next = self.unwritten.pop_front().map(|(chunk, _)| chunk);
            self.front = next
                .unwrap_or_else(|| std::mem::take(&mut self.back))
                .into();
        }
        let mut rest = &*self.front.make_contiguous();
        let (step, level) = if rest.is_empty() {
            return None;
        } else {
            store::decode::<(u64, u8)>(&mut rest).expect("it holds whole entries")
        };
        let left = rest.len();
        self.front.drain(..self.front.len() - left);
        self.last_popped = self.last_popped.wrapping_add(step);
        Some((Spot(self.last_popped), level))
    }

    pub fn next_page(&self) -> Option<&Place> {
        self.on_disk.front().filter(|_| self.front.is_empty())
    }

    pub fn loaded(&mut self, entries: &[u8]) {
        self.on_disk.pop_front();
        self.front = entries.to_vec().into();
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten
            .iter()
            .map(|(_, charge)| charge.bytes())
            .sum()
    }

    pub fn spill(&mut self, owner: Owner, writer: &mut SegmentWriter) {
        const CHUNKS_PER_PAGE: usize = 64;
        for chunks in Vec::from(std::mem::take(&mut self.unwritten)).chunks(CHUNKS_PER_PAGE) {
            let mut page = owner.start_page();
            chunks
                .iter()
                .for_each(|(chunk, _)| page.inline.extend_from_slice(chunk));
            self.on_disk.push_back(writer.add(page, false));
        }
    }
}
