//! A group's Raft log. It is stored in the journal, so one sync serves all groups, and is read from
//! memory, or from a segment where memory is short.
//!
//! A checkpoint journals again what it does not cover. After a restart the log starts there.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::task::{Wake, Waker};

use bytes::Bytes;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::group::{Entry, Group, LogId, Types, Vote, vote_key};
use crate::broker::Node;
use crate::catalog::Shard;
use crate::gather::Gather;
use crate::store::{self, Place, Position, Record};

/// One read gives about this much at most.
const READ_BYTES: u64 = 2 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES: u64 = 256;

pub struct Log {
    node: Arc<Node>,
    shard: Shard,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: VecDeque<Kept>,
    /// The entries before this index have been spilled.
    spilled_before: u64,
}

#[derive(Clone)]
pub struct Kept {
    /// Without its bytes.
    head: Entry,
    body: Body,
    /// Its place among the bytes of all entries that the log has had.
    extent: Range<u64>,
}

#[derive(Clone)]
enum Body {
    Memory(Bytes),
    Disk(Place),
}

#[derive(Serialize, Deserialize)]
enum Change {
    Append(Entry),
    /// From this index on.
    Truncate(u64),
}

impl Inner {
    fn offset(&self, index: u64) -> usize {
        (index.saturating_sub(self.purged.next_index()) as usize).min(self.entries.len())
    }

    fn range(&self, indexes: Range<u64>) -> impl DoubleEndedIterator<Item = &Kept> + Clone {
        let start = self.offset(indexes.start);
        self.entries
            .range(start..self.offset(indexes.end).max(start))
    }

    fn bytes(&self, indexes: Range<u64>) -> u64 {
        let mut entries = self.range(indexes);
        let ends = entries.clone().next().zip(entries.next_back());
        ends.map_or(0, |(first, last)| last.extent.end - first.extent.start)
    }

    fn push(&mut self, head: Entry, bytes: Bytes) {
        let start = self.entries.back().map_or(0, |last| last.extent.end);
        let extent = start..start + ENTRY_OVERHEAD_BYTES + bytes.len() as u64;
        self.entries.push_back(Kept {
            head,
            body: Body::Memory(bytes),
            extent,
        });
    }
}

fn bytes_of(entry: &mut Entry) -> Option<&mut Bytes> {
    match &mut entry.payload {
        EntryPayload::Normal(data) => Some(&mut data.bytes),
        _ => None,
    }
}

impl Log {
    pub fn recover(
        node: &Arc<Node>,
        shard: Shard,
        applied: Option<LogId>,
        vote: Option<Vote>,
        parts: impl Iterator<Item = (Vec<u8>, Bytes)>,
    ) -> store::Result<Self> {
        let mut found = BTreeMap::new();
        for (change, payload) in parts {
            match store::decode(&mut &change[..])? {
                Change::Append(head) => drop(found.insert(head.log_id.index, (head, payload))),
                Change::Truncate(index) => drop(found.split_off(&index)),
            }
        }
        let (mut inner, mut last) = (
            Inner {
                vote,
                purged: applied,
                ..Inner::default()
            },
            applied,
        );
        // What does not follow on is from before a snapshot.
        while let Some((head, payload)) = found
            .remove(&last.next_index())
            .filter(|(head, _)| Some(head.log_id) > last)
        {
            last = Some(head.log_id);
            inner.push(head, payload);
        }
        Ok(Self {
            node: node.clone(),
            shard,
            inner: Mutex::new(inner),
        })
    }

    pub fn vote(&self) -> Option<Vote> {
        self.inner.lock().vote
    }

    pub fn purge(&self, through: LogId) {
        let mut inner = self.inner.lock();
        let count = inner.offset(through.index + 1);
        inner.entries.drain(..count);
        inner.purged = inner.purged.max(Some(through));
        let len = inner.entries.len();
        inner.entries.shrink_to(4 * len);
    }

    /// Of the entries after `after`, up to and with `through`.
    pub fn bytes_between(&self, after: Option<LogId>, through: Option<LogId>) -> u64 {
        self.inner
            .lock()
            .bytes(after.next_index()..through.next_index())
    }

    pub fn bytes(&self) -> u64 {
        self.inner.lock().bytes(0..u64::MAX)
    }

    pub fn len(&self) -> u64 {
        self.inner.lock().entries.len() as u64
    }

    /// Keeps only the vote.
    pub fn clear(&self) {
        self.truncate(0);
        self.inner.lock().purged = None;
    }

    pub fn resident_bytes(&self) -> u64 {
        let inner = self.inner.lock();
        inner.bytes(inner.spilled_before..u64::MAX)
    }

    /// The first of them, if they are large.
    pub fn some_of(&self, indexes: Range<u64>) -> Vec<Kept> {
        let inner = self.inner.lock();
        let entries = inner.range(indexes);
        let end = entries
            .clone()
            .next()
            .map_or(0, |first| first.extent.start + READ_BYTES);
        entries
            .take_while(|kept| kept.extent.start < end)
            .cloned()
            .collect()
    }

    /// This may block on the disk.
    pub fn read(&self, Kept { mut head, body, .. }: Kept) -> store::Result<Entry> {
        if let Some(bytes) = bytes_of(&mut head) {
            *bytes = self.read_body(&body)?;
        }
        Ok(head)
    }

