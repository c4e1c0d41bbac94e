//! openraft's calls, over the sessions.

use std::io;
use std::sync::{Arc, Weak};

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};

use super::Cluster;
use super::group::{Snapshot, Types, Vote};
use super::peers::Session;
use super::snapshot::Image;
use super::wire::{Ask, GroupAsk, Lane, Told};
use crate::catalog::{NodeId, Shard};

type Outcome<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    pub cluster: Weak<Cluster>,
    pub group: Shard,
}

/// A node that comes back with an empty disk has another id, so it is never taken for its former self.
pub struct Line {
    network: Network,
    target: NodeId,
    lane: Lane,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, target: NodeId, _: &BasicNode) -> Line {
        Line {
            network: self.clone(),
            target,
            lane: Lane::Bulk,
        }
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, _: &BasicNode) -> Line {
        Line {
            network: self.clone(),
            target,
            lane: Lane::Control,
        }
    }
}

impl Line {
    fn session(&self) -> io::Result<(Arc<Cluster>, Arc<Session>)> {
        let cluster = self
            .network
            .cluster
            .upgrade()
            .ok_or(io::ErrorKind::NotConnected)?;
        let session = cluster
            .session(self.target)
            .ok_or(io::ErrorKind::NotConnected)?;
        Ok((cluster, session))
    }

    /// A session ends if its peer falls silent, so this needs no deadline.
    async fn ask<T>(
        &self,
        lane: Lane,
        ask: GroupAsk,
        read: impl FnOnce(Told) -> Option<T>,
    ) -> Outcome<T> {
        let asking = async {
            let (_, session) = self.session()?;
            let told = session
                .ask(lane, Ask::Group(self.network.group, ask))
                .await?;
            read(told).ok_or(io::Error::from(io::ErrorKind::InvalidData))
        };
        asking
            .await
            .map_err(|error| Unreachable::new(&error).into())
    }

    async fn poll(&self, ask: GroupAsk) -> Outcome<VoteResponse<Types>> {
        let read = |told| {
            if let Told::Voted(answer) = told {
                Some(answer)
            } else {
                None
            }
        };
        self.ask(Lane::Control, ask, read).await
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Option<Box<Image>>;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendResult<Types>> {
        let read = |told| match told {
            Told::Appended(last) => Some(Ok(last)),
            Told::Conflict(log_id, hint) => Some(Err(AppendError::Conflict {
                log_id,
                hint: hint.map(ConflictHint::new),
            })),
            Told::Vote(vote) => Some(Err(AppendError::HigherVote(vote))),
            _ => None,
        };
        self.ask(self.lane, GroupAsk::Append(append), read).await
    }

    async fn vote(
        &mut self,
        vote: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(GroupAsk::Vote(vote)).await
    }

    async fn pre_vote(
        &mut self,
        vote: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(GroupAsk::PreVote(vote)).await
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        let read = |told| {
            if let Told::Transferred(answer) = told {
                Some(answer)
            } else {
                None
            }
        };
        self.ask(Lane::Control, GroupAsk::Transfer(transfer), read)
            .await
    }

    /// It sends the latest checkpoint, which is at least as new as the one that openraft names.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sending = async {
            let (cluster, session) = self.session()?;
            cluster.groups[self.network.group.0 as usize]
                .send_snapshot(&session, vote)
                .await
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = sending => sent.map(SnapshotResponse::new).map_err(|error| Unreachable::new(&error).into()),
        }
    }
}
