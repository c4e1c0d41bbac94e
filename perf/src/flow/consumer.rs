//! One consuming connection. It checks each delivery, and sends the acks of a read in one write.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use leveret_codec::*;

use super::Shared;
use super::envelope::label;
use super::link::Link;
use crate::check::{BodyReader, MessageId};
use crate::client::{CHANNEL, Connection, unexpected};
use crate::measure::Delayed;
use crate::settings::{Settings, Step};

/// Enough to keep up with a fanout, without starving the producers.
const READS_PER_TURN: usize = 4;

pub struct Consumer {
    pub link: Link,
    /// Set if it fetches with `basic.get`.
    getter: Option<Getter>,
    delivery: Delivery,
}

struct Getter {
    consumer: usize,
    queue: String,
    waiting: bool,
}

/// The delivery whose frames are arriving.
#[derive(Default)]
struct Delivery {
    awaits: Part,
    consumer: usize,
    tag: u64,
    message_id: Vec<u8>,
    body: BodyReader,
}

#[derive(Clone, Copy, Debug, Default)]
enum Part {
    #[default]
    Method,
    Header,
    Body,
}

impl Consumer {
    /// Starts a consumer for each index and queue. The index is the consumer's tag.
    pub fn subscribe(
        connection: &mut Connection,
        settings: &Settings,
        consumers: impl Iterator<Item = (usize, String)>,
    ) -> Result<()> {
        let qos = BasicQos {
            prefetch_count: settings.prefetch,
            ..Default::default()
        };
        connection.call(qos, BasicQosOk::ID)?;
        let mut arguments = TableBuf::new();
        if settings.stream {
            arguments.insert("x-stream-offset", "first".into());
        }
        if !settings.group.is_empty() {
            arguments.insert("x-stream-group", settings.group.as_str().into());
        }
        for (index, queue) in consumers {
            connection.send(BasicConsume {
                queue: &queue,
                consumer_tag: &index.to_string(),
                no_ack: !settings.ack,
                no_wait: true,
                arguments: arguments.as_table(),
                ..Default::default()
            });
        }
        // A drain leaves these unsent until its clock runs. Otherwise a reply shows they are done.
        if settings.step != Step::Drain {
            connection.call(qos, BasicQosOk::ID)?;
        }
        Ok(())
    }

    pub fn subscribed(link: Link) -> Self {
        Self {
            link,
            getter: None,
            delivery: Delivery::default(),
        }
    }

    pub fn getting(link: Link, consumer: usize, queue: String) -> Self {
        Self {
            getter: Some(Getter {
                consumer,
                queue,
                waiting: false,
            }),
            ..Self::subscribed(link)
        }
    }

    pub fn is_idle(&self) -> bool {
        self.getter.as_ref().is_none_or(|getter| !getter.waiting)
    }

    /// Returns whether it could go on without waiting.
    pub fn turn(&mut self, shared: &mut Shared) -> Result<bool> {
        // The flow sends them once all have read, which shows up a key that two consumers hold.
        let holds_acks = shared.layout.keys > 0;
        for _ in 0..READS_PER_TURN {
            if !self.link.readable {
                break;
            }
            self.link.read()?;
            self.take_frames(shared)?;
            if self.getter.is_none() && !holds_acks {
                self.link.flush()?;
            }
        }
        if let Some(getter) = &mut self.getter
            && !getter.waiting
            && shared.checker.outstanding() > 0
        {
            self.link.connection.send(BasicGet {
                queue: &getter.queue,
                no_ack: !shared.settings.ack,
            });
            getter.waiting = true;
        }
        if !holds_acks {
            self.link.flush()?;
        }
        Ok(self.link.readable)
    }

    fn take_frames(&mut self, shared: &mut Shared) -> Result<()> {
        let Connection { inbox, outbox, .. } = &mut self.link.connection;
        let delivery = &mut self.delivery;
        let now_nanos = shared.meter.elapsed().as_nanos() as u64;
        while let Some(frame) = inbox.take_frame()? {
            match (delivery.awaits, frame.kind) {
                (Part::Method, FrameKind::Method) => {
                    delivery.take_method(frame.payload, &mut self.getter)?;
                }
                (Part::Header, FrameKind::Header) => delivery.take_header(frame.payload, shared)?,
                (Part::Body, FrameKind::Body) => {
                    let Some(id) = delivery.take_body(frame.payload, now_nanos, shared)? else {
                        continue;
                    };
                    if shared.settings.ack && !shared.layout.is_held(id) {
                        BasicAck {
                            delivery_tag: delivery.tag,
                            multiple: false,
                        }
                        .encode(CHANNEL, outbox);
                    }
                    if let Some(getter) = &mut self.getter {
                        getter.waiting = false;
                    }
                }
                (awaited, kind) => bail!("expected a {awaited:?} frame, got a {kind:?} frame"),
            }
        }
        Ok(())
    }
}

impl Delivery {
    #[inline]
    fn take_method(&mut self, payload: &[u8], getter: &mut Option<Getter>) -> Result<()> {
        (self.consumer, self.tag) = match (Method::parse(payload)?, getter) {
            (Method::BasicDeliver(deliver), None) => {
                let consumer = deliver
                    .consumer_tag
                    .parse()
                    .context("unknown consumer tag")?;
                (consumer, deliver.delivery_tag)
            }
            (Method::BasicGetOk(got), Some(getter)) => (getter.consumer, got.delivery_tag),
            (Method::BasicGetEmpty(_), Some(getter)) => {
                getter.waiting = false;
                return Ok(());
            }
            (other, _) => return Err(unexpected(&other)),
        };
        self.awaits = Part::Header;
        Ok(())
    }

    #[inline]
    fn take_header(&mut self, payload: &[u8], shared: &Shared) -> Result<()> {
        let header = ContentHeader::parse(payload)?;
        shared.format.check_size(header.body_size)?;
        if shared.settings.vary {
            let message_id = Properties::parse(header.properties)?.message_id;
            message_id
                .unwrap_or_default()
                .clone_into(&mut self.message_id);
        }
        self.awaits = Part::Body;
        Ok(())
    }

    /// Returns the id of the message, if this part completed it.
    #[inline]
    fn take_body(
        &mut self,
        part: &[u8],
        now_nanos: u64,
        shared: &mut Shared,
    ) -> Result<Option<MessageId>> {
        let Some(arrival) = self.body.feed(&shared.format, part)? else {
            return Ok(None);
        };
        let id = arrival.id;
        ensure!(
            !shared.settings.vary || self.message_id == label(id),
            "{id} arrived with the wrong properties"
        );
        shared.checker.note_delivered(self.consumer, id)?;
        if let Some(sent_nanos) = arrival.sent_nanos {
            ensure!(sent_nanos <= now_nanos, "the send time of {id} is corrupt");
            let due_nanos = sent_nanos + shared.layout.delay_ms_of(id) * 1_000_000;
            ensure!(
                due_nanos <= now_nanos,
                "{id} came {} µs early",
                (due_nanos - now_nanos).div_ceil(1000)
            );
            shared.meter.record_latency(now_nanos - due_nanos);
            if let Some(delayed) = &mut shared.delayed {
                delayed.push(Delayed {
                    sequence: id.sequence,
                    sent: Duration::from_nanos(sent_nanos),
                    late: Duration::from_nanos(now_nanos - due_nanos),
                });
            }
        }
        self.awaits = Part::Method;
        Ok(Some(id))
    }
}
