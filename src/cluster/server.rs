//! Answers the other nodes.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use openraft::raft::AppendError;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::Cluster;
use super::group::Group;
use super::peers::stalled;
use super::tls::Stream;
use super::wire::{Ask, GroupAsk, Hello, Lane, Told, converse, greet};
use crate::broker::host;
use crate::catalog::NodeId;
use crate::net::Listener;

/// How many connections may be in their handshake.
const HANDSHAKES: usize = 64;

#[derive(Default)]
struct Visitors(Mutex<HashMap<NodeId, Visitor>>);

#[derive(Clone, Default)]
struct Visitor {
    /// Ends all lanes of its latest session.
    closed: CancellationToken,
    /// An earlier session must give back what it holds before the next can ask for it again.
    hosting: Arc<tokio::sync::Mutex<()>>,
}

impl Cluster {
    pub(super) async fn accept(
        self: Arc<Self>,
        listener: Listener,
        tunnels: mpsc::UnboundedSender<Stream>,
    ) {
        let (visitors, permits) = (
            Arc::<Visitors>::default(),
            Arc::new(tokio::sync::Semaphore::new(HANDSHAKES)),
        );
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (socket, peer) = listener.accept().await;
            let (cluster, visitors, tunnels) = (self.clone(), visitors.clone(), tunnels.clone());
            self.spawn(async move {
                let served = async {
                    let (stream, hello) =
                        timeout(cluster.timing.silence, cluster.welcome(socket)).await??;
                    drop(permit);
                    match hello.lane {
                        Lane::Tunnel => tunnels
                            .send(stream)
                            .map_err(|_| io::ErrorKind::NotConnected.into()),
                        _ => cluster.serve(stream, hello, &visitors).await,
                    }
                };
                if let Err(error) = served.await {
                    debug!(peer = %peer.addr, "a connection from a node ended: {error}");
                }
            });
        }
    }

    async fn welcome(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        if self.is_stalled() {
            return Err(stalled());
        }
        let mut stream = self.tls.accept(socket).await?;
        let own = Hello {
            id: self.id,
            boot: self.boot,
            lane: Lane::Control,
        };
        let hello = greet(&mut stream, own).await?;
        Ok((stream, hello))
    }

    async fn serve(
        self: &Arc<Self>,
        stream: Stream,
        hello: Hello,
        visitors: &Visitors,
    ) -> io::Result<()> {
        let Visitor { closed, hosting } = {
            let mut visitors = visitors.0.lock();
            let visitor = visitors.entry(hello.id).or_default();
            if hello.lane == Lane::Control {
                std::mem::take(&mut visitor.closed).cancel();
            }
            visitor.clone()
        };
        let _closes_all = closed.clone().drop_guard();
        let serving = async {
            if hello.lane != Lane::Clients {
                return self.answer_all(stream, hello, &closed).await;
            }
            let ((calls, received), (notices, outgoing)) =
                (mpsc::unbounded_channel(), mpsc::unbounded_channel());
            let (node, closed, turn) = (
                self.node.clone(),
                closed.clone(),
                hosting.lock_owned().await,
            );
            self.tasks.spawn(async move {
                host(node, received, |notice| drop(notices.send(notice)), closed).await;
                drop(turn);
            });
            converse(stream, outgoing, |call| drop(calls.send(call))).await
        };
        closed.run_until_cancelled(serving).await.unwrap_or(Ok(()))
    }

    async fn answer_all(
        self: &Arc<Self>,
        stream: Stream,
        from: Hello,
        closed: &CancellationToken,
    ) -> io::Result<()> {
        let ((answers, outgoing), pinged) = (mpsc::unbounded_channel(), Notify::new());
        let conversation = converse(stream, outgoing, |(number, ask): (u64, Ask)| match ask {
            Ask::Ping(status) => {
                pinged.notify_one();
                self.pinged_at.lock().insert(from.id, Instant::now());
                self.note_status(&from, status);
                let _ = answers.send((number, Told::Pong(self.status())));
            }
            ask => {
                let (cluster, answers) = (self.clone(), answers.clone());
                tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
                    let told = cluster.answer(ask).await;
                    let _ = answers.send((
                        number,
                        told.unwrap_or_else(|error| Told::Unable(error.to_string())),
                    ));
                }));
            }
        });
        let watching = async {
            while !self.is_stalled() {
                timeout(
                    self.timing.silence + 2 * self.timing.heartbeat,
                    pinged.notified(),
                )
                .await?;
            }
            Err(stalled())
        };
        tokio::select! {
            ended = conversation => ended,
            ended = watching, if from.lane == Lane::Control => ended,
        }
    }

    /// For a peer, or for this node itself.
    pub(super) async fn answer(self: &Arc<Self>, ask: Ask) -> io::Result<Told> {
        match ask {
            Ask::Ping(_) => Ok(Told::Pong(self.status())),
            Ask::Group(shard, ask) => {
                let group = self
                    .groups
                    .get(shard.0 as usize)
                    .ok_or(io::ErrorKind::NotFound)?;
                answer_for(group, ask).await
            }
            Ask::Command(command) => self.propose_command(command).await,
            Ask::Join(id, address) => self.admit(id, address).await.map(|()| Told::Done),
            Ask::Forget(id) => self.dismiss(id).await.map(|()| Told::Done),
            Ask::Roll(known) => {
                let (version, roll) = self.node.roll_after(known).await;
                Ok(Told::Roll(version, roll))
            }
            Ask::ReachCatalog(index) => {
                self.node.shards().reach_catalog(index).await;
                Ok(Told::Done)
            }
        }
    }
}

async fn answer_for(group: &Arc<Group>, ask: GroupAsk) -> io::Result<Told> {
    let raft = group.raft()?;
    Ok(match ask {
        GroupAsk::Append(append) => {
            if !append.entries.is_empty() {
                group.room_for_entries().await;
            }
            match raft
                .append_entries(append)
                .await
                .map_err(io::Error::other)?
            {
                Ok(last) => Told::Appended(last),
                Err(AppendError::Conflict { log_id, hint }) => {
                    Told::Conflict(log_id, hint.map(|hint| hint.log_ids))
                }
                Err(AppendError::HigherVote(vote)) => Told::Vote(vote),
            }
        }
        GroupAsk::Vote(vote) => Told::Voted(raft.vote(vote).await.map_err(io::Error::other)?),
        GroupAsk::PreVote(vote) => {
            Told::Voted(raft.pre_vote(vote).await.map_err(io::Error::other)?)
        }
        GroupAsk::Transfer(transfer) => Told::Transferred(
            raft.handle_transfer_leader(transfer)
                .await
                .map_err(io::Error::other)?,
        ),
        GroupAsk::Offer(pieces, is_first) => Told::Missing(group.consider(pieces, is_first).await?),
        GroupAsk::Pieces(pieces) => group.take_pieces(pieces).await.map(|()| Told::Done)?,
        GroupAsk::Install(vote, image) => Told::Vote(group.receive(vote, image).await?),
    })
}
