//! The names of the archive's objects.
//!
//! ```text
//! queues/VHOST/QUEUE/SERIES/000000001/000000001234.messages
//! queues/VHOST/QUEUE/SERIES/000000001024-000000001040-FIRST_TIME-LAST_TIME.summary
//! queues/VHOST/QUEUE/SERIES/000000000512.floor
//! retention/CLUSTER/SHARD-SERIES.json
//! ```

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use object_store::path::Path;
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::Shard;
use crate::clock::Millis;
use crate::queue::Series;

pub const OBJECTS_PER_SHELF: u64 = 1000;
/// A file's name has at most 255 bytes, and a key in S3 1,024.
const LONGEST_SEGMENT: usize = 200;
/// Precedes the hash of a name that is cut short.
const CUT: &str = "~~";
/// Far above any real number or time, and low enough that sums of them cannot overflow.
pub const MOST: u64 = 1 << 48;

pub fn all_queues() -> Path {
    Path::from("queues")
}

pub fn queue_folder(vhost: &str, queue: &str) -> Path {
    within(&within(&all_queues(), &escape(vhost)), &escape(queue))
}

pub fn rules_folder(cluster: &str) -> Path {
    within(&Path::from("retention"), &escape(cluster))
}

pub fn rule_path(cluster: &str, shard: Shard, series: u64) -> Path {
    within(
        &rules_folder(cluster),
        &format!("{}-{series:016x}.json", shard.0),
    )
}

pub fn shard_of_rule(path: &Path) -> Option<Shard> {
    path.filename()?.split_once('-')?.0.parse().ok().map(Shard)
}

/// `Path::join` would encode the tilde.
fn within(folder: &Path, name: &str) -> Path {
    Path::parse(format!("{folder}/{name}")).expect("the name is made of safe characters")
}

/// Writes each byte that a file system or a URL could take amiss as `~` and two hex digits.
fn escape(name: &str) -> String {
    let mut segment = String::new();
    for (index, byte) in name.bytes().enumerate() {
        if byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'_')
            || (byte == b'.' && index > 0)
        {
            segment.push(byte.into());
        } else {
            let _ = write!(segment, "~{byte:02X}");
        }
    }
    if segment.is_empty() || segment.len() > LONGEST_SEGMENT {
        segment.truncate(LONGEST_SEGMENT - 40);
        let _ = write!(segment, "{CUT}{:032x}", xxh3_128(name.as_bytes()));
    }
    segment
}

/// The name that a folder stands for, unless that was cut short.
pub fn unescape(folder: &Path) -> Option<String> {
    let segment = folder.filename().filter(|name| !name.contains(CUT))?;
    let encoded = segment.replace('~', "%");
    let name = percent_encoding::percent_decode_str(&encoded).decode_utf8();
    name.ok().map(String::from)
}

/// The folder of one series.
#[derive(Clone)]
pub struct Folder {
    pub path: Path,
    pub series: u64,
}

/// What the name of a summary says.
#[derive(Clone, Debug, PartialEq)]
pub struct SummaryName {
    pub numbers: Range<u64>,
    pub times: RangeInclusive<Millis>,
}

impl Folder {
    pub fn of(series: &Series) -> Self {
        let queue = queue_folder(&series.vhost, &series.queue);
        Self {
            path: within(&queue, &format!("{:016x}", series.id)),
            series: series.id,
        }
    }

    pub fn parse(path: Path) -> Option<Self> {
        let name = path.filename().filter(|name| name.len() == 16)?;
        let series = u64::from_str_radix(name, 16).ok()?;
        Some(Self { path, series })
    }

    pub fn shelf(&self, shelf: u64) -> Path {
        within(&self.path, &format!("{shelf:09}"))
    }

    pub fn object(&self, number: u64) -> Path {
        let shelf = self.shelf(number / OBJECTS_PER_SHELF);
        within(&shelf, &format!("{number:012}.messages"))
    }

    pub fn summary(&self, SummaryName { numbers, times }: &SummaryName) -> Path {
        let (first, end, from, to) = (numbers.start, numbers.end, times.start(), times.end());
        within(
            &self.path,
            &format!("{first:012}-{end:012}-{from}-{to}.summary"),
        )
    }

    /// An empty object, which says that those before `number` have expired.
    pub fn floor(&self, number: u64) -> Path {
        within(&self.path, &format!("{number:012}.floor"))
    }
}

impl SummaryName {
    pub fn parse(path: &Path) -> Option<Self> {
        let fields = path.filename()?.strip_suffix(".summary")?.split('-');
        let fields: Vec<u64> = fields.map(number).collect::<Option<_>>()?;
        let [first, end, from, to] = fields[..].try_into().ok()?;
        (first < end && end - first <= super::summary::MOST_OBJECTS).then_some(Self {
            numbers: first..end,
            times: from..=to,
        })
    }
}

/// The number that an object or a folder is named for.
pub fn number_in(path: &Path, suffix: &str) -> Option<u64> {
    number(path.filename()?.strip_suffix(suffix)?)
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number| *number < MOST)
}
