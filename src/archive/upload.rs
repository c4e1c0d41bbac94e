//! Writes an object and reads it back. Doing so again with the same messages changes nothing.

use bytes::Bytes;
use object_store::path::Path;

use super::format::{Extent, Head};
use super::layout::Folder;
use super::{Archive, ArchiveError, Result};
use crate::queue::Series;

#[derive(Debug, PartialEq)]
pub enum Placed {
    Verified,
    /// Other messages have that name, as when a data directory has been copied or restored.
    NameIsTaken,
}

impl Archive {
    pub async fn upload(&self, series: &Series, number: u64, object: Bytes) -> Result<Placed> {
        self.place(&Folder::of(series).object(number), object).await
    }

    /// Tells this archive from one that was configured earlier.
    pub fn address(&self) -> u64 {
        self.bucket.address()
    }

    /// For a series that has had objects. A mount point without its file system takes writes too.
    pub async fn check_mounted(&self, series: &Series) -> Result<()> {
        if !self.bucket.is_directory() {
            return Ok(());
        }
        let folder = Folder::of(series).path;
        let listing = self.bucket.list(&folder).await?;
        if listing.objects.is_empty() && listing.common_prefixes.is_empty() {
            return Err(ArchiveError::Unavailable(format!(
                "{folder} has gone; mount the archive, or to go on without what it held, put any file there"
            )));
        }
        Ok(())
    }

    /// Fails unless the store answers.
    pub async fn probe(&self, series: &Series) -> Result<()> {
        let path = Folder::of(series).object(0);
        self.bucket.size(&path).await.map(drop)
    }

    pub(super) async fn place(&self, path: &Path, object: Bytes) -> Result<Placed> {
        self.bucket.create(path, object.clone()).await?;
        let len = object.len() as u64;
        let found = self.bucket.get(path, len).await?;
        if found == object {
            return Ok(Placed::Verified);
        }
        // An earlier try may have had another key header, or another version of zstd.
        if let Ok(head) = Head::decode(&found) {
            let own = Head::decode(&object).expect("it was just made");
            if !messages_of(&head).eq(messages_of(&own)) {
                return Ok(Placed::NameIsTaken);
            }
            if head.check(&found).is_ok() {
                return Ok(Placed::Verified);
            }
        }
        self.bucket.put(path, object.clone()).await?;
        self.heads.forget(path);
        if self.bucket.get(path, len).await? != object {
            let problem = "it reads back other than it was written";
            return Err(ArchiveError::Damaged(path.clone(), problem));
        }
        Ok(Placed::Verified)
    }
}

fn messages_of(head: &Head) -> impl Iterator<Item = Extent> {
    head.extents.iter().map(|extent| Extent {
        stored_bytes: 0,
        ..*extent
    })
}
