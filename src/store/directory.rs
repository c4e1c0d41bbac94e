//! The layout of the data directory, its lock and its format version.

use std::fs::TryLockError;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
use fs_err::{File, OpenOptions};

use super::{Result, StoreError};

pub const FORMAT: u32 = 1;

pub struct Directory {
    root: PathBuf,
    /// Random, and mixed into the journal's checksums so that no message can pose as a commit.
    pub salt: u64,
    _lock: File,
}

impl Directory {
    pub fn open(root: &Path) -> Result<Self> {
        fs_err::create_dir_all(root)?;
        let lock = private_file().open(root.join("lock"))?;
        match lock.file().try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StoreError::Locked(root.into())),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let mut directory = Self {
            root: root.into(),
            salt: 0,
            _lock: lock,
        };
        let (format, id) = (root.join("format"), root.join("id"));
        if !format.try_exists()? {
            directory.create(&format, &id)?;
        }
        let found = fs_err::read_to_string(&format)?.trim().to_owned();
        if found != FORMAT.to_string() {
            return Err(StoreError::Format {
                path: format,
                found,
            });
        }
        directory.salt = u64::from_str_radix(fs_err::read_to_string(&id)?.trim(), 16)
            .map_err(|error| StoreError::damaged(id, error.to_string()))?;
        Ok(directory)
    }

    /// The format file comes last, so its presence means that the rest is complete.
    fn create(&self, format: &Path, id: &Path) -> Result<()> {
        use std::os::unix::fs::DirBuilderExt;

        for folder in [self.journal(), self.segments(), self.index()] {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)?;
            if fs_err::read_dir(&folder)?.next().is_some() {
                return Err(StoreError::damaged(
                    format,
                    "it is missing, though the directory holds data",
                ));
            }
        }
        let unfinished = format.with_extension("new");
        write_synced(id, &format!("{:016x}\n", fastrand::u64(..)))?;
        write_synced(&unfinished, &format!("{FORMAT}\n"))?;
        sync_path(&self.root)?;
        fs_err::rename(unfinished, format)?;
        sync_path(&self.root)?;
        Ok(sync_path(&self.root.join(".."))?)
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub fn segments(&self) -> PathBuf {
        self.root.join("segments")
    }

    pub fn index(&self) -> PathBuf {
        self.root.join("index")
    }
}

/// Opens for writing, creating the file for its owner's eyes only.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn numbered_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}"))
}

/// The numbers and lengths of the files that `numbered_path` names in a folder.
pub fn numbered_files(folder: &Path) -> io::Result<Vec<(u64, u64)>> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if let Ok(number) = entry.file_name().to_string_lossy().parse() {
            files.push((number, entry.metadata()?.len()));
        }
    }
    Ok(files)
}

fn write_synced(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
