//! Makes an object of a spool's messages.

use bytes::Bytes;
use zstd::bulk::Compressor;

use super::format::{Extent, Head, Section};
use super::index::{self, Entry};
use super::records;
use crate::clock::Millis;
use crate::queue::{Message, Piece, Series};
use crate::store::{self, Segments};

/// A chunk ends with the message that takes it past this. Any of its messages costs a read of all.
const CHUNK_BYTES: usize = 256 * 1024;
const ZSTD_LEVEL: i32 = 1;

/// This blocks on the disk, and computes. There must be at least one piece.
pub fn pack(
    series: &Series,
    key_header: Option<Box<[u8]>>,
    pieces: Vec<Piece>,
    segments: &Segments,
) -> store::Result<Bytes> {
    let mut packer = Packer::new(pieces[0].seqs.start, key_header)?;
    for piece in pieces {
        for (entered, messages) in piece.read(segments)? {
            for (message, _) in Message::each(&messages) {
                packer.add(&message, entered)?;
            }
        }
    }
    Ok(packer.finish(series)?)
}

pub(super) struct Packer {
    key_header: Option<Box<[u8]>>,
    compressor: Compressor<'static>,
    /// The chunk that is being filled.
    extent: Extent,
    raw: Vec<u8>,
    compressed: Vec<u8>,
    extents: Vec<Extent>,
    sections: Vec<Section>,
    chunks: Vec<u8>,
    entries: Vec<Entry>,
}

impl Packer {
    pub fn new(first_seq: u64, key_header: Option<Box<[u8]>>) -> std::io::Result<Self> {
        Ok(Self {
            key_header,
            compressor: Compressor::new(ZSTD_LEVEL)?,
            extent: Extent {
                first_seq,
                ..Extent::default()
            },
            raw: Vec::new(),
            compressed: Vec::new(),
            extents: Vec::new(),
            sections: Vec::new(),
            chunks: Vec::new(),
            entries: Vec::new(),
        })
    }

    #[inline]
    pub fn add(&mut self, message: &Message, entered: Millis) -> std::io::Result<()> {
        let extent = &mut self.extent;
        if extent.count == 0 {
            (extent.first_time, extent.last_time) = (entered, entered);
        }
        records::write(message, entered - extent.last_time, &mut self.raw);
        (extent.count, extent.last_time) = (extent.count + 1, entered);

        let (properties, chunk) = (message.parsed_properties(), self.extents.len() as u32);
        if let Some(id) = properties.message_id {
            self.entries.push((index::hash_message_id(id), chunk));
        }
        if let Some(key) = records::key_of(&properties, self.key_header.as_deref()) {
            self.entries.push((index::hash_key(&key), chunk));
        }
        if self.raw.len() >= CHUNK_BYTES {
            self.end_chunk()?;
        }
        Ok(())
    }

    fn end_chunk(&mut self) -> std::io::Result<()> {
        let compressed = &mut self.compressed;
        compressed.clear();
        compressed.reserve(zstd::zstd_safe::compress_bound(self.raw.len()));
        self.compressor.compress_to_buffer(&self.raw, compressed)?;
        self.sections.push(Section::of(compressed));
        self.chunks.extend_from_slice(compressed);
        self.extents.push(Extent {
            raw_bytes: self.raw.len() as u64,
            stored_bytes: compressed.len() as u64,
            ..self.extent
        });
        (self.extent.first_seq, self.extent.count) = (self.extent.seqs().end, 0);
        self.raw.clear();
        Ok(())
    }

    pub fn finish(mut self, series: &Series) -> std::io::Result<Bytes> {
        if self.extent.count > 0 {
            self.end_chunk()?;
        }
        self.entries
            .sort_unstable_by_key(|(hash, chunk)| u64::from(*hash) << 32 | u64::from(*chunk));
        self.entries.dedup();
        let (count, entries) = (self.entries.len(), [self.entries.into_iter()]);
        let (buckets, index) = index::build(entries.into_iter(), count, self.extents.len());
        let head = Head {
            vhost: series.vhost.clone(),
            queue: series.queue.clone(),
            key_header: self.key_header,
            extents: self.extents,
            buckets,
            chunks: self.sections,
            end: 0,
        };
        Ok(head.encode(&index, &self.chunks))
    }
}
