//! Disk space that is held back, so that acks, purges and checkpoints can still be written, and
//! free more, on a disk that something else has filled.

use std::io;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::directory::private_file;

/// For the file system's own records.
const SLACK_BYTES: u64 = 256 * 1024;

pub struct Reserve {
    folder: PathBuf,
    full_bytes: u64,
}

impl Reserve {
    pub fn new(folder: PathBuf, full_bytes: u64) -> Self {
        Self { folder, full_bytes }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("reserve")
    }

    fn held(&self) -> u64 {
        std::fs::metadata(self.path()).map_or(0, |file| file.len())
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = statvfs(&self.folder)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Gives up as much as a write of this size lacks.
    pub fn make_room(&self, bytes: u64) -> io::Result<()> {
        let lacking = (bytes + SLACK_BYTES).saturating_sub(self.free_bytes()?);
        if lacking > 0 && self.held() > 0 {
            let file = private_file().open(self.path())?;
            file.set_len(self.held().saturating_sub(lacking))?;
            // Until then the file system may not hand the blocks out again.
            file.sync_all()?;
        }
        Ok(())
    }

    pub fn refill(&self) -> io::Result<()> {
        if self.held() < self.full_bytes && self.free_bytes()? > 4 * self.full_bytes {
            let file = private_file().open(self.path())?;
            // A file system that cannot hold space back, or has just filled, goes without.
            let _ = fallocate(file.file(), FallocateFlags::empty(), 0, self.full_bytes);
        }
        Ok(())
    }
}
