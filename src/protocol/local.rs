//! A channel without a socket, through which the management API publishes and gets. It speaks
//! frames as a client does, so every check and feature of the message path applies.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use leveret_codec::{
    BasicGet, BasicPublish, ChannelOpen, ConfirmSelect, ConnectionTuneOk, ContentHeader, Frame,
    FrameKind, Method, ReplyCode, TableBuf, encode_body,
};

use super::channels::Channels;
use super::link::{Link, Output, Session};
use crate::broker::{Introduction, Node};
use crate::config::AuthMechanism;
use crate::error::AmqpError;
use crate::peer::Peer;
use crate::queue::Outcome;
use crate::store::Position;

const NUMBER: u16 = 1;
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it requeues what it holds.
pub struct LocalChannel {
    /// Present until the drop.
    channels: Option<Channels>,
    out: Output,
    unread: BytesMut,
}

pub enum Published {
    Routed,
    Unroutable,
    /// A full queue refused it.
    Refused,
}

pub struct Fetched {
    pub redelivered: bool,
    pub exchange: Box<[u8]>,
    pub routing_key: Box<[u8]>,
    /// How many more were ready.
    pub remaining: u32,
    pub properties: Bytes,
    pub body: Bytes,
}

impl LocalChannel {
    pub async fn open(
        node: &Arc<Node>,
        vhost: &str,
        user: &str,
        peer: Peer,
    ) -> Result<Self, AmqpError> {
        let introduction = Introduction {
            peer,
            user: user.into(),
            mechanism: AuthMechanism::Plain,
            properties: TableBuf::new(),
            // Any body is then one frame.
            tuning: ConnectionTuneOk {
                channel_max: NUMBER,
                frame_max: u32::MAX,
                heartbeat: 0,
            },
        };
        let outlet = Arc::default();
        let session = Session::open(node, vhost, introduction, &outlet, false)?;
        let mut local = Self {
            channels: Some(Channels::new(Link::new(
                node,
                session,
                &outlet,
                node.clock.now(),
            ))),
            out: Output::default(),
            unread: BytesMut::new(),
        };
        local.send(|out| {
            ChannelOpen {}.encode(NUMBER, out);
            ConfirmSelect { no_wait: true }.encode(NUMBER, out);
        })?;
        local.next_method().await?;
        Ok(local)
    }

    /// Returns once the message is confirmed. `properties` are encoded.
    pub async fn publish(
        mut self,
        exchange: &str,
        routing_key: &str,
        properties: &[u8],
        body: &[u8],
    ) -> Result<Published, AmqpError> {
        let node = self.parts().0.link.node.clone();
        // A request holds one of few permits, which must not all wait for a disk that hangs.
        if tokio::time::timeout(ROOM_TIMEOUT, node.store.room())
            .await
            .is_err()
        {
            return Err(AmqpError::new(
                ReplyCode::ResourceError,
                "the disk is too far behind",
            ));
        }
        self.send(|out| {
            let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
            BasicPublish {
                exchange,
                routing_key,
                mandatory: true,
                immediate: false,
            }
            .encode(NUMBER, out);
            let (class_id, body_size) = (BasicPublish::ID.class, body.len() as u64);
            ContentHeader {
                class_id,
                body_size,
                properties,
            }
            .encode(NUMBER, out);
            encode_body(NUMBER, body, 0, out);
        })?;
        if self.parts().0.is_blocked() {
            let cause = node
                .alarms
                .resources()
                .alarm()
                .unwrap_or("low on resources");
            let text = format!("the broker is {cause}, so publishing is blocked");
            return Err(AmqpError::new(ReplyCode::ResourceError, text));
        }
        let mut outcome = Published::Routed;
        loop {
            match Method::parse(&self.next_method().await?) {
                Ok(Method::BasicReturn(_)) => outcome = Published::Unroutable,
                Ok(Method::BasicAck(_)) => return Ok(outcome),
                _ => return Ok(Published::Refused),
            }
        }
    }

