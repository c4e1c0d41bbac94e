//! Watches free disk space and the process's memory, and has publishers blocked when one runs out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tracing::{info, warn};

use super::Node;
use crate::config::{Config, ResourceLimit};
use crate::store;

/// The next look comes before publishers at this rate could use up what is left.
const FASTEST_BYTES_PER_MS: u64 = 2_000_000;
const SHORTEST_PAUSE_MS: u64 = 50;
const LONGEST_PAUSE_MS: u64 = 1000;
const PAUSE_IN_ALARM_MS: u64 = 250;

/// The last measurement, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Resources {
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub memory_used: u64,
    pub memory_limit: u64,
    /// The machine's, or the cgroup's if that has less.
    pub total_memory: u64,
}

impl Resources {
    pub fn disk_alarm(&self) -> bool {
        self.disk_free < self.disk_free_limit
    }

    pub fn memory_alarm(&self) -> bool {
        self.memory_used > self.memory_limit
    }

    /// The reason that `connection.blocked` gives.
    pub fn alarm(&self) -> Option<&'static str> {
        match (self.disk_alarm(), self.memory_alarm()) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on disk"),
            (false, true) => Some("low on memory"),
            (false, false) => None,
        }
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(match self.alarm() {
            Some(_) => PAUSE_IN_ALARM_MS,
            None => {
                let room = (self.disk_free - self.disk_free_limit)
                    .min(self.memory_limit - self.memory_used);
                (room / FASTEST_BYTES_PER_MS).clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS)
            }
        })
    }
}

pub struct Alarms {
    is_raised: AtomicBool,
    /// On another node of the cluster, which may have to store what is published here.
    is_raised_elsewhere: AtomicBool,
    watch: Mutex<Watch>,
}

struct Watch {
    system: System,
    resources: Resources,
}

impl Alarms {
    pub(super) fn new(config: &Config) -> store::Result<Self> {
        let system = System::new().map_err(|error| std::io::Error::other(error.to_string()))?;
        let mut watch = Watch {
            system,
            resources: Resources::default(),
        };
        watch.set_limits(Some(config.disk_free_limit), Some(config.memory_limit));
        Ok(Self {
            is_raised: AtomicBool::new(false),
            is_raised_elsewhere: AtomicBool::new(false),
            watch: Mutex::new(watch),
        })
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::Relaxed)
    }

    pub fn resources(&self) -> Resources {
        self.watch.lock().resources
    }
}

impl Watch {
    fn own_process(&mut self) -> Option<&sysinfo::Process> {
        let own = Pid::from_u32(std::process::id());
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let _ = (self.system).refresh_processes_specifics(
            ProcessesToUpdate::Some(&[own]),
            false,
            memory,
        );
        self.system.process(own)
    }

    fn set_limits(&mut self, disk_free: Option<ResourceLimit>, memory: Option<ResourceLimit>) {
        self.system
            .refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cgroup = self
            .own_process()
            .and_then(|process| process.cgroup_limits());
        let total = cgroup.map_or(self.system.total_memory(), |limits| limits.total_memory);
        let resources = &mut self.resources;
        resources.total_memory = total;
        if let Some(limit) = disk_free {
            resources.disk_free_limit = limit.bytes(total);
        }
        if let Some(limit) = memory {
            // Past the total, the kernel would end the process before any alarm.
            resources.memory_limit = limit.bytes(total).min(total);
        }
    }
}

impl Node {
    /// Takes effect at once, and lasts until the broker stops.
    pub fn set_resource_limits(
        &self,
        disk_free: Option<ResourceLimit>,
        memory: Option<ResourceLimit>,
    ) {
        self.alarms.watch.lock().set_limits(disk_free, memory);
        self.check_resources();
    }

    pub fn set_alarm_elsewhere(&self, is_raised: bool) {
        if self
            .alarms
            .is_raised_elsewhere
            .swap(is_raised, Ordering::Relaxed)
            != is_raised
        {
            self.check_resources();
        }
    }

    pub(super) fn watch_resources(self: &Arc<Self>) {
        let (node, mut resources) = (self.clone(), self.check_resources());
        let watching = self.halted.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(resources.pause()).await;
                resources = node.check_resources();
            }
        });
        self.janitors.spawn_on(watching, &self.runtime);
    }

    fn check_resources(&self) -> Resources {
        let disk_free = self.store.free_disk_bytes().unwrap_or(0);
        let mut watch = self.alarms.watch.lock();
        watch.resources.disk_free = disk_free;
        watch.resources.memory_used = watch.own_process().map_or(0, |process| process.memory());
        let elsewhere = self
            .alarms
            .is_raised_elsewhere
            .load(Ordering::Relaxed)
            .then_some("another node is low on resources");
        let (resources, alarm) = (watch.resources, watch.resources.alarm().or(elsewhere));
        if self
            .alarms
            .is_raised
            .swap(alarm.is_some(), Ordering::Relaxed)
            != alarm.is_some()
        {
            let Resources {
                disk_free,
                disk_free_limit,
                memory_used,
                memory_limit,
                ..
            } = resources;
            match alarm {
                Some(cause) => warn!(
                    disk_free,
                    disk_free_limit,
                    memory_used,
                    memory_limit,
                    "{cause}, so publishers are blocked"
                ),
                None => info!("the alarm is over, and publishers go on"),
            }
            let clients = self.clients.list();
            // One that is only now being blocked looks at the alarm again by itself.
            clients.iter().for_each(|client| client.alert());
        }
        resources
    }
}
