//! Where history is kept.

use std::time::Duration;

use url::Url;

use super::key::{Key, Setting, milliseconds, number, text};
use super::value::{self, Unit};
use super::{KIB, MIB, Secret};

const DAY_MS: u64 = 24 * 3600 * 1000;

/// The archive that queues with `x-archive` copy their messages to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ArchiveConfig {
    /// `file:///DIRECTORY` or `s3://BUCKET/PREFIX`. Without it there is no archive.
    pub url: Option<String>,
    /// How long a message waits for an object to fill.
    pub upload_interval: Duration,
    /// How many bytes of messages fill an object.
    pub object_size: usize,
    /// How long a clean stop goes on uploading.
    pub stop_timeout: Duration,
    /// For a service other than Amazon's. This and the next three override the `AWS_` variables.
    pub s3_endpoint: Option<String>,
    /// The bucket's region.
    pub s3_region: Option<String>,
    /// Whom to sign requests as.
    pub s3_access_key_id: Option<String>,
    /// The secret that goes with it.
    pub s3_secret_access_key: Option<Secret>,
}

impl Default for ArchiveConfig {
    fn default() -> Self {
        Self {
            url: None,
            upload_interval: Duration::from_secs(30),
            object_size: 8 * MIB as usize,
            stop_timeout: Duration::from_secs(15),
            s3_endpoint: None,
            s3_region: None,
            s3_access_key_id: None,
            s3_secret_access_key: None,
        }
    }
}

impl ArchiveConfig {
    /// Holds fields that were set directly to the same rules as the file.
    pub(super) fn check(&self) -> Result<(), String> {
        let wrong = |name, expected| format!("{name} must be {expected}");
        if let Some(text) = &self.url {
            address(text).map_err(|expected| wrong("archive.url", expected))?;
        }
        if let Some(text) = &self.s3_endpoint {
            endpoint(text).map_err(|expected| wrong("archive.s3.endpoint", expected))?;
        }
        if self.s3_access_key_id.is_some() != self.s3_secret_access_key.is_some() {
            return Err("archive.s3.access_key_id and secret_access_key go together".into());
        }
        Ok(())
    }
}

fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let extras = [url.password(), url.query(), url.fragment()];
    (url.username().is_empty() && extras == [None; 3]).then_some(url)
}

fn address(text: &str) -> Result<Option<String>, &'static str> {
    let is_usable = |url: &Url| match url.scheme() {
        "file" => text["file:".len()..].starts_with('/') && url.to_file_path().is_ok(),
        "s3" => {
            url.host_str().is_some_and(|bucket| !bucket.is_empty())
                && url.port().is_none()
                && object_store::path::Path::from_url_path(url.path()).is_ok()
        }
        _ => false,
    };
    let url = plain_url(text).filter(is_usable);
    url.map(|url| Some(url.into()))
        .ok_or("file:///DIRECTORY or s3://BUCKET/PREFIX")
}

fn endpoint(text: &str) -> Result<Option<String>, &'static str> {
    let url = plain_url(text).filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(|url| Some(url.as_str().trim_end_matches('/').into()))
        .ok_or("a URL that starts with http:// or https://")
}

/// It goes into a header or a host's name.
fn word(text: &str) -> Result<Option<String>, &'static str> {
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_word
        .then(|| Some(text.into()))
        .ok_or("ASCII without spaces")
}

#[rustfmt::skip]
pub(super) static KEYS: &[Key] = &[
    text!("archive.url", archive.url, address),
    milliseconds!("archive.upload_interval", archive.upload_interval, 10..=DAY_MS),
    number!("archive.object_size", archive.object_size, Bytes, KIB..=64 * MIB),
    milliseconds!("archive.stop_timeout", archive.stop_timeout, 0..=DAY_MS),
    text!("archive.s3.endpoint", archive.s3_endpoint, endpoint),
    text!("archive.s3.region", archive.s3_region, word),
    text!("archive.s3.access_key_id", archive.s3_access_key_id, word),
    text!("archive.s3.secret_access_key", archive.s3_secret_access_key, |text| value::secret(text).map(Some)),
];
