//! TLS 1.3 between nodes. All hold the one key that follows from the secret, and accept no other.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::config::{Config, ConfigError};

/// The version of all that nodes say to each other. A node offers each that it speaks.
const PROTOCOL: &[u8] = b"leveret/1";
const SHORTEST_SECRET: usize = 16;
/// Whoever can connect sees the public key, and could try secrets against it.
const STRETCH_ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
/// What precedes the seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const READ_BYTES: usize = 128 * 1024;

pub type Stream = TlsStream<BufReader<TcpStream>>;

pub struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    /// Also follows from the secret, but tells nothing of it.
    pub session_key: ring::hmac::Tag,
}

#[derive(Debug)]
struct OnlyOwnKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let path = config
            .cluster_secret_file
            .as_deref()
            .expect("it was validated");
        let file = std::fs::read(path);
        let file = file.map_err(|cause| ConfigError::Unreadable {
            path: path.into(),
            cause,
        })?;
        let secret = file
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&file)
            .trim_ascii();
        if secret.len() < SHORTEST_SECRET {
            return Err(ConfigError::Invalid(format!(
                "the cluster's secret in {path:?} must have at least {SHORTEST_SECRET} characters"
            )));
        }
        Self::from_secret(secret).map_err(|error| ConfigError::Invalid(error.to_string()))
    }

    fn from_secret(secret: &[u8]) -> Result<Self, Error> {
        let mut seed = [0; 32];
        let hash = ring::pbkdf2::PBKDF2_HMAC_SHA256;
        ring::pbkdf2::derive(hash, STRETCH_ROUNDS, b"leveret cluster", secret, &mut seed);
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is small and quick to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let private = PrivatePkcs8KeyDer::from([KEY_PREFIX, &seed].concat());
        let signer = provider.key_provider.load_private_key(private.into())?;
        let key = signer
            .public_key()
            .expect("an Ed25519 key has one")
            .into_owned();
        let own = Arc::new(CertifiedKey::new(vec![key.to_vec().into()], signer));
        let verifier = Arc::new(OnlyOwnKey {
            key,
            algorithms: provider.signature_verification_algorithms,
        });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                own.clone(),
            )));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
        (client.alpn_protocols, server.alpn_protocols) =
            (vec![PROTOCOL.into()], vec![PROTOCOL.into()]);
        server.send_tls13_tickets = 0;
        Ok(Self {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            session_key: ring::hmac::sign(
                &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &seed),
                b"console sessions",
            ),
        })
    }

    pub async fn connect(&self, address: &str) -> io::Result<Stream> {
        let socket = TcpStream::connect(address).await?;
        let name = ServerName::from(socket.peer_addr()?.ip());
        Ok(self
            .connector
            .connect(name, buffered(socket)?)
            .await?
            .into())
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(self.acceptor.accept(buffered(socket)?).await?.into())
    }
}

/// rustls would read 4 KiB at a time.
fn buffered(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(READ_BYTES, socket))
}

impl OnlyOwnKey {
    fn check(&self, shown: &CertificateDer) -> Result<(), Error> {
        let is_own = shown.as_ref() == self.key.as_ref();
        is_own
            .then_some(())
            .ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// The methods that the verifiers of both sides have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for OnlyOwnKey {
    signature_checks!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for OnlyOwnKey {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }
}
