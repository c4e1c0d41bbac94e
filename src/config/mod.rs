//! The broker's settings: defaults, then files, then the environment, then whatever the caller sets.

mod apply;
mod archive;
mod file;
mod foreign;
mod key;
mod keys;
#[cfg(test)]
mod tests;
mod tls;
mod types;
mod value;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::level_filters::LevelFilter;

pub use self::archive::ArchiveConfig;
pub use self::file::read_text;
pub use self::tls::{CertLogin, LoginField, SanType, TlsConfig, TlsVersion};
pub use self::types::{AuthMechanism, DefaultPermissions, ResourceLimit, Secret};
pub use self::value::size as parse_size;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const HTTP_PORT: u16 = 15672;
const DEFAULT_PASSWORD: &str = "guest";
const METRICS_PORT_OFFSET: u16 = 20;

/// How a broker starts. In any address, port 0 picks a free port.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Holds everything that the broker stores. It is created if missing.
    pub data_dir: PathBuf,
    /// Where AMQP clients connect.
    pub amqp: Vec<SocketAddr>,
    /// Where they connect with TLS.
    pub amqps: Vec<SocketAddr>,
    /// TLS for `amqps`.
    pub amqp_tls: TlsConfig,
    /// Whom a client's certificate stands for.
    pub cert_login: CertLogin,
    /// Whether every AMQP connection starts with a header of the PROXY protocol.
    pub proxy_protocol: bool,
    /// Where the management API is served.
    pub http: Option<SocketAddr>,
    /// Where it is served with TLS.
    pub https: Option<SocketAddr>,
    /// TLS for `https`.
    pub http_tls: TlsConfig,
    /// Overrides the default of [`Config::metrics_addr`].
    pub metrics: Option<SocketAddr>,
    /// Where metrics are served with TLS.
    pub metrics_https: Option<SocketAddr>,
    /// TLS for `metrics_https`.
    pub metrics_tls: TlsConfig,
    /// Whether `/metrics` lists each queue and exchange.
    pub metrics_per_object: bool,
    /// How long an HTTP connection may go without a request's whole header arriving.
    pub http_request_timeout: Duration,
    /// How long the body of an HTTP request or response may stall.
    pub http_idle_timeout: Duration,
    /// The largest message body accepted, in bytes.
    pub max_message_size: usize,
    /// How long a client may take from connecting to `connection.open`.
    pub handshake_timeout: Duration,
    /// The heartbeat timeout proposed to clients, in seconds. Zero proposes none.
    pub heartbeat: u16,
    /// The largest frame that a client may negotiate, in bytes.
    pub frame_max: u32,
    /// The most channels that a client may negotiate for one connection.
    pub channel_max: u16,
    /// The size of a journal file, in bytes. A checkpoint runs each time one fills.
    pub journal_file_size: u64,
    /// Bytes of queued messages kept in memory before they go to disk.
    pub message_memory: usize,
    /// The user that a new data directory starts with.
    pub default_user: String,
    /// That user's password.
    pub default_pass: Secret,
    /// The virtual host that a new data directory starts with.
    pub default_vhost: String,
    /// The first user's tags.
    pub default_user_tags: Vec<String>,
    /// The first user's permissions in the first virtual host.
    pub default_permissions: DefaultPermissions,
    /// Users who may log in from loopback only.
    pub loopback_users: Vec<String>,
    /// The ways to log in that are offered, in order of preference.
    pub auth_mechanisms: Vec<AuthMechanism>,
    /// The name that clients, the API and metrics see.
    pub cluster_name: String,
    /// `classic`, `quorum` or `stream`, where neither a queue nor its virtual host says.
    pub default_queue_type: String,
    /// A definitions file, or a directory of them, to import at each start.
    pub load_definitions: Option<PathBuf>,
    /// Publishers are blocked while less disk space than this is free.
    pub disk_free_limit: ResourceLimit,
    /// Publishers are blocked while the process uses more memory than this.
    pub memory_limit: ResourceLimit,
    /// How long a delivery may stay unacknowledged before its channel is closed.
    pub consumer_timeout: Duration,
    /// How long a stop waits for consumers to acknowledge what they hold.
    pub shutdown_grace: Duration,
    /// How many bytes of messages may be parked before the oldest go.
    pub parking_max_bytes: u64,
    /// Where history is kept.
    pub archive: ArchiveConfig,
    /// Where the other nodes of a cluster connect. Without it, the broker is a single node.
    pub cluster_listen: Option<SocketAddr>,
    /// The host and port of nodes of the cluster, this one among them.
    pub peers: Vec<String>,
    /// Holds the secret that all nodes of the cluster share.
    pub cluster_secret_file: Option<PathBuf>,
    /// How long followers wait for a silent leader. The cluster's other times follow from it.
    pub election_timeout: Duration,
    /// What `leveret serve` logs. A program that embeds the broker sets up `tracing` itself.
    pub log_level: LevelFilter,
    /// Whether `leveret serve` logs a JSON object a line.
    pub log_json: bool,
    /// For a listener that a file gives no IP address.
    default_ip: IpAddr,
}

