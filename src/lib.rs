//! Leveret is an AMQP 0-9-1 broker for RabbitMQ's clients. This library starts one inside a
//! program or a test, exactly as `leveret serve` does.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data_dir = tempfile::tempdir()?;
//! let config = leveret::Config::new(data_dir.path()).on_free_ports();
//! let broker = leveret::Broker::start(config).await?;
//! println!("amqp://guest:guest@{}/%2F", broker.amqp_addr());
//! broker.shutdown().await?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod access;
mod archive;
mod arguments;
mod broker;
mod catalog;
mod clock;
mod config;
mod death;
mod error;
mod gather;
mod management;
mod net;
mod peer;
mod policy;
mod protocol;
mod queue;
mod routing;
mod stats;
mod store;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::broker::{Node, Workers};
pub use crate::config::{
    ArchiveConfig, AuthMechanism, CertLogin, Config, ConfigError, DefaultPermissions, LoginField,
    ResourceLimit, SanType, Secret, TlsConfig, TlsVersion,
};
use crate::net::{Listeners, Tls, http};
pub use crate::peer::Endpoint;
pub use crate::store::StoreError;

/// Why a broker could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, or a file that one names, is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The data directory cannot be opened.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// An address cannot be bound.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// A read, write or sync failed while it ran. Nothing was confirmed that is not on disk.
    #[error("storage failed: {0}")]
    Failed(String),
}

/// A running broker. Dropping it starts a clean stop, without waiting for it.
pub struct Broker {
    node: Arc<Node>,
    amqp_addr: SocketAddr,
    http_addr: SocketAddr,
    endpoints: Vec<Endpoint>,
    certificates: Vec<Arc<Tls>>,
    running: JoinHandle<()>,
}

impl Broker {
    /// Recovers what the data directory holds, and returns once clients can connect.
    pub async fn start(config: Config) -> Result<Self, Error> {
        config.validate()?;
        let runtime = Handle::current();
        let opened = tokio::task::spawn_blocking(move || open(config, runtime)).await;
        let (node, workers) = opened.map_err(|error| Error::Failed(error.to_string()))??;
        let listeners = Listeners::bind(&node.config)?;
        let endpoints = listeners.endpoints();
        let (amqp_addr, http_addr) = (listeners.amqp[0].addr, listeners.http[0].addr);

        // HTTP outlasts AMQP, so that probes and scrapes see the stop.
        let (mut beside, stop_beside) = (JoinSet::new(), CancellationToken::new());
        let (api, sampling) = management::router(&node, &endpoints);
        let metrics = management::metrics::router(node.clone()).merge(management::probes(&node));
        let sampling = stop_beside.clone().run_until_cancelled_owned(sampling);
        beside.spawn(async { sampling.await.unwrap_or_default() });
        for (listeners, routes) in [(listeners.http, api), (listeners.metrics, metrics)] {
            let server = http::Server::new(routes, &node.config, stop_beside.clone());
            for listener in listeners {
                beside.spawn(server.clone().serve(listener));
            }
        }
        for tls in &listeners.certificates {
            let following = stop_beside
                .clone()
                .run_until_cancelled_owned(tls.clone().follow_files());
            beside.spawn(async { following.await.unwrap_or_default() });
        }
        let amqp = listeners.amqp.into_iter();
        let connections =
            JoinSet::from_iter(amqp.map(|listener| net::amqp::serve(node.clone(), listener)));
        let running = tokio::spawn(async move {
            connections.join_all().await;
            stop_beside.cancel();
            beside.join_all().await;
            workers.stop().await;
        });
        Ok(Self {
            node,
            amqp_addr,
            http_addr,
            endpoints,
            certificates: listeners.certificates,
            running,
        })
    }

    /// Where it listens for AMQP: the first plain address, or else the first with TLS.
    pub fn amqp_addr(&self) -> SocketAddr {
        self.amqp_addr
    }

    /// Where it serves the management API: the plain address, or else the one with TLS.
    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    /// Every address that it listens on.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Reads the TLS files again now. If they are unusable, it logs why and keeps what it has.
    pub async fn reload_certificates(&self) {
        for tls in &self.certificates {
            tls.reload(true).await;
        }
    }

    /// Returns if storage fails, upon which the broker stops by itself. `shutdown` gives the cause.
    pub async fn failed(&self) {
        self.node.stopping.cancelled().await;
    }

    /// Stops deliveries and gives consumers [`Config::shutdown_grace`] to acknowledge what they hold.
    /// Then closes all connections with reply code 320, stores everything, and releases the data directory.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.node.drain().await;
        self.node.stopping.cancel();
        (&mut self.running)
            .await
            .map_err(|error| Error::Failed(error.to_string()))?;
        self.node
            .failure()
            .map_or(Ok(()), |cause| Err(Error::Failed(cause.into())))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.node.stopping.cancel();
    }
}

/// This blocks on the disk.
fn open(config: Config, runtime: Handle) -> Result<(Arc<Node>, Workers), Error> {
    let (node, workers) = Node::open(config, runtime)?;
    if let Some(path) = &node.config.load_definitions {
        let refused =
            |problem| ConfigError::Invalid(format!("cannot import the definitions: {problem}"));
        management::load_definitions(&node, path).map_err(refused)?;
        node.seed();
    }
    // So that nobody sees a default user, or a definition, that a crash could take back.
    node.store.journal.sync()?;
    Ok((node, workers))
}

/// Checks that the TLS files of a configuration are usable, without starting a broker.
pub fn check_certificates(config: &Config) -> Result<(), ConfigError> {
    net::load_certificates(config).map(drop)
}
