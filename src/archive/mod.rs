//! History in a directory or an S3 bucket: how it is written, found and expired.
//!
//! A queue's history is one or more series of numbered objects, each written once by one broker.
//! Summaries index many objects at a time, and can be made again from them. `docs/archive.md`
//! describes the layout and the format.

mod bucket;
mod filter;
mod format;
mod heads;
mod index;
mod layout;
mod pack;
mod records;
mod retention;
mod search;
mod summary;
mod survey;
#[cfg(test)]
mod tests;
mod upload;

use std::sync::atomic::{AtomicU64, Ordering};

use object_store::path::Path;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use self::bucket::Bucket;
pub use self::filter::{Filter, MessageId};
use self::heads::Heads;
pub use self::pack::pack;
pub use self::records::Found;
pub use self::retention::Sweeper;
pub use self::search::{Search, Unsent};
pub use self::upload::Placed;
use crate::config::ArchiveConfig;
use crate::store::StoreError;

/// Bounds the memory of which damage has been logged.
const LOGGED_DAMAGE: usize = 1024;

pub struct Archive {
    bucket: Bucket,
    heads: Heads,
    logged: Mutex<Vec<String>>,
    damage_count: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// Another try may work.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0} is missing")]
    Missing(Path),
    #[error("{0} is damaged: {1}")]
    Damaged(Path, &'static str),
    /// The spool could not be read.
    #[error(transparent)]
    Local(#[from] StoreError),
}

type Result<T> = std::result::Result<T, ArchiveError>;

/// An object that could not be read, wholly or in part.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Damage {
    /// Its path below the archive's URL.
    pub object: String,
    pub problem: String,
}

impl Archive {
    /// The store is not touched until it is needed.
    pub fn new(config: &ArchiveConfig) -> Option<Self> {
        Some(Self {
            bucket: Bucket::new(config)?,
            heads: Heads::default(),
            logged: Mutex::default(),
            damage_count: AtomicU64::new(0),
        })
    }

    /// Since the start. A listing counts once for each thousand names.
    pub fn request_count(&self) -> u64 {
        self.bucket.requests.load(Ordering::Relaxed)
    }

    /// How many damaged or missing objects it has come across since the start.
    pub fn damage_count(&self) -> u64 {
        self.damage_count.load(Ordering::Relaxed)
    }

    /// Logs and describes a fault of one object. Any other error is passed on.
    fn assess(&self, error: ArchiveError) -> Result<Damage> {
        let (path, problem) = match error {
            ArchiveError::Missing(path) => (path, "it is missing"),
            ArchiveError::Damaged(path, problem) => (path, problem),
            other => return Err(other),
        };
        // It may be restored from a backup.
        self.heads.forget(&path);
        let (object, mut logged) = (path.to_string(), self.logged.lock());
        if !logged.contains(&object) {
            tracing::error!(object, "the archive has a damaged object: {problem}");
            self.damage_count.fetch_add(1, Ordering::Relaxed);
            if logged.len() == LOGGED_DAMAGE {
                logged.clear();
            }
            logged.push(object.clone());
        }
        Ok(Damage {
            object,
            problem: problem.into(),
        })
    }
}
