//! The channels of an open connection: hands each its frames, and resumes those that waited.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use leveret_codec::{
    BasicPublish, ChannelClose, ChannelCloseOk, ChannelOpenOk, Frame, FrameKind, Method, MethodId,
};
use tracing::warn;

use super::channel::{Channel, Life, Wait};
use super::link::{Link, Output};
use super::publish::Expects;
use super::{Fault, parse_method};
use crate::broker::{Eventual, Ticket};
use crate::error::AmqpError;
use crate::queue::{Event, EventKind, Outcome};
use crate::store::Position;

/// Reading pauses while this much is kept for channels that wait.
const DEFERRED_BYTES: usize = 256 * 1024;

pub struct Channels {
    pub link: Link,
    pub(super) open: HashMap<u16, Box<Channel>>,
    pub(super) deferred_bytes: usize,
    /// `oversee` is due.
    pub is_alerted: bool,
    events: Vec<Event>,
}

impl Channels {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            open: HashMap::default(),
            deferred_bytes: 0,
            is_alerted: false,
            events: Vec::new(),
        }
    }

    pub fn has_room_for_input(&self) -> bool {
        self.deferred_bytes < DEFERRED_BYTES && self.link.may_forward_more()
    }

    /// Handles a frame that is not for channel 0. An error closes the connection.
    #[inline]
    pub fn frame(&mut self, frame: Frame, out: &mut Output) -> Result<(), Fault> {
        let Some(channel) = self.open.get_mut(&frame.channel) else {
            return self.open_channel(frame, out);
        };
        if channel.wait.is_some() || !channel.deferred.is_empty() {
            self.deferred_bytes += frame.wire_len();
            frame.encode(&mut channel.deferred);
            return Ok(());
        }
        if channel.life != Life::Open {
            return self.frame_while_closing(frame, out);
        }
        let link = &mut self.link;
        let (handled, cause) = match (frame.kind, channel.incoming.expects) {
            (FrameKind::Header, Expects::Header) => (
                channel.content_header(frame.payload, link, out),
                BasicPublish::ID,
            ),
            (FrameKind::Body, Expects::Body) => (
                channel.content_body(frame.payload, link, out),
                BasicPublish::ID,
            ),
            (FrameKind::Method, Expects::Method) => {
                let method = parse_method(frame.payload)?;
                let back_as = |requeue, outcome| if requeue { outcome } else { Outcome::Reject };
                let handled = match method {
                    Method::BasicPublish(_) if link.node.alarms.is_raised() => {
                        self.block(frame, out);
                        Ok(())
                    }
                    Method::BasicPublish(publish) => channel.start_publish(publish),
                    Method::BasicAck(ack) => {
                        channel.settle(ack.delivery_tag, ack.multiple, Outcome::Remove, link)
                    }
                    Method::BasicNack(nack) => channel.settle(
                        nack.delivery_tag,
                        nack.multiple,
                        back_as(nack.requeue, Outcome::Return),
                        link,
                    ),
                    Method::BasicReject(reject) => channel.settle(
                        reject.delivery_tag,
                        false,
                        back_as(reject.requeue, Outcome::Fail),
                        link,
                    ),
                    _ => self.other_method(frame, method, out),
                };
                if handled.is_ok() {
                    return Ok(());
                }
                (handled, method.id())
            }
            (kind, expects) => return Err(out_of_order(kind, expects)),
        };
        handled.or_else(|error| self.refuse(frame.channel, Fault { error, cause }, out))
    }

    /// Such a method must see the effect of all that came before it.
    fn other_method(
        &mut self,
        frame: Frame,
        method: Method,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        self.commit();
        let (channel, link) = (
            self.open
                .get_mut(&frame.channel)
                .expect("the channel is open"),
            &mut self.link,
        );
        match method {
            Method::ChannelOpen(_) => {
                return Err(AmqpError::channel_error("second 'channel.open' seen"));
            }
            Method::ChannelClose(_) => {
                self.close(frame.channel, ChannelCloseOk {}.into(), Life::Closed, out)
            }
            _ => {
                let id = method.id();
                channel.method(method, link, out)?;
                if let Some(Wait::Call(cause, _)) = &mut channel.wait {
                    *cause = id;
                }
                if matches!(channel.wait, Some(Wait::Load | Wait::Output)) {
                    self.deferred_bytes += frame.wire_len();
                    frame.encode(&mut channel.deferred);
                }
            }
        }
        Ok(())
    }

    fn open_channel(&mut self, frame: Frame, out: &mut Output) -> Result<(), Fault> {
        if frame.kind != FrameKind::Method {
            return Err(out_of_order(frame.kind, Expects::Method));
        }
        let limit = self.link.session.channel_max;
        match parse_method(frame.payload)? {
            Method::ChannelOpen(_) if self.open.len() >= limit.into() => {
                let text = format!(
                    "number of channels opened ({limit}) has reached the negotiated channel_max ({limit})"
                );
                Err(AmqpError::not_allowed(text).into())
            }
            Method::ChannelOpen(_) => {
                let Link { node, session, .. } = &self.link;
                let report = session.client.open_channel(
                    node.new_id(),
                    frame.channel,
                    &session.rights.limits,
                )?;
                self.open.insert(frame.channel, Channel::new(report));
                ChannelOpenOk {}.encode(frame.channel, out.frames());
                Ok(())
            }
            // It answers a close that crossed the client's own.
            Method::ChannelCloseOk(_) => Ok(()),
            method => Err(Fault::of(method.id())(AmqpError::channel_error(
                "expected 'channel.open'",
            ))),
        }
    }

    fn frame_while_closing(&mut self, frame: Frame, out: &mut Output) -> Result<(), Fault> {
        match (frame.kind == FrameKind::Method)
            .then(|| parse_method(frame.payload))
            .transpose()?
        {
            Some(Method::ChannelCloseOk(_)) => self.forget(frame.channel),
            // The client may take either answer as the end, and reopen the channel without another word.
            Some(Method::ChannelClose(_)) => {
                ChannelCloseOk {}.encode(frame.channel, out.frames());
                self.forget(frame.channel);
            }
            _ => {}
        }
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(
        &mut self,
        number: u16,
        fault: Fault,
        out: &mut Output,
    ) -> Result<(), Fault> {
        if fault.error.code().closes_connection() {
            return Err(fault);
        }
        warn!(channel = number, "closing the channel: {}", fault.error);
        self.commit();
        let (text, MethodId { class, method }) = (fault.error.reply_text(), fault.cause);
        let close = ChannelClose {
            reply_code: fault.error.code().code(),
            reply_text: text.as_bytes(),
            class_id: class,
            method_id: method,
        };
        self.close(number, close.into(), Life::Closing, out);
        Ok(())
    }

    /// The last word waits until the channel's acks and publishes are on disk, and confirmed.
    fn close(&mut self, number: u16, last_word: Method, life: Life, out: &mut Output) {
        let (channel, link) = (
            self.open.get_mut(&number).expect("the channel is open"),
            &mut self.link,
        );
        channel.release(link, out);
        channel.life = life;
        match link.take_loose_ends() {
            Eventual::Now(()) => channel.answer(last_word, false, link.position, link, out),
            loose_ends => {
                let mut encoded = Vec::new();
                last_word.encode(number, &mut encoded);
                let answer = |channel: &mut Channel, (), link: &mut Link, _: &mut Output| {
                    channel.wait_for(Wait::Sync(link.position, encoded), link);
                    Ok(())
                };
                channel
                    .then(loose_ends, link, out, answer)
                    .expect("it only waits");
            }
        }
        if life == Life::Closed && channel.wait.is_none() {
            self.forget(number);
        }
    }

    fn forget(&mut self, number: u16) {
        self.link.session.client.close_channel(number);
        if self
            .open
            .remove(&number)
            .is_some_and(|channel| channel.is_listed)
        {
            self.link.waiting.retain(|waiting| *waiting != number);
        }
    }

    /// Applies the publishes and settlements that have been read.
    pub fn commit(&mut self) {
        let link = &mut self.link;
        link.finder.reset(&link.node, &link.session.vhost);
        if link.node.shards.is_some() {
            return self.commit_across_shards();
        }
        let (position, refused) = link.commit_direct();
        for &channel in &link.waiting {
            if let Some(confirms) = self
                .open
                .get_mut(&channel)
                .and_then(|channel| channel.confirms.as_mut())
                && let Some(seq) = confirms.take_new()
            {
                confirms.applied(Ticket { channel, seq }, position, &refused);
            }
        }
    }

    /// Sends the confirms and answers whose records are synced, and handles what was deferred.
    pub fn resume_waiting(&mut self, out: &mut Output) -> Result<(), Fault> {
        if self.link.node.shards.is_none() {
            return self.resume_channels(out).map(drop);
        }
        // What was deferred may have made calls, which must be polled to wake the connection.
        loop {
            self.finish_calls(out)?;
            if !self.resume_channels(out)? {
                return Ok(());
            }
        }
    }

    /// Tells whether any handled deferred frames.
    fn resume_channels(&mut self, out: &mut Output) -> Result<bool, Fault> {
        let (synced, mut resumed) = (self.link.node.store.journal.synced(), Vec::new());
        self.link.waiting.retain(|number| {
            let channel = self.open.get_mut(number).expect("a listed channel is open");
            channel.answer_confirms(synced, out);
            let is_over = |wait: &mut Wait| match wait {
                Wait::Sync(position, _) => *position <= synced,
                Wait::Output => !out.is_backed_up(),
                Wait::Alarm => !self.link.node.alarms.is_raised(),
                Wait::Load | Wait::Call(..) => false,
            };
            if let Some(Wait::Sync(_, answer)) = channel.wait.take_if(is_over) {
                out.frames().extend_from_slice(&answer);
            }
            if channel.wait.is_none()
                && (!channel.deferred.is_empty() || channel.life == Life::Closed)
            {
                resumed.push(*number);
            }
            channel.is_listed = channel.wait.is_some()
                || channel
                    .confirms
                    .as_ref()
                    .is_some_and(|confirms| !confirms.is_settled());
            channel.is_listed
        });
        resumed
            .iter()
            .try_for_each(|number| self.replay(*number, out))?;
        Ok(!resumed.is_empty())
    }

    fn replay(&mut self, number: u16, out: &mut Output) -> Result<(), Fault> {
        let channel = self
            .open
            .get_mut(&number)
            .expect("a resumed channel is open");
        let deferred = std::mem::take(&mut channel.deferred);
        self.deferred_bytes -= deferred.len();
        if channel.life == Life::Closed {
            self.forget(number);
        }
        let mut rest = &deferred[..];
        while let Ok(Some(frame)) = Frame::parse(rest, u32::MAX) {
            rest = &rest[frame.wire_len()..];
            self.frame(frame, out)?;
            if let Some(channel) = self
                .open
                .get_mut(&number)
                .filter(|channel| channel.wait.is_some())
            {
                self.deferred_bytes += rest.len();
                channel.deferred.extend_from_slice(rest);
                break;
            }
        }
        self.commit();
        Ok(())
    }

    /// The first and last positions that something waits for.
    pub fn awaited(&self) -> Option<RangeInclusive<Position>> {
        let channels = self.link.waiting.iter().map(|number| &self.open[number]);
        let positions = channels.flat_map(|channel| {
            let answer = if let Some(Wait::Sync(position, _)) = channel.wait {
                Some(position)
            } else {
                None
            };
            channel
                .confirms
                .iter()
                .flat_map(|confirms| confirms.positions())
                .chain(answer)
        });
        positions
            .map(|position| (position, position))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .map(|(first, last)| first..=last)
    }

    /// Sends what the queues have delivered, and tells whether the broker is stopping.
    pub fn deliver(&mut self, out: &mut Output) -> bool {
        while let Some((number, consumer)) = self.link.outlet.next_to_resume() {
            if let Some(channel) = self.open.get(&number) {
                channel.resume(consumer, &self.link);
            }
        }
        let is_stopping = self.link.outlet.take(&mut self.events);
        for Event { channel, kind } in self.events.drain(..) {
            self.is_alerted |= matches!(kind, EventKind::Alert);
            self.link.remote.owes_credit |= matches!(kind, EventKind::Deliver { .. });
            if let Some(channel) = self.open.get_mut(&channel) {
                channel.event(kind, &mut self.link, out);
            }
        }
        is_stopping
    }

    /// Gives back all that the connection holds, and tells what a `close-ok` must wait for.
    pub fn release(mut self, out: &mut Output) -> (Position, Eventual<()>) {
        self.commit();
        let outcome = self.link.outcome_of_loss();
        self.link.leave_everywhere(outcome);
        // All stop first, or one channel's messages would be requeued to the next.
        for channel in self.open.values_mut() {
            channel.halt(&channel.subscriptions.ids(), &mut self.link, out);
        }
        for channel in self.open.values_mut() {
            channel.release(&mut self.link, out);
        }
        if self.link.owns_queues {
            let deleted = self
                .link
                .session
                .vhost
                .delete_exclusive_queues(&self.link.node, self.link.id);
            self.link.follow_up(deleted.map(|()| Position::default()));
        }
        (self.link.position, self.link.take_loose_ends())
    }
}

#[cold]
fn out_of_order(kind: FrameKind, expects: Expects) -> Fault {
    let (expected, cause) = match expects {
        Expects::Method => ("method frame", MethodId::default()),
        Expects::Header => ("content header for class 60", BasicPublish::ID),
        Expects::Body => ("content body", BasicPublish::ID),
    };
    let got = match kind {
        FrameKind::Method => "method",
        FrameKind::Header => "content header",
        FrameKind::Body => "content body",
        FrameKind::Heartbeat => "heartbeat",
    };
    Fault {
        error: AmqpError::unexpected_frame(format!(
            "expected {expected}, got a {got} frame instead"
        )),
        cause,
    }
}
