//! Leveret is an AMQP 0-9-1 broker for RabbitMQ's clients. This library starts one inside a
//! program or a test, exactly as `leveret serve` does.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data_dir = tempfile::tempdir()?;
//! let mut config = leveret::Config::new(data_dir.path());
//! config.amqp.set_port(0);
//! config.http.set_port(0);
//! let broker = leveret::Broker::start(config).await?;
//! println!("amqp://guest:guest@{}/%2F", broker.amqp_addr());
//! broker.shutdown().await?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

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
mod protocol;
mod queue;
mod routing;
mod store;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::broker::Node;
pub use crate::config::{
    AuthMechanism, Config, ConfigError, DefaultPermissions, ResourceLimit, Secret,
};
pub use crate::store::StoreError;

/// Why a broker could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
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
    running: JoinHandle<()>,
}

impl Broker {
    /// Recovers what the data directory holds, and returns once clients can connect.
    pub async fn start(config: Config) -> Result<Self, Error> {
        config.validate()?;
        let addresses = (config.amqp, config.http, config.metrics_addr());
        let runtime = Handle::current();
        let opened = tokio::task::spawn_blocking(move || Node::open(config, runtime)).await;
        let (node, workers) = opened.map_err(|error| Error::Failed(error.to_string()))??;
        let ((amqp, amqp_addr), (http, http_addr), (metrics, _)) = (
            listen(addresses.0)?,
            listen(addresses.1)?,
            listen(addresses.2)?,
        );

        let serving = [http, metrics]
            .map(|listener| tokio::spawn(management::serve(listener, node.stopping.clone())));
        let connections = net::serve(node.clone(), amqp);
        let running = tokio::spawn(async move {
            connections.await;
            workers.stop().await;
            for task in serving {
                // A client that holds a request open must not hold up the stop.
                task.abort();
                let _ = task.await;
            }
        });
        Ok(Self {
            node,
            amqp_addr,
            http_addr,
            running,
        })
    }

    /// Where it listens for AMQP.
    pub fn amqp_addr(&self) -> SocketAddr {
        self.amqp_addr
    }

    /// Where it listens for HTTP.
    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    /// Returns if storage fails, upon which the broker stops by itself. `shutdown` gives the cause.
    pub async fn failed(&self) {
        self.node.stopping.cancelled().await;
    }

    /// Closes all connections with reply code 320, stores everything, and releases the data directory.
    pub async fn shutdown(mut self) -> Result<(), Error> {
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

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = net::listen(address)
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)));
    bound.map_err(|error| Error::Listen(address, error))
}
