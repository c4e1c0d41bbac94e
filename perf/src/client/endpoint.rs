//! Where the broker is and how to log in, from an `amqp://` or `amqps://` URL.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use url::Url;

use super::tls_client;

const DEFAULT_PORT: u16 = 5672;
const DEFAULT_TLS_PORT: u16 = 5671;

pub struct Endpoint {
    /// Resolved once, so that opening a connection costs no look-up.
    pub addresses: Vec<SocketAddr>,
    pub user: String,
    pub password: String,
    pub virtual_host: String,
    pub timeout: Duration,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Endpoint {
    pub fn new(url: &str, ca_file: Option<&Path>, timeout: Duration) -> Result<Self> {
        let url = Url::parse(url).context("--url is not a URL")?;
        let is_tls = url.scheme() == "amqps";
        ensure!(
            is_tls || url.scheme() == "amqp",
            "--url must start with amqp:// or amqps://"
        );
        ensure!(
            is_tls || ca_file.is_none(),
            "--ca-file needs an amqps:// URL"
        );
        ensure!(!timeout.is_zero(), "--timeout must be more than zero");
        let decode = |part: &str, default: &str| -> Result<String> {
            let part = if part.is_empty() { default } else { part };
            Ok(percent_decode_str(part)
                .decode_utf8()
                .context("--url is not UTF-8")?
                .into_owned())
        };
        Ok(Self {
            addresses: url
                .socket_addrs(|| {
                    Some(if is_tls {
                        DEFAULT_TLS_PORT
                    } else {
                        DEFAULT_PORT
                    })
                })
                .context("cannot resolve --url")?,
            user: decode(url.username(), "guest")?,
            password: decode(url.password().unwrap_or_default(), "guest")?,
            virtual_host: decode(url.path().strip_prefix('/').unwrap_or_default(), "/")?,
            timeout,
            tls: is_tls.then(|| tls(&url, ca_file)).transpose()?,
        })
    }
}

fn tls(url: &Url, ca_file: Option<&Path>) -> Result<(Arc<ClientConfig>, ServerName<'static>)> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let config = tls_client(ca_file)?;
    Ok((
        config.with_no_client_auth().into(),
        host.to_owned().try_into()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(url: &str) -> Result<String> {
        let Endpoint {
            addresses,
            user,
            password,
            virtual_host,
            ..
        } = Endpoint::new(url, None, Duration::from_secs(1))?;
        Ok(format!("{user} {password} {} {virtual_host}", addresses[0]))
    }

    #[test]
    fn a_url_is_decoded_and_its_gaps_are_filled() {
        assert_eq!(
            parts("amqp://127.0.0.1").unwrap(),
            "guest guest 127.0.0.1:5672 /"
        );
        assert_eq!(
            parts("amqp://a:p%40ss@[::1]:1/x%2Fy").unwrap(),
            "a p@ss [::1]:1 x/y"
        );
        assert_eq!(
            parts("amqps://127.0.0.1").unwrap(),
            "guest guest 127.0.0.1:5671 /"
        );
        assert!(parts("http://127.0.0.1").is_err());
    }
}
