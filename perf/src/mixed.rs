//! Workloads that run several others at once, each on a thread of its own.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use leveret_codec::{Method, QueueDelete, QueueDeleteOk, QueuePurge, QueuePurgeOk};

use crate::flow;
use crate::job::{Control, Job};
use crate::layout::Layout;
use crate::measure::{Meter, Report};
use crate::settings::Step;
use crate::topology::Topology;
use crate::workloads::{find, parse_options};

/// A workload and the options that it runs with in the background.
pub type Companion = (&'static str, &'static str);

const FAST_QUEUE: &[Companion] = &[("latency", "")];
const STEADY_BACKGROUND: &[Companion] = &[
    ("varied", "--rate 5000 --bindings 100"),
    ("fanout", "--rate 500"),
    ("priorities", "--rate 1000 --persistent"),
    ("dead-letter", "--rate 500 --persistent"),
    ("queue-per-message", "--rate 10 --persistent"),
    ("connection-per-message", "--rate 10"),
];

/// A broker may answer a purge first and free the space after, so the fast queue runs on this long.
const AFTERMATH: Duration = Duration::from_secs(1);

/// What is done to a backlog while a fast queue runs beside it.
#[derive(Clone, Copy)]
pub enum Disturbance {
    Drain,
    Purge,
    Delete,
}

pub fn steady(job: &Job) -> Result<Report> {
    alongside(job, STEADY_BACKGROUND, || flow::run(job))
}

/// Fills the backlog first, unless `--step drain` says that it is there.
pub fn beside(job: &Job, disturbance: Disturbance) -> Result<Report> {
    let at_step = |step| -> Result<Job> {
        let mut job = job.clone();
        job.settings.step = step;
        job.settings.validate()?;
        Ok(job)
    };
    match job.settings.step {
        Step::Fill => return flow::run(job),
        Step::Both => drop(flow::run(&at_step(Step::Fill)?)?),
        Step::Drain => {}
    }
    let job = &at_step(Step::Drain)?;
    alongside(job, FAST_QUEUE, || match disturbance {
        Disturbance::Drain => flow::run(job),
        Disturbance::Purge => discard(job, false),
        Disturbance::Delete => discard(job, true),
    })
}

fn discard(job: &Job, delete: bool) -> Result<Report> {
    let mut connection = job.connect()?;
    let topology = Topology::declare(job, &mut connection)?;
    let mut meter = Meter::new(job, "message")?;
    let mut discarded = 0;
    meter.start()?;
    for index in 0..job.settings.queues {
        let queue = &topology.queue(index);
        let reply = if delete {
            connection.call(
                QueueDelete {
                    queue,
                    ..Default::default()
                },
                QueueDeleteOk::ID,
            )?
        } else {
            connection.call(
                QueuePurge {
                    queue,
                    no_wait: false,
                },
                QueuePurgeOk::ID,
            )?
        };
        if let Method::QueueDeleteOk(QueueDeleteOk { message_count })
        | Method::QueuePurgeOk(QueuePurgeOk { message_count }) = reply
        {
            discarded += u64::from(message_count);
        }
    }
    let report = meter.finish(discarded)?;
    let expected = job.settings.count * Layout::new(&job.settings).copies() as u64;
    ensure!(
        discarded == expected,
        "the broker discarded {discarded} messages, not {expected}"
    );
    thread::sleep(AFTERMATH);
    connection.close()?;
    Ok(report)
}

/// Runs `main` from when all the companions are under way, and stops them when it ends.
pub fn alongside(
    job: &Job,
    companions: &[Companion],
    main: impl FnOnce() -> Result<Report>,
) -> Result<Report> {
    let control = Control::default();
    let background = |&(name, options): &Companion| {
        let mut overrides = parse_options(options)?;
        overrides.duration = Some(Duration::ZERO);
        Job::new(job.context, &control, find(name)?, &overrides)
    };
    let companions = companions
        .iter()
        .map(background)
        .collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let threads: Vec<_> = companions
            .iter()
            .map(|job| scope.spawn(|| job.run()))
            .collect();
        while control.started.load(Relaxed) < threads.len()
            && !threads.iter().any(|thread| thread.is_finished())
        {
            thread::sleep(Duration::from_millis(1));
        }
        let outcome = main();
        control.stop.store(true, Relaxed);

        let mut report = outcome?;
        for (thread, companion) in threads.into_iter().zip(&companions) {
            let outcome = thread
                .join()
                .unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
            let name = companion.workload.name;
            let mut beside = outcome.with_context(|| format!("{name} failed in the background"))?;
            // The broker's costs cannot be split between the workloads.
            beside.broker = None;
            report.beside.push(beside);
        }
        Ok(report)
    })
}
