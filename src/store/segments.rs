//! Segments: append-only files of checksummed pages, shared by all queues.
//!
//! A `Place` keeps its segment alive. A segment that none refers to is deleted: at once if it only
//! held transient messages, else after a checkpoint, as the previous one may still name it.

mod copying;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::directory::{numbered_files, numbered_path, private_file, sync_path};
use super::{Charge, Reserve, Result, StoreError, checksum};
use crate::gather::Gather;

/// A page starts with the length and the checksum of its contents.
const PAGE_HEADER_BYTES: usize = 8;

/// Covers a small page, so that its header needs no read of its own.
const FIRST_READ_BYTES: usize = 17 * 1024;
const OPEN_FILES: usize = 32;

pub type SegmentId = u64;

pub(super) struct Segment {
    id: SegmentId,
    durable: bool,
    written: AtomicU64,
}

/// Where one page lies, or several that follow each other.
#[derive(Clone)]
pub struct Place {
    segment: Arc<Segment>,
    offset: u32,
    len: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredPlace {
    segment: SegmentId,
    offset: u32,
    len: u32,
}

impl Place {
    pub fn segment(&self) -> SegmentId {
        self.segment.id
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_written(&self) -> bool {
        self.segment.written.load(Ordering::Acquire) >= u64::from(self.offset) + u64::from(self.len)
    }

    pub fn is_durable(&self) -> bool {
        self.segment.durable
    }

    pub fn stored(&self) -> StoredPlace {
        StoredPlace {
            segment: self.segment.id,
            offset: self.offset,
            len: self.len,
        }
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        (self.segment.id, self.offset) == (other.segment.id, other.offset)
    }

    /// Takes in `next` if it follows directly.
    pub fn extend(&mut self, next: &Self) -> bool {
        let follows = (self.segment.id, self.offset + self.len) == (next.segment.id, next.offset);
        if follows {
            self.len += next.len;
        }
        follows
    }

    /// Drops the first page, given its contents, and tells whether any is left.
    pub fn advance(&mut self, page: &[u8]) -> bool {
        let len = (PAGE_HEADER_BYTES + page.len()) as u32;
        (self.offset, self.len) = (self.offset + len, self.len - len);
        self.len > 0
    }
}

pub struct Segments {
    folder: PathBuf,
    file_bytes: u64,
    reserve: Arc<Reserve>,
    all: Mutex<BTreeMap<SegmentId, Arc<Segment>>>,
    tail: Mutex<Tail>,
    /// Unused, and named by no checkpoint any more.
    condemned: Mutex<Vec<SegmentId>>,
    /// The files that were opened last, oldest first.
    readable: Mutex<VecDeque<(SegmentId, Arc<File>)>>,
}

#[derive(Default)]
struct Tail {
    next_id: SegmentId,
    /// The segments that take new pages, transient and durable, with the bytes given out in each.
    open: [Option<(SegmentId, u64)>; 2],
    unsynced: Vec<SegmentId>,
}

/// Gives pages their places at once, so that it can be used under a queue's lock, and writes later.
pub struct SegmentWriter<'a> {
    segments: &'a Segments,
    tail: MutexGuard<'a, Tail>,
    queued: Vec<(Place, Gather)>,
    queued_bytes: usize,
    charges: Vec<Arc<Charge>>,
}

impl Segments {
    pub(super) fn open(folder: PathBuf, file_bytes: u64, reserve: Arc<Reserve>) -> Result<Self> {
        let all: BTreeMap<_, _> = numbered_files(&folder)?
            .into_iter()
            .map(|(id, len)| {
                (
                    id,
                    Arc::new(Segment {
                        id,
                        durable: true,
                        written: len.into(),
                    }),
                )
            })
            .collect();
        let tail = Tail {
            next_id: all.last_key_value().map_or(0, |(id, _)| id + 1),
            ..Tail::default()
        };
        // Offsets are 32 bits wide.
        Ok(Self {
            folder,
            file_bytes: file_bytes.min(1 << 30),
            reserve,
            all: Mutex::new(all),
            tail: Mutex::new(tail),
            condemned: Mutex::default(),
            readable: Mutex::default(),
        })
    }

