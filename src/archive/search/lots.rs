//! Narrows a series down: from summaries to objects, and from objects to chunks.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::{Lots, Search, Unsent};
use crate::archive::format::{Extent, Head};
use crate::archive::heads::named;
use crate::archive::layout::Folder;
use crate::archive::summary::objects_of;
use crate::archive::survey::{CONCURRENT_READS, Part};
use crate::archive::{ArchiveError, MessageId, Result};
use crate::queue::Piece;

/// Consecutive messages, of which some may match.
pub struct Lot<'a> {
    pub series: u64,
    pub extent: Extent,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// They all match, and are only being counted.
    Unopened,
    Chunk {
        folder: Folder,
        number: u64,
        head: Arc<Head>,
        chunk: usize,
    },
    Piece(&'a Piece, &'a Unsent),
}

/// What a summary leaves of its objects.
enum Lead {
    Object(u64),
    Counted(Extent),
}

impl Lot<'_> {
    pub fn ids(&self) -> Range<MessageId> {
        MessageId::bounds(self.series, &self.extent)
    }

    pub fn is_unsent(&self) -> bool {
        matches!(self.content, Content::Piece(..))
    }
}

impl Search<'_> {
    fn unsent_of(&self, series: u64) -> Option<&Unsent> {
        let feeds = |it: &&Unsent| {
            it.progress
                .series
                .as_ref()
                .is_some_and(|it| it.id == series)
        };
        self.unsent.iter().find(feeds)
    }

    /// These are taken from the spool, even if they have reached the archive meanwhile.
    pub(super) fn unsent_seqs(&self, series: u64) -> Range<u64> {
        self.unsent_of(series)
            .map_or(0..0, |unsent| unsent.progress.pending.clone())
    }

    pub(super) fn takes_all(&self, series: u64, extent: &Extent, is_unsent: bool) -> bool {
        let (unsent, seqs) = (self.unsent_seqs(series), extent.seqs());
        (is_unsent || unsent.start.max(seqs.start) >= unsent.end.min(seqs.end))
            && self.filter.matches_all(&MessageId::bounds(series, extent))
    }

    fn may_take_archived(&self, series: u64, extent: &Extent) -> bool {
        let (unsent, seqs) = (self.unsent_seqs(series), extent.seqs());
        (seqs.start < unsent.start || unsent.end < seqs.end)
            && self.filter.may_match(&MessageId::bounds(series, extent))
    }

    pub(super) fn unsent_lots<'a>(&'a self, unsent: &'a Unsent) -> Lots<'a> {
        let series = unsent.progress.series.as_ref().map_or(0, |it| it.id);
        let lots = unsent.pieces.iter().map(move |piece| Lot {
            series,
            extent: Extent {
                first_seq: piece.seqs.start,
                count: piece.seqs.end - piece.seqs.start,
                first_time: *piece.entered.start(),
                last_time: *piece.entered.end(),
                raw_bytes: piece.bytes as u64,
                stored_bytes: 0,
            },
            content: Content::Piece(piece, unsent),
        });
        let lots = lots.filter(|lot| self.filter.may_match(&lot.ids()));
        stream::iter(lots.map(Ok)).boxed_local()
    }

    pub(super) fn archived_lots(&self, folder: Folder, counts: bool) -> Lots<'_> {
        let lots = stream::once(async move {
            let mut survey = self.archive.survey(&folder).await?;
            survey.reach((self.unsent_of(folder.series)).map_or(0, |it| it.progress.objects));
            let (floor, same_folder) = (survey.floor, folder.clone());
            let leads = stream::iter(survey.parts)
                .map(move |part| self.leads_in(same_folder.clone(), part, floor, counts))
                .buffered(CONCURRENT_READS)
                .map_ok(|leads| stream::iter(leads).map(Ok::<_, ArchiveError>))
                .try_flatten();
            let lots = leads
                .map_ok(move |lead| self.lots_in(folder.clone(), lead, counts))
                .try_buffered(CONCURRENT_READS)
                .map_ok(|lots| stream::iter(lots).map(Ok::<_, ArchiveError>))
                .try_flatten();
            Ok::<_, ArchiveError>(lots)
        });
        lots.try_flatten().boxed_local()
    }

    async fn leads_in(
        &self,
        folder: Folder,
        part: Part,
        floor: u64,
        counts: bool,
    ) -> Result<Vec<Lead>> {
        let path = part.path(&folder);
        match &part {
            Part::Object(number) => return Ok(vec![Lead::Object(*number)]),
            Part::Gap(_) => {
                let problem = "it is missing, with many that follow it";
                self.note(ArchiveError::Damaged(path, problem))?;
                return Ok(Vec::new());
            }
            Part::Summary(name) => {
                if !(self.filter).may_match_times(*name.times.start(), *name.times.end()) {
                    return Ok(Vec::new());
                }
            }
        }
        match self
            .summarised(&folder, (&part, &path), floor, counts)
            .await
        {
            Ok(leads) => return Ok(leads),
            // It has been merged into another.
            Err(ArchiveError::Missing(_)) => {}
            Err(error) => self.note(error)?,
        }
        let numbers = part.numbers().filter(|number| *number >= floor);
        Ok(numbers.map(Lead::Object).collect())
    }

    async fn summarised(
        &self,
        folder: &Folder,
        (part, path): (&Part, &Path),
        floor: u64,
        counts: bool,
    ) -> Result<Vec<Lead>> {
        let (head, first) = (self.archive.head(path).await?, part.numbers().start);
        let extents = named(path, objects_of(part, &head))?;
        let mut kept = self.candidates(folder.series, &head);
        kept.retain(|index| first + *index as u64 >= floor);
        (self.archive.narrow((path, &head), &self.hashes, &mut kept)).await?;
        let mut leads = Vec::new();
        for index in kept {
            let extent = &extents[index];
            match leads.last_mut() {
                _ if !(counts && self.takes_all(folder.series, extent, false)) => {
                    leads.push(Lead::Object(first + index as u64))
                }
                Some(Lead::Counted(last)) if last.seqs().end == extent.first_seq => {
                    last.extend(extent)
                }
                _ => leads.push(Lead::Counted(*extent)),
            }
        }
        Ok(leads)
    }

    fn candidates(&self, series: u64, head: &Head) -> Vec<usize> {
        let indexes = 0..head.extents.len();
        (indexes.filter(|index| self.may_take_archived(series, &head.extents[*index]))).collect()
    }

    async fn lots_in(&self, folder: Folder, lead: Lead, counts: bool) -> Result<Vec<Lot<'_>>> {
        let series = folder.series;
        let unopened = |extent| Lot {
            series,
            extent,
            content: Content::Unopened,
        };
        let number = match lead {
            Lead::Counted(extent) => return Ok(vec![unopened(extent)]),
            Lead::Object(number) => number,
        };
        let path = folder.object(number);
        let head =
            self.archive.head(&path).await.and_then(|head| {
                named(&path, objects_of(&Part::Object(number), &head)).map(|_| head)
            });
        let head = match head {
            Ok(head) => head,
            Err(error) => return self.lose(&folder, number, error).await.map(|()| Vec::new()),
        };
        if counts && self.takes_all(series, &head.whole(), false) {
            return Ok(vec![unopened(head.whole())]);
        }
        let mut chunks = self.candidates(series, &head);
        let narrowing = self
            .archive
            .narrow((&path, &head), &self.hashes, &mut chunks);
        // Without its index, every chunk is read.
        if let Err(error) = narrowing.await {
            self.lose(&folder, number, error).await?;
        }
        let lots = chunks.into_iter().map(|chunk| Lot {
            series,
            extent: head.extents[chunk],
            content: Content::Chunk {
                folder: folder.clone(),
                number,
                head: head.clone(),
                chunk,
            },
        });
        Ok(lots.collect())
    }

    /// Notes that an object could not be read, unless it has just expired.
    pub(super) async fn lose(
        &self,
        folder: &Folder,
        number: u64,
        error: ArchiveError,
    ) -> Result<()> {
        if matches!(error, ArchiveError::Missing(_)) {
            let survey = self.archive.survey(folder).await?;
            let is_all_gone = survey.parts.is_empty() && self.unsent_of(folder.series).is_none();
            if number < survey.floor || is_all_gone {
                return Ok(());
            }
        }
        self.note(error)
    }
}
