//! What nodes say to each other: postcard values, each behind its length.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::StreamExt;
use openraft::raft::{
    AppendEntriesRequest, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio_util::codec::LengthDelimitedCodec;

use super::group::{LogId, Types, Vote};
use super::snapshot::Image;
use super::tls::Stream;
use crate::broker::Roll;
use crate::catalog::{NodeId, Shard};
use crate::error::AmqpError;
use crate::store::{self, StoredPlace};

/// Above the largest transaction.
const LARGEST_FRAME: usize = 2 << 30;
const WRITE_BYTES: usize = 256 * 1024;

/// Each has its own connection, so that heartbeats never wait behind messages.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lane {
    Control,
    Bulk,
    Clients,
    /// It carries whatever its two ends agree on.
    Tunnel,
}

/// The first word of each side.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hello {
    pub id: NodeId,
    pub boot: u64,
    pub lane: Lane,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    /// It rises during one boot.
    pub version: u64,
    pub standing: Standing,
    /// As far as it has followed the catalog.
    pub members: Vec<NodeId>,
    /// For each group.
    pub leads: Vec<Option<Lead>>,
    /// The reign over the queues that live on it alone.
    pub own_reign: u64,
    /// How many peers it hears.
    pub reach: usize,
    pub is_in_touch: bool,
    pub is_draining: bool,
    pub has_alarm: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Empty,
    /// It has the data of a single node.
    Single,
    Member,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Lead {
    pub term: u64,
    pub reign: u64,
    pub last_index: u64,
    /// For each replica, whether it votes, and the last index that it is known to have.
    pub replicas: Vec<(NodeId, bool, Option<u64>)>,
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Ping(Status),
    Group(Shard, GroupAsk),
    /// Of the catalog's leader.
    Command(Bytes),
    Join(NodeId, String),
    Forget(NodeId),
    /// Answered once the catalog has been followed so far.
    ReachCatalog(u64),
    /// Answered once its roll of consumer groups is of another version than this.
    Roll(u64),
}

#[derive(Serialize, Deserialize)]
pub enum GroupAsk {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Pieces of segments with their checksums, and whether they are a transfer's first.
    Offer(Vec<(StoredPlace, u32)>, bool),
    Pieces(Vec<(StoredPlace, Bytes)>),
    Install(Vote, Box<Image>),
}

#[derive(Serialize, Deserialize)]
pub enum Told {
    Pong(Status),
    Appended(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    /// Its own, which is higher if it answers an append.
    Vote(Vote),
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    /// For each piece on offer.
    Missing(Vec<bool>),
    /// With its index in the catalog's log.
    Carried(u64, Result<(), AmqpError>),
    Done,
    /// With its version.
    Roll(u64, Roll),
    Unable(String),
}

pub async fn greet(stream: &mut Stream, own: Hello) -> io::Result<Hello> {
    let bytes = store::encode(&own);
    stream
        .write_all(&[&[bytes.len() as u8], &bytes[..]].concat())
        .await?;
    stream.flush().await?;
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Writes what is `outgoing` and shows `receive` what comes in, until the connection fails.
pub async fn converse<Out: Serialize, In: DeserializeOwned>(
    stream: Stream,
    mut outgoing: UnboundedReceiver<Out>,
    mut receive: impl FnMut(In),
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let reading = async {
        let mut frames = LengthDelimitedCodec::builder()
            .max_frame_length(LARGEST_FRAME)
            .new_read(reader);
        while let Some(frame) = frames.next().await {
            receive(postcard::from_bytes(&frame?).map_err(io::Error::other)?);
        }
        Err::<(), _>(io::Error::from(io::ErrorKind::UnexpectedEof))
    };
    let writing = async {
        let mut buffer = Vec::new();
        while let Some(first) = outgoing.recv().await {
            append_frame(&first, &mut buffer);
            drop(first);
            while buffer.len() < WRITE_BYTES
                && let Ok(next) = outgoing.try_recv()
            {
                append_frame(&next, &mut buffer);
            }
            writer.write_all(&buffer).await?;
            writer.flush().await?;
            buffer.clear();
            buffer.shrink_to(4 * WRITE_BYTES);
        }
        Ok(())
    };
    tokio::try_join!(reading, writing).map(drop)
}

fn append_frame(value: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    store::encode_into(value, out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_be_bytes());
}

/// The asking end of a lane whose answers come in any order.
pub struct Asker {
    asks: UnboundedSender<(u64, Ask)>,
    waiting: Arc<Mutex<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    last_number: u64,
    answers: HashMap<u64, oneshot::Sender<Told>>,
}

impl Asker {
    /// With the conversation, which must be driven.
    pub fn new(stream: Stream) -> (Self, impl Future<Output = io::Result<()>>) {
        let ((asks, outgoing), waiting) =
            (mpsc::unbounded_channel(), Arc::<Mutex<Waiting>>::default());
        let asker = Self {
            asks,
            waiting: waiting.clone(),
        };
        let conversation = converse(stream, outgoing, move |(number, told)| {
            if let Some(answer) = waiting.lock().answers.remove(&number) {
                let _ = answer.send(told);
            }
        });
        (asker, conversation)
    }

    /// It is never answered if the conversation ends.
    pub fn ask(&self, ask: Ask) -> oneshot::Receiver<Told> {
        let (answer, answered) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        waiting.last_number += 1;
        let number = waiting.last_number;
        waiting.answers.insert(number, answer);
        let _ = self.asks.send((number, ask));
        answered
    }
}
