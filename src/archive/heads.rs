//! Reads the heads and indexes of objects, and remembers the heads, which never change.

use std::sync::Arc;

use foldhash::HashMap;
use object_store::path::Path;
use parking_lot::Mutex;

use super::format::{Checked, Extent, Head, Section};
use super::{Archive, ArchiveError, Result, index};

/// Covers the head of all but the largest summaries.
const FIRST_READ_BYTES: u64 = 16 * 1024;
const CACHE_BYTES: usize = 16 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 512;

/// With the bytes that have been added since it was last emptied.
#[derive(Default)]
pub struct Heads(Mutex<(HashMap<Path, Arc<Head>>, usize)>);

impl Heads {
    fn remember(&self, path: &Path, head: &Arc<Head>) {
        let mut cache = self.0.lock();
        if cache.1 > CACHE_BYTES {
            *cache = Default::default();
        }
        cache.1 += ENTRY_OVERHEAD_BYTES
            + head.extents.len() * size_of::<Extent>()
            + (head.buckets.len() + head.chunks.len()) * size_of::<Section>();
        cache.0.insert(path.clone(), head.clone());
    }

    pub fn forget(&self, path: &Path) {
        self.0.lock().0.remove(path);
    }
}

pub fn named<T>(path: &Path, checked: Checked<T>) -> Result<T> {
    checked.map_err(|problem| ArchiveError::Damaged(path.clone(), problem))
}

impl Archive {
    pub(super) async fn head(&self, path: &Path) -> Result<Arc<Head>> {
        if let Some(head) = self.heads.0.lock().0.get(path) {
            return Ok(head.clone());
        }
        let mut start = self.bucket.get_range(path, 0..FIRST_READ_BYTES).await?;
        let needed = named(path, Head::needed_bytes(&start))?;
        if needed > start.len() {
            start = self.bucket.get_range(path, 0..needed as u64).await?;
        }
        let head = Arc::new(named(path, Head::decode(&start))?);
        self.heads.remember(path, &head);
        Ok(head)
    }

    /// Leaves in `extents`, which are indexes into the head's, those that may hold all the hashes.
    pub(super) async fn narrow(
        &self,
        (path, head): (&Path, &Head),
        hashes: &[u32],
        extents: &mut Vec<usize>,
    ) -> Result<()> {
        for hash in hashes {
            if extents.is_empty() || head.buckets.is_empty() {
                extents.clear();
                break;
            }
            let bucket = index::bucket_of(*hash, head.buckets.len());
            let bytes = self.bucket.get_range(path, head.bucket_range(bucket));
            let bytes = bytes.await?;
            named(path, head.buckets[bucket].check(&bytes))?;
            let holders: Vec<usize> = index::entries(&bytes, head.extents.len())
                .filter_map(|(other, extent)| (other == *hash).then_some(extent as usize))
                .collect();
            extents.retain(|extent| holders.binary_search(extent).is_ok());
        }
        Ok(())
    }
}