/// Why a configuration was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A line of the file is wrong.
    #[error("{}:{line}: {problem}", path.display())]
    BadLine {
        /// The file.
        path: PathBuf,
        /// Counted from 1.
        line: usize,
        /// What is wrong.
        problem: String,
    },
    /// A field of the [`Config`] is out of range.
    #[error("{0}")]
    Invalid(String),
}

impl Config {
    /// The defaults, which listen on loopback only.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            amqp: vec![(Ipv4Addr::LOCALHOST, 5672).into()],
            amqps: Vec::new(),
            amqp_tls: TlsConfig::default(),
            cert_login: CertLogin::default(),
            proxy_protocol: false,
            http: Some((Ipv4Addr::LOCALHOST, HTTP_PORT).into()),
            https: None,
            http_tls: TlsConfig::default(),
            metrics: None,
            metrics_https: None,
            metrics_tls: TlsConfig::default(),
            metrics_per_object: false,
            http_request_timeout: Duration::from_secs(30),
            http_idle_timeout: Duration::from_secs(60),
            max_message_size: 16 * MIB as usize,
            handshake_timeout: Duration::from_secs(10),
            heartbeat: 60,
            frame_max: 128 * KIB as u32,
            channel_max: 2047,
            journal_file_size: 32 * MIB,
            message_memory: 8 * MIB as usize,
            default_user: "guest".into(),
            default_pass: DEFAULT_PASSWORD.into(),
            default_vhost: "/".into(),
            default_user_tags: vec!["administrator".into()],
            default_permissions: DefaultPermissions {
                configure: ".*".into(),
                write: ".*".into(),
                read: ".*".into(),
            },
            loopback_users: vec!["guest".into()],
            auth_mechanisms: vec![AuthMechanism::Plain, AuthMechanism::AmqPlain],
            cluster_name: "leveret".into(),
            default_queue_type: "classic".into(),
            load_definitions: None,
            disk_free_limit: ResourceLimit::Absolute(50_000_000),
            memory_limit: ResourceLimit::Relative(0.6),
            consumer_timeout: Duration::from_secs(30 * 60),
            shutdown_grace: Duration::from_secs(5),
            parking_max_bytes: 1024 * MIB,
            archive: ArchiveConfig::default(),
            cluster_listen: None,
            peers: Vec::new(),
            cluster_secret_file: None,
            election_timeout: Duration::from_millis(500),
            log_level: LevelFilter::INFO,
            log_json: false,
            default_ip: Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// Listens on free ports, as suits a test.
    pub fn on_free_ports(mut self) -> Self {
        self.listeners_mut().for_each(|address| address.set_port(0));
        self
    }

    /// Moves every listener to `ip`, which files then also use wherever they give only a port.
    pub fn on_ip(mut self, ip: IpAddr) -> Self {
        self.default_ip = ip;
        self.listeners_mut().for_each(|address| address.set_ip(ip));
        self
    }

    /// Applies files in the syntax of `rabbitmq.conf`, or directories of them, as if they were one.
    ///
    /// Returns a note on each line that does not do what it does in RabbitMQ. After an error,
    /// nothing has changed.
    pub fn apply_files(&mut self, paths: &[impl AsRef<Path>]) -> Result<Vec<String>, ConfigError> {
        let mut lines = Vec::new();
        for path in paths {
            lines.append(&mut file::read(path.as_ref())?);
        }
        let mut changed = self.clone();
        let notes = apply::lines(&mut changed, &lines)?;
        *self = changed;
        Ok(notes)
    }