    fn read_body(&self, body: &Body) -> store::Result<Bytes> {
        match body {
            Body::Memory(bytes) => Ok(bytes.clone()),
            Body::Disk(place) => self.node.store.segments.read(place),
        }
    }

    /// Moves the oldest entries in memory to disk. This blocks.
    pub fn spill(&self) -> store::Result<()> {
        let mut writer = self.node.store.segments.writer();
        let mut inner = self.inner.lock();
        let start = inner.offset(inner.spilled_before);
        let Inner {
            entries,
            spilled_before,
            ..
        } = &mut *inner;
        for kept in entries.range_mut(start..) {
            if let Body::Memory(bytes) = &kept.body
                && !bytes.is_empty()
            {
                let mut page = Gather::default();
                page.push(bytes, bytes);
                kept.body = Body::Disk(writer.add(page, false));
            }
            *spilled_before = kept.head.log_id.index + 1;
            if writer.queued_bytes() as u64 >= READ_BYTES {
                break;
            }
        }
        drop(inner);
        writer.write()
    }

    pub fn journal_again_after(&self, applied: Option<LogId>) -> store::Result<()> {
        let mut next = applied.next_index();
        let end = {
            let inner = self.inner.lock();
            inner.purged.next_index() + inner.entries.len() as u64
        };
        while let entries @ [.., last] = &self.some_of(next..end)[..] {
            let bodies = entries.iter().map(|kept| self.read_body(&kept.body));
            let bodies = bodies.collect::<store::Result<Vec<_>>>()?;
            // Under the lock, so that an entry which has been truncated meanwhile stays so.
            let (inner, mut record) = (self.inner.lock(), Record::default());
            for (Kept { head, .. }, body) in entries.iter().zip(&bodies) {
                let index = head.log_id.index;
                if inner
                    .range(index..index + 1)
                    .any(|kept| kept.head.log_id == head.log_id)
                {
                    record.push_change(self.shard.log_id(), &Change::Append(head.clone()), body);
                }
            }
            self.node.store.journal.append(&mut record);
            next = last.head.log_id.index + 1;
        }
        Ok(())
    }

    fn append(&self, entries: impl IntoIterator<Item = Entry>) -> Position {
        let (mut inner, mut record) = (self.inner.lock(), Record::default());
        for mut head in entries {
            let bytes = bytes_of(&mut head).map(std::mem::take).unwrap_or_default();
            record.push_change(self.shard.log_id(), &Change::Append(head.clone()), &bytes);
            inner.push(head, bytes);
        }
        self.node.store.journal.append(&mut record)
    }

    fn truncate(&self, from: u64) {
        let (mut inner, mut record) = (self.inner.lock(), Record::default());
        let len = inner.offset(from);
        inner.entries.truncate(len);
        inner.spilled_before = inner.spilled_before.min(from);
        record.push_change(self.shard.log_id(), &Change::Truncate(from), &Bytes::new());
        self.node.store.journal.append(&mut record);
    }
}

#[derive(Clone)]
pub struct LogStore(pub Arc<Group>);

/// Lets the journal's thread tell openraft directly.
struct OnWritten<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send + 'static> Wake for OnWritten<F> {
    fn wake(self: Arc<Self>) {
        if let Some(tell) = self.0.lock().take() {
            tell();
        }
    }
}

impl LogStore {
    fn when_written(&self, position: Position, tell: impl FnOnce() + Send + 'static) {
        let waker = Waker::from(Arc::new(OnWritten(Mutex::new(Some(tell)))));
        self.0.node.store.journal.wake_when_written(position, waker);
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let kept = {
            let inner = self.0.log.inner.lock();
            let wanted = inner
                .range(start..u64::MAX)
                .take_while(|kept| range.contains(&kept.head.log_id.index));
            wanted.cloned().collect()
        };
        self.read_all(kept).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_all(self.0.log.some_of(start..end)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.log.vote())
    }
}

impl LogStore {
    async fn read_all(&self, kept: Vec<Kept>) -> io::Result<Vec<Entry>> {
        let is_in_memory = kept.iter().all(|kept| matches!(kept.body, Body::Memory(_)));
        let read = |group: &Arc<Group>| kept.into_iter().map(|kept| group.log.read(kept)).collect();
        if is_in_memory {
            self.0.unless_failed(read(&self.0))
        } else {
            self.0.blocking(read).await
        }
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let inner = self.0.log.inner.lock();
        let last = inner.entries.back().map(|kept| kept.head.log_id);
        Ok(LogState {
            last_purged_log_id: inner.purged,
            last_log_id: last.or(inner.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let Group {
            node, shard, log, ..
        } = &*self.0;
        let position = node
            .store
            .write_rows([(vote_key(*shard), Some(store::encode(vote)))].into());
        let (tell, written) = tokio::sync::oneshot::channel();
        self.when_written(position, move || tell.send(()).unwrap_or_default());
        written.await.map_err(io::Error::other)?;
        log.inner.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.when_written(self.0.log.append(entries), move || {
            flushed.io_completed(Ok(()))
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.log.truncate(last.next_index());
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.log.purge(through);
        Ok(())
    }
}
