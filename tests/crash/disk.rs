//! An ext4 image on a loop device.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::shell;

/// Mounted until it is dropped.
pub struct Disk {
    /// Holds `image`, and `mount` where it is mounted.
    dir: TempDir,
}

impl Disk {
    pub fn new(mebibytes: u64) -> Result<Self> {
        let disk = Self {
            dir: TempDir::new()?,
        };
        File::create(disk.dir.path().join("image"))?.set_len(mebibytes << 20)?;
        fs::create_dir(disk.path(""))?;
        // Lazy initialisation would write to the image in the background, even during a cut.
        disk.run("mkfs.ext4 -q -b 4096 -m 0 -E lazy_itable_init=0,lazy_journal_init=0 image")?;
        disk.mount()?;
        Ok(disk)
    }

    /// A path on the disk.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("mount").join(name)
    }

    /// Forgets every write that was not synced. No file on the disk may be open.
    pub fn cut_power(&self) -> Result<()> {
        // The page cache has not reached the image yet, but would on unmounting.
        self.run("cp --sparse=always image copy")?;
        self.run("umount --lazy mount")?;
        self.run("mv copy image")?;
        self.mount()
    }

    /// Takes up all the free space.
    pub fn fill(&self) -> Result<()> {
        let mut ballast = File::create(self.path("ballast"))?;
        loop {
            match ballast.write_all(&[0; 64 << 10]) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn make_room(&self) -> Result<()> {
        // Creating it truncates it, whether or not it outlasted a cut.
        Ok(File::create(self.path("ballast"))?.sync_all()?)
    }

    fn mount(&self) -> Result<()> {
        // The long commit interval stops ext4 from syncing of its own accord.
        self.run("mount -o loop,commit=300 image mount")
    }

    fn run(&self, command: &str) -> Result<()> {
        shell::run(command, &self.dir)
    }
}

#[cfg(feature = "partition-tests")]
impl Disk {
    /// Every write to it hangs until the holder is dropped.
    pub fn freeze(&self) -> Result<shell::Holder> {
        // On a plain directory, `fsfreeze` would freeze the machine's own file system.
        let script =
            "mountpoint -q mount && fsfreeze -f mount || exit; echo; cat; fsfreeze -u mount";
        let mut command = std::process::Command::new("sh");
        shell::Holder::start(command.args(["-c", script]).current_dir(&self.dir))
    }

    /// The space that the files in a directory take up.
    pub fn bytes_in(&self, dir: &str) -> Result<u64> {
        use std::os::unix::fs::MetadataExt;
        let files = fs::read_dir(self.path(dir))?.filter_map(|file| file.ok()?.metadata().ok());
        Ok(files.map(|file| file.blocks() * 512).sum())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Err(error) = self.run("umount --lazy mount") {
            eprintln!("{error:#}");
        }
    }
}