    /// Applies `RABBITMQ_DEFAULT_USER`, `RABBITMQ_DEFAULT_PASS` and `RABBITMQ_DEFAULT_VHOST`.
    pub fn apply_environment(&mut self) -> Result<(), ConfigError> {
        apply::environment(self, |variable| std::env::var(variable).ok())
    }

    /// Checks that a broker can start with these settings.
    pub fn validate(&self) -> Result<(), ConfigError> {
        keys::all()
            .try_for_each(|key| key.check(self))
            .and_then(|()| self.archive.check())
            .map_err(ConfigError::Invalid)?;
        let problem = if self.data_dir.as_os_str().is_empty() {
            "the data directory's path is empty".into()
        } else if self.amqp.is_empty() && self.amqps.is_empty() {
            "there is no listener for AMQP".into()
        } else if self.http.or(self.https).is_none() {
            "there is no listener for HTTP".into()
        } else if self.channel_max == 0 {
            "channel_max must be at least 1".into()
        } else if self.auth_mechanisms.is_empty() {
            "auth_mechanisms leaves no way to log in".into()
        } else if let (Some(http), None) = (self.http, self.metrics.or(self.metrics_https))
            && http.port().checked_add(METRICS_PORT_OFFSET).is_none()
        {
            format!(
                "there is no port {METRICS_PORT_OFFSET} above {http} for metrics; give them an address"
            )
        } else if let Some(problem) = self.cluster_problem() {
            problem
        } else if self.exposes_default_password() {
            format!(
                "the user {:?} could log in from other machines with the default password; \
                 set default_pass or RABBITMQ_DEFAULT_PASS, or list the user in loopback_users",
                self.default_user
            )
        } else {
            return Ok(());
        };
        Err(ConfigError::Invalid(problem))
    }

    /// Where metrics are served without TLS. Unless they are served with it, the default is the
    /// HTTP address, 20 ports up. Port 0 stays 0.
    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        let default = || {
            self.metrics_https
                .is_none()
                .then(|| self.default_metrics_addr())
        };
        self.metrics.or_else(default)
    }

    fn default_metrics_addr(&self) -> SocketAddr {
        let api = self
            .http
            .or(self.https)
            .unwrap_or((self.default_ip, HTTP_PORT).into());
        let port = match (api.port(), self.http) {
            (0, _) => 0,
            (port, Some(_)) => port.saturating_add(METRICS_PORT_OFFSET),
            (_, None) => HTTP_PORT + METRICS_PORT_OFFSET,
        };
        (api.ip(), port).into()
    }

    fn cluster_problem(&self) -> Option<String> {
        let given = [
            self.cluster_listen.is_some(),
            !self.peers.is_empty(),
            self.cluster_secret_file.is_some(),
        ];
        if given.contains(&true) && given.contains(&false) {
            return Some("a node of a cluster needs all of --cluster-listen, --peers and --cluster-secret-file".into());
        }
        self.peers.iter().enumerate().find_map(|(index, peer)| {
            let has_port = peer.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && port.parse::<std::num::NonZeroU16>().is_ok()
            });
            let problem = match has_port {
                false => "is not HOST:PORT",
                true if self.peers[..index].contains(peer) => "is listed twice",
                true => return None,
            };
            Some(format!("the peer {peer:?} {problem}"))
        })
    }

    fn exposes_default_password(&self) -> bool {
        let mut with_login = self
            .amqp
            .iter()
            .chain(&self.amqps)
            .chain(&self.http)
            .chain(&self.https);
        let is_reachable = with_login.any(|address| !address.ip().to_canonical().is_loopback());
        (is_reachable || self.proxy_protocol)
            && self.default_pass.expose() == DEFAULT_PASSWORD
            && !self.loopback_users.contains(&self.default_user)
    }

    fn listeners_mut(&mut self) -> impl Iterator<Item = &mut SocketAddr> {
        let others = [
            &mut self.http,
            &mut self.https,
            &mut self.metrics,
            &mut self.metrics_https,
        ];
        self.amqp
            .iter_mut()
            .chain(&mut self.amqps)
            .chain(others.into_iter().flatten())
    }
}
