//! Tells which extents may hold a message id or a key, in one small read.
//!
//! An entry is a 32-bit hash with an extent's place in the head below it. Entries are sorted, split
//! into buckets by hash, and written as varints of their differences: about three bytes each.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::format::Section;

const BUCKET_ENTRIES: usize = 4096;

/// A hash, and an extent that holds a message with it.
pub type Entry = (u32, u32);

pub fn hash_message_id(id: &[u8]) -> u32 {
    xxh3_64_with_seed(id, 0) as u32
}

pub fn hash_key(key: &[u8]) -> u32 {
    xxh3_64_with_seed(key, 1) as u32
}

pub fn bucket_of(hash: u32, buckets: usize) -> usize {
    ((u64::from(hash) * buckets as u64) >> 32) as usize
}

fn extent_bits(extents: usize) -> u32 {
    extents.next_power_of_two().trailing_zeros()
}

/// Each input rises by hash, and together they hold about `estimate` entries, or none if that is 0.
pub fn build(
    inputs: impl Iterator<Item = impl Iterator<Item = Entry>>,
    estimate: usize,
    extents: usize,
) -> (Vec<Section>, Vec<u8>) {
    let (count, bits) = (estimate.div_ceil(BUCKET_ENTRIES), extent_bits(extents));
    let mut inputs: Vec<_> = inputs.map(Iterator::peekable).collect();
    let (mut buckets, mut bytes, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for bucket in 0..count {
        values.clear();
        for input in &mut inputs {
            while let Some((hash, extent)) =
                input.next_if(|(hash, _)| bucket_of(*hash, count) == bucket)
            {
                values.push(u64::from(hash) << bits | u64::from(extent));
            }
        }
        // A stable sort merges the runs that are there.
        values.sort();
        values.dedup();
        let (start, mut last) = (bytes.len(), 0);
        for value in &values {
            let difference = value - std::mem::replace(&mut last, *value);
            bytes = postcard::to_extend(&difference, bytes).expect("a vector has room");
        }
        buckets.push(Section::of(&bytes[start..]));
    }
    (buckets, bytes)
}

/// Those of one bucket, in order.
pub fn entries(mut bucket: &[u8], extents: usize) -> impl Iterator<Item = Entry> {
    let (bits, mut value) = (extent_bits(extents), 0_u64);
    std::iter::from_fn(move || {
        let difference: u64;
        (difference, bucket) = postcard::take_from_bytes(bucket).ok()?;
        value = value.checked_add(difference)?;
        Some(((value >> bits) as u32, (value & ((1 << bits) - 1)) as u32))
    })
}
