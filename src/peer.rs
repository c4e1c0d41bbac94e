//! Who is at the other end of a socket.

use std::net::SocketAddr;
use std::sync::Arc;

/// Behind a proxy that speaks the PROXY protocol, both addresses are the ones that it reported.
#[derive(Clone, Debug)]
pub struct Peer {
    pub addr: SocketAddr,
    /// The address that the peer connected to.
    pub local_addr: SocketAddr,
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
    pub fn is_loopback(&self) -> bool {
        self.addr.ip().to_canonical().is_loopback()
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }

    /// Whom the EXTERNAL mechanism logs in.
    pub fn identity(&self) -> Option<&str> {
        self.certificate()?.identity.as_deref()
    }
}
