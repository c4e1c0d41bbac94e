//! Finds out from listings which queues, series and objects there are.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::layout::{self, Folder, OBJECTS_PER_SHELF, SummaryName, number_in};
use super::{Archive, Result};

pub const CONCURRENT_READS: usize = 16;
/// A listing can miss an object that is being written, so a few that it lacks are asked for by name.
const ASKED_GAP: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Summary(SummaryName),
    Object(u64),
    /// Many objects that should be there are not.
    Gap(Range<u64>),
}

/// A series as it was listed.
#[derive(Default)]
pub struct Survey {
    /// The objects before this one have expired.
    pub floor: u64,
    /// In order, with each object from the floor on in exactly one.
    pub parts: Vec<Part>,
    /// Summaries and floors that others have replaced.
    pub outdated: Vec<Path>,
    pub shelves: Vec<u64>,
}

impl Part {
    pub fn numbers(&self) -> Range<u64> {
        match self {
            Self::Summary(SummaryName { numbers, .. }) | Self::Gap(numbers) => numbers.clone(),
            Self::Object(number) => *number..number + 1,
        }
    }

    /// For a gap, that of its first object.
    pub fn path(&self, folder: &Folder) -> Path {
        match self {
            Self::Summary(name) => folder.summary(name),
            Self::Object(_) | Self::Gap(_) => folder.object(self.numbers().start),
        }
    }
}

impl Survey {
    pub fn end(&self) -> u64 {
        self.parts
            .last()
            .map_or(self.floor, |last| last.numbers().end)
    }

    /// Accounts for the objects before `number`.
    pub fn reach(&mut self, number: u64) {
        let unlisted = self.end()..number;
        if unlisted.end > unlisted.start + ASKED_GAP {
            self.parts.push(Part::Gap(unlisted));
        } else {
            self.parts.extend(unlisted.map(Part::Object));
        }
    }
}

impl Archive {
    /// The virtual host and name of each queue that has history, where `wants` the former.
    pub async fn queues(&self, wants: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>> {
        let mut vhosts = self.folders_in(layout::all_queues()).await?;
        vhosts.retain(|folder| layout::unescape(folder).is_none_or(|vhost| wants(&vhost)));
        let listings = stream::iter(vhosts).map(|vhost| self.folders_in(vhost));
        let folders: Vec<Path> = listings.buffered(CONCURRENT_READS).try_concat().await?;
        let mut queues = Vec::new();
        for folder in folders {
            let vhost = folder.parent().as_ref().and_then(layout::unescape);
            queues.extend(match vhost.zip(layout::unescape(&folder)) {
                Some(names) => Some(names),
                None => self.names_within(folder).await?,
            });
        }
        queues.retain(|(vhost, _)| wants(vhost));
        Ok(queues)
    }

    async fn folders_in(&self, folder: Path) -> Result<Vec<Path>> {
        Ok(self.bucket.list(&folder).await?.common_prefixes)
    }

    /// Every head has the names that were too long for a folder.
    async fn names_within(&self, queue: Path) -> Result<Option<(String, String)>> {
        for folder in self.series_in(queue).await? {
            for part in self.survey(&folder).await?.parts {
                match self.head(&part.path(&folder)).await {
                    Ok(head) => return Ok(Some((head.vhost.to_string(), head.queue.to_string()))),
                    Err(error) => drop(self.assess(error)?),
                }
            }
        }
        Ok(None)
    }

    pub(super) async fn series_in(&self, queue: Path) -> Result<Vec<Folder>> {
        let folders = self.folders_in(queue).await?;
        Ok(folders.into_iter().filter_map(Folder::parse).collect())
    }

    /// Lists only the shelves that summaries do not cover, which is mostly the last.
    pub(super) async fn survey(&self, folder: &Folder) -> Result<Survey> {
        let listing = self.bucket.list(&folder.path).await?;
        let paths = || listing.objects.iter().map(|object| &object.location);
        let mut floors: Vec<u64> = paths().filter_map(|it| number_in(it, ".floor")).collect();
        floors.sort_unstable();
        let shelves = listing.common_prefixes.iter();
        let mut survey = Survey {
            floor: floors.pop().unwrap_or(0),
            outdated: floors.into_iter().map(|it| folder.floor(it)).collect(),
            shelves: shelves.filter_map(|it| number_in(it, "")).collect(),
            parts: Vec::new(),
        };
        survey.shelves.sort_unstable();
        let mut summaries: Vec<_> = paths().filter_map(SummaryName::parse).collect();
        summaries.sort_unstable_by_key(|it| (it.numbers.start, !it.numbers.end));

        for summary in summaries {
            let Range { start, end } = summary.numbers;
            if end <= survey.end() || (start < survey.end() && !survey.parts.is_empty()) {
                survey.outdated.push(folder.summary(&summary));
                continue;
            }
            self.add_objects(folder, &mut survey, start).await?;
            survey.reach(start);
            survey.parts.push(Part::Summary(summary));
        }
        self.add_objects(folder, &mut survey, u64::MAX).await?;
        Ok(survey)
    }

    async fn add_objects(&self, folder: &Folder, survey: &mut Survey, end: u64) -> Result<()> {
        let wanted = survey.end()..end;
        if wanted.is_empty() {
            return Ok(());
        }
        let shelves = wanted.start / OBJECTS_PER_SHELF..end.div_ceil(OBJECTS_PER_SHELF);
        let mut shelves_to_list = survey.shelves.clone();
        shelves_to_list.retain(|shelf| shelves.contains(shelf));
        for shelf in shelves_to_list {
            for number in self.shelved(folder, shelf, wanted.clone()).await? {
                survey.reach(number);
                survey.parts.push(Part::Object(number));
            }
        }
        Ok(())
    }

    /// The numbers within `wanted` of the objects on a shelf, in order.
    pub(super) async fn shelved(
        &self,
        folder: &Folder,
        shelf: u64,
        wanted: Range<u64>,
    ) -> Result<Vec<u64>> {
        let path = folder.shelf(shelf);
        let objects = match wanted.start.checked_sub(1) {
            Some(before) if before / OBJECTS_PER_SHELF == shelf => {
                self.bucket
                    .list_after(&path, &folder.object(before))
                    .await?
            }
            _ => self.bucket.list(&path).await?.objects,
        };
        let mut numbers: Vec<u64> = (objects.iter())
            .filter_map(|object| number_in(&object.location, ".messages"))
            .filter(|number| wanted.contains(number) && number / OBJECTS_PER_SHELF == shelf)
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }
}
