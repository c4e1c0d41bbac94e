//! Merges the indexes of sixteen objects into a summary, and sixteen summaries into a larger one,
//! so that a search makes a few dozen requests however many objects there are.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;

use super::format::{self, Extent, Head};
use super::heads::named;
use super::layout::{Folder, SummaryName};
use super::survey::Part;
use super::{Archive, ArchiveError, Placed, Result, index};
use crate::queue::Series;

const FAN_IN: u64 = 16;
/// Bounds a summary's head.
pub const MOST_OBJECTS: u64 = FAN_IN.pow(3);
/// A merge holds its inputs and its output in memory.
const MOST_INDEX_BYTES: u64 = 24 << 20;
const ENTRY_BYTES: usize = 3;

struct Input {
    part: Part,
    path: Path,
    head: Arc<Head>,
}

fn tier(part: &Part) -> u32 {
    let numbers = part.numbers();
    (numbers.end - numbers.start).ilog(FAN_IN)
}

impl Archive {
    /// Whether `summarise` is due once a series has this many objects.
    pub fn needs_summary(objects: u64) -> bool {
        objects.is_multiple_of(FAN_IN)
    }

    /// Merges what it can of a series that has `objects` verified objects.
    pub async fn summarise(&self, series: &Series, objects: u64) -> Result<()> {
        let (folder, mut damaged) = (Folder::of(series), Vec::new());
        loop {
            let mut survey = self.survey(&folder).await?;
            self.bucket.delete(survey.outdated).await?;
            survey.parts.retain(|part| {
                part.numbers().end <= objects
                    && !matches!(part, Part::Gap(_))
                    && !damaged.contains(&part.path(&folder))
            });
            match self.merge_next(&folder, &survey.parts).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                // Searches report it. Those around it are merged without it.
                Err(ArchiveError::Damaged(path, _) | ArchiveError::Missing(path))
                    if !damaged.contains(&path) =>
                {
                    damaged.push(path)
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Tells whether there was anything to merge.
    async fn merge_next(&self, folder: &Folder, parts: &[Part]) -> Result<bool> {
        let are_alike =
            |a: &Part, b: &Part| a.numbers().end == b.numbers().start && tier(a) == tier(b);
        let runs: Vec<&[Part]> = parts.chunk_by(are_alike).collect();
        for run in runs.into_iter().filter(|run| run.len() > 1) {
            let (mut inputs, mut bytes) = (Vec::<Input>::new(), 0);
            for part in run {
                let path = part.path(folder);
                let head = self.head(&path).await?;
                let own_bytes = head.index_range().end;
                let first = inputs.first().map_or(part, |first| &first.part);
                let objects = part.numbers().end - first.numbers().start;
                if bytes + own_bytes > MOST_INDEX_BYTES || objects > MOST_OBJECTS {
                    if inputs.len() > 1 {
                        return self.merge(folder, inputs).await;
                    }
                    (inputs, bytes) = (Vec::new(), 0);
                }
                let part = part.clone();
                inputs.push(Input { part, path, head });
                bytes += own_bytes;
                if inputs.len() as u64 == FAN_IN {
                    return self.merge(folder, inputs).await;
                }
            }
        }
        Ok(false)
    }

    async fn merge(&self, folder: &Folder, inputs: Vec<Input>) -> Result<bool> {
        let mut indexes = Vec::new();
        for Input { path, head, .. } in &inputs {
            indexes.push(self.bucket.get_range(path, head.index_range()).await?);
        }
        let merging = tokio::task::spawn_blocking(move || merged(&inputs, indexes)).await;
        let (name, summary) =
            merging.map_err(|error| ArchiveError::Unavailable(error.to_string()))??;
        Ok(self.place(&folder.summary(&name), summary).await? == Placed::Verified)
    }
}

fn merged(inputs: &[Input], indexes: Vec<Bytes>) -> Result<(SummaryName, Bytes)> {
    let (mut extents, mut entries) = (Vec::new(), Vec::new());
    for (Input { part, path, head }, index) in inputs.iter().zip(&indexes) {
        let (first, is_summary) = (extents.len() as u32, matches!(part, Part::Summary(_)));
        extents.extend(named(path, objects_of(part, head))?);
        let buckets = named(path, format::split(index, &head.buckets))?.into_iter();
        let own = buckets.flat_map(|bucket| index::entries(bucket, head.extents.len()));
        entries.push(own.map(move |(hash, at)| (hash, first + if is_summary { at } else { 0 })));
    }
    let bytes: usize = indexes.iter().map(Bytes::len).sum();
    let estimate = bytes.div_ceil(ENTRY_BYTES);
    let (buckets, index) = index::build(entries.into_iter(), estimate, extents.len());
    drop(indexes);

    let (first, whole) = (&inputs[0], Extent::sum(&extents));
    let start = first.part.numbers().start;
    let name = SummaryName {
        numbers: start..start + extents.len() as u64,
        times: whole.first_time..=whole.last_time,
    };
    let head = Head {
        vhost: first.head.vhost.clone(),
        queue: first.head.queue.clone(),
        key_header: None,
        extents,
        buckets,
        chunks: Vec::new(),
        end: 0,
    };
    Ok((name, head.encode(&index, &[])))
}

/// An extent for each object of a part.
pub fn objects_of(part: &Part, head: &Head) -> format::Checked<Vec<Extent>> {
    let numbers = part.numbers();
    match (part, head.chunks.is_empty()) {
        (Part::Summary(_), true) if head.extents.len() as u64 == numbers.end - numbers.start => {
            Ok(head.extents.clone())
        }
        (Part::Object(_), false) => Ok(vec![head.whole()]),
        _ => Err("it is not what its name says"),
    }
}
