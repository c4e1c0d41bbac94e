//! One workload with its settings, and what it shares with any that run beside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::client::{Connection, Endpoint};
use crate::measure::{Process, Report};
use crate::settings::{Overrides, Settings, Step};
use crate::workloads::{Driver, Workload};
use crate::{flow, mixed, operations, storm};

/// What holds for a whole invocation.
pub struct Context {
    pub endpoint: Endpoint,
    pub broker: Option<Process>,
    pub interrupted: Arc<AtomicBool>,
    pub progress: indicatif::MultiProgress,
}

/// Lets one thread wait for jobs on others to begin, and end them.
#[derive(Default)]
pub struct Control {
    pub started: AtomicUsize,
    pub stop: AtomicBool,
}

#[derive(Clone)]
pub struct Job<'a> {
    pub context: &'a Context,
    pub control: &'a Control,
    pub workload: &'static Workload,
    pub settings: Settings,
    /// Whether the name was made up for this run, so that nothing under it can be older.
    pub name_is_unique: bool,
}

impl<'a> Job<'a> {
    pub fn new(
        context: &'a Context,
        control: &'a Control,
        workload: &'static Workload,
        overrides: &Overrides,
    ) -> Result<Self> {
        let mut settings = workload.settings()?;
        settings.apply(overrides);
        settings.validate()?;
        let name_is_unique = settings.name.is_empty() && settings.step == Step::Both;
        if settings.name.is_empty() {
            settings.name = default_name(workload, settings.step);
        }
        Ok(Self {
            context,
            control,
            workload,
            settings,
            name_is_unique,
        })
    }

    pub fn run(&self) -> Result<Report> {
        match self.workload.driver {
            Driver::Flow => flow::run(self),
            Driver::Repeat(operation) => operations::run(self, operation),
            Driver::Beside(disturbance) => mixed::beside(self, disturbance),
            Driver::Steady => mixed::steady(self),
            Driver::Storm => storm::run(self),
        }
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.context.endpoint)
    }

    /// Whether the time for starting new work is over. A count is the caller's to watch.
    pub fn is_over(&self, elapsed: Duration) -> bool {
        let limit = self.settings.duration;
        self.control.stop.load(Ordering::Relaxed) || (!limit.is_zero() && elapsed >= limit)
    }

    pub fn check_interrupt(&self) -> Result<()> {
        ensure!(
            !self.context.interrupted.load(Ordering::Relaxed),
            "interrupted"
        );
        Ok(())
    }
}

/// A whole run gets a name of its own; the two steps of a backlog must agree on theirs.
fn default_name(workload: &Workload, step: Step) -> String {
    if step != Step::Both {
        return "perf.backlog".to_owned();
    }
    format!("perf.{}.{:08x}", workload.name, fastrand::u32(..))
}
