//! The load generator behind `leveret perf`. It works against any AMQP 0-9-1 broker.
//!
//! It usually shares a machine with the broker, so it is built to cost little, and it reports its
//! own CPU time beside the broker's. A figure is printed only if every message arrived once, in
//! order and intact.

mod check;
mod client;
mod flow;
mod job;
mod layout;
mod measure;
mod mixed;
mod operations;
mod settings;
mod storm;
mod topology;
mod workloads;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Endpoint;
pub use crate::client::tls_client;
use crate::job::{Context, Control, Job};
use crate::measure::Process;
use crate::settings::Overrides;

/// Put load on an AMQP broker, check what arrives and report the rate
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The workload to run; see --list
    #[arg(default_value = "small")]
    workload: String,
    /// List the workloads and the options that each stands for
    #[arg(long)]
    list: bool,
    /// The broker
    #[arg(long, default_value = "amqp://guest:guest@127.0.0.1:5672/%2f")]
    url: String,
    /// With amqps://, the certificate authorities to trust, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also report the CPU time and memory of this process (Linux)
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,
    /// Fail if the broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten, next_help_heading = "Changing the workload")]
    overrides: Overrides,
}

/// Runs one workload to its end and prints its report.
///
/// Handles SIGINT and SIGTERM for the rest of the process's life: the first stops the run and
/// cleans up, and the second exits at once.
pub fn run(args: Args) -> Result<()> {
    if args.list {
        return Ok(workloads::list(&mut io::stdout())?);
    }
    let workload = workloads::find(&args.workload)?;
    let context = Context {
        endpoint: Endpoint::new(&args.url, args.ca_file.as_deref(), args.timeout)?,
        broker: args.broker_pid.map(Process::new).transpose()?,
        interrupted: catch_interrupts()?,
        progress: indicatif::MultiProgress::new(),
    };
    let control = Control::default();
    let job = Job::new(&context, &control, workload, &args.overrides)?;
    raise_open_file_limit();
    let report = job.run()?;
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(())
}

fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, a workload that needs more files says so when it runs out.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
