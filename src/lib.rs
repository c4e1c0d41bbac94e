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
mod cluster;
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
use crate::cluster::Cluster;
pub use crate::config::{
    ArchiveConfig, AuthMechanism, CertLogin, Config, ConfigError, DefaultPermissions, LoginField,
    ResourceLimit, SanType, Secret, TlsConfig, TlsVersion,
};
use crate::management::Management;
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
    /// A read, write or sync failed while it ran, or it could not join its cluster. Nothing was
    /// confirmed that is not on disk.
    #[error("{0}")]
    Failed(String),
}

/// A running broker. Dropping it starts a clean stop, without waiting for it.
pub struct Broker {
    node: Arc<Node>,
    cluster: Option<Arc<Cluster>>,
    amqp_addr: SocketAddr,
    http_addr: SocketAddr,
    endpoints: Vec<Endpoint>,
    certificates: Vec<Arc<Tls>>,
    running: JoinHandle<()>,
}

impl Broker {
    /// Recovers what the data directory holds, and returns once clients can connect. A node of a
    /// cluster answers them once it has reached a majority.
    pub async fn start(config: Config) -> Result<Self, Error> {
        config.validate()?;
        let runtime = Handle::current();
        let opened = tokio::task::spawn_blocking(move || open(config, runtime)).await;
        let (node, workers, cluster) =
            opened.map_err(|error| Error::Failed(error.to_string()))??;
        let mut listeners = Listeners::bind(&node.config)?;
        let endpoints = listeners.endpoints();
        let (amqp_addr, http_addr) = (listeners.amqp[0].addr, listeners.http[0].addr);

        // HTTP outlasts AMQP, so that probes and scrapes see the stop.
        let (mut beside, stop_beside) = (JoinSet::new(), CancellationToken::new());
        let tunnels = cluster
            .as_ref()
            .zip(listeners.cluster.pop())
            .map(|(cluster, listener)| cluster.start(listener));
        let management = Management::new(&node, cluster.clone(), &endpoints);
        let (api, metrics, sampling) = (
            management.api(),
            management.metrics(),
            management.sampling(),
        );
        if let Some(tunnels) = tunnels {
            let server =
                http::Server::new(management.for_members(), &node.config, stop_beside.clone());
            beside.spawn(server.serve_tunnels(tunnels));
        }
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
        let (serving, member) = (node.clone(), cluster.clone());
        let running = tokio::spawn(async move {
            if let Some(cluster) = &member {
                serving
                    .stopping
                    .run_until_cancelled(join(&serving, cluster))
                    .await;
            }
            let amqp = listeners.amqp.into_iter();
            JoinSet::from_iter(amqp.map(|listener| net::amqp::serve(serving.clone(), listener)))
                .join_all()
                .await;
            stop_beside.cancel();
            beside.join_all().await;
            if let Some(cluster) = &member {
                cluster.stop().await;
            }
            workers.stop().await;
        });
        Ok(Self {
            node,
            cluster,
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
        if let Some(cluster) = &self.cluster {
            self.node.flush_archive().await;
            self.node
                .stopping
                .run_until_cancelled(cluster.hand_over())
                .await;
        }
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

type Opened = (Arc<Node>, Workers, Option<Arc<Cluster>>);

/// This blocks on the disk.
fn open(config: Config, runtime: Handle) -> Result<Opened, Error> {
    let (node, mut workers, leftovers) = Node::open(config, runtime)?;
    let cluster = node
        .shards
        .as_ref()
        .map(|_| Cluster::open(&node, leftovers))
        .transpose()?;
    workers.start_upkeep()?;
    if cluster.is_none() {
        load_definitions(&node)?;
        node.seed();
    }
    // So that nobody sees a default user, or a definition, that a crash could take back.
    node.store.journal.sync()?;
    Ok((node, workers, cluster))
}

/// This blocks.
fn load_definitions(node: &Arc<Node>) -> Result<(), ConfigError> {
    let Some(path) = &node.config.load_definitions else {
        return Ok(());
    };
    let refused =
        |problem| ConfigError::Invalid(format!("cannot import the definitions: {problem}"));
    management::load_definitions(node, path).map_err(refused)
}

async fn join(node: &Arc<Node>, cluster: &Cluster) {
    cluster.joined().await;
    let loading = node.clone();
    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || load_definitions(&loading)).await {
        node.abort(error.to_string());
    }
}

/// Checks that the TLS files and the secret of a configuration are usable, without starting a broker.
pub fn check_certificates(config: &Config) -> Result<(), ConfigError> {
    if config.cluster_listen.is_some() {
        Cluster::check_secret(config)?;
    }
    net::load_certificates(config).map(drop)
}
