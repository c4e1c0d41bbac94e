//! What a connection has under way with the leaders of shards. A single node has none of it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use leveret_codec::MethodId;
use smallvec::SmallVec;

use super::Fault;
use super::channel::{Channel, Wait};
use super::channels::Channels;
use super::link::{Link, Output};
use crate::broker::{Answer, Eventual, Failure, Reply, Request, Ticket};
use crate::catalog::Shard;
use crate::error::AmqpError;
use crate::queue::Outcome;
use crate::store::Position;

/// A connection is not read while this much of its messages awaits an answer.
const FORWARDED_BYTES: usize = 2 * 1024 * 1024;
/// Past this much of all connections, each waits for its last answer before it sends more.
const ALL_FORWARDED_BYTES: usize = 32 * 1024 * 1024;

/// The rest of a method, once its call has been answered.
pub type Sequel =
    Box<dyn FnOnce(&mut Channel, &mut Link, &mut Output) -> Result<(), AmqpError> + Send>;

#[derive(Default)]
pub struct Remote {
    /// All that it has used, each with whether it has consumed there.
    shards: Vec<(Shard, bool)>,
    /// Oldest first. Confirms are decided in this order.
    commits: VecDeque<Commit>,
    forwarded_bytes: usize,
    /// What the next `cancel-ok` or `close-ok` waits for.
    loose_ends: Vec<BoxFuture<'static, Result<Position, AmqpError>>>,
    /// Deliveries have come since the leaders were last told of what is written.
    pub owes_credit: bool,
    /// The channels that keep deliveries back.
    pub withholding: Vec<u16>,
}

/// A batch of publishes, some of which went to leaders.
struct Commit {
    answers: BoxFuture<'static, Vec<(Shard, Answer)>>,
    bytes: usize,
    /// Of its part for direct queues.
    position: Position,
    refused: Vec<Ticket>,
    /// The last publish of each channel that has confirms.
    last: SmallVec<[Ticket; 2]>,
    is_cut_off: bool,
}

impl Link {
    fn note_shard(&mut self, shard: Shard) -> &mut bool {
        let shards = &mut self.remote.shards;
        let index = shards
            .iter()
            .position(|(other, _)| *other == shard)
            .unwrap_or_else(|| {
                shards.push((shard, false));
                shards.len() - 1
            });
        &mut shards[index].1
    }

    /// Must come before it takes messages from a shard.
    pub fn attach(&mut self, shard: Shard) {
        if !std::mem::replace(self.note_shard(shard), true)
            && let Some(cluster) = self.node.cluster()
        {
            cluster.attach(shard, self.id, &self.outlet);
        }
    }

    pub fn tell_attached(&self, request: impl Fn() -> Request) {
        for (shard, _) in self
            .remote
            .shards
            .iter()
            .filter(|(_, is_attached)| *is_attached)
        {
            self.node.tell(*shard, self.id, request());
        }
    }

    /// Its answers come after those to all earlier requests.
    pub fn release_everywhere(&mut self, request: impl Fn() -> Request) {
        for (shard, _) in self.remote.shards.clone() {
            let released = self.node.release(shard, self.id, request());
            self.follow_up(released);
        }
    }

    pub fn leave_everywhere(&mut self, outcome: Outcome) {
        self.release_everywhere(|| Request::Leave(outcome));
        self.remote.shards.clear();
    }

    pub fn follow_up(&mut self, eventual: Eventual<Position>) {
        match eventual {
            Eventual::Now(position) => self.position = self.position.max(position),
            Eventual::Later(future) => self.remote.loose_ends.push(future),
        }
    }

    pub fn take_loose_ends(&mut self) -> Eventual<()> {
        if self.remote.loose_ends.is_empty() {
            return Eventual::Now(());
        }
        Eventual::later(join_all(std::mem::take(&mut self.remote.loose_ends)).map(|_| Ok(())))
    }

    /// Sends the parts of a transaction that are for leaders.
    pub fn commit_parts(&mut self, parts: Vec<(Shard, Request)>) -> Eventual<()> {
        if parts.is_empty() {
            return Eventual::Now(());
        }
        let calls = parts.into_iter().map(|(shard, request)| {
            self.note_shard(shard);
            let answer = self.node.call(shard, self.id, request);
            answer.map(move |answer| answer.map_err(|failure| failure.into_error(shard)))
        });
        Eventual::later(try_join_all(calls).map(|answers| answers.map(drop)))
    }

    /// All of the output has reached the socket.
    pub fn give_credit(&mut self) {
        if std::mem::take(&mut self.remote.owes_credit)
            && let Some(cluster) = self.node.cluster()
        {
            let attached = self
                .remote
                .shards
                .iter()
                .filter(|(_, is_attached)| *is_attached);
            attached.for_each(|(shard, _)| cluster.written(*shard, self.id));
        }
    }

