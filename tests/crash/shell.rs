//! Running the system's tools.

use std::path::Path;
use std::process::Command;
#[cfg(feature = "partition-tests")]
use std::{io::Read, os::unix::process::CommandExt, process::Child, process::Stdio};

use anyhow::{Context, Result, ensure};

pub fn run(command: &str, dir: impl AsRef<Path>) -> Result<()> {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap_or_default())
        .args(words)
        .current_dir(dir)
        .output()
        .with_context(|| format!("running `{command}`"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{command}` failed: {stderr}");
    Ok(())
}

/// A script that sets something up, prints a line, and undoes it when its input ends. That is when
/// this is dropped, or when the test is killed.
#[cfg(feature = "partition-tests")]
pub struct Holder(Child);

#[cfg(feature = "partition-tests")]
impl Holder {
    pub fn start(command: &mut Command) -> Result<Self> {
        // In a group of its own, Ctrl-C does not reach it.
        command.process_group(0);
        let mut holder = Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let output = holder.0.stdout.as_mut().context("no output")?;
        let ready = output.read_exact(&mut [0]);
        ready.with_context(|| format!("{command:?} failed"))?;
        Ok(holder)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

#[cfg(feature = "partition-tests")]
impl Drop for Holder {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}
