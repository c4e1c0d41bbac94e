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
        Self::start_with(data_dir, &sizes.config_file()).await
    }

    pub async fn start_with(data_dir: &Path, settings: &str) -> Result<(Self, SocketAddr)> {
        Self::start_under(data_dir, settings, &[]).await
    }

    pub(super) async fn start_under(
        data_dir: &Path,
        settings: &str,
        environment: &[(&str, String)],
    ) -> Result<(Self, SocketAddr)> {
        let _starting = STARTING.lock().await;
        let mut process = Self::spawn(data_dir, settings, environment)?;
        let amqp = eventually("the ready line", async || {
            if let Some(status) = process.child.try_wait()? {
                bail!("the broker ended with {status}: {}", process.log()?);
            }
            process.logged_address("ready amqp=")
        })
        .await?;
        Ok((process, amqp))
    }

    pub fn spawn(data_dir: &Path, settings: &str, environment: &[(&str, String)]) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
        command
            .args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"])
            .envs(environment.iter().cloned());
        Self::launch(command, data_dir, settings)
    }

    /// Runs a `serve` command that names its listeners.
    pub(super) fn launch(mut command: Command, data_dir: &Path, settings: &str) -> Result<Self> {
        let files = TempDir::new()?;
        let config = files.path().join("leveret.conf");
        fs::write(&config, settings)?;
        let child = command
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

    pub fn signal(&self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal).context("sending a signal")
    }

    /// Sends SIGTERM. Fails unless the broker exits with code 0.
    pub async fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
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

/// A broker process on a new data directory, with the given lines as its configuration file.
pub struct Served {
    pub process: BrokerProcess,
    dir: TempDir,
}

impl Served {
    pub async fn start(settings: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        let (process, _) = BrokerProcess::start_with(dir.path(), settings).await?;
        Ok(Self { process, dir })
    }

    /// Kills it, and starts another on the same data directory.
    pub async fn restart(&mut self, settings: &str) -> Result<()> {
        self.process.kill().await?;
        self.start_again(settings).await
    }

    /// Starts another on the data directory of one that has ended.
    pub async fn start_again(&mut self, settings: &str) -> Result<()> {
        (self.process, _) = BrokerProcess::start_with(self.dir.path(), settings).await?;
        Ok(())
    }

    pub fn data_dir(&self) -> &Path {
        self.dir.path()
    }

    /// Where it listens for a protocol such as `amqp/ssl`.
    pub fn addr(&self, protocol: &str) -> Result<SocketAddr> {
        let address = self.process.logged_address(&format!(" {protocol}="))?;
        address.with_context(|| format!("no listener for {protocol}"))
    }

    pub async fn logged(&self, text: &str) -> Result<()> {
        eventually(text, async || {
            Ok(self.process.log()?.contains(text).then_some(()))
        })
        .await
    }
}
