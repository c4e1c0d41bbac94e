//! One connection, from its first byte to its last.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Context, Waker};

use futures_util::future::BoxFuture;
use leveret_codec::{
    ConnectionClose, ConnectionCloseOk, ConnectionUpdateSecretOk, Frame, FrameKind, Method,
    MethodId, ReplyCode,
};
use tracing::{debug, warn};

use super::channels::Channels;
use super::handshake::{Handshake, Refusal};
use super::link::{Link, Output};
use super::{Fault, parse_method};
use crate::broker::{Eventual, Node, Pacer};
use crate::clock::{Millis, NEVER};
use crate::error::AmqpError;
use crate::gather::Gather;
use crate::peer::Peer;
use crate::queue::Outlet;
use crate::store::Position;

pub struct Connection {
    node: Arc<Node>,
    peer: Peer,
    outlet: Arc<Outlet>,
    phase: Phase,
    /// Present from `connection.open` until all is given back.
    channels: Option<Channels>,
    out: Output,
    /// What the cluster must still do before the last word.
    farewell: Option<BoxFuture<'static, Result<(), AmqpError>>>,
    knows_of_stop: bool,
    /// After a framing error nobody can tell where the next frame starts.
    is_garbled: bool,
}

enum Phase {
    Handshake(Handshake),
    Open,
    /// It takes no more input, and finishes what it has read. Then it gives back what it holds,
    /// waits for that position, and says its last word.
    Ending(LastWord, Position),
    AwaitingCloseOk,
    Finished,
}

enum LastWord {
    Close(Fault),
    CloseOk,
    Nothing,
}

/// What the socket's owner needs to know of the phase, to choose a deadline.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Handshake,
    Open {
        heartbeat_secs: u16,
    },
    Closing,
    /// The socket can be closed once the output is written.
    Finished,
}

impl Connection {
    pub fn new(node: Arc<Node>, peer: Peer, outlet: Arc<Outlet>) -> Self {
        let phase = Phase::Handshake(Handshake::Header);
        Self {
            node,
            peer,
            outlet,
            phase,
            channels: None,
            out: Output::default(),
            farewell: None,
            knows_of_stop: false,
            is_garbled: false,
        }
    }

    pub fn stage(&self) -> Stage {
        match (&self.phase, &self.channels) {
            (Phase::Handshake(_), _) => Stage::Handshake,
            (Phase::Open, Some(channels)) => Stage::Open {
                heartbeat_secs: channels.link.session.heartbeat_secs,
            },
            // A close that follows blocked publishes waits for them, however long that takes.
            (Phase::Ending(LastWord::CloseOk, _), Some(channels)) if channels.is_blocked() => {
                Stage::Open {
                    heartbeat_secs: channels.link.session.heartbeat_secs,
                }
            }
            // So does one that waits for a leader, which the cluster's own patience limits.
            (Phase::Ending(..), None) if self.farewell.is_some() && !self.knows_of_stop => {
                Stage::Open { heartbeat_secs: 0 }
            }
            (Phase::Finished, _) => Stage::Finished,
            _ => Stage::Closing,
        }
    }

    pub fn output(&mut self) -> &mut Gather {
        &mut self.out.bytes
    }

    /// All of the output has reached the socket.
    pub fn output_written(&mut self) {
        if let Some(channels) = &mut self.channels {
            channels.link.give_credit();
            let client = &channels.link.session.client;
            client.sent_bytes.add(self.out.bytes.len() as u64);
        }
        self.out.bytes.clear();
        if std::mem::take(&mut self.out.delivery_bytes) > 0 {
            self.outlet.written();
        }
    }

    pub fn send_heartbeat(&mut self) {
        Frame {
            kind: FrameKind::Heartbeat,
            channel: 0,
            payload: &[],
        }
        .encode(self.out.frames());
    }

    pub fn knows_of_stop(&self) -> bool {
        self.knows_of_stop
    }

    pub fn is_backed_up(&self) -> bool {
        self.out.is_backed_up()
    }

    pub fn wants_input(&self) -> bool {
        !matches!(self.phase, Phase::Ending(..))
            && !self.is_backed_up()
            && self
                .channels
                .as_ref()
                .is_none_or(Channels::has_room_for_input)
    }

    /// Whether it is a publisher that must wait for the disk to catch up before it is read again.
    pub fn must_wait_for_room(&mut self) -> bool {
        self.channels.as_mut().is_some_and(|Channels { link, .. }| {
            link.has_published = link.has_published && self.node.store.is_congested();
            link.has_published
        })
    }

    /// When `advance` must be called, as a delivery may have timed out.
    pub fn next_timeout(&self) -> Option<Millis> {
        Some(self.channels.as_ref()?.link.next_timeout.get()).filter(|time| *time != NEVER)
    }

