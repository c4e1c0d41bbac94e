//! Counts and visits one queue's history: its series in the archive, and what is not sent yet.
//!
//! `lots` narrows each series down to the chunks that can match. They are read one at a time, and
//! only once their turn has come, so memory does not grow with the history or with the answer.

mod load;
mod lots;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};

use self::load::Loaded;
use self::lots::Lot;
use super::format::Extent;
use super::layout::{self, Folder};
use super::survey::CONCURRENT_READS;
use super::{Archive, ArchiveError, Damage, Filter, Found, MessageId, Result};
use crate::queue::{Piece, Progress};
use crate::store::Segments;

/// More damaged objects than this are only logged.
const REPORTED_DAMAGE: usize = 100;

/// A spool, as it was before the archive was listed.
pub struct Unsent {
    pub progress: Progress,
    pub pieces: Vec<Piece>,
}

/// Its futures decompress and read the disk, so they need a thread that may block.
pub struct Search<'a> {
    archive: &'a Archive,
    segments: &'a Segments,
    vhost: &'a str,
    queue: &'a str,
    unsent: &'a [Unsent],
    filter: &'a Filter,
    hashes: Vec<u32>,
    damaged: RefCell<Vec<Damage>>,
}

type Lots<'a> = LocalBoxStream<'a, Result<Lot<'a>>>;

/// Where a search stands in one series.
struct Reader<'a> {
    lots: Lots<'a>,
    front: Option<Front<'a>>,
}

enum Front<'a> {
    Unread(Lot<'a>),
    /// With a match left.
    Loaded(Loaded),
}

impl Reader<'_> {
    async fn advance(&mut self) -> Result<()> {
        self.front = self.lots.try_next().await?.map(Front::Unread);
        Ok(())
    }

    /// It has no match before this.
    fn least_id(&self) -> Option<MessageId> {
        match self.front.as_ref()? {
            Front::Unread(lot) => Some(lot.ids().start),
            Front::Loaded(loaded) => loaded.next_id(),
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        archive: &'a Archive,
        segments: &'a Segments,
        (vhost, queue): (&'a str, &'a str),
        unsent: &'a [Unsent],
        filter: &'a Filter,
    ) -> Self {
        Self {
            archive,
            segments,
            vhost,
            queue,
            unsent,
            filter,
            hashes: filter.hashes(),
            damaged: RefCell::default(),
        }
    }

    pub fn unsent(&self) -> &[Unsent] {
        self.unsent
    }

    /// What it could not read so far. The answers leave that out.
    pub fn damaged(&self) -> Vec<Damage> {
        self.damaged.borrow().clone()
    }

    fn note(&self, error: ArchiveError) -> Result<()> {
        let (damage, mut damaged) = (self.archive.assess(error)?, self.damaged.borrow_mut());
        if damaged.len() < REPORTED_DAMAGE && !damaged.iter().any(|it| it.object == damage.object) {
            damaged.push(damage);
        }
        Ok(())
    }

    /// For each series and each spool. With `counts`, what matches whole is not opened.
    async fn all_lots(&self, counts: bool) -> Result<Vec<Lots<'_>>> {
        let queue = layout::queue_folder(self.vhost, self.queue);
        let mut folders = self.archive.series_in(queue).await?;
        for Unsent { progress, .. } in self.unsent.iter().filter(|it| it.progress.objects > 0) {
            let own = progress.series.iter().map(Folder::of);
            let unlisted = own.filter(|own| folders.iter().all(|it| it.series != own.series));
            folders.extend(unlisted.collect::<Vec<_>>());
        }
        folders.retain(|folder| self.filter.may_match_series(folder.series));
        let archived = folders.into_iter().map(|it| self.archived_lots(it, counts));
        let unsent = self.unsent.iter().map(|unsent| self.unsent_lots(unsent));
        Ok(archived.chain(unsent).collect())
    }

    /// The matches as one extent. Its sizes are only of the chunks and objects that match whole.
    pub async fn tally(&self) -> Result<Extent> {
        let each_series = stream::iter(self.all_lots(true).await?);
        let tallies = each_series.map(|mut lots| async move {
            let mut tally = Extent::default();
            while let Some(lot) = lots.try_next().await? {
                if self.takes_all(lot.series, &lot.extent, lot.is_unsent()) {
                    tally.extend(&lot.extent);
                } else if let Some(loaded) = self.load(&lot).await? {
                    loaded.extent().inspect(|extent| tally.extend(extent));
                }
            }
            Ok::<_, ArchiveError>(tally)
        });
        let tallies: Vec<_> = (tallies.buffer_unordered(CONCURRENT_READS).try_collect()).await?;
        Ok(Extent::sum(tallies.iter().filter(|it| it.count > 0)))
    }

    /// Shows `visit` the matches in order of entry.
    pub async fn each(&self, mut visit: impl FnMut(Found) -> ControlFlow<()>) -> Result<()> {
        let readers = stream::iter(self.all_lots(false).await?).map(|lots| async {
            let mut reader = Reader { lots, front: None };
            reader.advance().await.map(|()| reader)
        });
        let mut readers: Vec<_> =
            (readers.buffer_unordered(CONCURRENT_READS).try_collect()).await?;
        let turns = readers.iter().enumerate();
        let mut turns: BinaryHeap<_> = turns
            .filter_map(|(index, reader)| Some(Reverse((reader.least_id()?, index))))
            .collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let reader = &mut readers[index];
            match &mut reader.front {
                Some(Front::Unread(lot)) => reader.front = self.load(lot).await?.map(Front::Loaded),
                Some(Front::Loaded(loaded)) => {
                    let flow = loaded.take().map(&mut visit);
                    if flow == Some(ControlFlow::Break(())) {
                        break;
                    }
                }
                None => {}
            }
            if reader.least_id().is_none() {
                reader.advance().await?;
            }
            turns.extend(reader.least_id().map(|id| Reverse((id, index))));
        }
        Ok(())
    }
}
