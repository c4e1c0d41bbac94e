//! `basic.get`.

use std::sync::Arc;

use leveret_codec::{BasicGet, BasicGetEmpty, BasicGetOk};

use super::channel::{Channel, Wait};
use super::link::{Link, Output};
use super::topology::clamped;
use super::unacked::Holder;
use crate::broker::{Eventual, Queue, Reply, Request};
use crate::error::AmqpError;
use crate::queue::{Got, Message, Run};
use crate::stats::Count;

impl Channel {
    /// If it must wait for the output or a page, it is called again afterwards.
    pub fn get(
        &mut self,
        get: BasicGet,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        if out.is_backed_up() {
            self.wait_for(Wait::Output, link);
            return Ok(());
        }
        let (queue, channel, no_ack) = (
            self.queue_to_read(get.queue, link)?,
            self.number,
            get.no_ack,
        );
        queue.check_not_stream("basic.get", &link.session.vhost)?;
        let got = if link.node.is_draining() {
            Eventual::Now((Got::Empty, 0))
        } else if queue.is_direct {
            let (got, position) = link.node.get(&queue, &link.outlet, channel, no_ack)?;
            link.position = link.position.max(position);
            Eventual::Now(got)
        } else {
            link.attach(queue.shard);
            let id = queue.id;
            let reply = link.node.ask_leader(&queue, link.id, move || Request::Get {
                queue: id,
                channel,
                no_ack,
            });
            reply.map(|reply| match reply {
                Reply::Message(run, redelivered, remaining) => {
                    (Got::Message { run, redelivered }, remaining)
                }
                _ => (Got::Empty, 0),
            })
        };
        self.then(
            got,
            link,
            out,
            move |channel, (got, remaining), link, out| {
                match got {
                    Got::Empty => {
                        channel.report.traffic[Count::GetEmpty].add(1);
                        BasicGetEmpty {}.encode(channel.number, out.frames());
                    }
                    Got::Loading => channel.wait_for(Wait::Load, link),
                    Got::Message { run, redelivered } => channel.send_got(
                        &run,
                        (redelivered, remaining),
                        (!no_ack).then_some(queue),
                        link,
                        out,
                    ),
                }
                Ok(())
            },
        )
    }

    /// It is given the queue if the message must be acknowledged.
    fn send_got(
        &mut self,
        run: &Run,
        (redelivered, remaining): (bool, u64),
        queue: Option<Arc<Queue>>,
        link: &Link,
        out: &mut Output,
    ) {
        let how = if queue.is_some() {
            Count::Get
        } else {
            Count::GetNoAck
        };
        self.report.handed_out(how, 1, redelivered);
        self.subscriptions.last_delivery_tag += 1;
        let (message, delivery_tag) = (
            Message::decode(&mut &run.data[..]),
            self.subscriptions.last_delivery_tag,
        );
        let Message {
            exchange,
            routing_key,
            ..
        } = message;
        BasicGetOk {
            delivery_tag,
            redelivered,
            exchange,
            routing_key,
            message_count: clamped(remaining),
        }
        .encode(self.number, out.frames());
        out.delivered_content(self.number, link.session.frame_max, &message, run);
        if let Some(queue) = queue {
            let timeout_ms = link.timeout_ms(queue.consumer_timeout_ms());
            let holder = Holder::new(queue, None, timeout_ms);
            let deadline = holder.deadline(link.now);
            link.note_deadline(deadline);
            self.unacked.push(
                delivery_tag,
                (&holder, deadline),
                &run.parcel,
                run.parcel.first_seq,
                message.body.len(),
            );
        }
    }
}
