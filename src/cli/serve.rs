//! `leveret serve`: runs a broker until a signal stops it.

use std::io::{self, IsTerminal};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use leveret::{Broker, Config, ConfigError};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Args {
    /// Where messages and definitions are stored; created if missing
    #[arg(long, value_name = "DIR", default_value = "leveret-data")]
    data_dir: PathBuf,
    /// A file in the syntax of rabbitmq.conf, or a directory of them; flags override it; repeatable
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Check the settings and exit
    #[arg(long)]
    check: bool,
    /// The IP address of each listener that is given none, such as 0.0.0.0
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// IP address and port for AMQP; port 0 picks a free one; repeatable [default: port 5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Vec<SocketAddr>,
    /// IP address and port for AMQP with TLS; repeatable
    #[arg(long, value_name = "ADDR")]
    amqps: Vec<SocketAddr>,
    /// IP address and port for the management API [default: port 15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// IP address and port for the management API with TLS
    #[arg(long, value_name = "ADDR")]
    https: Option<SocketAddr>,
    /// IP address and port for metrics [default: the HTTP address, 20 ports up]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// The certificate chain for every TLS listener, as PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A definitions file, or a directory of them, to import at the start
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,
    /// IP address and port for the other nodes of a cluster
    #[arg(long, value_name = "ADDR")]
    cluster_listen: Option<SocketAddr>,
    /// The nodes of the cluster as HOST:PORT, this one among them
    #[arg(long, value_name = "ADDR,...", value_delimiter = ',')]
    peers: Vec<String>,
    /// A file with the secret that all nodes of the cluster share
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// off, error, warn, info, debug or trace [default: RUST_LOG, or else info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// How each line of the log is written [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
}

impl Args {
    /// Also gives the notes on the files.
    fn config(&self) -> Result<(Config, Vec<String>), ConfigError> {
        let mut config = Config::new(&self.data_dir).on_ip(self.bind);
        let notes = config.apply_files(&self.config)?;
        config.apply_environment()?;
        for (flag, listeners) in [
            (&self.amqp, &mut config.amqp),
            (&self.amqps, &mut config.amqps),
        ] {
            if !flag.is_empty() {
                listeners.clone_from(flag);
            }
        }
        config.http = self.http.or(config.http);
        config.https = self.https.or(config.https);
        config.metrics = self.metrics.or(config.metrics);
        if self.tls_cert.is_some() {
            for tls in [
                &mut config.amqp_tls,
                &mut config.http_tls,
                &mut config.metrics_tls,
            ] {
                (tls.certfile, tls.keyfile) = (self.tls_cert.clone(), self.tls_key.clone());
            }
        }
        config.load_definitions = self.definitions.clone().or(config.load_definitions);
        config.cluster_listen = self.cluster_listen.or(config.cluster_listen);
        config.cluster_secret_file = self
            .cluster_secret_file
            .clone()
            .or(config.cluster_secret_file);
        if !self.peers.is_empty() {
            config.peers.clone_from(&self.peers);
        }
        config.log_level = self.log_level.unwrap_or(config.log_level);
        if let Some(format) = &self.log_format {
            config.log_json = format == "json";
        }
        config.validate()?;
        Ok((config, notes))
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (config, notes) = args.config()?;
    log_to_stderr(&config, args.log_level.is_none());
    notes.iter().for_each(|note| warn!("{note}"));
    if args.check {
        leveret::check_certificates(&config)?;
        info!("the settings are valid");
        return Ok(());
    }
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
    let mut hangup = signal(SignalKind::hangup()).context("cannot handle SIGHUP")?;
    let broker = Broker::start(config).await?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::allocator::keep_free_memory();
    // Scripts wait for this line. As part of the message, the addresses are never coloured.
    let endpoints = broker.endpoints().iter();
    let endpoints =
        Vec::from_iter(endpoints.map(|each| format!("{}={}", each.protocol, each.addr)));
    info!("ready {}", endpoints.join(" "));
    loop {
        tokio::select! {
            _ = terminate.recv() => break info!("stopping on SIGTERM"),
            _ = interrupt.recv() => break info!("stopping on SIGINT"),
            _ = hangup.recv() => broker.reload_certificates().await,
            () = broker.failed() => break,
        }
    }
    broker.shutdown().await?;
    info!("stopped");
    Ok(())
}

fn log_to_stderr(config: &Config, heeds_variable: bool) {
    let variable = std::env::var(EnvFilter::DEFAULT_ENV)
        .ok()
        .filter(|_| heeds_variable);
    // openraft calls every failed heartbeat an error. The cluster reports each peer once.
    let wanted = variable
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| config.log_level.to_string());
    let filter = EnvFilter::builder().parse_lossy(format!("openraft=off,{wanted}"));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting a failed write to a closed stderr would panic.
        .log_internal_errors(false);
    if config.log_json {
        logger
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .init();
    } else if io::stderr().is_terminal() {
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
        let (config, _) = args.config()?;
        assert_eq!(
            (config.amqp[0].port(), config.http.map(|http| http.port())),
            (3, Some(2))
        );
        assert_eq!(config.data_dir.as_os_str(), "leveret-data");
        Ok(())
    }
}
