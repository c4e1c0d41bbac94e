//! The settings of TLS.

use std::path::PathBuf;

/// TLS for one kind of listener. The files are PEM.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TlsConfig {
    /// The server's certificate, followed by any intermediate ones.
    pub certfile: Option<PathBuf>,
    /// Its private key. Without this, the key is in `certfile`.
    pub keyfile: Option<PathBuf>,
    /// The authorities that vouch for clients, and any intermediates that `certfile` lacks.
    pub cacertfile: Option<PathBuf>,
    /// Whether clients are asked for a certificate.
    pub verify_peer: bool,
    /// Whether a client without one is refused. By default it is, if it was asked.
    pub fail_if_no_peer_cert: Option<bool>,
    /// How many intermediate certificates a client may send.
    pub depth: u8,
    /// The versions on offer.
    pub versions: Vec<TlsVersion>,
    /// The cipher suites allowed, by their OpenSSL or IANA names. Empty allows all.
    pub ciphers: Vec<String>,
    /// Whether the server's order of cipher suites counts, rather than the client's.
    pub honor_cipher_order: bool,
    /// Whether a client may resume an earlier session.
    pub reuse_sessions: bool,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            certfile: None,
            keyfile: None,
            cacertfile: None,
            verify_peer: false,
            fail_if_no_peer_cert: None,
            depth: 10,
            versions: vec![TlsVersion::V1_3, TlsVersion::V1_2],
            ciphers: Vec::new(),
            honor_cipher_order: false,
            reuse_sessions: true,
        }
    }
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TlsVersion {
    /// TLS 1.2.
    V1_2,
    /// TLS 1.3.
    V1_3,
}

/// Where the EXTERNAL mechanism finds a user's name in a client's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CertLogin {
    /// The field.
    pub from: LoginField,
    /// Which kind of subject alternative name.
    pub san_type: SanType,
    /// Which of the names of that kind, from 0.
    pub san_index: usize,
}

/// A field of a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LoginField {
    /// The whole subject, such as `CN=billing,O=Shop`.
    #[default]
    DistinguishedName,
    /// The subject's common name.
    CommonName,
    /// A subject alternative name.
    SubjectAlternativeName,
}

/// A kind of subject alternative name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SanType {
    /// A host name.
    #[default]
    Dns,
    /// An IP address.
    Ip,
    /// An email address.
    Email,
    /// A URI, such as a SPIFFE identity.
    Uri,
}