    pub fn may_forward_more(&self) -> bool {
        match self.remote.forwarded_bytes {
            0 => true,
            own => {
                own < FORWARDED_BYTES
                    && self.node.shards().forwarded_bytes.load(Ordering::Relaxed)
                        < ALL_FORWARDED_BYTES
            }
        }
    }
}

impl Channel {
    /// Goes on with `next` at once, or else keeps the channel waiting until it can.
    #[inline]
    pub fn then<T: Send + 'static>(
        &mut self,
        eventual: Eventual<T>,
        link: &mut Link,
        out: &mut Output,
        next: impl FnOnce(&mut Self, T, &mut Link, &mut Output) -> Result<(), AmqpError>
        + Send
        + 'static,
    ) -> Result<(), AmqpError> {
        match eventual {
            Eventual::Now(value) => next(self, value, link, out),
            Eventual::Later(future) => {
                let sequel = future.map(|outcome| -> Sequel {
                    Box::new(|channel, link, out| next(channel, outcome?, link, out))
                });
                self.wait_for(Wait::Call(MethodId::default(), sequel.boxed()), link);
                Ok(())
            }
        }
    }
}

impl Channels {
    /// As `commit`, in a cluster.
    pub(super) fn commit_across_shards(&mut self) {
        let (link, mut calls, mut bytes) = (&mut self.link, Vec::new(), 0);
        for (shard, request) in link.batch.take_requests(&link.node, false) {
            link.note_shard(shard);
            if request.bytes() == 0 {
                link.node.tell(shard, link.id, request);
            } else {
                bytes += request.bytes();
                calls.push(
                    link.node
                        .call(shard, link.id, request)
                        .map(move |answer| (shard, answer)),
                );
            }
        }
        let (position, refused) = link.commit_direct();
        let last = link.waiting.iter().filter_map(|number| {
            let seq = self.open.get_mut(number)?.confirms.as_mut()?.take_new()?;
            Some(Ticket {
                channel: *number,
                seq,
            })
        });
        let last: SmallVec<_> = last.collect();
        if !last.is_empty() || !calls.is_empty() {
            link.remote.forwarded_bytes += bytes;
            let (answers, is_cut_off) = (join_all(calls).boxed(), link.node.is_cut_off());
            link.remote.commits.push_back(Commit {
                answers,
                bytes,
                position,
                refused,
                last,
                is_cut_off,
            });
        }
    }

    /// Acts on the answers that have come.
    pub(super) fn finish_calls(&mut self, out: &mut Output) -> Result<(), Fault> {
        let waker = Waker::from(self.link.outlet.clone());
        let context = &mut Context::from_waker(&waker);
        self.finish_commits(context)?;
        let mut withholding = std::mem::take(&mut self.link.remote.withholding);
        withholding.retain(|number| {
            self.open
                .get_mut(number)
                .is_some_and(|channel| channel.deliver_withheld(&self.link, out))
        });
        self.link.remote.withholding = withholding;
        for number in self.link.waiting.clone() {
            while let Some(Wait::Call(cause, sequel)) = self
                .open
                .get_mut(&number)
                .and_then(|channel| channel.wait.as_mut())
                && let (cause, Poll::Ready(sequel)) = (*cause, sequel.poll_unpin(context))
            {
                self.finish_commits(context)?;
                let channel = self.open.get_mut(&number).expect("it was just seen");
                channel.wait = None;
                if let Err(error) = sequel(channel, &mut self.link, out) {
                    self.refuse(number, Fault { error, cause }, out)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish_commits(&mut self, context: &mut Context) -> Result<(), Fault> {
        let remote = &mut self.link.remote;
        while let Some(Poll::Ready(answers)) = remote
            .commits
            .front_mut()
            .map(|commit| commit.answers.poll_unpin(context))
        {
            let mut commit = remote.commits.pop_front().expect("it was just polled");
            remote.forwarded_bytes -= commit.bytes;
            let mut is_in_doubt = commit.is_cut_off;
            for (shard, answer) in answers {
                match answer {
                    Ok(Reply::Refused(tickets)) => commit.refused.extend(tickets),
                    // Without confirms, only this can tell a publisher that its messages go nowhere.
                    Err(failure @ Failure::Unreachable)
                        if commit.last.is_empty() && shard.is_group() =>
                    {
                        return Err(failure.into_error(shard).into());
                    }
                    _ => is_in_doubt = true,
                }
            }
            commit.refused.sort_unstable();
            for last in commit.last {
                if let Some(confirms) = self
                    .open
                    .get_mut(&last.channel)
                    .and_then(|channel| channel.confirms.as_mut())
                {
                    match is_in_doubt {
                        true => confirms.refuse_through(last.seq),
                        false => confirms.applied(last, commit.position, &commit.refused),
                    }
                }
            }
        }
        Ok(())
    }
}
