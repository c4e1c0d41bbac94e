//! The command line.

mod serve;

use clap::Parser;

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run the broker
    Serve(Box<serve::Args>),
    /// Generate load against any AMQP 0-9-1 broker, and check what arrives
    Perf(Box<leveret_perf::Args>),
}

pub fn run() -> anyhow::Result<()> {
    let command = Command::parse();
    // Each connection is a file, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        eprintln!("warning: cannot raise the limit on open files: {error}");
    }
    match command {
        Command::Serve(args) => serve::run(*args),
        Command::Perf(args) => leveret_perf::run(*args),
    }
}
