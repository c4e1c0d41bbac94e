//! A channel's deliveries that await an ack, as runs of up to 64 with a bit for each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use crate::broker::{Batch, Queue};
use crate::clock::Millis;
use crate::error::AmqpError;
use crate::queue::bits::mask;
use crate::queue::{ConsumerId, Outcome, Parcel};

/// Deliveries within this time may share a deadline.
const TIMEOUT_STEP_MS: u64 = 250;

/// Who a message was handed to: a consumer, or a `basic.get`.
pub struct Holder {
    pub queue: Arc<Queue>,
    pub consumer: Option<ConsumerId>,
    /// How long it may hold a delivery.
    pub timeout_ms: u64,
    /// Its deliveries are from a former leader. Settling them must not hit later ones of the same messages.
    is_void: AtomicBool,
}

impl Holder {
    pub fn new(queue: Arc<Queue>, consumer: Option<ConsumerId>, timeout_ms: u64) -> Arc<Self> {
        Arc::new(Self {
            queue,
            consumer,
            timeout_ms,
            is_void: AtomicBool::new(false),
        })
    }

    /// Voids its deliveries so far, and gives the holder of the next.
    pub fn restart(&self) -> Arc<Self> {
        self.is_void.store(true, Ordering::Relaxed);
        Self::new(self.queue.clone(), self.consumer, self.timeout_ms)
    }

    #[inline]
    pub fn settle(&self, parcel: Parcel, outcome: Outcome, batch: &mut Batch) {
        if !self.is_void.load(Ordering::Relaxed) {
            batch.settle(&self.queue, self.consumer, parcel, outcome);
        }
    }

    /// For a delivery made now.
    pub fn deadline(&self, now: Millis) -> Millis {
        (now + 1)
            .next_multiple_of(TIMEOUT_STEP_MS)
            .saturating_add(self.timeout_ms)
    }
}

#[derive(Default)]
pub struct Unacked {
    /// By rising tag.
    chunks: VecDeque<Chunk>,
    empty_chunks: usize,
    /// How many of the open deliveries went to consumers.
    pub held_by_consumers: u64,
}

/// Consecutive tags of consecutive messages.
struct Chunk {
    holder: Arc<Holder>,
    first_tag: u64,
    first_seq: u64,
    lane: u16,
    persistent: bool,
    deliveries: u32,
    deadline: Millis,
    len: u32,
    /// Bit `n` is set while the `n`th delivery is not settled.
    open: u64,
    /// Body sizes; the last stands for all that follow it.
    sizes: SmallVec<[u32; 4]>,
}

/// Deliveries that were taken, in a form that `restore` can put back.
#[derive(Clone, Copy)]
pub struct Taken {
    first_tag: u64,
    bits: u64,
}

impl Unacked {
    /// Adds the message at `seq` within `parcel`.
    #[inline]
    pub fn push(
        &mut self,
        tag: u64,
        (holder, deadline): (&Arc<Holder>, Millis),
        parcel: &Parcel,
        seq: u64,
        body_len: usize,
    ) {
        let (
            &Parcel {
                lane,
                persistent,
                deliveries,
                ..
            },
            size,
        ) = (parcel, body_len as u32);
        self.held_by_consumers += u64::from(holder.consumer.is_some());
        if let Some(last) = self.chunks.back_mut()
            && (
                last.first_tag + u64::from(last.len),
                last.first_seq + u64::from(last.len),
            ) == (tag, seq)
            && (last.lane, last.persistent, last.deliveries, last.deadline)
                == (lane, persistent, deliveries, deadline)
            && last.len < u64::BITS
            && last.open != 0
            && Arc::ptr_eq(&last.holder, holder)
        {
            let previous = last.size(last.len - 1);
            if previous != size {
                last.sizes.resize(last.len as usize, previous);
                last.sizes.push(size);
            }
            last.open |= 1 << last.len;
            last.len += 1;
            return;
        }
        let (holder, sizes) = (holder.clone(), SmallVec::from_slice(&[size]));
        self.chunks.push_back(Chunk {
            holder,
            first_tag: tag,
            first_seq: seq,
            lane,
            persistent,
            deliveries,
            deadline,
            len: 1,
            open: 1,
            sizes,
        });
    }

