//! The clock of a run, and all that is measured against it.

mod lateness;
mod monitor;
mod pace;
mod process;
mod report;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

pub use self::lateness::{Delayed, Lateness};
use self::monitor::{Gauges, Monitor};
pub use self::pace::Pace;
pub use self::process::Process;
use self::process::own_cpu_time;
pub use self::report::Report;
use self::report::{BrokerUsage, Interval, Latency};
use crate::job::Job;

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);
const HOLD_STEP: Duration = Duration::from_millis(50);

pub struct Meter<'a> {
    job: &'a Job<'a>,
    unit: &'static str,
    started: Instant,
    /// When the current phase began. Most runs have only one.
    phase_start: Duration,
    own_cpu_at_start: Duration,
    broker_cpu_at_start: Duration,
    broker_memory_at_start: u64,
    gauges: Arc<Gauges>,
    _monitor: Monitor,
    /// Latencies in nanoseconds: of the intervals that have ended, and of the current one.
    earlier: Histogram<u64>,
    current: Histogram<u64>,
    intervals: Vec<Interval>,
    /// The time and the count at which the current interval began.
    interval_start: (Duration, u64),
}

impl<'a> Meter<'a> {
    pub fn new(job: &'a Job<'a>, unit: &'static str) -> Result<Self> {
        let histogram = Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3)?;
        let gauges = Arc::<Gauges>::default();
        Ok(Self {
            job,
            unit,
            started: Instant::now(),
            phase_start: Duration::ZERO,
            own_cpu_at_start: Duration::ZERO,
            broker_cpu_at_start: Duration::ZERO,
            broker_memory_at_start: 0,
            _monitor: Monitor::start(job, gauges.clone())?,
            gauges,
            earlier: histogram.clone(),
            current: histogram,
            intervals: Vec::new(),
            interval_start: (Duration::ZERO, 0),
        })
    }

    /// Sets the clock going, once the set-up is done.
    pub fn start(&mut self) -> Result<()> {
        self.start_costs()?;
        self.job.control.started.fetch_add(1, Relaxed);
        self.started = Instant::now();
        Ok(())
    }

    fn start_costs(&mut self) -> Result<()> {
        if let Some(broker) = self.job.context.broker {
            self.broker_cpu_at_start = broker.cpu_time()?;
            self.broker_memory_at_start = broker.rss_anon()?;
        }
        self.own_cpu_at_start = own_cpu_time();
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn record_latency(&mut self, nanos: u64) {
        self.current.saturating_record(nanos);
    }

    /// Notes the count so far, and ends the interval if its time has come.
    pub fn advance(&mut self, count: u64, now: Duration) {
        self.gauges.count.store(count, Relaxed);
        let length = self.job.settings.interval;
        let (since, count_then) = self.interval_start;
        if length.is_zero()
            || now.as_nanos() / length.as_nanos() == since.as_nanos() / length.as_nanos()
        {
            return;
        }
        self.intervals.push(Interval {
            end_seconds: now.as_secs_f64(),
            rate: (count - count_then) as f64 / (now - since).as_secs_f64(),
            latency_us: Latency::of(&self.current),
            broker_memory: self
                .job
                .context
                .broker
                .map(|_| self.gauges.rss_anon.load(Relaxed)),
        });
        self.interval_start = (now, count);
        self.earlier += &self.current;
        self.current.reset();
    }

    /// Stops the clock, and then stays idle for `--hold`.
    pub fn finish(mut self, count: u64) -> Result<Report> {
        self.report(count, self.job.settings.hold)
    }

    /// Reports on the run so far, and measures what follows apart from it. The clock runs on.
    pub fn end_phase(&mut self, count: u64) -> Result<Report> {
        let report = self.report(count, Duration::ZERO)?;
        self.earlier.reset();
        self.current.reset();
        self.gauges.peak_rss_anon.store(0, Relaxed);
        self.start_costs()?;
        self.phase_start = self.elapsed();
        Ok(report)
    }

    fn report(&mut self, count: u64, hold: Duration) -> Result<Report> {
        let seconds = (self.elapsed() - self.phase_start).as_secs_f64();
        let micros_each = |time: Duration| time.as_secs_f64() * 1e6 / count.max(1) as f64;
        let generator_cpu_us = micros_each(own_cpu_time() - self.own_cpu_at_start);
        let broker = self.job.context.broker;
        let broker_cpu = broker
            .map(Process::cpu_time)
            .transpose()?
            .unwrap_or_default();
        let idle_cpu_percent = self.hold(hold / 2)?;
        let usage = |memory_after: u64| BrokerUsage {
            cpu_us: micros_each(broker_cpu.saturating_sub(self.broker_cpu_at_start)),
            memory_before: self.broker_memory_at_start,
            memory_peak: memory_after.max(self.gauges.peak_rss_anon.load(Relaxed)),
            memory_after,
            idle_cpu_percent,
        };
        let broker = broker.map(Process::rss_anon).transpose()?.map(usage);
        self.earlier += &self.current;
        Ok(Report {
            workload: self.job.workload.name,
            unit: self.unit,
            count,
            seconds,
            rate: count as f64 / seconds,
            latency_us: Latency::of(&self.earlier),
            lateness: None,
            generator_cpu_us,
            broker,
            intervals: std::mem::take(&mut self.intervals),
            afterwards: None,
            beside: Vec::new(),
        })
    }

    /// Returns the broker's share of a core over the second half, when it has had time to settle.
    fn hold(&self, half: Duration) -> Result<Option<f64>> {
        let cpu_after_half = || -> Result<Option<Duration>> {
            let started = Instant::now();
            while let Some(left) = half.checked_sub(started.elapsed()) {
                self.job.check_interrupt()?;
                thread::sleep(left.min(HOLD_STEP));
            }
            self.job.context.broker.map(Process::cpu_time).transpose()
        };
        if half.is_zero() {
            return Ok(None);
        }
        let times = cpu_after_half()?.zip(cpu_after_half()?);
        Ok(
            times
                .map(|(before, after)| 100.0 * after.saturating_sub(before).div_duration_f64(half)),
        )
    }
}
