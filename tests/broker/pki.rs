//! Certificates for tests.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tempfile::{NamedTempFile, TempDir};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::support::*;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

fn named(common_name: &str) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
    params.distinguished_name = Default::default();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "Shop");
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    Ok(params)
}

fn authority_named(name: &str) -> Result<CertificateParams> {
    let mut params = named(name)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(params)
}

impl Authority {
    pub fn new() -> Result<Self> {
        let params = authority_named(&unique_name())?;
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate()?,
        )?))
    }

    pub fn intermediate(&self) -> Result<Self> {
        let params = authority_named(&unique_name())?;
        Ok(Self(CertifiedIssuer::signed_by(
            params,
            KeyPair::generate()?,
            &self.0,
        )?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, common_name: &str) -> Result<Identity> {
        let key = KeyPair::generate()?;
        let certificate = named(common_name)?.signed_by(&key, &self.0)?;
        Ok(Identity { certificate, key })
    }

    /// A client that trusts only this authority, and shows an identity with these intermediates.
    pub fn client(&self, shown: Option<(&Identity, &[&Self])>) -> Result<TlsClient> {
        let trusted = NamedTempFile::new()?;
        fs::write(&trusted, self.pem())?;
        let builder = leveret_perf::tls_client(Some(trusted.path()))?;
        let config = match shown {
            None => builder.with_no_client_auth(),
            Some((identity, intermediates)) => {
                let mut chain = vec![identity.certificate.der().clone()];
                chain.extend(intermediates.iter().map(|each| each.0.der().clone()));
                builder.with_client_auth_cert(
                    chain,
                    PrivateKeyDer::Pkcs8(identity.key.serialize_der().into()),
                )?
            }
        };
        Ok(TlsClient(Arc::new(config).into()))
    }
}

pub struct TlsClient(TlsConnector);

impl TlsClient {
    pub async fn connect(&self, addr: SocketAddr) -> Result<TlsStream<TcpStream>> {
        self.secure(TcpStream::connect(addr).await?).await
    }

    pub async fn secure(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let connecting = self.0.connect("localhost".try_into()?, socket);
        Ok(within_deadline("the TLS handshake", connecting).await??)
    }
}

/// A server's PEM files, as a configuration names them.
pub struct ServerFiles(TempDir);

impl ServerFiles {
    pub fn new(authority: &Authority) -> Result<Self> {
        let files = Self(TempDir::new()?);
        files.replace(authority)?;
        Ok(files)
    }

    pub fn replace(&self, authority: &Authority) -> Result<()> {
        let server = authority.issue("server")?;
        fs::write(self.path("ca"), authority.pem())?;
        fs::write(self.path("cert"), server.certificate.pem())?;
        Ok(fs::write(self.path("key"), server.key.serialize_pem())?)
    }

    /// Of `ca`, `cert` or `key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The lines that name the files, for keys that start with `prefix`.
    pub fn settings(&self, prefix: &str) -> String {
        let line = |(key, name)| format!("{prefix}.{key} = {}\n", self.path(name).display());
        [
            ("cacertfile", "ca"),
            ("certfile", "cert"),
            ("keyfile", "key"),
        ]
        .map(line)
        .concat()
    }
}