    pub fn resolve(
        &self,
        StoredPlace {
            segment,
            offset,
            len,
        }: StoredPlace,
    ) -> Result<Place> {
        let found = self.all.lock().get(&segment).cloned();
        found
            .filter(|found| {
                found.written.load(Ordering::Relaxed) >= u64::from(offset) + u64::from(len)
            })
            .map(|segment| Place {
                segment,
                offset,
                len,
            })
            .ok_or_else(|| {
                StoreError::damaged(
                    numbered_path(&self.folder, segment),
                    "it is missing or cut short",
                )
            })
    }

    pub fn writer(&self) -> SegmentWriter<'_> {
        SegmentWriter {
            segments: self,
            tail: self.tail.lock(),
            queued: Vec::new(),
            queued_bytes: 0,
            charges: Vec::new(),
        }
    }

    /// Reads the contents of the first page at `place`. The caller must not hold a writer.
    pub fn read(&self, place: &Place) -> Result<Bytes> {
        if !place.is_written() {
            drop(self.tail.lock());
        }
        let (file, offset) = (self.file(place.segment.id)?, u64::from(place.offset));
        let damaged = || {
            StoreError::damaged(
                file.path(),
                format!("the page at byte {offset} fails its checksum"),
            )
        };
        let mut page = vec![0; place.len().min(FIRST_READ_BYTES)];
        file.read_exact_at(&mut page, offset)?;
        let mut header = &page[..];
        let (end, expected) = (
            PAGE_HEADER_BYTES + header.get_u32_le() as usize,
            header.get_u32_le(),
        );
        if end > place.len() || end == PAGE_HEADER_BYTES {
            return Err(damaged());
        }
        let known = page.len().min(end);
        page.resize(end, 0);
        file.read_exact_at(&mut page[known..], offset + known as u64)?;
        let page = Bytes::from(page).slice(PAGE_HEADER_BYTES..);
        if checksum([&page[..]]) != expected {
            return Err(damaged());
        }
        Ok(page)
    }

    fn file(&self, id: SegmentId) -> Result<Arc<File>> {
        if let Some((_, file)) = self.readable.lock().iter().rfind(|(open, _)| *open == id) {
            return Ok(file.clone());
        }
        let file = Arc::new(File::open(numbered_path(&self.folder, id))?);
        let mut readable = self.readable.lock();
        if readable.len() == OPEN_FILES {
            readable.pop_front();
        }
        readable.push_back((id, file.clone()));
        Ok(file)
    }

    /// Syncs every durable page that has been given a place.
    pub fn sync(&self) -> Result<()> {
        let unsynced = std::mem::take(&mut self.tail.lock().unsynced);
        for id in &unsynced {
            if self.all.lock().contains_key(id) {
                File::open(numbered_path(&self.folder, *id))?.sync_data()?;
            }
        }
        if !unsynced.is_empty() {
            sync_path(&self.folder)?;
        }
        Ok(())
    }

    /// The length of each segment that is in use.
    pub fn sizes(&self) -> Vec<(SegmentId, u64)> {
        let all = self.all.lock();
        let used = all
            .values()
            .filter(|segment| Arc::strong_count(segment) > 1);
        used.map(|segment| (segment.id, segment.written.load(Ordering::Relaxed)))
            .collect()
    }

    /// Whether a checkpoint would free a segment.
    pub fn any_unused(&self) -> bool {
        self.all
            .lock()
            .values()
            .any(|segment| segment.durable && Arc::strong_count(segment) == 1)
    }

    /// Sends no more pages to these segments.
    pub fn seal(&self, is_sealed: impl Fn(SegmentId) -> bool) {
        for open in &mut self.tail.lock().open {
            open.take_if(|(id, _)| is_sealed(*id));
        }
    }

