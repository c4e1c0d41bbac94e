//! A broker on free ports with a data directory of its own.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use leveret::{Broker, Config};
use tempfile::TempDir;

use super::process::STARTING;
use super::{BrokerProcess, Client, within_deadline};

/// The settings that decide how soon messages leave memory and the journal.
#[derive(Clone, Copy, Debug)]
pub enum Sizes {
    Default,
    Custom {
        journal_file_size: u64,
        message_memory: usize,
    },
}

impl Sizes {
    /// The minimum: a few hundred kilobytes of messages are a backlog on disk.
    pub const TINY: Self = Self::Custom {
        journal_file_size: 64 << 10,
        message_memory: 64 << 10,
    };

    fn apply(self, config: &mut Config) {
        if let Self::Custom {
            journal_file_size,
            message_memory,
        } = self
        {
            config.journal_file_size = journal_file_size;
            config.message_memory = message_memory;
        }
    }

    pub fn config_file(self) -> String {
        match self {
            Self::Default => String::new(),
            Self::Custom {
                journal_file_size,
                message_memory,
            } => {
                format!(
                    "journal.file_size = {journal_file_size}\nmessage_memory = {message_memory}\n"
                )
            }
        }
    }
}

/// How a [`TestBroker`] will be stopped, which decides where it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// `Broker::shutdown` on a broker in this process.
    Clean,
    /// `kill -9` on a child process.
    Kill,
}

enum Running {
    Embedded(Box<Broker>),
    Child(BrokerProcess),
}

pub struct TestBroker {
    pub addr: SocketAddr,
    running: Running,
    stopped: StoppedBroker,
}

/// What outlasts a stop: the data directory, and how to start a broker on it.
pub struct StoppedBroker {
    stop: Stop,
    sizes: Sizes,
    edit: fn(&mut Config),
    dir: TempDir,
    /// Variables for a broker that runs as a child process.
    pub environment: Vec<(&'static str, String)>,
}

impl TestBroker {
    /// An embedded broker with default settings, and a client of it.
    pub async fn with_client() -> Result<(Self, Client)> {
        Self::configured(|_| ()).await
    }

    pub async fn configured(edit: fn(&mut Config)) -> Result<(Self, Client)> {
        Self::create(Stop::Clean, Sizes::Default, edit).await
    }

    pub async fn restartable(stop: Stop, sizes: Sizes) -> Result<(Self, Client)> {
        Self::create(stop, sizes, |_| ()).await
    }

    async fn create(stop: Stop, sizes: Sizes, edit: fn(&mut Config)) -> Result<(Self, Client)> {
        let dir = TempDir::new()?;
        StoppedBroker {
            stop,
            sizes,
            edit,
            dir,
            environment: Vec::new(),
        }
        .start()
        .await
    }

    pub async fn client(&self) -> Result<Client> {
        Client::connect(self.addr).await
    }

    pub fn http_addr(&self) -> Result<SocketAddr> {
        match &self.running {
            Running::Embedded(broker) => Ok(broker.http_addr()),
            Running::Child(process) => process.logged_address(" http=")?.context("no HTTP address"),
        }
    }

    pub fn data_dir(&self) -> &Path {
        self.stopped.data_dir()
    }

    pub async fn stop(self) -> Result<StoppedBroker> {
        match self.running {
            Running::Embedded(broker) => {
                within_deadline("the shutdown", broker.shutdown()).await??
            }
            Running::Child(mut process) => process.kill().await?,
        }
        Ok(self.stopped)
    }

    pub async fn restart(self) -> Result<(Self, Client)> {
        self.stop().await?.start().await
    }
}

impl StoppedBroker {
    pub fn data_dir(&self) -> &Path {
        self.dir.path()
    }

    pub async fn start(self) -> Result<(TestBroker, Client)> {
        let (running, addr) = match self.stop {
            Stop::Clean => {
                let broker = start_embedded(self.data_dir(), |config| {
                    self.sizes.apply(config);
                    (self.edit)(config);
                })
                .await?;
                let addr = broker.amqp_addr();
                (Running::Embedded(Box::new(broker)), addr)
            }
            Stop::Kill => {
                let settings = self.sizes.config_file();
                let (process, addr) =
                    BrokerProcess::start_under(self.data_dir(), &settings, &self.environment)
                        .await?;
                (Running::Child(process), addr)
            }
        };
        let broker = TestBroker {
            addr,
            running,
            stopped: self,
        };
        let client = broker.client().await?;
        Ok((broker, client))
    }
}

pub async fn start_embedded(data_dir: &Path, edit: impl FnOnce(&mut Config)) -> Result<Broker> {
    let mut config = Config::new(data_dir).on_free_ports();
    config.shutdown_grace = std::time::Duration::ZERO;
    edit(&mut config);
    let _starting = STARTING.lock().await;
    Ok(within_deadline("the broker to start", Broker::start(config)).await??)
}
