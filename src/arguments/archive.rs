//! What a queue asks of the archive.

use serde::{Deserialize, Serialize};

use super::Sources;
use super::duration::age;
use super::reader::{boolean, string};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArchiveSettings {
    /// Holds the business key. Without it, that is the correlation id.
    pub key_header: Option<Box<[u8]>>,
    pub max_age_ms: Option<u64>,
}

impl ArchiveSettings {
    pub(super) fn read(sources: &Sources) -> Option<Self> {
        (sources.read("x-archive", boolean) == Some(true)).then(|| Self {
            key_header: sources.read("x-archive-key-header", string).map(Box::from),
            max_age_ms: sources.read("x-archive-max-age", age),
        })
    }
}