    pub fn pacer(&mut self) -> Option<&mut Pacer> {
        self.channels
            .as_mut()
            .map(|channels| &mut channels.link.pacer)
    }

    /// The first and last journal positions whose sync would let it go on.
    pub fn awaited(&self) -> Option<RangeInclusive<Position>> {
        match (&self.channels, &self.phase) {
            (Some(channels), _) => channels.awaited(),
            (None, Phase::Ending(_, position)) => {
                Some(*position..=*position).filter(|_| *position > self.node.store.journal.synced())
            }
            (None, _) => None,
        }
    }

    /// Handles the whole frames at the front of `input`, and tells how many bytes it is done with.
    pub fn receive(&mut self, input: &[u8], now: Millis) -> usize {
        let mut rest = input;
        if let Some(channels) = &mut self.channels {
            channels.link.now = now;
            if channels.has_stale_rights() {
                self.oversee();
            }
        }
        if let Err(refusal) = self.frames(&mut rest, now) {
            self.refuse(refusal);
        }
        if let Some(channels) = &mut self.channels {
            channels.commit();
            let client = &channels.link.session.client;
            client.received_bytes.add((input.len() - rest.len()) as u64);
        }
        if self.is_garbled || matches!(self.phase, Phase::Finished) {
            input.len()
        } else {
            input.len() - rest.len()
        }
    }

    fn frames(&mut self, rest: &mut &[u8], now: Millis) -> Result<(), Refusal> {
        if let Phase::Handshake(handshake @ Handshake::Header) = &mut self.phase {
            let Some((header, after)) = rest.split_first_chunk() else {
                return Ok(());
            };
            *rest = after;
            handshake.header(header, &self.node, &self.peer, self.out.frames())?;
        }
        while !matches!(self.phase, Phase::Ending(..) | Phase::Finished) {
            // A payload of `frame_max` is let through, as some clients forget the framing.
            let frame_max = self
                .channels
                .as_ref()
                .map_or(self.node.config.frame_max, |channels| {
                    channels.link.session.frame_max
                });
            let frame = Frame::parse(rest, frame_max).map_err(|error| {
                self.is_garbled = true;
                Refusal::Close(AmqpError::frame_error(error.to_string()).into())
            })?;
            let Some(frame) = frame else {
                break;
            };
            *rest = &rest[frame.wire_len()..];
            match &mut self.channels {
                Some(channels) if frame.channel != 0 => channels
                    .frame(frame, &mut self.out)
                    .map_err(Refusal::Close)?,
                _ => self.control_frame(frame, now)?,
            }
        }
        Ok(())
    }

