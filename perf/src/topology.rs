//! The queues, exchange and bindings of a run, from declaring them to deleting them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret_codec::*;

use crate::client::Connection;
use crate::job::Job;
use crate::layout::Layout;
use crate::settings::{Exchange, Settings, Step};

/// The header on which a headers exchange routes.
pub const ROUTE_HEADER: &str = "route";
/// The header by which a queue keeps order.
pub const KEY_HEADER: &str = "key";
const COUNT_PATIENCE: Duration = Duration::from_secs(15);

/// Declares things on the broker, and deletes them when dropped unless told to keep them.
///
/// Numbers in names have a fixed width, so that every message of a run has the same length.
pub struct Topology<'a> {
    job: &'a Job<'a>,
    /// Queues `0..queues` may exist.
    queues: usize,
    has_exchange: bool,
    pub keep: bool,
}

impl<'a> Topology<'a> {
    pub fn empty(job: &'a Job<'a>) -> Self {
        Self {
            job,
            queues: 0,
            has_exchange: false,
            keep: job.settings.keep,
        }
    }

    /// Declares all that the job's messages pass through, and checks that the queues hold what
    /// this step starts from.
    pub fn declare(job: &'a Job<'a>, connection: &mut Connection) -> Result<Self> {
        let (settings, layout) = (&job.settings, Layout::new(&job.settings));
        let mut topology = Self::empty(job);
        // Queues under a name that others may use are not ours to delete until they are checked.
        topology.keep |= !job.name_is_unique;
        let found = topology.declare_queues(connection, layout.queues)?;
        let expected = match settings.step {
            Step::Drain => settings.count * layout.copies() as u64,
            Step::Fill | Step::Both => 0,
        };
        topology.keep = settings.keep || (found != expected && found > 0);
        let name = &settings.name;
        ensure!(
            found == expected,
            "the queues {name:?} hold {found} messages, not {expected}"
        );

        if settings.exchange != Exchange::Default {
            topology.declare_exchange(connection, settings.exchange)?;
            let bind = |connection: &mut Connection, route| {
                topology.send_bind(connection, settings.exchange, route, route % layout.queues);
                job.check_interrupt()
            };
            connection.pipeline(
                layout.routes.max(layout.queues),
                bind,
                QueueBindOk::ID,
                |_| (),
            )?;
        }
        Ok(topology)
    }

    /// The queue that consumers read.
    pub fn queue(&self, index: usize) -> String {
        format!("{}.{index:07}", self.job.settings.name)
    }

    /// The queue that messages are routed to.
    pub fn entry_queue(&self, index: usize) -> String {
        self.queue(index)
            + if self.job.settings.dead_letter {
                ".in"
            } else {
                ""
            }
    }

    pub fn exchange(&self) -> &str {
        if self.has_exchange {
            &self.job.settings.name
        } else {
            ""
        }
    }

    /// What sets a route apart: a whole key, the first word of a topic, or the value of a header.
    pub fn route_key(&self, route: usize) -> String {
        if self.has_exchange {
            format!("k{route:07}")
        } else {
            self.entry_queue(route)
        }
    }

    pub fn declare_exchange(&mut self, connection: &mut Connection, kind: Exchange) -> Result<()> {
        let mut arguments = TableBuf::new();
        let kind = match kind {
            Exchange::Default | Exchange::Direct => "direct",
            Exchange::Fanout => "fanout",
            Exchange::Topic => "topic",
            Exchange::Headers => "headers",
            Exchange::Delayed => {
                arguments.insert("x-delayed-type", "direct".into());
                "x-delayed-message"
            }
        };
        let (exchange, arguments) = (self.job.settings.name.as_str(), arguments.as_table());
        let declare = ExchangeDeclare {
            exchange,
            kind,
            durable: true,
            arguments,
            ..Default::default()
        };
        connection.call(declare, ExchangeDeclareOk::ID)?;
        self.has_exchange = true;
        Ok(())
    }

    /// Declares one durable queue with the job's arguments.
    pub fn add_queue(&mut self, connection: &mut Connection, index: usize) -> Result<()> {
        self.send_declare(connection, index);
        connection.expect(QueueDeclareOk::ID).map(drop)
    }

    fn send_declare(&mut self, connection: &mut Connection, index: usize) {
        self.queues = self.queues.max(index + 1);
        send_declare(
            connection,
            &self.queue(index),
            &queue_arguments(&self.job.settings),
        );
    }

