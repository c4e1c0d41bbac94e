//! The result of a run. Its fields are the JSON output, and `Display` is the text.

use std::fmt;

use hdrhistogram::Histogram;
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;

use super::Lateness;

#[derive(Serialize)]
pub struct Report {
    pub workload: &'static str,
    /// What is counted, such as `message` or `connection`.
    pub unit: &'static str,
    pub count: u64,
    pub seconds: f64,
    pub rate: f64,
    pub latency_us: Option<Latency>,
    /// While delayed messages are watched.
    pub lateness: Option<Lateness>,
    /// CPU time for each unit.
    pub generator_cpu_us: f64,
    pub broker: Option<BrokerUsage>,
    pub intervals: Vec<Interval>,
    /// The second phase of a workload that has two.
    pub afterwards: Option<Box<Report>>,
    /// The workloads that ran in the background.
    pub beside: Vec<Report>,
}

#[derive(Serialize)]
pub struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

/// Memory is `RssAnon` in bytes.
#[derive(Serialize)]
pub struct BrokerUsage {
    /// CPU time for each unit.
    pub cpu_us: f64,
    pub memory_before: u64,
    pub memory_peak: u64,
    pub memory_after: u64,
    /// Of one core, during `--hold`.
    pub idle_cpu_percent: Option<f64>,
}

#[derive(Serialize)]
pub struct Interval {
    pub end_seconds: f64,
    pub rate: f64,
    pub latency_us: Option<Latency>,
    pub broker_memory: Option<u64>,
}

impl Report {
    pub fn then(mut self, afterwards: Self) -> Self {
        self.afterwards = Some(Box::new(afterwards));
        self
    }
}

impl Latency {
    pub fn of(nanos: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| nanos.value_at_quantile(quantile) as f64 / 1000.0;
        (!nanos.is_empty()).then(|| Self {
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, p999, max] = [self.p50, self.p99, self.p999, self.max].map(rounded);
        write!(f, "p50 {p50}, p99 {p99}, p99.9 {p999}, max {max} µs")
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:<14} {}/s",
            format!("at {:.1} s", self.end_seconds),
            rounded(self.rate)
        )?;
        if let Some(latency) = &self.latency_us {
            write!(f, "; {latency}")?;
        }
        if let Some(bytes) = self.broker_memory {
            write!(f, "; {}", DecimalBytes(bytes))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workload,
            unit,
            seconds,
            ..
        } = self;
        let (rate, count) = (rounded(self.rate), HumanCount(self.count));
        writeln!(
            f,
            "{workload}: {rate} {unit}s/s ({count} in {seconds:.2} s)"
        )?;
        if let Some(latency) = &self.latency_us {
            writeln!(f, "  latency        {latency}")?;
        }
        if let Some(lateness) = &self.lateness {
            writeln!(f, "  until confirm  {}", lateness.confirm_us)?;
            writeln!(f, "  prompt half    {}", lateness.prompt_latency_us)?;
        }
        writeln!(
            f,
            "  generator CPU  {:.3} µs per {unit}",
            self.generator_cpu_us
        )?;
        if let Some(broker) = &self.broker {
            writeln!(f, "  broker CPU     {:.3} µs per {unit}", broker.cpu_us)?;
            let [before, peak, after] = [
                broker.memory_before,
                broker.memory_peak,
                broker.memory_after,
            ]
            .map(DecimalBytes);
            writeln!(
                f,
                "  broker memory  {before} before, {peak} at the peak, {after} after"
            )?;
            if let Some(percent) = broker.idle_cpu_percent {
                writeln!(f, "  broker idle    {percent:.1}% of a core")?;
            }
        }
        self.intervals
            .iter()
            .try_for_each(|interval| writeln!(f, "  {interval}"))?;
        if let Some(report) = &self.afterwards {
            write!(f, "afterwards, {report}")?;
        }
        self.beside
            .iter()
            .try_for_each(|report| write!(f, "beside it, {report}"))
    }
}

fn rounded(value: f64) -> HumanCount {
    HumanCount(value.round() as u64)
}