    fn control_frame(&mut self, frame: Frame, now: Millis) -> Result<(), Refusal> {
        let awaits_close_ok = matches!(self.phase, Phase::AwaitingCloseOk);
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Method, 0) => parse_method(frame.payload).map_err(Refusal::Close)?,
            (FrameKind::Heartbeat, 0) => return Ok(()),
            _ if awaits_close_ok => return Ok(()),
            (_, 0) => {
                return Err(Refusal::Close(
                    AmqpError::unexpected_frame("content frame on channel 0").into(),
                ));
            }
            (_, channel) => {
                let text = format!("frame on channel {channel} before the connection is open");
                return Err(Refusal::Close(AmqpError::channel_error(text).into()));
            }
        };
        match (&mut self.phase, method) {
            (Phase::AwaitingCloseOk, Method::ConnectionCloseOk(_)) => self.phase = Phase::Finished,
            (_, Method::ConnectionClose(_)) => self.end(LastWord::CloseOk),
            (Phase::AwaitingCloseOk, _) => {}
            (Phase::Handshake(handshake), _) => {
                if let Some(session) = handshake.method(
                    method,
                    &self.node,
                    &self.peer,
                    &self.outlet,
                    self.out.frames(),
                )? {
                    debug!(
                        user = session.client.user(),
                        vhost = &*session.vhost.name,
                        "open"
                    );
                    self.channels = Some(Channels::new(Link::new(
                        &self.node,
                        session,
                        &self.outlet,
                        now,
                    )));
                    self.phase = Phase::Open;
                }
            }
            (_, Method::ConnectionUpdateSecret(_)) => {
                ConnectionUpdateSecretOk {}.encode(0, self.out.frames())
            }
            // Some clients tell the broker that they are short of resources themselves.
            (_, Method::ConnectionBlocked(_) | Method::ConnectionUnblocked(_)) => {}
            _ => {
                let error = AmqpError::channel_error(format!(
                    "unexpected {} on channel 0 of an open connection",
                    method.id()
                ));
                return Err(Refusal::Close(Fault::of(method.id())(error)));
            }
        }
        Ok(())
    }

    fn refuse(&mut self, refusal: Refusal) {
        match refusal {
            _ if matches!(self.phase, Phase::AwaitingCloseOk) => self.phase = Phase::Finished,
            Refusal::Close(fault) => {
                warn!("closing the connection: {}", fault.error);
                self.end(LastWord::Close(fault));
            }
            Refusal::Drop(reason) => {
                warn!("dropping the connection: {reason}");
                self.end(LastWord::Nothing);
            }
        }
    }

    /// The peer will send no more.
    pub fn input_ended(&mut self) {
        match self.phase {
            Phase::Handshake(_) | Phase::Open => self.end(LastWord::Nothing),
            Phase::AwaitingCloseOk => self.phase = Phase::Finished,
            Phase::Ending(..) | Phase::Finished => {}
        }
    }

    fn end(&mut self, last_word: LastWord) {
        if let Some(channels) = self
            .channels
            .as_mut()
            .filter(|_| !matches!(last_word, LastWord::CloseOk))
        {
            channels.abandon_blocked_publishes();
        }
        self.phase = Phase::Ending(last_word, Position::default());
    }

    /// Acts on what has changed outside the connection.
    #[cold]
    fn oversee(&mut self) {
        let Some(channels) = &mut self.channels else {
            return;
        };
        if let Err(fault) = channels.oversee(&mut self.out)
            && matches!(self.stage(), Stage::Open { .. })
        {
            self.refuse(Refusal::Close(fault));
        }
    }

    /// Does what does not depend on input: deliveries, confirms, answers that waited, the end.
    pub fn advance(&mut self, now: Millis) {
        let mut is_stopping = self.knows_of_stop;
        if let Some(channels) = &mut self.channels {
            channels.link.now = now;
            is_stopping = channels.deliver(&mut self.out);
            if self.out.bytes.is_empty() {
                channels.link.give_credit();
            }
            if std::mem::take(&mut channels.is_alerted) {
                self.oversee();
            }
        }
        if let Some(channels) = &mut self.channels {
            let is_late = now >= channels.link.next_timeout.get();
            let enforced = if is_late {
                channels.enforce_timeouts(&mut self.out)
            } else {
                Ok(())
            };
            if let Err(fault) = enforced.and_then(|()| channels.resume_waiting(&mut self.out)) {
                channels.commit();
                channels.link.waiting.clear();
                self.refuse(Refusal::Close(fault));
            }
        } else {
            is_stopping |= self.outlet.take(&mut Vec::new());
        }
        if is_stopping && !std::mem::replace(&mut self.knows_of_stop, true) {
            let error = AmqpError::new(
                ReplyCode::ConnectionForced,
                "broker forced connection closure with reason 'shutdown'",
            );
            match self.stage() {
                Stage::Open { .. } => self.end(LastWord::Close(error.into())),
                Stage::Handshake => self.end(LastWord::Nothing),
                _ => {}
            }
        }
        self.advance_ending();
    }

    fn advance_ending(&mut self) {
        let Phase::Ending(last_word, position) = &mut self.phase else {
            return;
        };
        // What a failed disk has not synced, it never will.
        let has_failed = self.node.failure().is_some();
        if let Some(channels) = self
            .channels
            .take_if(|channels| channels.link.waiting.is_empty() || has_failed)
        {
            let (caused, loose_ends) = channels.release(&mut self.out);
            if matches!(last_word, LastWord::CloseOk) {
                *position = caused;
                if let Eventual::Later(future) = loose_ends {
                    self.farewell = Some(future);
                }
            }
        }
        self.farewell.take_if(|future| {
            let waker = Waker::from(self.outlet.clone());
            future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_ready()
        });
        if self.channels.is_some()
            || self.farewell.is_some()
            || *position > self.node.store.journal.synced()
        {
            return;
        }
        self.phase = match last_word {
            LastWord::Close(Fault {
                error,
                cause: MethodId { class, method },
            }) => {
                let text = error.reply_text();
                ConnectionClose {
                    reply_code: error.code().code(),
                    reply_text: text.as_bytes(),
                    class_id: *class,
                    method_id: *method,
                }
                .encode(0, self.out.frames());
                if self.is_garbled {
                    Phase::Finished
                } else {
                    Phase::AwaitingCloseOk
                }
            }
            LastWord::CloseOk => {
                ConnectionCloseOk {}.encode(0, self.out.frames());
                Phase::Finished
            }
            LastWord::Nothing => Phase::Finished,
        };
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(mut channels) = self.channels.take() {
            channels.link.now = self.node.clock.now();
            drop(channels.release(&mut self.out));
        }
    }
}
