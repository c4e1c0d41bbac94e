//! Sockets: the listeners, TLS, and one task for each connection.

pub mod amqp;
mod buffers;
mod driver;
pub mod http;
mod listener;
mod proxy;
mod socket;
mod tls;
mod watchdog;

use std::net::SocketAddr;
use std::sync::Arc;

use self::listener::Gate;
pub use self::listener::Listener;
pub use self::tls::Tls;
use crate::Error;
use crate::config::{Config, ConfigError};
use crate::peer::Endpoint;

/// Every address of a configuration, bound. In each list the plain ones come first.
pub struct Listeners {
    pub amqp: Vec<Listener>,
    pub http: Vec<Listener>,
    pub metrics: Vec<Listener>,
    pub cluster: Vec<Listener>,
    pub certificates: Vec<Arc<Tls>>,
}

/// For AMQP, HTTP and metrics, where each has a TLS listener.
pub fn load_certificates(config: &Config) -> Result<[Option<Arc<Tls>>; 3], ConfigError> {
    let load = |is_used: bool, name, settings| {
        is_used
            .then(|| Tls::load(name, settings, config.cert_login))
            .transpose()
    };
    Ok([
        load(!config.amqps.is_empty(), "ssl_options", &config.amqp_tls)?,
        load(config.https.is_some(), "management.ssl", &config.http_tls)?,
        load(
            config.metrics_https.is_some(),
            "prometheus.ssl",
            &config.metrics_tls,
        )?,
    ])
}

fn bind(
    plain: &[SocketAddr],
    secure: &[SocketAddr],
    tls: &Option<Arc<Tls>>,
    expects_proxy: bool,
) -> Result<Vec<Listener>, Error> {
    let plain = plain.iter().map(|address| (*address, None));
    let secure = secure.iter().map(|address| (*address, tls.clone()));
    let listeners = plain.chain(secure).map(|(address, tls)| {
        Listener::bind(address, Gate { expects_proxy, tls })
            .map_err(|error| Error::Listen(address, error))
    });
    listeners.collect()
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let certificates = load_certificates(config)?;
        let [amqp, http, metrics] = &certificates;
        Ok(Self {
            amqp: bind(&config.amqp, &config.amqps, amqp, config.proxy_protocol)?,
            http: bind(config.http.as_slice(), config.https.as_slice(), http, false)?,
            metrics: bind(
                config.metrics_addr().as_slice(),
                config.metrics_https.as_slice(),
                metrics,
                false,
            )?,
            cluster: bind(config.cluster_listen.as_slice(), &[], &None, false)?,
            certificates: certificates.into_iter().flatten().collect(),
        })
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let kinds = [
            (&self.amqp, "amqp", "amqp/ssl"),
            (&self.http, "http", "https"),
            (&self.metrics, "http/prometheus", "https/prometheus"),
            (&self.cluster, "clustering", "clustering"),
        ];
        let endpoints = kinds.into_iter().flat_map(|(listeners, plain, secure)| {
            listeners.iter().map(move |listener| Endpoint {
                protocol: if listener.gate.tls.is_some() {
                    secure
                } else {
                    plain
                },
                addr: listener.addr,
            })
        });
        endpoints.collect()
    }
}
