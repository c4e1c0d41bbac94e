//! The journal's files, which are reused: a sync over blocks that are already written needs no
//! change to the file system's own records, and is about twice as fast.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fs_err::File;
use fs_err::os::unix::fs::{FileExt, OpenOptionsExt};
use parking_lot::Mutex;

use super::Position;
use super::commit::{BLOCK_BYTES, Header};
use super::reader::{End, Reader};
use crate::gather::Gather;
use crate::store::directory::{numbered_path, private_file, sync_path};
use crate::store::{Reserve, Result, checksum};

const MAX_SPARES: usize = 3;
/// Spares beyond the need go once no file has filled for this long.
const KEEP_SPARES: Duration = Duration::from_secs(2);
const WRITE_BYTES: usize = 1024 * 1024;
/// A journal that has taken this much is worth preparing files for.
const BUSY_BYTES: u64 = 32 * BLOCK_BYTES as u64;

pub struct Files {
    folder: PathBuf,
    salt: u64,
    file_bytes: u64,
    reserve: Arc<Reserve>,
    pool: Mutex<Pool>,
}

struct Pool {
    /// Each file's first position and number, oldest first. The last is being written.
    live: VecDeque<(Position, u64)>,
    spares: Vec<u64>,
    next_number: u64,
    /// The last file is half full, or is being written for the first time.
    wants_spare: bool,
    rolled_at: Instant,
}

/// The end of the journal. Only one thread writes at a time.
pub struct Appender {
    file: Option<File>,
    offset: u64,
    /// How much of the file has been written before.
    prepared: u64,
    total: u64,
    buffer: Vec<u8>,
}

impl Files {
    pub fn resume(
        reader: &Reader,
        end: End,
        file_bytes: u64,
        reserve: Arc<Reserve>,
    ) -> Result<(Self, Appender)> {
        let numbers = reader.files.iter().map(|(_, number)| *number);
        let pool = Pool {
            spares: Vec::new(),
            next_number: numbers.clone().max().map_or(0, |number| number + 1),
            live: end.files.iter().copied().collect(),
            wants_spare: false,
            rolled_at: Instant::now(),
        };
        let files = Self {
            folder: reader.folder.clone(),
            salt: reader.salt,
            file_bytes,
            reserve,
            pool: Mutex::new(pool),
        };
        let mut appender = Appender {
            file: None,
            offset: 0,
            prepared: 0,
            total: 0,
            buffer: Vec::new(),
        };
        if let Some((_, number)) = end.files.last() {
            // A killed process may have left its last commit in the page cache alone.
            appender
                .switch_to(files.open(*number)?, end.offset)?
                .sync_data()?;
        }
        for number in numbers.filter(|number| end.files.iter().all(|(_, live)| live != number)) {
            files.keep_or_delete(number)?;
        }
        if !reader.files.is_empty() {
            sync_path(&files.folder)?;
        }
        Ok((files, appender))
    }

