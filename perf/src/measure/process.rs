//! The CPU time and memory of a process, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Process {
    pid: u32,
}

impl Process {
    pub fn new(pid: u32) -> Result<Self> {
        let process = Self { pid };
        process.cpu_time()?;
        Ok(process)
    }

    /// User and system time of all its threads.
    pub fn cpu_time(self) -> Result<Duration> {
        let ticks = cpu_ticks(&self.read("stat")?).context("cannot read the broker's CPU time")?;
        Ok(Duration::from_secs_f64(
            ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        ))
    }

    /// Resident memory that no file backs, in bytes.
    pub fn rss_anon(self) -> Result<u64> {
        rss_anon(&self.read("status")?).context("cannot read the broker's memory")
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.pid);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}

/// The CPU time of the calling thread.
pub fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The command name may hold spaces and brackets, so fields are counted from its end.
    let mut times = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .skip(11)
        .map(str::parse::<u64>);
    Some(times.next()?.ok()? + times.next()?.ok()?)
}

fn rss_anon(status: &str) -> Option<u64> {
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_found_whatever_the_command_is_called() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 100 0 0 0 250 31 9 9 20 0 4 0";
        assert_eq!(cpu_ticks(stat), Some(281));
        assert_eq!(rss_anon("VmRSS:\t 9 kB\nRssAnon:\t    2 kB\n"), Some(2048));
    }
}
