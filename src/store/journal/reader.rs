//! Reads the journal back, and tells a torn tail from damage.
//!
//! Each commit is synced before the next is written. So a bad commit is a torn tail, which nobody
//! was promised, only if no later commit exists anywhere.

use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;

use fs_err::File;

use super::Position;
use super::commit::{BLOCK_BYTES, HEADER_BYTES, Header};
use crate::store::directory::{numbered_files, numbered_path};
use crate::store::record::{Part, read_record};
use crate::store::{Result, StoreError, checksum};

const READ_BYTES: usize = 256 * 1024;

pub struct Reader {
    pub(super) folder: PathBuf,
    pub(super) salt: u64,
    /// The position of each file's first record, if it has one, and its number. Oldest first.
    pub(super) files: Vec<(Option<Position>, u64)>,
}

/// Where the intact records end.
pub struct End {
    pub next: Position,
    /// The files that were read, with the position that each starts at.
    pub(super) files: Vec<(Position, u64)>,
    /// Within the last of them.
    pub(super) offset: u64,
}

impl Reader {
    pub fn open(folder: PathBuf, salt: u64) -> Result<Self> {
        let mut files = Vec::new();
        for (number, _) in numbered_files(&folder)? {
            let mut header = Vec::new();
            File::open(numbered_path(&folder, number))?
                .take(HEADER_BYTES as u64)
                .read_to_end(&mut header)?;
            files.push((
                Header::decode(&header, salt).map(|header| header.first),
                number,
            ));
        }
        files.sort_unstable();
        Ok(Self {
            folder,
            salt,
            files,
        })
    }

    /// Visits every part of the records at `from` and after.
    pub fn read(
        &self,
        from: Position,
        mut visit: impl FnMut(Position, Part) -> Result<()>,
    ) -> Result<End> {
        let start = self
            .files
            .iter()
            .filter_map(|(first, _)| *first)
            .filter(|first| *first <= from)
            .max();
        let mut end = End {
            next: start.unwrap_or(from),
            files: Vec::new(),
            offset: 0,
        };
        let mut records = Vec::new();
        for &(first, number) in &self.files {
            if first != Some(end.next) {
                continue;
            }
            let (first, mut offset) = (end.next, 0);
            let mut file = self.open_file(number, 0)?;
            while let Some(header) = self.read_commit(&mut file, end.next, &mut records)? {
                offset += header.padded_len();
                let mut rest = &records[..header.len as usize];
                while !rest.is_empty() {
                    let position = end.next;
                    read_record(&mut rest, |part| {
                        if position >= from {
                            visit(position, part)
                        } else {
                            Ok(())
                        }
                    })?;
                    end.next.0 += 1;
                }
            }
            if offset > 0 {
                end.files.push((first, number));
                end.offset = offset;
            }
        }
        Ok(end)
    }

    /// Fails if a commit lies beyond the end, as the one before it must have been synced.
    pub(super) fn check_nothing_follows(&self, end: &End) -> Result<()> {
        let last = end.files.last().map(|(_, number)| *number);
        for &(first, number) in &self.files {
            let offset = match first {
                _ if Some(number) == last => end.offset,
                Some(first) if first < end.next => continue,
                _ => 0,
            };
            let (mut file, mut block) = (self.open_file(number, offset)?, [0; BLOCK_BYTES]);
            while fill(&mut file, &mut block)? {
                if Header::decode(&block, self.salt).is_some_and(|header| header.first > end.next) {
                    let detail = format!(
                        "record {} is missing or fails its checksum, but later ones exist",
                        end.next.0
                    );
                    let suspect = if first > Some(end.next) {
                        last.unwrap_or(number)
                    } else {
                        number
                    };
                    return Err(StoreError::damaged(
                        numbered_path(&self.folder, suspect),
                        detail,
                    ));
                }
            }
        }
        Ok(())
    }

    fn open_file(&self, number: u64, offset: u64) -> Result<BufReader<File>> {
        let mut file = File::open(numbered_path(&self.folder, number))?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(BufReader::with_capacity(READ_BYTES, file))
    }

    fn read_commit(
        &self,
        file: &mut impl Read,
        expected: Position,
        records: &mut Vec<u8>,
    ) -> Result<Option<Header>> {
        let mut bytes = [0; HEADER_BYTES];
        let header = fill(file, &mut bytes)?
            .then(|| Header::decode(&bytes, self.salt))
            .flatten();
        let Some(header) = header.filter(|header| header.first == expected) else {
            return Ok(None);
        };
        records.resize(header.padded_len() as usize - HEADER_BYTES, 0);
        let intact =
            fill(file, records)? && checksum([&records[..header.len as usize]]) == header.checksum;
        Ok(intact.then_some(header))
    }
}

/// Tells whether the file held enough to fill `buffer`.
fn fill(file: &mut impl Read, buffer: &mut [u8]) -> Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}
