//! The command line.

mod ctl;
mod serve;

use std::io::Write;

use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run the broker
    Serve(Box<serve::Args>),
    /// Manage a running broker, as rabbitmqctl does
    Ctl(Box<ctl::Args>),
    /// Generate load against any AMQP 0-9-1 broker, and check what arrives
    Perf(Box<leveret_perf::Args>),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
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
        Command::Ctl(args) => ctl::run(*args),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "leveret", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

/// Spells out whatever a terminal would obey, or that would break or reorder a line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}