    /// Requests the binding of one route; the caller reads the reply.
    pub fn send_bind(
        &self,
        connection: &mut Connection,
        kind: Exchange,
        route: usize,
        queue: usize,
    ) {
        let (mut key, mut arguments) = (self.route_key(route), TableBuf::new());
        match kind {
            Exchange::Topic if route.is_multiple_of(2) => key += ".*.event",
            Exchange::Topic => key += ".#",
            Exchange::Headers => {
                arguments.insert("x-match", "all".into());
                arguments.insert(ROUTE_HEADER, key.as_str().into());
                key.clear();
            }
            _ => {}
        }
        connection.send(QueueBind {
            queue: &self.entry_queue(queue),
            exchange: self.exchange(),
            routing_key: &key,
            no_wait: false,
            arguments: arguments.as_table(),
        });
    }

    /// The ready messages of all the queues together.
    pub fn count_messages(&self, connection: &mut Connection) -> Result<u64> {
        let ask = |connection: &mut Connection, index| {
            connection.send(QueueDeclare {
                queue: &self.queue(index),
                passive: true,
                ..Default::default()
            });
            Ok(())
        };
        sum_message_counts(connection, self.queues, ask)
    }

    /// Like `count_messages`. RabbitMQ counts a stream's only every few seconds, so that may take
    /// a while to be the `expected` number.
    pub fn await_count(&self, connection: &mut Connection, expected: u64) -> Result<u64> {
        let began = Instant::now();
        loop {
            let count = self.count_messages(connection)?;
            if count >= expected || !self.job.settings.stream || began.elapsed() > COUNT_PATIENCE {
                return Ok(count);
            }
            self.job.check_interrupt()?;
            std::thread::sleep(COUNT_PATIENCE / 100);
        }
    }

    fn declare_queues(&mut self, connection: &mut Connection, count: usize) -> Result<u64> {
        let mut found = sum_message_counts(connection, count, |connection, index| {
            self.send_declare(connection, index);
            self.job.check_interrupt()
        })?;
        if self.job.settings.dead_letter {
            found += sum_message_counts(connection, count, |connection, index| {
                let arguments = TableBuf::from_iter([
                    ("x-message-ttl", 0.into()),
                    ("x-dead-letter-exchange", "".into()),
                    (
                        "x-dead-letter-routing-key",
                        self.queue(index).as_str().into(),
                    ),
                ]);
                send_declare(connection, &self.entry_queue(index), &arguments);
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Uses a connection of its own, since a failure may have closed the others.
    fn delete(&self) -> Result<()> {
        let mut connection = self.job.connect()?;
        if self.has_exchange {
            let delete = ExchangeDelete {
                exchange: self.exchange(),
                ..Default::default()
            };
            connection.call(delete, ExchangeDeleteOk::ID)?;
        }
        let entries = if self.job.settings.dead_letter {
            self.queues
        } else {
            0
        };
        let delete = |connection: &mut Connection, index: usize| {
            let queue = index
                .checked_sub(entries)
                .map_or_else(|| self.entry_queue(index), |n| self.queue(n));
            connection.send(QueueDelete {
                queue: &queue,
                ..Default::default()
            });
            Ok(())
        };
        connection.pipeline(entries + self.queues, delete, QueueDeleteOk::ID, |_| ())?;
        connection.close()
    }
}

impl Drop for Topology<'_> {
    fn drop(&mut self) {
        if self.keep || (self.queues == 0 && !self.has_exchange) {
            return;
        }
        if let Err(error) = self.delete() {
            eprintln!(
                "warning: cannot delete the queues {:?}: {error:#}",
                self.job.settings.name
            );
        }
    }
}

fn send_declare(connection: &mut Connection, queue: &str, arguments: &TableBuf) {
    let arguments = arguments.as_table();
    connection.send(QueueDeclare {
        queue,
        durable: true,
        arguments,
        ..Default::default()
    });
}

fn sum_message_counts(
    connection: &mut Connection,
    queues: usize,
    declare: impl FnMut(&mut Connection, usize) -> Result<()>,
) -> Result<u64> {
    let mut sum = 0;
    connection.pipeline(queues, declare, QueueDeclareOk::ID, |reply| {
        if let Method::QueueDeclareOk(reply) = reply {
            sum += u64::from(reply.message_count);
        }
    })?;
    Ok(sum)
}

pub fn queue_arguments(settings: &Settings) -> TableBuf {
    let mut arguments = TableBuf::new();
    if settings.priorities > 0 {
        arguments.insert("x-max-priority", Value::I32(settings.priorities.into()));
    }
    if settings.stream {
        arguments.insert("x-queue-type", "stream".into());
    }
    if settings.keys > 0 {
        arguments.insert("x-group-header", KEY_HEADER.into());
    }
    for (key, text) in &settings.queue_args {
        let typed = text
            .parse()
            .map(Value::I64)
            .or_else(|_| text.parse().map(Value::Bool));
        arguments.insert(key, typed.unwrap_or(text.as_str().into()));
    }
    arguments
}
