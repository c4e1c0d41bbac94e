//! `leveret serve` as a child process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{Sizes, eventually};

/// Held while any broker starts. Between fork and exec a child shares this process's file locks,
/// so an embedded broker that restarted just then would find its own directory locked.
pub(super) static STARTING: Mutex<()> = Mutex::const_new(());

/// Dropping it kills the broker and prints its log, which the harness shows if the test failed.
pub struct BrokerProcess {
    child: Child,
    /// Holds the log and the configuration, away from a data disk that may be full or cut.
    files: TempDir,
}

impl BrokerProcess {
    /// Starts a broker and waits until it is ready. Gives its AMQP address too.
    pub async fn start(data_dir: &Path, sizes: Sizes) -> Result<(Self, SocketAddr)> {
        let _starting = STARTING.lock().await;
        let mut process = Self::spawn(data_dir, sizes)?;
        let amqp = eventually("the ready line", async || {
            if let Some(status) = process.child.try_wait()? {
                bail!("the broker ended with {status}: {}", process.log()?);
            }
            process.logged_address("ready amqp=")
        })
        .await?;
        Ok((process, amqp))
    }

    pub fn spawn(data_dir: &Path, sizes: Sizes) -> Result<Self> {
        let files = TempDir::new()?;
        let config = files.path().join("leveret.conf");
        fs::write(&config, sizes.config_file())?;
        let child = Command::new(env!("CARGO_BIN_EXE_leveret"))
            .args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"])
            .args([Path::new("--data-dir"), data_dir])
            .args([Path::new("--config"), &config])
            .env_remove("RUST_LOG")
            .stderr(File::create(files.path().join("log"))?)
            .spawn()?;
        Ok(Self { child, files })
    }

    pub fn log(&self) -> Result<String> {
        let log = fs::read(self.files.path().join("log"))?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// The address that follows `prefix` in a complete line of the log.
    pub fn logged_address(&self, prefix: &str) -> Result<Option<SocketAddr>> {
        let log = self.log()?;
        let address = log
            .split_once(prefix)
            .and_then(|(_, rest)| rest.split_once(char::is_whitespace))
            .map(|(address, _)| address.parse());
        Ok(address.transpose()?)
    }

    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        eventually("the broker to exit", async || Ok(self.child.try_wait()?)).await
    }

    /// Sends SIGKILL. Fails if the broker had already ended.
    pub async fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        let status = self.exit_status().await?;
        let killed = status.signal() == Some(Signal::KILL.as_raw());
        ensure!(killed, "the broker ended by itself with {status}");
        Ok(())
    }

    /// Sends SIGTERM. Fails unless the broker exits with code 0.
    pub async fn terminate(&mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM).context("sending SIGTERM")?;
        let status = self.exit_status().await?;
        ensure!(status.success(), "SIGTERM ended the broker with {status}");
        Ok(())
    }
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        eprint!("{}", self.log().unwrap_or_default());
    }
}
