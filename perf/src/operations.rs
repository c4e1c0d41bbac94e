//! Workloads that do one thing after another, waiting for the broker's answer each time.

use std::thread;

use anyhow::{Context, Result, ensure};
use leveret_codec::*;

use crate::check::{BodyFormat, MessageId};
use crate::client::{Connection, Message};
use crate::flow::base_properties;
use crate::job::Job;
use crate::measure::{Meter, Pace, Report};
use crate::settings::Exchange;
use crate::topology::{Topology, queue_arguments};

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Copy)]
pub enum Operation {
    /// Open a connection and a channel, and close the connection.
    Connect,
    /// Open a connection and a channel, and keep them to the end.
    HoldConnection,
    /// Declare a durable queue.
    Declare,
    DeclareAndBind,
    /// Add a wildcard binding to one exchange.
    Bind,
    ConnectionPerMessage,
    /// Declare a queue, pass a message through it and delete it.
    QueuePerMessage,
    /// Send a request and wait for its reply.
    DirectReplyTo,
}

pub fn run(job: &Job, operation: Operation) -> Result<Report> {
    ensure!(
        !job.settings.dead_letter,
        "--dead-letter does not apply to {}",
        job.workload.name
    );
    let mut topology = Topology::empty(job);
    let mut connection = job.connect()?;
    let (topology, on) = (&mut topology, &mut connection);
    let report = match operation {
        Operation::Connect => repeat(job, "connection", |_| job.connect()?.close()),
        Operation::HoldConnection => hold_connections(job),
        Operation::Declare => repeat(job, "queue", |index| topology.add_queue(on, index)),
        Operation::DeclareAndBind => {
            topology.declare_exchange(on, Exchange::Direct)?;
            repeat(job, "queue", |index| {
                topology.add_queue(on, index)?;
                topology.send_bind(on, Exchange::Direct, index, index);
                on.expect(QueueBindOk::ID).map(drop)
            })
        }
        Operation::Bind => {
            topology.declare_exchange(on, Exchange::Topic)?;
            topology.add_queue(on, 0)?;
            repeat(job, "binding", |index| {
                topology.send_bind(on, Exchange::Topic, index, 0);
                on.expect(QueueBindOk::ID).map(drop)
            })
        }
        Operation::ConnectionPerMessage => connection_per_message(job, topology, on),
        Operation::QueuePerMessage => queue_per_message(job, topology, on),
        Operation::DirectReplyTo => direct_reply_to(job, topology, on),
    }?;
    connection.close()?;
    Ok(report)
}

fn repeat(
    job: &Job,
    unit: &'static str,
    mut once: impl FnMut(usize) -> Result<()>,
) -> Result<Report> {
    let limit = if job.settings.count == 0 {
        u64::MAX
    } else {
        job.settings.count
    };
    let pace = Pace::new(job.settings.rate);
    let mut meter = Meter::new(job, unit)?;
    let mut count = 0;
    meter.start()?;
    while count < limit && !job.is_over(meter.elapsed()) {
        job.check_interrupt()?;
        if let Some(pace) = pace {
            thread::sleep(pace.due(count).saturating_sub(meter.elapsed()));
        }
        let began = meter.elapsed();
        once(count as usize).with_context(|| format!("{unit} {count} failed"))?;
        let ended = meter.elapsed();
        count += 1;
        meter.record_latency((ended - began).as_nanos() as u64);
        meter.advance(count, ended);
    }
    meter.finish(count)
}

fn hold_connections(job: &Job) -> Result<Report> {
    let mut held = Vec::new();
    let report = repeat(job, "connection", |_| {
        job.connect().map(|open| held.push(open))
    })?;
    // A clean close shows that the broker kept each one.
    held.into_iter().try_for_each(Connection::close)?;
    Ok(report)
}

fn connection_per_message(
    job: &Job,
    topology: &mut Topology,
    consumer: &mut Connection,
) -> Result<Report> {
    let (messages, queue) = (Messages::new(job), topology.queue(0));
    topology.add_queue(consumer, 0)?;
    consume(consumer, &queue)?;
    repeat(job, "message", |index| {
        let mut producer = job.connect()?;
        messages.publish(&mut producer, &queue, index);
        producer.close()?;
        messages.receive(consumer, index).map(drop)
    })
}

/// The queue is durable if the messages are persistent, and otherwise exclusive.
fn queue_per_message(
    job: &Job,
    topology: &mut Topology,
    connection: &mut Connection,
) -> Result<Report> {
    let (messages, arguments) = (Messages::new(job), queue_arguments(&job.settings));
    let durable = job.settings.persistent;
    repeat(job, "message", |index| {
        let queue = &topology.queue(index);
        let arguments = arguments.as_table();
        let declare = QueueDeclare {
            queue,
            durable,
            exclusive: !durable,
            arguments,
            ..Default::default()
        };
        connection.call(declare, QueueDeclareOk::ID)?;
        let consumer_tag = consume(connection, queue)?;
        messages.publish(connection, queue, index);
        messages.receive(connection, index)?;
        connection.call(
            BasicCancel {
                consumer_tag,
                no_wait: false,
            },
            BasicCancelOk::ID,
        )?;
        connection
            .call(
                QueueDelete {
                    queue,
                    ..Default::default()
                },
                QueueDeleteOk::ID,
            )
            .map(drop)
    })
}

fn direct_reply_to(job: &Job, topology: &mut Topology, server: &mut Connection) -> Result<Report> {
    let (mut messages, queue) = (Messages::new(job), topology.queue(0));
    topology.add_queue(server, 0)?;
    consume(server, &queue)?;
    let mut client = job.connect()?;
    consume(&mut client, REPLY_QUEUE)?;
    messages.properties.reply_to = Some(REPLY_QUEUE.as_bytes());
    let report = repeat(job, "call", |index| {
        messages.publish(&mut client, &queue, index);
        client.flush()?;
        let request = messages.receive(server, index)?;
        server.publish(&request.reply_to, &Properties::default(), &request.body);
        server.flush()?;
        messages.receive(&mut client, index).map(drop)
    })?;
    client.close()?;
    Ok(report)
}

/// Returns the consumer's tag.
fn consume(connection: &mut Connection, queue: &str) -> Result<&'static str> {
    let consumer_tag = "perf";
    let consume = BasicConsume {
        queue,
        consumer_tag,
        no_ack: true,
        ..Default::default()
    };
    connection.call(consume, BasicConsumeOk::ID)?;
    Ok(consumer_tag)
}

/// Numbered messages, of which only one is on its way at a time.
struct Messages {
    format: BodyFormat,
    properties: Properties<'static>,
}

impl Messages {
    fn new(job: &Job) -> Self {
        let format = BodyFormat::new(job.settings.size, false);
        Self {
            format,
            properties: base_properties(&job.settings),
        }
    }

    fn id(index: usize) -> MessageId {
        MessageId {
            producer: 0,
            sequence: index as u64,
        }
    }

    fn publish(&self, connection: &mut Connection, queue: &str, index: usize) {
        connection.publish(
            queue.as_bytes(),
            &self.properties,
            &self.format.body(Self::id(index), 0),
        );
    }

    fn receive(&self, connection: &mut Connection, index: usize) -> Result<Message> {
        let message = connection.receive()?;
        let (id, expected) = (self.format.identify(&message.body)?, Self::id(index));
        ensure!(id == expected, "{id} arrived instead of {expected}");
        Ok(message)
    }
}
