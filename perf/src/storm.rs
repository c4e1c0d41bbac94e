//! The dead-letter storm: a work queue and its dead-letter queue point at each other, and the
//! consumers of both reject everything, while a healthy queue runs beside them.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leveret_codec::*;

use crate::check::{BodyFormat, BodyReader};
use crate::client::{CHANNEL, Connection, unexpected};
use crate::flow;
use crate::job::Job;
use crate::layout::Layout;
use crate::measure::{Meter, Report};
use crate::mixed::{Companion, alongside};
use crate::settings::Step;
use crate::topology::Topology;

const HEALTHY_QUEUE: &[Companion] = &[("latency", "--rate 1000")];
/// The brake holds a message back once it has died this often in one queue.
const DEATHS_BEFORE_BRAKE: u64 = 10;
/// Long enough for a message that should have been parked to come round again.
const LAST_TURN: Duration = Duration::from_millis(500);

pub fn run(job: &Job) -> Result<Report> {
    let (mut work, mut dead) = (job.clone(), job.clone());
    dead.settings.name += ".dead";
    let [work_queue, dead_queue] = [&work, &dead].map(|job| Topology::empty(job).queue(0));
    for (job, target) in [(&mut work, &dead_queue), (&mut dead, &work_queue)] {
        job.settings.queue_args.extend([
            ("x-dead-letter-exchange".to_owned(), String::new()),
            ("x-dead-letter-routing-key".to_owned(), target.clone()),
        ]);
    }
    ensure!(
        (job.settings.queues, job.settings.step) == (1, Step::Both),
        "a storm allows no --queues or --step"
    );
    work.settings.step = Step::Fill;
    work.settings.validate()?;
    let mut control = job.connect()?;
    let _dead = Topology::declare(&dead, &mut control)?;
    flow::run(&work)?;
    work.settings.step = Step::Drain;
    let _work = Topology::declare(&work, &mut control)?;
    control.close()?;

    alongside(job, HEALTHY_QUEUE, || {
        let storm = Storm::new(job, [&work_queue, &dead_queue])?;
        let arguments = &job.settings.queue_args;
        match arguments
            .iter()
            .find(|(key, _)| key == "x-dead-letter-limit")
        {
            Some((_, limit)) => storm.until_parked(limit.parse().context("bad limit")?),
            None => storm.until_braked(),
        }
    })
}

/// How often a message is delivered if it dies this often in each queue, and is then held.
fn deliveries_for(deaths: u64) -> u64 {
    2 * deaths + 1
}

struct Storm<'a> {
    job: &'a Job<'a>,
    connection: Connection,
    meter: Meter<'a>,
    layout: Layout,
    format: BodyFormat,
    body: BodyReader,
    /// Of the delivery whose frames are arriving.
    tag: u64,
    /// How often each message was delivered.
    deliveries: Vec<u32>,
    rejected: u64,
}

impl<'a> Storm<'a> {
    fn new(job: &'a Job<'a>, queues: [&str; 2]) -> Result<Self> {
        let settings = &job.settings;
        let mut connection = job.connect()?;
        let qos = BasicQos {
            prefetch_count: settings.prefetch,
            ..Default::default()
        };
        connection.call(qos, BasicQosOk::ID)?;
        for queue in queues {
            connection.send(BasicConsume {
                queue,
                consumer_tag: queue,
                no_wait: true,
                ..Default::default()
            });
        }
        let mut meter = Meter::new(job, "rejection")?;
        meter.start()?;
        Ok(Self {
            job,
            connection,
            meter,
            layout: Layout::new(settings),
            format: BodyFormat::new(settings.size, false),
            body: BodyReader::default(),
            tag: 0,
            deliveries: vec![0; settings.count.try_into()?],
            rejected: 0,
        })
    }

    fn until_parked(mut self, limit: u64) -> Result<Report> {
        let each = deliveries_for(limit);
        self.reject_until_each_came(each)?;
        let (came, due) = (self.rejected, each * self.job.settings.count);
        ensure!(came == due, "{came} deliveries came, not {due}");
        let report = self.meter.finish(self.rejected)?;
        // Closing fails if one more has come.
        self.connection.flush()?;
        thread::sleep(LAST_TURN);
        self.connection.close()?;
        Ok(report)
    }

    fn until_braked(mut self) -> Result<Report> {
        let each = deliveries_for(DEATHS_BEFORE_BRAKE);
        self.reject_until_each_came(each)?;
        let raging = self.meter.end_phase(self.rejected)?;

        let (before, end) = (
            self.rejected,
            self.meter.elapsed() + self.job.settings.watch,
        );
        while self.meter.elapsed() < end {
            self.reject_arrivals(each)?;
        }
        Ok(raging.then(self.meter.finish(self.rejected - before)?))
    }

    fn reject_until_each_came(&mut self, times: u64) -> Result<()> {
        let patience = self.job.context.endpoint.timeout;
        let mut owed = times * self.job.settings.count;
        let mut progressed_at = self.meter.elapsed();
        while owed > 0 {
            match self.reject_arrivals(times)? {
                0 => ensure!(
                    self.meter.elapsed() - progressed_at < patience,
                    "{owed} deliveries never arrived"
                ),
                came => (owed, progressed_at) = (owed - came, self.meter.elapsed()),
            }
        }
        Ok(())
    }

    /// Waits for deliveries and rejects them. Returns how many came no later than their `nth` time.
    fn reject_arrivals(&mut self, nth: u64) -> Result<u64> {
        self.job.check_interrupt()?;
        self.connection.await_frame()?;
        let Connection { inbox, outbox, .. } = &mut self.connection;
        let mut counted = 0;
        while let Some(frame) = inbox.take_frame()? {
            if frame.kind == FrameKind::Method {
                match Method::parse(frame.payload)? {
                    Method::BasicDeliver(deliver) => self.tag = deliver.delivery_tag,
                    other => return Err(unexpected(&other)),
                }
            } else if frame.kind == FrameKind::Body
                && let Some(arrival) = self.body.feed(&self.format, frame.payload)?
            {
                let id = arrival.id;
                let times = self
                    .deliveries
                    .get_mut(self.layout.turn_of(id) as usize)
                    .with_context(|| format!("{id} arrived but was never published"))?;
                *times += 1;
                counted += u64::from(u64::from(*times) <= nth);
                self.rejected += 1;
                let (delivery_tag, requeue) = (self.tag, false);
                BasicReject {
                    delivery_tag,
                    requeue,
                }
                .encode(CHANNEL, outbox);
            }
        }
        self.meter.advance(self.rejected, self.meter.elapsed());
        Ok(counted)
    }
}
