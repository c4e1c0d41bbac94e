//! `leveret serve`: runs a broker until a signal stops it.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use leveret::{Broker, Config, ConfigError};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Args {
    /// Where messages and definitions are stored; created if missing
    #[arg(long, value_name = "DIR", default_value = "leveret-data")]
    data_dir: PathBuf,
    /// IP address and port for AMQP; port 0 picks a free one [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<SocketAddr>,
    /// IP address and port for HTTP [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// IP address and port for metrics [default: the HTTP address, 20 ports up]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// A file of settings in the syntax of rabbitmq.conf; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    fn into_config(self) -> Result<Config, ConfigError> {
        let mut config = Config::new(self.data_dir);
        if let Some(path) = self.config {
            config.apply_file(path)?;
        }
        config.amqp = self.amqp.unwrap_or(config.amqp);
        config.http = self.http.unwrap_or(config.http);
        config.metrics = self.metrics.or(config.metrics);
        Ok(config)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.into_config()?;
    log_to_stderr();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build();
    runtime
        .context("cannot start the runtime")?
        .block_on(serve(config))
}

async fn serve(config: Config) -> anyhow::Result<()> {
    // Installed first, so that a signal during recovery also ends in a clean stop.
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let broker = Broker::start(config).await?;
    // Scripts wait for this line. As part of the message, the addresses are never coloured.
    info!(
        "ready amqp={} http={}",
        broker.amqp_addr(),
        broker.http_addr()
    );
    tokio::select! {
        _ = terminate.recv() => info!("stopping on SIGTERM"),
        _ = interrupt.recv() => info!("stopping on SIGINT"),
        () = broker.failed() => {}
    }
    broker.shutdown().await?;
    info!("stopped");
    Ok(())
}

fn log_to_stderr() {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy();
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting a failed write to a closed stderr would panic.
        .log_internal_errors(false);
    if io::stderr().is_terminal() {
        logger.init();
    } else {
        logger.with_ansi(false).init();
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::Command;

    #[test]
    fn flags_override_the_file_which_overrides_the_defaults() -> anyhow::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, "listeners.tcp.default = 1\nmanagement.tcp.port = 2")?;
        let path = file.path().to_string_lossy();
        let words = [
            "leveret",
            "serve",
            "--amqp",
            "127.0.0.1:3",
            "--config",
            &path,
        ];
        let Command::Serve(args) = Command::try_parse_from(words)? else {
            anyhow::bail!("not parsed as serve");
        };
        let config = args.into_config()?;
        assert_eq!((config.amqp.port(), config.http.port()), (3, 2));
        assert_eq!(config.data_dir.as_os_str(), "leveret-data");
        Ok(())
    }
}
