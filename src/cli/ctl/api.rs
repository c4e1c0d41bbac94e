//! A client of the management API.

mod transfer;

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use url::{Position, Url};

const DEFAULT_URL: &str = "http://127.0.0.1:15672";

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the broker")]
pub struct Options {
    /// The management API, with or without USER:PASSWORD@ [default: http://127.0.0.1:15672]
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,
    /// Whom to log in as; the password comes from LEVERET_PASSWORD [default: guest]
    #[arg(long, global = true, value_name = "USER", env = "LEVERET_USER")]
    login: Option<String>,
    /// With https://, the certificate authorities to trust, as PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "LEVERET_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate to show, as PEM
    #[arg(long, global = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its private key [default: in the certificate's file]
    #[arg(long, global = true, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// How long to wait for the broker
    #[arg(short, long, global = true, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

/// Builds a path below `/api/`, with each `{}` standing for one encoded segment.
macro_rules! api_path {
    ($template:literal $(, $segment:expr)*) => {
        format!(concat!("api/", $template) $(, $crate::cli::ctl::api::encoded(&$segment))*)
    };
}
pub(super) use api_path;

pub fn encoded(segment: &str) -> impl fmt::Display {
    utf8_percent_encode(segment, NON_ALPHANUMERIC)
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{reason} (HTTP {})", status.as_u16())]
pub struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

pub struct Api {
    url: Url,
    authorization: String,
    tls: Option<Arc<ClientConfig>>,
    pub timeout: Duration,
    runtime: Runtime,
}

impl Api {
    pub fn new(options: &Options) -> Result<Self> {
        let url = Url::parse(options.url.as_deref().unwrap_or(DEFAULT_URL)).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--url must be a URL that starts with http:// or https://")?;
        let is_tls = url.scheme() == "https";
        ensure!(
            is_tls || options.cert_file.is_none(),
            "--cert-file needs an https:// URL"
        );

        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let variable = |name| std::env::var(name).ok();
        // Beside a broker, its own variables are at hand. They are never sent anywhere else.
        let brokers = |name| variable(name).filter(|_| options.url.is_none());
        let first = |choices: [Option<String>; 3]| {
            let mut given = choices.into_iter().flatten();
            given
                .find(|choice| !choice.is_empty())
                .unwrap_or("guest".into())
        };
        let user = first([
            Some(decoded(url.username())),
            options.login.clone(),
            brokers("RABBITMQ_DEFAULT_USER"),
        ]);
        let password = first([
            url.password().map(decoded),
            variable("LEVERET_PASSWORD"),
            brokers("RABBITMQ_DEFAULT_PASS"),
        ]);
        Ok(Self {
            authorization: format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            ),
            url,
            tls: is_tls.then(|| tls(options)).transpose()?,
            timeout: Duration::from_secs(options.timeout.into()),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json(Method::GET, path, Bytes::new())
    }

    /// Gives nothing where `get` would fail with 404.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.get(path) {
            Err(error) if Refusal::status_of(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        serde_json::from_value(self.get(path)?).context("the answer is not a list")
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        self.send(Method::PUT, path, None, body.to_string().into())
            .map(drop)
    }

    pub fn post(&self, path: &str, body: impl Into<Bytes>) -> Result<Value> {
        self.json(Method::POST, path, body.into())
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None, Bytes::new())
            .map(drop)
    }

    pub fn json(&self, method: Method, path: &str, body: Bytes) -> Result<Value> {
        match &self.send(method, path, None, body)?[..] {
            [] => Ok(Value::Null),
            answer => serde_json::from_slice(answer).context("the answer is not JSON"),
        }
    }

    /// `reason` is passed on to a client whose connection the request closes.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        reason: Option<&str>,
        body: Bytes,
    ) -> Result<Bytes> {
        let mut request = self.request(method, path);
        if let Some(reason) = reason {
            request = request.header("x-reason", reason);
        }
        let request = request.body(Full::new(body))?;
        self.runtime.block_on(self.in_time(async {
            let answer = self.exchange(request).await?.collect().await;
            Ok(answer.with_context(|| self.no_answer())?.to_bytes())
        }))
    }

    fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    fn no_answer(&self) -> String {
        format!("no answer from {}", self.authority())
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.timeout, work).await;
        outcome.with_context(|| self.no_answer())?
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.url.path().trim_end_matches('/')))
            .header(HOST, self.authority())
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/json")
    }

    /// Gives an answer of success, whose body is yet to be read.
    async fn exchange<B: Outgoing>(&self, request: Request<B>) -> Result<Response<Incoming>> {
        let connecting = async { self.connect().await.with_context(|| self.no_answer()) };
        let response = self.in_time(connecting).await?.send_request(request).await;
        let response = response.with_context(|| self.no_answer())?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer = response.collect().await.unwrap_or_default().to_bytes();
        let answer = serde_json::from_slice::<Value>(&answer).unwrap_or_default();
        let reason = answer["reason"].as_str().or(status.canonical_reason());
        let reason = reason.unwrap_or("refused").into();
        Err(Refusal { status, reason }.into())
    }

    async fn connect<B: Outgoing>(&self) -> Result<SendRequest<B>> {
        let host = self
            .url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let port = self.url.port_or_known_default().unwrap_or_default();
        let socket = TcpStream::connect((host, port)).await?;
        let stream = match self.tls.clone().map(TlsConnector::from) {
            Some(tls) => Either::Left(tls.connect(host.to_owned().try_into()?, socket).await?),
            None => Either::Right(socket),
        };
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

trait Outgoing: Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static {}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static> Outgoing for B {}

fn tls(options: &Options) -> Result<Arc<ClientConfig>> {
    let builder = leveret_perf::tls_client(options.ca_file.as_deref())?;
    let Some(cert_file) = &options.cert_file else {
        return Ok(builder.with_no_client_auth().into());
    };
    let key_file = options.key_file.as_ref().unwrap_or(cert_file);
    let chain = CertificateDer::pem_file_iter(cert_file).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read {}", cert_file.display()))?;
    let key = PrivateKeyDer::from_pem_file(key_file).ok();
    let key =
        key.with_context(|| format!("cannot read a private key from {}", key_file.display()))?;
    Ok(builder.with_client_auth_cert(chain, key)?.into())
}