    /// Writes go around the page cache where the file system allows, as they are never read back.
    fn open(&self, number: u64) -> Result<File> {
        let path = numbered_path(&self.folder, number);
        #[cfg(target_os = "linux")]
        match private_file().custom_flags(libc::O_DIRECT).open(&path) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            opened => return Ok(opened?),
        }
        Ok(private_file().open(path)?)
    }

    fn create(&self) -> Result<(u64, File)> {
        let number = {
            let mut pool = self.pool.lock();
            pool.next_number += 1;
            pool.next_number - 1
        };
        let file = self.open(number)?;
        sync_path(&self.folder)?;
        Ok((number, file))
    }

    pub fn live_count(&self) -> usize {
        self.pool.lock().live.len()
    }

    /// Writes and syncs one commit. Tells whether the files now need attention in the background.
    pub fn commit(
        &self,
        appender: &mut Appender,
        first: Position,
        records: &Gather,
    ) -> Result<bool> {
        let header = Header {
            first,
            len: records.len() as u64,
            checksum: checksum(records.pieces()),
        };
        let end = appender.offset + header.padded_len();
        let spare_is_faster = end > appender.prepared && appender.prepared < self.file_bytes / 2;
        let rolls = appender.file.is_none()
            || end > self.file_bytes
            || (spare_is_faster && !self.pool.lock().spares.is_empty());
        if rolls || end > appender.prepared {
            self.reserve.make_room(header.padded_len())?;
        }
        if rolls {
            let spare = self.pool.lock().spares.pop();
            let (number, file) = match spare {
                Some(number) => (number, self.open(number)?),
                None => self.create()?,
            };
            self.pool.lock().live.push_back((first, number));
            appender.switch_to(file, 0)?;
        }

        appender.write(
            [&header.encode(self.salt)[..]]
                .into_iter()
                .chain(records.pieces()),
        )?;
        let half = self.file_bytes / 2;
        let wants_spare =
            appender.total >= BUSY_BYTES && (appender.offset > half || appender.prepared < half);
        let mut pool = self.pool.lock();
        if rolls {
            pool.rolled_at = Instant::now();
        }
        let wanted_spare = std::mem::replace(&mut pool.wants_spare, wants_spare);
        Ok(rolls || wants_spare && !wanted_spare)
    }

    /// Writes a spare file in advance if one will soon be needed, and deletes those that will not.
    pub fn prepare_spare(&self) -> Result<()> {
        let mut pool = self.pool.lock();
        let (needed, is_quiet) = (
            usize::from(pool.wants_spare),
            pool.rolled_at.elapsed() > KEEP_SPARES,
        );
        if is_quiet && pool.spares.len() > needed {
            let surplus = pool.spares.split_off(needed);
            drop(pool);
            return Ok(surplus.into_iter().try_for_each(|number| {
                fs_err::remove_file(numbered_path(&self.folder, number))
            })?);
        }
        let has_enough = pool.spares.len() >= needed;
        drop(pool);
        if has_enough || self.reserve.free_bytes()? < 4 * self.file_bytes {
            return Ok(());
        }
        let (number, file) = self.create()?;
        let mut filler = Appender {
            file: Some(file),
            offset: 0,
            prepared: 0,
            total: 0,
            buffer: Vec::new(),
        };
        filler.write(std::iter::repeat_n(
            &[0; BLOCK_BYTES][..],
            self.file_bytes as usize / BLOCK_BYTES,
        ))?;
        self.pool.lock().spares.push(number);
        Ok(())
    }

    /// Frees the files that hold no record from `position` on.
    pub fn recycle_before(&self, position: Position) -> Result<()> {
        loop {
            let mut pool = self.pool.lock();
            let is_spent = pool
                .live
                .get(1)
                .is_some_and(|(first, _)| *first <= position);
            let Some((_, number)) = pool.live.pop_front_if(|_| is_spent) else {
                return Ok(());
            };
            drop(pool);
            self.keep_or_delete(number)?;
        }
    }

    fn keep_or_delete(&self, number: u64) -> Result<()> {
        let path = numbered_path(&self.folder, number);
        let is_prepared = fs_err::metadata(&path)?.len() >= self.file_bytes / 2;
        let mut pool = self.pool.lock();
        if is_prepared && pool.spares.len() < MAX_SPARES {
            pool.spares.push(number);
            return Ok(());
        }
        drop(pool);
        Ok(fs_err::remove_file(path)?)
    }
}

impl Appender {
    fn switch_to(&mut self, file: File, offset: u64) -> Result<&File> {
        (self.offset, self.prepared) = (offset, file.metadata()?.len());
        Ok(self.file.insert(file))
    }

    /// Writes whole blocks from aligned memory, as direct I/O requires, and syncs them.
    fn write<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let file = self
            .file
            .as_ref()
            .expect("a file is opened before the first write");
        if self.buffer.is_empty() {
            self.buffer = vec![0; WRITE_BYTES + BLOCK_BYTES];
        }
        let aligned = self.buffer.as_ptr().align_offset(BLOCK_BYTES);
        let buffer = &mut self.buffer[aligned..][..WRITE_BYTES];
        let (start, mut filled) = (self.offset, 0);
        for mut piece in pieces {
            while !piece.is_empty() {
                if filled == WRITE_BYTES {
                    file.write_all_at(buffer, self.offset)?;
                    (self.offset, filled) = (self.offset + WRITE_BYTES as u64, 0);
                }
                let (now, later) = piece.split_at(piece.len().min(WRITE_BYTES - filled));
                buffer[filled..][..now.len()].copy_from_slice(now);
                (piece, filled) = (later, filled + now.len());
            }
        }
        let padded = filled.next_multiple_of(BLOCK_BYTES);
        buffer[filled..padded].fill(0);
        file.write_all_at(&buffer[..padded], self.offset)?;
        self.offset += padded as u64;
        self.total += self.offset - start;
        Ok(file.sync_data()?)
    }
}
