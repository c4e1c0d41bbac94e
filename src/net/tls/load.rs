//! From settings and PEM files to what rustls needs. An error is a message for the operator.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig, SupportedCipherSuite};

use super::certificate;
use crate::config::{TlsConfig, TlsVersion, read_text};

#[derive(Clone, PartialEq)]
pub struct Files {
    chain: Pem,
    key: Pem,
    authorities: Option<Pem>,
}

#[derive(Clone, PartialEq)]
struct Pem {
    path: PathBuf,
    text: String,
}

impl Files {
    pub fn read(settings: &TlsConfig) -> Result<Self, String> {
        let certfile = settings
            .certfile
            .as_deref()
            .ok_or("a TLS listener needs a certfile")?;
        Ok(Self {
            chain: Pem::read(certfile)?,
            key: Pem::read(settings.keyfile.as_deref().unwrap_or(certfile))?,
            authorities: settings.cacertfile.as_deref().map(Pem::read).transpose()?,
        })
    }

    pub fn server_config(&self, settings: &TlsConfig) -> Result<Arc<ServerConfig>, String> {
        let authorities = self.authorities.as_ref().map(Pem::certificates);
        let authorities = authorities.transpose()?.unwrap_or_default();
        let mut chain = self.chain.certificates()?;
        certificate::complete_chain(&mut chain, &authorities);

        let provider = Arc::new(provider(&settings.ciphers));
        let versions = Vec::from_iter(settings.versions.iter().map(|version| match version {
            TlsVersion::V1_2 => &TLS12,
            TlsVersion::V1_3 => &TLS13,
        }));
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(|_| "the versions and ciphers leave nothing that Leveret speaks")?
            .with_client_cert_verifier(verifier(settings, authorities, provider)?)
            .with_single_cert(chain, self.key.private_key()?)
            .map_err(|error| {
                let (chain, key) = (self.chain.path.display(), self.key.path.display());
                format!("cannot use the certificate {chain} with the key {key}: {error}")
            })?;
        config.ignore_client_order = settings.honor_cipher_order;
        if !settings.reuse_sessions {
            config.session_storage = Arc::new(NoServerSessionStorage {});
        }
        Ok(Arc::new(config))
    }
}

impl Pem {
    fn read(path: &Path) -> Result<Self, String> {
        let text =
            read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self {
            path: path.into(),
            text,
        })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let path = self.path.display();
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(format!("{path} holds no PEM certificate")),
            Ok(found) => Ok(found),
            // The parser's error may quote a line, and the file may hold the key too.
            Err(_) => Err(format!("{path} is damaged or cut short")),
        }
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let path = self.path.display();
        if self.text.contains("ENCRYPTED") {
            return Err(format!(
                "the key {path} is encrypted; decrypt it with `openssl pkey`"
            ));
        }
        PrivateKeyDer::from_pem_slice(self.text.as_bytes())
            .map_err(|_| format!("{path} holds no PEM private key"))
    }
}

fn verifier(
    settings: &TlsConfig,
    authorities: Vec<CertificateDer>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let is_required = settings
        .fail_if_no_peer_cert
        .unwrap_or(settings.verify_peer);
    match (settings.verify_peer, is_required) {
        (false, false) => return Ok(WebPkiClientVerifier::no_client_auth()),
        (false, true) => return Err("fail_if_no_peer_cert needs verify = verify_peer".into()),
        (true, _) => {}
    }
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots
            .add(authority)
            .map_err(|error| format!("bad certificate in the cacertfile: {error}"))?;
    }
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    if !is_required {
        builder = builder.allow_unauthenticated();
    }
    builder
        .build()
        .map_err(|_| "verify_peer needs a cacertfile".into())
}

/// Offers the suites among `ciphers` that rustls has, in that order.
fn provider(ciphers: &[String]) -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and quick to build"
    )]
    let mut provider = ring::default_provider();
    if !ciphers.is_empty() {
        let find = |name: &String| {
            let is_it = |suite: &&SupportedCipherSuite| {
                suite.suite().as_str().map(essence) == Some(essence(name))
            };
            ring::ALL_CIPHER_SUITES.iter().find(is_it).copied()
        };
        provider.cipher_suites = ciphers.iter().filter_map(find).collect();
    }
    provider
}

/// What the names that OpenSSL, IANA and rustls give a suite have in common.
fn essence(name: &str) -> String {
    let name = name.to_ascii_uppercase();
    // OpenSSL leaves the hash out of some names, and calls TLS 1.2's RSA key exchange by no name.
    let is_noise = |part: &str| matches!(part, "WITH" | "SHA256" | "SHA384");
    let parts = name.split(['-', '_']).filter(|part| !is_noise(part));
    let joined = parts.collect::<String>().replace("TLS13", "TLS");
    joined.replace("TLSECDHE", "ECDHE")
}
