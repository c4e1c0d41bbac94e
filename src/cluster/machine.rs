//! Applies a group's committed entries, and undoes what a reign left uncommitted.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, SnapshotMeta, alias};
use tracing::info;

use super::group::{Data, Entry, Group, LogId, Mark, Membership, Snapshot, Types, What, mark_key};
use super::snapshot::Image;
use crate::broker::{Command, Stamp};
use crate::catalog::Shard;
use crate::error::AmqpError;
use crate::store::{self, Rows};

#[derive(Clone)]
pub struct Machine(pub Arc<Group>);

impl Group {
    /// Records need the queues that they name, and memory.
    async fn prepare_for(&self, entry: &Entry) {
        if let EntryPayload::Normal(Data {
            what: What::Records { catalog_index, .. },
            ..
        }) = entry.payload
        {
            self.node.shards().reach_catalog(catalog_index).await;
            self.node.store.room_in_memory().await;
        }
    }

    async fn apply(
        self: &Arc<Self>,
        Entry { log_id, payload }: Entry,
    ) -> io::Result<Result<(), AmqpError>> {
        let (node, mut claim) = (&self.node, self.turn.lock().await);
        let (last, mut stamp) = {
            let mark = &self.marks.lock().current;
            (mark.applied, mark.stamp)
        };
        if last.is_some_and(|last| last.leader_id != log_id.leader_id) {
            self.abdicate().await?;
        }
        let (mut outcome, mut membership) = (Ok(()), None);
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(new) => membership = Some(Membership::new(Some(log_id), new)),
            EntryPayload::Normal(Data {
                what: What::Command,
                bytes,
            }) => {
                let carry_out = move |group: &Arc<Self>| {
                    let command: Command = store::decode(&mut &bytes[..])?;
                    Ok(group.node.carry_out(command, log_id.index))
                };
                outcome = self.blocking(carry_out).await?;
            }
            EntryPayload::Normal(Data {
                what: What::Begin { reign },
                ..
            }) => {
                if claim.take_if(|claim| *claim == reign).is_some() {
                    self.blocking(move |group| {
                        Ok(group.node.begin_reign(group.shard, reign, stamp))
                    })
                    .await?;
                }
            }
            EntryPayload::Normal(Data {
                what: What::Records {
                    reign, first, last, ..
                },
                bytes,
            }) => {
                match node
                    .shards()
                    .reign(self.shard)
                    .filter(|own| own.id == reign)
                {
                    Some(own) if first == stamp + 1 => own.commit(last, &node.store.journal),
                    Some(own) => own.ending.cancel(),
                    None if first == stamp + 1 => self.unless_failed(node.follow(first, &bytes))?,
                    None => {}
                }
                stamp = if first == stamp + 1 { last } else { stamp };
            }
        }
        let mark = &mut self.marks.lock().current;
        (mark.applied, mark.stamp) = (Some(log_id), stamp);
        if let Some(membership) = membership {
            mark.membership = membership;
        }
        if self.shard == Shard::CATALOG {
            node.store
                .write_rows([(mark_key(self.shard), Some(store::encode(mark)))].into());
            node.shards().catalog_index.send_replace(log_id.index);
        }
        Ok(outcome)
    }

    /// Ends this node's reign, if it has one, and returns the queues to what has been applied.
    /// The caller must have the turn.
    pub async fn abdicate(self: &Arc<Self>) -> io::Result<()> {
        let Some(reign) = self.node.shards().reign(self.shard) else {
            return Ok(());
        };
        info!(group = self.shard.0, "no longer leading");
        reign.ending.cancel();
        reign.tasks.close();
        reign.tasks.wait().await;
        self.blocking(move |group| {
            group.node.end_reign(group.shard, &reign);
            if group.shard == Shard::CATALOG {
                return group.node.rebuild(group.shard, &Rows::new());
            }
            group.with_rows(|rows, saved| {
                group.node.rebuild(group.shard, &rows)?;
                group.follow_log_after(saved)
            })
        })
        .await
    }

    /// Shows the group's rows with their mark, and keeps checkpoints out meanwhile. This blocks.
    pub fn with_rows<T>(
        &self,
        work: impl FnOnce(Rows, Mark) -> store::Result<T>,
    ) -> store::Result<T> {
        let (node, own) = (&self.node, mark_key(self.shard));
        node.store.with_rows(
            |key| *key == own || node.is_row_of(self.shard, key),
            |mut rows| {
                let mark = rows
                    .remove(&own)
                    .map(|row| store::decode(&mut &row[..]))
                    .transpose()?;
                work(rows, mark.unwrap_or_default())
            },
        )
    }

    fn follow_log_after(
        &self,
        Mark {
            applied, mut stamp, ..
        }: Mark,
    ) -> store::Result<()> {
        let (mut next, end) = (
            applied.next_index(),
            self.marks.lock().current.applied.next_index(),
        );
        while next < end {
            let entries = self.log.some_of(next..end);
            assert!(
                !entries.is_empty(),
                "the log keeps all after the last checkpoint"
            );
            for kept in entries {
                if let Some((last, records)) = records_after(stamp, self.log.read(kept)?) {
                    self.node.follow(stamp + 1, &records)?;
                    stamp = last;
                }
                next += 1;
            }
        }
        Ok(())
    }

    /// It only names the last checkpoint, which is read when a follower needs it.
    fn snapshot(&self) -> Snapshot {
        Snapshot {
            meta: self.marks.lock().saved.meta(),
            snapshot: None,
        }
    }
}

fn records_after(stamp: Stamp, entry: Entry) -> Option<(Stamp, Bytes)> {
    match entry.payload {
        EntryPayload::Normal(Data {
            what: What::Records { first, last, .. },
            bytes,
        }) if first == stamp + 1 => Some((last, bytes)),
        _ => None,
    }
}

impl Mark {
    pub fn meta(&self) -> alias::SnapshotMetaOf<Types> {
        SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
        }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Option<Box<Image>>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.0.snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Option<Box<Image>>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let mark = &self.0.marks.lock().current;
        Ok((mark.applied, mark.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let is_ready = self
                .0
                .stopped
                .run_until_cancelled(self.0.prepare_for(&entry))
                .await;
            is_ready.ok_or(io::ErrorKind::Interrupted)?;
            let outcome = self.0.apply(entry).await?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &alias::SnapshotMetaOf<Types>,
        image: Option<Box<Image>>,
    ) -> io::Result<()> {
        self.0
            .install(*image.ok_or(io::ErrorKind::InvalidInput)?)
            .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.0.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