    /// Takes one delivery, or with `multiple` all up to it; tag 0 then means all.
    #[inline]
    pub fn take(
        &mut self,
        tag: u64,
        multiple: bool,
        mut visit: impl FnMut(&Holder, Parcel, Taken),
    ) -> Result<(), AmqpError> {
        let (whole_chunks, partial) = if multiple && tag == 0 {
            (self.chunks.len(), None)
        } else {
            let (index, bit) = self.find(tag).ok_or_else(|| {
                AmqpError::precondition_failed(format!("unknown delivery tag {tag}"))
            })?;
            if multiple {
                (index, Some((index, mask(0..bit + 1))))
            } else {
                (0, Some((index, 1 << bit)))
            }
        };
        for (index, bits) in (0..whole_chunks)
            .map(|index| (index, u64::MAX))
            .chain(partial)
        {
            let chunk = &mut self.chunks[index];
            let mut bits = bits & chunk.open;
            chunk.open &= !bits;
            self.empty_chunks += usize::from(bits != 0 && chunk.open == 0);
            while bits != 0 {
                let start = bits.trailing_zeros();
                let run = start..start + (bits >> start).trailing_ones();
                let parcel = Parcel {
                    lane: chunk.lane,
                    persistent: chunk.persistent,
                    deliveries: chunk.deliveries,
                    count: run.len() as u32,
                    first_seq: chunk.first_seq + u64::from(start),
                    body_bytes: run.clone().map(|index| u64::from(chunk.size(index))).sum(),
                };
                self.held_by_consumers -= if chunk.holder.consumer.is_some() {
                    parcel.count.into()
                } else {
                    0
                };
                bits &= !mask(run.clone());
                visit(
                    &chunk.holder,
                    parcel,
                    Taken {
                        first_tag: chunk.first_tag,
                        bits: mask(run),
                    },
                );
            }
        }
        Ok(())
    }

    /// Undoes a `take`, provided that there was no `prune` since.
    pub fn restore(&mut self, Taken { first_tag, bits }: Taken) {
        let index = self.index_of(first_tag);
        let chunk = &mut self.chunks[index];
        self.empty_chunks -= usize::from(chunk.open == 0);
        self.held_by_consumers += if chunk.holder.consumer.is_some() {
            bits.count_ones().into()
        } else {
            0
        };
        chunk.open |= bits;
    }

    /// With the timeout that it comes from.
    pub fn first_deadline(&self) -> Option<(Millis, u64)> {
        let open = self.chunks.iter().filter(|chunk| chunk.open != 0);
        open.map(|chunk| (chunk.deadline, chunk.holder.timeout_ms))
            .min()
    }

    /// Forgets settled deliveries.
    #[inline]
    pub fn prune(&mut self) {
        while self.chunks.pop_front_if(|chunk| chunk.open == 0).is_some() {
            self.empty_chunks -= 1;
        }
        if self.empty_chunks > self.chunks.len() / 2 {
            self.chunks.retain(|chunk| chunk.open != 0);
            self.empty_chunks = 0;
        }
        if self.chunks.capacity() > 64 + 4 * self.chunks.len() {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }

    #[inline]
    fn index_of(&self, tag: u64) -> usize {
        let is_before = |chunk: &Chunk| chunk.first_tag + u64::from(chunk.len) <= tag;
        if self.chunks.front().is_some_and(is_before) {
            self.chunks.partition_point(is_before)
        } else {
            0
        }
    }

    #[inline]
    fn find(&self, tag: u64) -> Option<(usize, u32)> {
        let index = self.index_of(tag);
        let chunk = self.chunks.get(index)?;
        let bit = tag.checked_sub(chunk.first_tag)? as u32;
        (chunk.open >> bit & 1 == 1).then_some((index, bit))
    }
}

impl Chunk {
    #[inline]
    fn size(&self, index: u32) -> u32 {
        self.sizes[(index as usize).min(self.sizes.len() - 1)]
    }
}