    /// The channel holds the message until `settle`.
    pub async fn get(&mut self, queue: &str) -> Result<Option<Fetched>, AmqpError> {
        self.send(|out| {
            BasicGet {
                queue,
                no_ack: false,
            }
            .encode(NUMBER, out)
        })?;
        let method = self.next_method().await?;
        let Ok(Method::BasicGetOk(got)) = Method::parse(&method) else {
            return Ok(None);
        };
        let (_, payload) = self.next_frame().await?;
        let header = ContentHeader::parse(&payload).expect("the broker wrote it");
        Ok(Some(Fetched {
            redelivered: got.redelivered,
            exchange: got.exchange.into(),
            routing_key: got.routing_key.into(),
            remaining: got.message_count,
            properties: payload.slice_ref(header.properties),
            body: match header.body_size {
                0 => Bytes::new(),
                _ => self.next_frame().await?.1,
            },
        }))
    }

    /// Settles all that it has got, and tells what an answer must wait for.
    pub async fn settle(mut self, outcome: Outcome) -> Result<Position, AmqpError> {
        let (channels, _) = self.parts();
        let channel = channels.open.get_mut(&NUMBER).expect("the channel is open");
        channel.settle(0, true, outcome, &mut channels.link)?;
        let channels = self.channels.take().expect("it has not been dropped");
        let (position, loose_ends) = channels.release(&mut self.out);
        loose_ends.get().await.map(|()| position)
    }

    fn parts(&mut self) -> (&mut Channels, &mut Output) {
        let channels = self.channels.as_mut().expect("it has not been dropped");
        channels.link.now = channels.link.node.clock.now();
        (channels, &mut self.out)
    }

    fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), AmqpError> {
        let ((channels, out), mut frames) = (self.parts(), Vec::new());
        write(&mut frames);
        let mut rest = &frames[..];
        while let Ok(Some(frame)) = Frame::parse(rest, u32::MAX) {
            rest = &rest[frame.wire_len()..];
            channels.frame(frame, out).map_err(|fault| fault.error)?;
        }
        channels.commit();
        Ok(())
    }

    /// The payload of the next method frame, unless that closes the channel.
    async fn next_method(&mut self) -> Result<Bytes, AmqpError> {
        use ReplyCode::{AccessRefused, NotFound, PreconditionFailed, ResourceLocked};
        let payload = loop {
            if let (FrameKind::Method, payload) = self.next_frame().await? {
                break payload;
            }
        };
        let Ok(Method::ChannelClose(close)) = Method::parse(&payload) else {
            return Ok(payload);
        };
        let mut codes = [AccessRefused, NotFound, ResourceLocked].into_iter();
        let code = codes.find(|code| code.code() == close.reply_code);
        let text = String::from_utf8_lossy(close.reply_text);
        let text = text.split_once(" - ").map_or(&*text, |(_, text)| text);
        Err(AmqpError::new(code.unwrap_or(PreconditionFailed), text))
    }

    async fn next_frame(&mut self) -> Result<(FrameKind, Bytes), AmqpError> {
        while self.unread.is_empty() {
            self.read_output().await?;
        }
        let frame = Frame::parse(&self.unread, u32::MAX).ok().flatten();
        let frame = frame.expect("the broker writes whole frames");
        let (next, len) = (
            (frame.kind, Bytes::copy_from_slice(frame.payload)),
            frame.wire_len(),
        );
        self.unread.advance(len);
        Ok(next)
    }

    /// Takes what the channel has to say, or else waits until that may have changed.
    async fn read_output(&mut self) -> Result<(), AmqpError> {
        let (channels, out) = self.parts();
        channels.deliver(out);
        channels.resume_waiting(out).map_err(|fault| fault.error)?;
        let (node, outlet) = (channels.link.node.clone(), channels.link.outlet.clone());
        let awaited = channels.awaited();
        self.out
            .bytes
            .pieces()
            .for_each(|piece| self.unread.extend_from_slice(piece));
        self.out.bytes.clear();
        let event = std::future::poll_fn(|context| match outlet.park(context.waker(), false) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        });
        let has_gone_on = match awaited {
            _ if !self.unread.is_empty() => true,
            Some(positions) => node.synced(*positions.end()).await.is_ok(),
            None => node.stopping.run_until_cancelled(event).await.is_some(),
        };
        if !has_gone_on {
            return Err(AmqpError::new(
                ReplyCode::ResourceError,
                "the broker is stopping",
            ));
        }
        Ok(())
    }
}

impl Drop for LocalChannel {
    fn drop(&mut self) {
        if let Some(mut channels) = self.channels.take() {
            for channel in channels.open.values_mut() {
                // It was only looked at, which does not count as a delivery.
                let _ = channel.settle(0, true, Outcome::Requeue, &mut channels.link);
            }
            drop(channels.release(&mut self.out));
        }
    }
}
