//! The broker's settings: defaults, then a file, then whatever the caller sets.

mod file;
mod keys;
#[cfg(test)]
mod tests;
mod types;
mod value;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::types::{AuthMechanism, DefaultPermissions, ResourceLimit, Secret};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const METRICS_PORT_OFFSET: u16 = 20;

/// How a broker starts. In any address, port 0 picks a free port.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Holds everything that the broker stores. It is created if missing.
    pub data_dir: PathBuf,
    /// Where AMQP clients connect.
    pub amqp: SocketAddr,
    /// Where HTTP is served.
    pub http: SocketAddr,
    /// Overrides the default of [`Config::metrics_addr`].
    pub metrics: Option<SocketAddr>,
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
            amqp: (Ipv4Addr::LOCALHOST, 5672).into(),
            http: (Ipv4Addr::LOCALHOST, 15672).into(),
            metrics: None,
            max_message_size: 16 * MIB as usize,
            handshake_timeout: Duration::from_secs(10),
            heartbeat: 60,
            frame_max: 128 * KIB as u32,
            channel_max: 2047,
            journal_file_size: 32 * MIB,
            message_memory: 8 * MIB as usize,
            default_user: "guest".into(),
            default_pass: "guest".into(),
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
        }
    }

    /// Applies a file in the syntax of `rabbitmq.conf`. After an error, nothing has changed.
    pub fn apply_file(&mut self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        *self = file::applied(self.clone(), path.as_ref())?;
        Ok(())
    }

    /// Checks that a broker can start with these settings.
    pub fn validate(&self) -> Result<(), ConfigError> {
        keys::check_ranges(self).map_err(ConfigError::Invalid)?;
        if self.data_dir.as_os_str().is_empty() {
            return Err(ConfigError::Invalid(
                "the data directory's path is empty".into(),
            ));
        }
        if self.metrics.is_none() && self.http.port().checked_add(METRICS_PORT_OFFSET).is_none() {
            return Err(ConfigError::Invalid(format!(
                "there is no port {METRICS_PORT_OFFSET} above {} for metrics; give them an address",
                self.http
            )));
        }
        Ok(())
    }

    /// Where metrics are served: by default on the HTTP address, 20 ports up. Port 0 stays 0.
    pub fn metrics_addr(&self) -> SocketAddr {
        self.metrics.unwrap_or_else(|| {
            let mut address = self.http;
            if address.port() != 0 {
                address.set_port(address.port().saturating_add(METRICS_PORT_OFFSET));
            }
            address
        })
    }
}
