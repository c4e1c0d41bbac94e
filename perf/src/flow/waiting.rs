//! Flows that end with most of their messages still waiting on the broker. The first phase
//! publishes those, and the second measures what is delivered meanwhile.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Flow, Producer};
use crate::check::MessageId;
use crate::client::Connection;
use crate::measure::{Lateness, Report};
use crate::topology::Topology;

/// A message that has not come this long after it was due counts as lost.
const OVERDUE: Duration = Duration::from_secs(2);

impl Flow<'_> {
    /// With `--delay-spread`.
    pub(super) fn watch_delays(mut self) -> Result<Report> {
        // How many messages the broker had accepted by each time.
        let mut accepted_by = Vec::new();
        self.pump_until(|flow| {
            accepted_by.push((flow.accepted(), flow.shared.meter.elapsed()));
            flow.producers.iter().all(Producer::is_done)
        })?;
        let fill = self.shared.meter.end_phase(self.accepted())?;

        let before = self.count();
        self.shared.delayed = Some(Vec::new());
        let end = self.shared.meter.elapsed() + self.job.settings.watch;
        self.pump_until(|flow| flow.is_done() || flow.shared.meter.elapsed() >= end)?;
        let mut watched = self.shared.meter.end_phase(self.count() - before)?;
        watched.lateness = Lateness::of(&self.shared.delayed.unwrap_or_default(), |sequence| {
            accepted_by[accepted_by.partition_point(|(accepted, _)| *accepted <= sequence)].1
        });

        let mut first = 0;
        for (accepted, time) in accepted_by {
            for sequence in first..accepted {
                let producer = 0;
                let id = MessageId { producer, sequence };
                let due = time + Duration::from_millis(self.shared.layout.delay_ms_of(id));
                ensure!(
                    due + OVERDUE > end || self.shared.checker.has_arrived(id),
                    "{id} was due {:?} before the end, but never arrived",
                    end - due
                );
            }
            first = accepted;
        }
        Ok(fill.then(watched))
    }

    /// With `--hot`.
    pub(super) fn pass_hot_key(
        mut self,
        topology: &Topology,
        control: &mut Connection,
    ) -> Result<Report> {
        let hot = self.job.settings.hot;
        self.pump_until(|flow| flow.accepted() >= hot)?;
        let fill = self.shared.meter.end_phase(self.accepted())?;

        let (before, waiting) = (self.count(), hot - 1);
        self.pump_until(|flow| {
            flow.producers.iter().all(Producer::is_done)
                && flow.shared.checker.outstanding() == waiting
        })?;
        let others = self.shared.meter.end_phase(self.count() - before)?;

        let left = topology.count_messages(control)?;
        ensure!(
            left == waiting,
            "{left} messages wait behind the hot key, not {waiting}"
        );
        Ok(fill.then(others))
    }
}
