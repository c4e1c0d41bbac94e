//! Which servers a TLS client believes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::client::WantsClientCert;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// Starts a TLS client that trusts the certificate authorities in a PEM file, or else the system's.
pub fn tls_client(ca_file: Option<&Path>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and quick to build"
    )]
    let provider = ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(authorities(ca_file)?))
}

fn authorities(file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let Some(file) = file else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(roots);
    };
    let mut add_all = || -> Result<()> {
        let text = std::fs::read_to_string(file)?;
        for certificate in
            CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes())
        {
            roots.add(certificate?)?;
        }
        ensure!(!roots.is_empty(), "it holds no PEM certificate");
        Ok(())
    };
    add_all().with_context(|| format!("cannot use {}", file.display()))?;
    Ok(roots)
}
