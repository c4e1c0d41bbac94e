//! Guards the fast path without a clock: a message costs no allocation and no system call of its own.

use std::alloc::System;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use leveret::{Broker, Config};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MESSAGES: usize = 100_000;
const WORKLOADS: [&str; 7] = [
    "stream", "small", "acked", "durable", "fanout", "topic", "ttl",
];

/// The load comes from another process, so that only the broker's costs are counted.
async fn load(broker: SocketAddr, workload: &'static str) -> Result<()> {
    let mut perf = std::process::Command::new(env!("CARGO_BIN_EXE_leveret"));
    perf.args([
        "perf",
        workload,
        "--size=16",
        &format!("--count={MESSAGES}"),
        &format!("--url=amqp://guest:guest@{broker}/%2F"),
    ]);
    let output = tokio::task::spawn_blocking(move || perf.output()).await??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

/// One test, as a second would be counted with it.
#[tokio::test(flavor = "multi_thread")]
async fn a_message_costs_no_allocation_and_no_system_call_of_its_own() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let broker = Broker::start(Config::new(folder.path().join("data")).on_free_ports()).await?;
    for workload in WORKLOADS {
        let region = Region::new(ALLOCATOR);
        load(broker.amqp_addr(), workload).await?;
        let allocations = region.change().allocations + region.change().reallocations;
        println!("{workload}: {allocations} allocations");
        assert!(
            allocations < MESSAGES / 2,
            "{workload}: {allocations} allocations for {MESSAGES} messages"
        );
    }
    #[cfg(feature = "strace-tests")]
    for workload in WORKLOADS {
        let calls = system_calls(
            load(broker.amqp_addr(), workload),
            &folder.path().join(workload),
        )
        .await?;
        println!("{workload}: {calls} system calls");
        assert!(
            (10..MESSAGES / 4).contains(&calls),
            "{workload}: {calls} system calls for {MESSAGES} messages"
        );
    }
    Ok(broker.shutdown().await?)
}

/// Counts those of this process during `work`.
#[cfg(feature = "strace-tests")]
async fn system_calls(
    work: impl Future<Output = Result<()>>,
    report: &std::path::Path,
) -> Result<usize> {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use anyhow::Context;
    use rustix::process::{Pid, Signal, kill_process};

    let mut strace = Command::new("strace")
        .args([
            "--follow-forks",
            "--detach-on=execve",
            "--summary-only",
            "--summary-columns=calls",
        ])
        .arg(format!("--output={}", report.display()))
        .arg(format!("--attach={}", std::process::id()))
        .stderr(Stdio::piped())
        .spawn()?;
    let mut notices = BufReader::new(strace.stderr.take().context("no pipe")?).lines();
    let first = notices.next().context("strace said nothing")??;
    ensure!(first.contains("attached"), first);
    work.await?;
    kill_process(Pid::from_child(&strace), Signal::INT)?;
    strace.wait()?;
    let summary = std::fs::read_to_string(report)?;
    let total = summary
        .lines()
        .last()
        .and_then(|total| total.split_whitespace().next());
    Ok(total.context("the summary is empty")?.parse()?)
}
