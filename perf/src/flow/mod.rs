//! Messages from producers to consumers, all on one thread and one event loop.

mod batch;
mod consumer;
mod envelope;
mod link;
mod producer;
mod repeats;
mod waiting;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use leveret_codec::{BasicAck, BasicGet, BasicGetOk};
use mio::{Events, Poll, Token};
use rustix::event::{PollFd, PollFlags};

use self::consumer::Consumer;
use self::envelope::Envelope;
pub use self::envelope::base_properties;
use self::link::Link;
use self::producer::Producer;
use crate::check::{BodyFormat, Checker};
use crate::client::Connection;
use crate::job::Job;
use crate::layout::Layout;
use crate::measure::{Delayed, Meter, Pace, Report};
use crate::settings::{Settings, Step};
use crate::topology::Topology;

/// How long the loop may sleep before it looks at its clocks and flags.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// What the producers and consumers of a flow all work on.
struct Shared<'a> {
    settings: &'a Settings,
    layout: Layout,
    pace: Option<Pace>,
    format: BodyFormat,
    envelope: Envelope<'a>,
    checker: Checker,
    meter: Meter<'a>,
    /// Kept while they are watched.
    delayed: Option<Vec<Delayed>>,
}

struct Flow<'a> {
    job: &'a Job<'a>,
    poll: Poll,
    events: Events,
    /// Their tokens are their indexes, and those of the consumers follow on.
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    shared: Shared<'a>,
}

pub fn run(job: &Job) -> Result<Report> {
    let settings = &job.settings;
    let mut control = job.connect()?;
    let mut topology = Topology::declare(job, &mut control)?;

    let mut flow = Flow::connect(job, &topology)?;
    if settings.pin {
        flow.take_head(&mut control, &topology.queue(0))?;
    }
    flow.shared.meter.start()?;
    if !settings.delay_spread.is_zero() {
        return flow.watch_delays();
    }
    if settings.hot > 0 {
        return flow.pass_hot_key(&topology, &mut control);
    }
    flow.pump_until(Flow::is_done)?;
    let copies = flow.shared.layout.copies() as u64;
    let published: Vec<_> = flow.producers.iter().map(Producer::accepted).collect();
    let report = flow.finish()?;
    if settings.pin {
        control.send(BasicAck {
            delivery_tag: 1,
            multiple: false,
        });
    }

    if settings.repeats > 0 {
        repeats::publish(job, &topology, &published)?;
    }

    let expected = match settings.step {
        Step::Both if settings.stream => published.iter().sum::<u64>() * copies,
        Step::Drain if settings.stream => settings.count * copies,
        Step::Fill => settings.count * copies,
        Step::Both | Step::Drain => 0,
    };
    let left = topology.await_count(&mut control, expected)?;
    ensure!(
        left == expected,
        "the queues hold {left} messages at the end, not {expected}"
    );
    topology.keep |= settings.step == Step::Fill;
    control.close()?;
    Ok(report)
}

impl<'a> Flow<'a> {
    fn connect(job: &'a Job<'a>, topology: &Topology) -> Result<Self> {
        let (settings, layout) = (&job.settings, Layout::new(&job.settings));
        let mut flow = Self {
            job,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            producers: Vec::new(),
            consumers: Vec::new(),
            shared: Shared {
                settings,
                layout,
                pace: Pace::new(settings.rate),
                format: BodyFormat::new(settings.size, settings.latency),
                envelope: Envelope::new(settings, topology),
                checker: Checker::new(layout),
                meter: Meter::new(job, "message")?,
                delayed: None,
            },
        };
        for index in 0..layout.producers {
            if settings.step == Step::Drain {
                flow.shared
                    .checker
                    .note_published(index, layout.share_of(index, settings.count));
            } else {
                flow.add_producer(index)?;
            }
        }
        if settings.step != Step::Fill {
            let connections = layout.consumers.min(settings.consumer_connections);
            for first in 0..connections {
                let queue = |consumer| topology.queue(layout.queue_of_consumer(consumer));
                let indexes = (first..layout.consumers).step_by(connections);
                flow.add_consumer(indexes.map(|consumer| (consumer, queue(consumer))))?;
            }
        }
        Ok(flow)
    }

    fn add_producer(&mut self, index: usize) -> Result<()> {
        let mut connection = self.job.connect()?;
        Producer::select_mode(&mut connection, &self.job.settings)?;
        let link = Link::new(connection, self.poll.registry(), Token(index))?;
        self.producers
            .push(Producer::new(index, link, &mut self.shared));
        Ok(())
    }

    fn add_consumer(&mut self, mut queues: impl Iterator<Item = (usize, String)>) -> Result<()> {
        let mut connection = self.job.connect()?;
        let token = Token(self.producers.len() + self.consumers.len());
        let link = |connection| Link::new(connection, self.poll.registry(), token);
        let consumer = if self.job.settings.get {
            let (index, queue) = queues
                .next()
                .context("a connection has no queue to get from")?;
            Consumer::getting(link(connection)?, index, queue)
        } else {
            Consumer::subscribe(&mut connection, &self.job.settings, queues)?;
            Consumer::subscribed(link(connection)?)
        };
        self.consumers.push(consumer);
        Ok(())
    }