    pub fn delete_unused(&self) -> Result<()> {
        self.condemn(self.take_unused(false));
        loop {
            // Held while the file goes, as `adopt` may want it back.
            let mut condemned = self.condemned.lock();
            let Some(id) = condemned.pop() else {
                return Ok(());
            };
            self.readable.lock().retain(|(open, _)| *open != id);
            fs_err::remove_file(numbered_path(&self.folder, id))?;
            MutexGuard::unlock_fair(condemned);
        }
    }

    pub(super) fn take_unused(&self, durable: bool) -> Vec<Arc<Segment>> {
        let mut all = self.all.lock();
        let unused = all.extract_if(.., |_, segment| {
            segment.durable == durable && Arc::strong_count(segment) == 1
        });
        unused.map(|(_, segment)| segment).collect()
    }

    pub(super) fn put_back(&self, unused: Vec<Arc<Segment>>) {
        self.all
            .lock()
            .extend(unused.into_iter().map(|segment| (segment.id, segment)));
    }

    /// Deleting many files takes long, so a checkpoint leaves it to `delete_unused`.
    pub(super) fn condemn(&self, unused: Vec<Arc<Segment>>) {
        if !unused.is_empty() {
            self.condemned
                .lock()
                .extend(unused.iter().map(|segment| segment.id));
        }
    }
}

impl SegmentWriter<'_> {
    pub fn add(&mut self, page: Gather, durable: bool) -> Place {
        let len = (PAGE_HEADER_BYTES + page.len()) as u64;
        let tail = &mut *self.tail;
        let mut all = self.segments.all.lock();
        let open = &mut tail.open[usize::from(durable)];
        let with_room = open.filter(|(_, end)| end + len <= self.segments.file_bytes);
        let (segment, offset) = with_room
            .and_then(|(id, end)| Some((all.get(&id)?.clone(), end)))
            .unwrap_or_else(|| {
                let segment = Arc::new(Segment {
                    id: tail.next_id,
                    durable,
                    written: 0.into(),
                });
                all.insert(segment.id, segment.clone());
                tail.next_id += 1;
                (segment, 0)
            });
        *open = Some((segment.id, offset + len));
        if durable && tail.unsynced.last() != Some(&segment.id) {
            tail.unsynced.push(segment.id);
        }
        let place = Place {
            segment,
            offset: offset as u32,
            len: len as u32,
        };
        self.queued_bytes += page.len();
        self.queued.push((place.clone(), page));
        place
    }

    /// Keeps memory accounted for until it has been written.
    pub fn hold(&mut self, charge: Arc<Charge>) {
        self.charges.push(charge);
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn write(mut self) -> Result<()> {
        if !self.queued.is_empty() {
            self.segments.reserve.make_room(self.queued_bytes as u64)?;
        }
        self.queued.sort_by_key(|(place, _)| place.segment.id);
        for pages in self
            .queued
            .chunk_by(|(a, _), (b, _)| a.segment.id == b.segment.id)
        {
            let first = &pages[0].0;
            let headers: Vec<_> = pages
                .iter()
                .map(|(_, page)| [page.len() as u32, checksum(page.pieces())].map(u32::to_le_bytes))
                .collect();
            let mut slices = Vec::new();
            for ((_, page), header) in pages.iter().zip(&headers) {
                slices.push(IoSlice::new(header.as_flattened()));
                slices.extend(page.slices_after(0));
            }
            let mut file =
                private_file().open(numbered_path(&self.segments.folder, first.segment.id))?;
            file.seek(SeekFrom::Start(first.offset.into()))?;
            write_all_vectored(&mut file, &mut slices)?;
            let len: u64 = pages.iter().map(|(place, _)| u64::from(place.len)).sum();
            first.segment.written.fetch_add(len, Ordering::Release);
        }
        Ok(())
    }
}

fn write_all_vectored(file: &mut File, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        let written = file.write_vectored(slices)?;
        IoSlice::advance_slices(&mut slices, written);
    }
    Ok(())
}
