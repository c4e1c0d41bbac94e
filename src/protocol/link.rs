//! What the channels of one connection share.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use leveret_codec::{
    BasicPublish, ContentHeader, FRAME_END, FRAME_OVERHEAD, FrameKind, frame_header,
};

use super::remote::Remote;
use super::streams::Stamp;
use crate::access::{Resource, Right, Rights};
use crate::broker::{Batch, Client, Node, Pacer, Queue, RouteFinder, Ticket, Vhost};
use crate::catalog::Id;
use crate::clock::{Millis, NEVER};
use crate::error::AmqpError;
use crate::gather::Gather;
use crate::queue::{Context, Message, Outcome, Outlet, Run, State};
use crate::store::Position;

const DELIVERY_COUNT: &[u8] = b"x-delivery-count";
/// Past this many bytes of unwritten answers, the client must read before it is heard again.
const BACKED_UP_BYTES: usize = 1024 * 1024;

/// What the handshake settled.
pub struct Session {
    pub vhost: Arc<Vhost>,
    pub client: Arc<Client>,
    pub rights: Rights,
    /// The node's `rights_generation` from before `rights` were read.
    pub rights_generation: u64,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_secs: u16,
    pub wants_cancel_notice: bool,
    pub wants_blocked_notice: bool,
}

pub struct Link {
    pub node: Arc<Node>,
    pub id: Id,
    pub session: Session,
    pub outlet: Arc<Outlet>,
    pub now: Millis,
    /// Publishes and settlements that have been read but not yet applied.
    pub batch: Batch,
    pub finder: RouteFinder,
    /// The last record that this connection caused. A `close-ok` waits for it.
    pub position: Position,
    /// The channels that wait for something, or owe confirms.
    pub waiting: Vec<u16>,
    /// It has published since the store last had room, so it must wait if the store is congested.
    pub has_published: bool,
    pub pacer: Pacer,
    /// No delivery times out before this.
    pub next_timeout: Cell<Millis>,
    /// It has declared an exclusive queue at some time.
    pub owns_queues: bool,
    pub remote: Remote,
}

#[derive(Default)]
pub struct Output {
    pub bytes: Gather,
    /// The part that is deliveries, which the outlet's window bounds.
    pub delivery_bytes: usize,
}

impl Link {
    pub fn new(node: &Arc<Node>, session: Session, outlet: &Arc<Outlet>, now: Millis) -> Self {
        Self {
            node: node.clone(),
            id: session.client.id,
            session,
            outlet: outlet.clone(),
            now,
            batch: Batch::default(),
            finder: RouteFinder::default(),
            position: Position::default(),
            waiting: Vec::new(),
            has_published: false,
            pacer: Pacer::default(),
            next_timeout: Cell::new(NEVER),
            owns_queues: false,
            remote: Remote::default(),
        }
    }

    pub fn permit(&self, right: Right, resource: Resource) -> Result<(), AmqpError> {
        self.session.rights.check(right, resource)
    }

    pub fn permit_binding(
        &self,
        source: &str,
        destination: Resource,
        key: &str,
    ) -> Result<(), AmqpError> {
        let Session { rights, vhost, .. } = &self.session;
        rights.check_binding(source, destination, key, |source| {
            vhost.is_topic_exchange(source)
        })
    }

    /// How long a delivery may stay unacknowledged, given what its consumer or queue says.
    pub fn timeout_ms(&self, own: Option<u64>) -> u64 {
        own.unwrap_or(self.node.config.consumer_timeout.as_millis() as u64)
    }

    /// What becomes of the deliveries of a channel that closes.
    pub fn outcome_of_loss(&self) -> Outcome {
        let node = &self.node;
        if node.is_draining() || node.stopping.is_cancelled() || node.clients.is_refusing() {
            Outcome::Requeue
        } else {
            Outcome::Lose
        }
    }

    pub fn note_deadline(&self, deadline: Millis) {
        self.next_timeout.update(|next| next.min(deadline));
    }

    /// Applies the batch. Tells what its confirms must wait for, and which publishes were refused.
    #[inline]
    pub fn commit_direct(&mut self) -> (Position, Vec<Ticket>) {
        if self.batch.is_empty() {
            return Default::default();
        }
        self.has_published |= self.batch.has_messages();
        let receipt = self.batch.commit(&self.node, self.now);
        self.position = self.position.max(receipt.position);
        if let Some(queue) = receipt.crowded {
            self.pacer.follow(queue);
        }
        (
            receipt.publish_position,
            receipt
                .refused
                .into_iter()
                .map(|(ticket, _)| ticket)
                .collect(),
        )
    }

    /// Works on a direct queue, which must still exist.
    pub fn with_queue<T>(
        &mut self,
        queue: &Arc<Queue>,
        work: impl FnOnce(&mut State, &mut Context) -> T,
    ) -> Result<T, AmqpError> {
        let (result, position) = self.node.with_queue(queue, self.now, work);
        self.position = self.position.max(position);
        result.ok_or_else(|| queue.not_found())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.node.clients.remove(&self.session.client);
    }
}

impl Output {
    pub fn frames(&mut self) -> &mut Vec<u8> {
        &mut self.bytes.inline
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes.len() > self.delivery_bytes + BACKED_UP_BYTES
    }

    /// Appends the header and body of a message of `run`, with its count of earlier deliveries.
    #[inline]
    pub fn delivered_content(
        &mut self,
        channel: u16,
        frame_max: u32,
        message: &Message,
        run: &Run,
    ) {
        if run.parcel.deliveries == 0 {
            return self.content(channel, frame_max, message, Some(&run.data));
        }
        let mut stamp = Stamp::default();
        let message = stamp.set(message, DELIVERY_COUNT, run.parcel.deliveries.into());
        self.content(channel, frame_max, &message, Some(&run.data));
    }

    /// Appends a message's header and body. A large body is shared with its `owner`, if it has one.
    #[inline]
    pub fn content(
        &mut self,
        channel: u16,
        frame_max: u32,
        message: &Message,
        owner: Option<&Bytes>,
    ) {
        let Message {
            properties, body, ..
        } = *message;
        ContentHeader {
            class_id: BasicPublish::ID.class,
            body_size: body.len() as u64,
            properties,
        }
        .encode(channel, self.frames());
        for piece in body.chunks(frame_max as usize - FRAME_OVERHEAD) {
            self.frames()
                .extend_from_slice(&frame_header(FrameKind::Body, channel, piece.len()));
            match owner {
                Some(owner) => self.bytes.push(owner, piece),
                None => self.frames().extend_from_slice(piece),
            }
            self.frames().push(FRAME_END);
        }
    }
}
