//! Brings a replica up to date from rows, when the log no longer reaches back far enough.
//!
//! In a cluster, segments have ids that no other node gives out. A follower can thus copy the
//! pages that the rows name to the same places, and take the rows as they are. Pieces that it
//! has already, as after a transfer that was cut short, are not sent.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::group::{Group, Mark, Snapshot, Vote, mark_key};
use super::peers::Session;
use super::wire::{Ask, GroupAsk, Lane, Told};
use crate::catalog::Shard;
use crate::store::{self, Place, RowChanges, Rows, StoredPlace, checksum};

const PIECE_BYTES: u32 = 1024 * 1024;
/// This much is in memory at a time.
const ROUND_BYTES: usize = 2 * 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Image {
    mark: Mark,
    /// A queue that has no rows here is empty, or had been deleted by then.
    catalog_index: u64,
    rows: Rows,
    /// Keeps what the rows name from being deleted.
    #[serde(skip)]
    pages: Vec<Place>,
}

impl Group {
    /// Tells the follower's vote.
    pub async fn send_snapshot(
        self: &Arc<Self>,
        session: &Session,
        vote: Vote,
    ) -> io::Result<Vote> {
        // The catalog's rows change with every entry.
        let turn = if self.shard == Shard::CATALOG {
            Some(self.turn.lock().await)
        } else {
            None
        };
        let take_image = |group: &Arc<Self>| {
            group.with_rows(|rows, mark| {
                let pages = group.node.pages_of(&rows)?;
                let catalog_index = group.node.shards().catalog_index_under_way();
                Ok(Image {
                    mark,
                    catalog_index,
                    rows,
                    pages,
                })
            })
        };
        let image = self.blocking(take_image).await?;
        let pages = &image.pages;
        drop(turn);
        let bytes: usize = pages.iter().map(Place::len).sum();
        info!(
            group = self.shard.0,
            peer = session.address,
            bytes,
            "sending a snapshot"
        );

        let ask = async |ask| session.ask(Lane::Bulk, Ask::Group(self.shard, ask)).await;
        let mut pieces = Vec::from_iter(pages.iter().flat_map(|page| page.pieces(PIECE_BYTES)))
            .into_iter()
            .peekable();
        let mut is_first = true;
        while pieces.peek().is_some() {
            let (mut round, mut bytes) = (Vec::new(), 0);
            while let Some(piece) = pieces.next_if(|_| bytes < ROUND_BYTES) {
                bytes += piece.len();
                round.push(piece);
            }
            let read = |group: &Arc<Self>| {
                let segments = &group.node.store.segments;
                let read = round
                    .iter()
                    .map(|piece| Ok((piece.stored(), Bytes::from(segments.read_raw(piece)?))));
                let read = read.collect::<store::Result<Vec<_>>>();
                drop(round);
                read
            };
            let round = self.blocking(read).await?;
            let offer = round
                .iter()
                .map(|(piece, bytes)| (*piece, checksum([&bytes[..]])));
            let Told::Missing(missing) = ask(GroupAsk::Offer(
                offer.collect(),
                std::mem::take(&mut is_first),
            ))
            .await?
            else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            let wanted = round
                .into_iter()
                .zip(missing)
                .filter(|(_, is_missing)| *is_missing);
            ask(GroupAsk::Pieces(wanted.map(|(piece, _)| piece).collect())).await?;
        }
        match ask(GroupAsk::Install(vote, Box::new(image))).await? {
            Told::Vote(vote) => Ok(vote),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Keeps the places of the pieces, and tells which must be sent.
    pub async fn consider(
        self: &Arc<Self>,
        offer: Vec<(StoredPlace, u32)>,
        is_first: bool,
    ) -> io::Result<Vec<bool>> {
        self.blocking(move |group| {
            let store = &group.node.store;
            let places = store.adopt(offer.iter().map(|(piece, _)| *piece))?;
            let is_missing = |(place, (_, expected)): (&Place, &(StoredPlace, u32))| {
                !store
                    .segments
                    .read_raw(place)
                    .is_ok_and(|bytes| checksum([&bytes[..]]) == *expected)
            };
            let missing = places.iter().zip(&offer).map(is_missing).collect();
            let mut received = group.received.lock();
            if is_first {
                received.earlier = std::mem::take(&mut received.latest);
            }
            received
                .latest
                .extend(places.into_iter().map(|place| (place.segment(), place)));
            Ok(missing)
        })
        .await
    }

    pub async fn take_pieces(
        self: &Arc<Self>,
        pieces: Vec<(StoredPlace, Bytes)>,
    ) -> io::Result<()> {
        if self.node.alarms.resources().disk_alarm() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.blocking(move |group| {
            let segments = &group.node.store.segments;
            pieces.iter().try_for_each(|(piece, bytes)| {
                segments.write_raw(&segments.resolve(*piece)?, bytes)
            })
        })
        .await
    }

    pub async fn receive(self: &Arc<Self>, vote: Vote, image: Box<Image>) -> io::Result<Vote> {
        if self.shard != Shard::CATALOG {
            self.node.shards().reach_catalog(image.catalog_index).await;
        }
        // Another leader's transfer may have come between, so that some pages have been let go.
        let (group, mut image) = (self.clone(), image);
        let image = tokio::task::spawn_blocking(move || {
            image.pages = group.node.pages_of(&image.rows).map_err(io::Error::other)?;
            io::Result::Ok(image)
        });
        let image = image.await??;
        let snapshot = Snapshot {
            meta: image.mark.meta(),
            snapshot: Some(image),
        };
        let installed = self.raft()?.install_full_snapshot(vote, snapshot).await;
        *self.received.lock() = Received::default();
        Ok(installed.map_err(io::Error::other)?.vote)
    }

    pub async fn install(self: &Arc<Self>, image: Image) -> io::Result<()> {
        let _turn = self.turn.lock().await;
        self.abdicate().await?;
        self.blocking(|group| group.with_rows(|old, _| group.replace_rows(&old, image)))
            .await?;
        info!(group = self.shard.0, "installed a snapshot");
        Ok(())
    }

    /// Stops the group, and leaves it as on a node that has never been one of its replicas.
    pub async fn erase(self: &Arc<Self>) -> io::Result<()> {
        self.stop_raft().await;
        let _turn = self.turn.lock().await;
        self.blocking(|group| {
            group.with_rows(|old, _| {
                group.log.clear();
                group.replace_rows(&old, Image::default())
            })
        })
        .await
    }

    fn replace_rows(
        &self,
        old: &Rows,
        Image {
            mark,
            mut rows,
            pages: _pages,
            ..
        }: Image,
    ) -> store::Result<()> {
        let (node, store) = (&self.node, &self.node.store);
        rows.retain(|key, _| node.is_row_of(self.shard, key));
        let mut changes: RowChanges = old.keys().map(|key| (*key, None)).collect();
        changes.extend(rows.iter().map(|(key, row)| (*key, Some(row.clone()))));
        changes.insert(mark_key(self.shard), Some(store::encode(&mark)));
        store.segments.sync()?;
        store.write_rows(changes);
        store.journal.sync()?;
        if self.shard == Shard::CATALOG {
            let index = mark.applied.map_or(0, |id| id.index);
            node.replace_catalog(old, &rows, index)?;
            node.shards().catalog_index.send_replace(index);
        } else {
            node.rebuild(self.shard, &rows)?;
        }
        self.restart_from(mark);
        Ok(())
    }
}

/// Keeps the segments of the last two transfers from being deleted.
#[derive(Default)]
pub struct Received {
    latest: foldhash::HashMap<store::SegmentId, Place>,
    earlier: foldhash::HashMap<store::SegmentId, Place>,
}
