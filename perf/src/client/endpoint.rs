//! Where the broker is and how to log in, from an `amqp://` URL.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

const DEFAULT_PORT: u16 = 5672;

pub struct Endpoint {
    /// Resolved once, so that opening a connection costs no look-up.
    pub addresses: Vec<SocketAddr>,
    pub user: String,
    pub password: String,
    pub virtual_host: String,
    pub timeout: Duration,
}

impl Endpoint {
    pub fn new(url: &str, timeout: Duration) -> Result<Self> {
        let url = Url::parse(url).context("--url is not a URL")?;
        ensure!(url.scheme() == "amqp", "--url must start with amqp://");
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
                .socket_addrs(|| Some(DEFAULT_PORT))
                .context("cannot resolve --url")?,
            user: decode(url.username(), "guest")?,
            password: decode(url.password().unwrap_or_default(), "guest")?,
            virtual_host: decode(url.path().strip_prefix('/').unwrap_or_default(), "/")?,
            timeout,
        })
    }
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
        } = Endpoint::new(url, Duration::from_secs(1))?;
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
        assert!(parts("amqps://127.0.0.1").is_err());
    }
}
