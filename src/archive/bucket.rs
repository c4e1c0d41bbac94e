//! The requests that the archive makes of its store.

use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, Error, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
};
use tokio::sync::OnceCell;
use url::Url;

use super::{ArchiveError, Result};
use crate::config::ArchiveConfig;

const NAMES_PER_REQUEST: usize = 1000;
const CONCURRENT_DELETES: usize = 16;
/// Uploads are tried again without end by their caller, and a search should fail soon.
const RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// A request may take this long, and longer for its size, so that a slow link still gets through.
const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 128 * 1024;

pub struct Bucket {
    url: Url,
    config: ArchiveConfig,
    store: OnceCell<Box<dyn ObjectStore>>,
    pub requests: AtomicU64,
}

impl Bucket {
    pub fn new(config: &ArchiveConfig) -> Option<Self> {
        Some(Self {
            url: config.url.as_ref()?.parse().expect("it was validated"),
            config: config.clone(),
            store: OnceCell::new(),
            requests: AtomicU64::new(0),
        })
    }

    pub fn address(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.url.as_str().as_bytes())
    }

    pub fn is_directory(&self) -> bool {
        self.url.scheme() == "file"
    }

    async fn store(&self) -> Result<&dyn ObjectStore> {
        let opening = || async {
            let (url, config) = (self.url.clone(), self.config.clone());
            let opened = tokio::task::spawn_blocking(move || open(&url, &config)).await;
            opened.unwrap_or_else(|error| Err(error.into()))
        };
        let store = self.store.get_or_try_init(opening).await;
        let store = store.map_err(|error| ArchiveError::Unavailable(format!("{error:#}")))?;
        self.requests.fetch_add(1, Ordering::Relaxed);
        Ok(&**store)
    }

    /// Makes one request, which carries about `bytes`.
    async fn ask<'a, T, F: Future<Output = object_store::Result<T>>>(
        &'a self,
        bytes: u64,
        request: impl FnOnce(&'a dyn ObjectStore) -> F,
    ) -> Result<object_store::Result<T>> {
        let patience = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let asking = async { Ok(request(self.store().await?).await) };
        tokio::time::timeout(patience, asking)
            .await
            .unwrap_or_else(|_| {
                let cause = format!("the store has not answered in {} s", patience.as_secs());
                Err(ArchiveError::Unavailable(cause))
            })
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let putting = self.ask(bytes.len() as u64, |store| store.put(path, bytes.into()));
        putting.await?.map(drop).map_err(unavailable)
    }

    /// Leaves an object of that name as it is.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let (payload, mode) = (bytes.clone().into(), PutMode::Create.into());
        let putting = self.ask(bytes.len() as u64, |store| {
            store.put_opts(path, payload, mode)
        });
        match putting.await? {
            Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
            // With AWS_CONDITIONAL_PUT=disabled, for a service that lacks it.
            Err(Error::NotImplemented { .. }) => match self.size(path).await? {
                Some(_) => Ok(()),
                None => self.put(path, bytes).await,
            },
            Err(error) => Err(unavailable(error)),
        }
    }

    pub async fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.ask(0, |store| store.head(path)).await? {
            Ok(meta) => Ok(Some(meta.size)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    pub async fn get(&self, path: &Path, expected_bytes: u64) -> Result<Bytes> {
        let getting = self.ask(expected_bytes, |store| async {
            store.get(path).await?.bytes().await
        });
        match getting.await? {
            Err(Error::NotFound { .. }) => Err(ArchiveError::Missing(path.clone())),
            outcome => outcome.map_err(unavailable),
        }
    }

    /// Gives less where the object ends sooner.
    pub async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let Range { start, end } = range;
        if start >= end {
            return Ok(Bytes::new());
        }
        match self
            .ask(end - start, |store| store.get_range(path, range))
            .await?
        {
            Ok(bytes) => Ok(bytes),
            Err(Error::NotFound { .. }) => Err(ArchiveError::Missing(path.clone())),
            // A range past the end has no error of its own.
            Err(error) => match self.size(path).await {
                Ok(Some(size)) if size <= start => Ok(Bytes::new()),
                _ => Err(unavailable(error)),
            },
        }
    }

    /// The objects and folders right inside a folder.
    pub async fn list(&self, folder: &Path) -> Result<ListResult> {
        let listing = self.ask(0, |store| store.list_with_delimiter(Some(folder)));
        let listing = listing.await?.map_err(unavailable)?;
        self.count_pages(listing.objects.len() + listing.common_prefixes.len());
        Ok(listing)
    }

    /// The objects inside a folder whose paths sort after `after`, which must be inside it too.
    pub async fn list_after(&self, folder: &Path, after: &Path) -> Result<Vec<ObjectMeta>> {
        let listing = self.ask(0, |store| {
            store.list_with_offset(Some(folder), after).try_collect()
        });
        let objects: Vec<_> = listing.await?.map_err(unavailable)?;
        self.count_pages(objects.len());
        Ok(objects)
    }

    fn count_pages(&self, names: usize) {
        let further = names.saturating_sub(1) / NAMES_PER_REQUEST;
        self.requests.fetch_add(further as u64, Ordering::Relaxed);
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let deletes = futures_util::stream::iter(paths).map(|path| async move {
            match self.ask(0, |store| store.delete(&path)).await? {
                Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(unavailable(error)),
            }
        });
        let deletes = deletes.buffer_unordered(CONCURRENT_DELETES);
        deletes.try_collect().await
    }
}

/// The text of an HTTP error stops short of its cause, such as a refused connection.
fn unavailable(error: Error) -> ArchiveError {
    let error = anyhow::Error::new(error);
    let (text, cause) = (error.to_string(), error.root_cause().to_string());
    let text = match text.contains(&cause) {
        true => text,
        false => format!("{text}: {cause}"),
    };
    ArchiveError::Unavailable(text.replace(char::is_control, " "))
}

fn open(url: &Url, config: &ArchiveConfig) -> anyhow::Result<Box<dyn ObjectStore>> {
    if let ("file", Ok(folder)) = (url.scheme(), url.to_file_path()) {
        let mut builder = std::fs::DirBuilder::new();
        let created = builder.recursive(true).mode(0o700).create(&folder);
        created.map_err(|error| anyhow::anyhow!("cannot create {}: {error}", folder.display()))?;
        let store = LocalFileSystem::new_with_prefix(folder)?;
        return Ok(Box::new(
            store.with_fsync(true).with_automatic_cleanup(true),
        ));
    }
    // The HTTP client takes its ciphers from the process. A program may have chosen its own.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and quick to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(url.host_str().unwrap_or_default())
        .with_disable_bulk_delete(true)
        .with_retry(RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_TIMEOUT,
            ..RetryConfig::default()
        });
    let secret = config.s3_secret_access_key.as_ref();
    let endpoint = config.s3_endpoint.as_deref();
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    use AmazonS3ConfigKey::{AccessKeyId, Client, Region, S3Endpoint, SecretAccessKey};
    for (key, value) in [
        // `Bucket::ask` has the limit that counts.
        (Client(ClientConfigKey::Timeout), Some("1day")),
        (S3Endpoint, endpoint),
        (
            Client(ClientConfigKey::AllowHttp),
            is_plain.then_some("true"),
        ),
        (Region, config.s3_region.as_deref()),
        (AccessKeyId, config.s3_access_key_id.as_deref()),
        (SecretAccessKey, secret.map(|secret| secret.expose())),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let prefix = Path::from_url_path(url.path())?;
    Ok(Box::new(PrefixStore::new(builder.build()?, prefix)))
}
