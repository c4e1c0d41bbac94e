//! TLS for one kind of listener, with certificates that can be replaced while it runs.

mod certificate;
mod load;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::{ProtocolVersion, ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::{error, info};

use self::load::Files;
use crate::config::{CertLogin, ConfigError, TlsConfig};
use crate::peer::TlsDetails;

/// The files are read rather than watched, which also notices a swapped symbolic link.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Tls {
    /// The keys' prefix in the configuration file, for messages.
    name: &'static str,
    settings: TlsConfig,
    login: CertLogin,
    current: Mutex<Arc<ServerConfig>>,
    /// What the last attempt to load found, so that a bad file is reported only once.
    seen: Mutex<Result<Files, String>>,
}

impl Tls {
    pub fn load(
        name: &'static str,
        settings: &TlsConfig,
        login: CertLogin,
    ) -> Result<Arc<Self>, ConfigError> {
        let invalid = |problem| ConfigError::Invalid(format!("{name}: {problem}"));
        let files = Files::read(settings).map_err(invalid)?;
        Ok(Arc::new(Self {
            name,
            settings: settings.clone(),
            login,
            current: Mutex::new(files.server_config(settings).map_err(invalid)?),
            seen: Mutex::new(Ok(files)),
        }))
    }

    /// New connections get what the files hold now. If that is unusable, nothing changes.
    pub async fn reload(self: &Arc<Self>, even_unchanged: bool) {
        let tls = self.clone();
        let reload = move || {
            let mut seen = tls.seen.lock();
            let files = Files::read(&tls.settings);
            if files == *seen && !even_unchanged {
                return;
            }
            *seen = files.clone();
            match files.and_then(|files| files.server_config(&tls.settings)) {
                Ok(config) => {
                    *tls.current.lock() = config;
                    info!("{}: reloaded the certificates", tls.name);
                }
                Err(problem) => error!("{}: keeping the old certificates: {problem}", tls.name),
            }
        };
        // This fails only if the runtime is stopping.
        let _ = tokio::task::spawn_blocking(reload).await;
    }

    pub async fn follow_files(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.reload(false).await;
        }
    }

    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Arc<TlsDetails>)> {
        let acceptor = TlsAcceptor::from(self.current.lock().clone());
        let stream = acceptor.accept(socket).await?;
        let details = self.details(stream.get_ref().1)?;
        Ok((stream, Arc::new(details)))
    }

    fn details(&self, session: &ServerConnection) -> io::Result<TlsDetails> {
        let chain = session.peer_certificates().unwrap_or_default();
        let suite = session.negotiated_cipher_suite();
        Ok(TlsDetails {
            protocol: match session.protocol_version() {
                Some(ProtocolVersion::TLSv1_3) => "tlsv1.3",
                _ => "tlsv1.2",
            },
            cipher: suite
                .and_then(|suite| suite.suite().as_str())
                .unwrap_or_default(),
            certificate: certificate::describe(chain, self.settings.depth, self.login)?,
        })
    }
}
