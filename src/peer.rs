//! The two ends of a socket.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// An address that the broker listens on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Endpoint {
    /// As RabbitMQ names it: `amqp`, `amqp/ssl`, `http`, `https`, `http/prometheus` or
    /// `https/prometheus`.
    pub protocol: &'static str,
    /// With the port that was picked, if any was.
    pub addr: SocketAddr,
}

/// Behind a proxy that speaks the PROXY protocol, both addresses are the ones that it reported.
#[derive(Clone, Debug)]
pub struct Peer {
    pub addr: SocketAddr,
    /// The address that the peer connected to.
    pub local_addr: SocketAddr,
    /// That proxy's own address.
    pub proxy: Option<IpAddr>,
    pub tls: Option<Arc<TlsDetails>>,
}

#[derive(Debug)]
pub struct TlsDetails {
    /// Such as `tlsv1.3`.
    pub protocol: &'static str,
    pub cipher: &'static str,
    /// Present only if the client showed one, which has then been verified.
    pub certificate: Option<Certificate>,
}

#[derive(Debug)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// The user name that `ssl_cert_login_from` picks, if the certificate has that field.
    pub identity: Option<String>,
}

impl Peer {
    /// Anyone can write a PROXY header, so it alone never makes a peer local.
    pub fn is_loopback(&self) -> bool {
        let is_local = |ip: IpAddr| ip.to_canonical().is_loopback();
        is_local(self.addr.ip()) && self.proxy.is_none_or(is_local)
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }

    /// Whom the EXTERNAL mechanism logs in.
    pub fn identity(&self) -> Option<&str> {
        self.certificate()?.identity.as_deref()
    }
}
