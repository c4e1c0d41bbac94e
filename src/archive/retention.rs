//! Deletes the objects whose messages are all older than their series keeps.
//!
//! How long that is stands in the archive, as a rule, so it holds after the queue has gone.

use foldhash::HashMap;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::heads::named;
use super::layout::{self, Folder, OBJECTS_PER_SHELF};
use super::summary::objects_of;
use super::survey::{Part, Survey};
use super::{Archive, ArchiveError, Result};
use crate::catalog::Shard;
use crate::clock::Millis;
use crate::queue::{Progress, Series};

#[derive(Serialize, Deserialize)]
struct Rule {
    vhost: Box<str>,
    queue: Box<str>,
    series: u64,
    max_age_ms: u64,
}

/// Remembers when each rule is next due, so that an idle round is one listing.
#[derive(Default)]
pub struct Sweeper(HashMap<object_store::path::Path, (ObjectMeta, Millis)>);

impl Archive {
    /// Without an age, the series is kept for ever.
    pub async fn retain(
        &self,
        (cluster, shard): (&str, Shard),
        series: &Series,
        max_age_ms: Option<u64>,
    ) -> Result<()> {
        let path = layout::rule_path(cluster, shard, series.id);
        let Some(max_age_ms) = max_age_ms else {
            return self.bucket.delete(vec![path]).await;
        };
        let rule = Rule {
            vhost: series.vhost.clone(),
            queue: series.queue.clone(),
            series: series.id,
            max_age_ms,
        };
        let json = serde_json::to_vec(&rule).expect("its keys are strings");
        self.bucket.put(&path, json.into()).await
    }

    /// Applies a cluster's rules for the shards that this node `leads`, since only there can
    /// `progress_of` find the spool that still feeds a series.
    pub async fn sweep(
        &self,
        sweeper: &mut Sweeper,
        cluster: &str,
        now: Millis,
        leads: impl Fn(Shard) -> bool,
        progress_of: impl Fn(&Series) -> Option<Progress>,
    ) -> Result<()> {
        let listing = self.bucket.list(&layout::rules_folder(cluster)).await?;
        let mut known = std::mem::take(&mut sweeper.0);
        for object in listing.objects {
            let Some(shard) = layout::shard_of_rule(&object.location).filter(|it| leads(*it))
            else {
                continue;
            };
            let due = match known.remove(&object.location) {
                Some((same, due)) if same == object && due > now => Ok(due),
                _ => {
                    self.apply_rule((cluster, shard), &object, now, &progress_of)
                        .await
                }
            };
            match due {
                Ok(due) => drop(sweeper.0.insert(object.location.clone(), (object, due))),
                // The rule has just been withdrawn.
                Err(ArchiveError::Missing(_)) => {}
                Err(error) => drop(self.assess(error)?),
            }
        }
        Ok(())
    }

    /// Tells when it is next due.
    async fn apply_rule(
        &self,
        owner: (&str, Shard),
        object: &ObjectMeta,
        now: Millis,
        progress_of: &impl Fn(&Series) -> Option<Progress>,
    ) -> Result<Millis> {
        let path = &object.location;
        let rule = serde_json::from_slice::<Rule>(&self.bucket.get(path, object.size).await?);
        let rule = named(path, rule.map_err(|_| "it is not a rule of retention"))?;
        let series = Series {
            vhost: rule.vhost,
            queue: rule.queue,
            id: rule.series,
        };
        let (progress, folder) = (progress_of(&series), Folder::of(&series));
        if let Some(Progress {
            settings,
            retained_ms,
            ..
        }) = &progress
            && settings.max_age_ms != Some(rule.max_age_ms)
        {
            // Unless the uploader is about to replace it, a write that seemed to fail left it.
            if *retained_ms == settings.max_age_ms {
                self.retain(owner, &series, *retained_ms).await?;
            }
            return Ok(now);
        }
        let survey = self.survey(&folder).await?;
        let cutoff = now.saturating_sub(rule.max_age_ms);
        let (floor, next_time) = self.first_to_keep(&folder, &survey, cutoff).await?;
        // An object that may be uploaded again must not go before that.
        let floor = floor.min(progress.as_ref().map_or(u64::MAX, |it| it.objects));
        if floor > survey.floor {
            // First the floor, so that no search takes what has expired for lost.
            let marker = folder.floor(floor);
            self.bucket.put(&marker, Default::default()).await?;
        }
        let survey = self.survey(&folder).await?;
        self.delete_expired(&folder, &survey).await?;
        if progress.is_none() && survey.parts.is_empty() {
            self.bucket.delete(vec![folder.floor(survey.floor)]).await?;
            self.bucket.delete(vec![path.clone()]).await?;
        }
        let is_behind = progress.is_some_and(|it| !it.pending.is_empty());
        let idle_due = now.saturating_add(if is_behind { 0 } else { rule.max_age_ms });
        Ok(next_time.map_or(idle_due, |time| time.saturating_add(rule.max_age_ms)))
    }

    /// The first object with a message from after `cutoff`, and the time of its last.
    /// An object that cannot be read goes with the next one that can.
    async fn first_to_keep(
        &self,
        folder: &Folder,
        survey: &Survey,
        cutoff: Millis,
    ) -> Result<(u64, Option<Millis>)> {
        let mut floor = survey.floor;
        for part in &survey.parts {
            match part {
                Part::Gap(_) => continue,
                Part::Summary(name) if *name.times.end() <= cutoff => {
                    floor = name.numbers.end;
                    continue;
                }
                Part::Summary(_) | Part::Object(_) => {}
            }
            let path = part.path(folder);
            let head = self.head(&path).await;
            let extents = match head.and_then(|head| named(&path, objects_of(part, &head))) {
                Ok(extents) => extents,
                Err(error) => self.assess(error).map(|_| Vec::new())?,
            };
            for (number, extent) in part.numbers().zip(extents) {
                if extent.last_time > cutoff && number >= floor {
                    return Ok((floor, Some(extent.last_time)));
                }
                floor = floor.max(number + 1);
            }
        }
        Ok((floor, None))
    }

    async fn delete_expired(&self, folder: &Folder, survey: &Survey) -> Result<()> {
        let end = survey.floor.div_ceil(OBJECTS_PER_SHELF);
        for shelf in &survey.shelves[..survey.shelves.partition_point(|shelf| *shelf < end)] {
            let numbers = self.shelved(folder, *shelf, 0..survey.floor).await?;
            let paths = numbers.into_iter().map(|number| folder.object(number));
            self.bucket.delete(paths.collect()).await?;
        }
        self.bucket.delete(survey.outdated.clone()).await
    }
}