    /// Fetches the first message of the first queue, and leaves it unacked.
    fn take_head(&mut self, connection: &mut Connection, queue: &str) -> Result<()> {
        connection.call(
            BasicGet {
                queue,
                no_ack: false,
            },
            BasicGetOk::ID,
        )?;
        let id = self
            .shared
            .format
            .identify(&connection.receive_content()?.body)?;
        self.shared.checker.note_delivered(0, id)
    }

    fn pump_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let patience = self.job.context.endpoint.timeout;
        let (mut progress, mut progressed_at) = (0, self.shared.meter.elapsed());
        loop {
            self.job.check_interrupt()?;
            let now = self.shared.meter.elapsed();
            if self.job.is_over(now) {
                self.producers.iter_mut().for_each(Producer::stop);
            }
            let busy = self.take_turns()?;
            self.shared.meter.advance(self.count(), now);
            if is_done(self) {
                return Ok(());
            }

            let steps = self.accepted() + self.shared.checker.delivered();
            if steps != progress {
                (progress, progressed_at) = (steps, now);
            } else if now - progressed_at > patience {
                return self
                    .explain_stall()
                    .with_context(|| format!("no progress for {patience:?}"));
            }
            self.wait(busy)?;
        }
    }

    /// Returns whether any connection could go on without waiting.
    fn take_turns(&mut self) -> Result<bool> {
        let mut busy = false;
        for consumer in &mut self.consumers {
            busy |= consumer.turn(&mut self.shared)?;
        }
        if self.shared.layout.keys > 0 {
            self.shared.checker.note_acks();
            for consumer in &mut self.consumers {
                consumer.link.flush()?;
            }
        }
        let (allowance, published) = (self.allowance(), self.shared.checker.published());
        for producer in &mut self.producers {
            busy |= producer.turn(allowance, &mut self.shared)?;
        }
        // No event tells a getter that there is something to get, or a producer with a share of
        // the allowance that there is more of it.
        let settings = self.shared.settings;
        let look_again = settings.get || settings.ahead > 0;
        Ok(busy || (look_again && self.shared.checker.published() > published))
    }

    /// How many messages each producer may add under `--ahead`. Waiting until half are delivered
    /// keeps the batches large.
    fn allowance(&self) -> u64 {
        let Shared {
            settings,
            layout,
            checker,
            ..
        } = &self.shared;
        let waiting = checker.outstanding().div_ceil(layout.deliveries() as u64);
        match settings.ahead {
            0 => u64::MAX,
            ahead if waiting > ahead / 2 => 0,
            ahead => ((ahead - waiting) / layout.producers as u64).max(1),
        }
    }

    fn accepted(&self) -> u64 {
        self.producers.iter().map(Producer::accepted).sum()
    }

    /// What the rate is of: deliveries, or accepted messages if nothing consumes.
    fn count(&self) -> u64 {
        if self.consumers.is_empty() {
            self.accepted()
        } else {
            self.shared.checker.delivered()
        }
    }

    /// Whether everything published has been accepted and delivered.
    fn is_done(&self) -> bool {
        self.producers.iter().all(Producer::is_done)
            && self.consumers.iter().all(Consumer::is_idle)
            && (self.consumers.is_empty() || self.shared.checker.outstanding() == 0)
    }

    fn explain_stall(&self) -> Result<()> {
        if !self.consumers.is_empty() {
            self.shared.checker.check_nothing_is_missing()?;
        }
        let published = self.shared.checker.published();
        bail!(
            "the broker accepted {} of {published} messages",
            self.accepted()
        )
    }

    fn wait(&mut self, busy: bool) -> Result<()> {
        let mut timeout = if busy { Duration::ZERO } else { LONGEST_WAIT };
        let dues = self
            .producers
            .iter()
            .filter_map(|producer| producer.next_due(&self.shared));
        if !busy && let Some(due) = dues.min() {
            // mio rounds a timeout up to a millisecond, so the wait is on its descriptor instead.
            let pause = due
                .saturating_sub(self.shared.meter.elapsed())
                .min(LONGEST_WAIT);
            let descriptor = PollFd::new(self.poll.registry(), PollFlags::IN);
            match rustix::event::poll(&mut [descriptor], Some(&pause.try_into()?)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(()),
                other => other?,
            };
            timeout = Duration::ZERO;
        }
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in &self.events {
            let Token(index) = event.token();
            match index.checked_sub(self.producers.len()) {
                None => self.producers[index].link.note(event),
                Some(index) => self.consumers[index].link.note(event),
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Report> {
        let count = self.count();
        let report = self.shared.meter.finish(count)?;
        let producers = self.producers.into_iter().map(|producer| producer.link);
        let consumers = self.consumers.into_iter().map(|consumer| consumer.link);
        producers
            .chain(consumers)
            .try_for_each(Link::close)
            .context("after the last message")?;
        Ok(report)
    }
}
