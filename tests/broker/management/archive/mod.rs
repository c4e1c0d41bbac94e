//! The archive: in a directory, in a stand-in for S3 that can fail at will, and in SeaweedFS.

mod crashes;
mod fake_s3;
mod history;
mod replay;
mod search;
#[cfg(feature = "s3-tests")]
mod seaweedfs;

use std::ops::Range;
use std::path::{Path, PathBuf};

use lapin::types::FieldTable;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Http;
use crate::support::*;

/// Whatever is published is uploaded at once, or not before a clean stop.
const AT_ONCE: &str = "archive.upload_interval = 10\n";
const NEVER: &str = "archive.upload_interval = 3600000\n";
const QUEUE: &str = "orders";

fn archived() -> FieldTable {
    table! { "x-archive" => true }
}

fn in_directory(dir: &TempDir) -> String {
    format!("archive.url = file://{}\n", dir.path().display())
}

fn in_s3(endpoint: std::net::SocketAddr) -> String {
    format!(
        "archive.url = s3://history/a/b\narchive.s3.endpoint = http://{endpoint}\n\
         archive.s3.access_key_id = test\narchive.s3.secret_access_key = test-secret\n"
    )
}

/// Message `n` has the id `m-n` and one of ten correlation ids.
fn order(n: u32) -> Message {
    Message::to(QUEUE, n).with(|properties| {
        properties
            .with_message_id(format!("m-{n}").into())
            .with_correlation_id(format!("k-{}", n % 10).into())
    })
}

/// In the order of their paths.
fn files_under(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

struct Keeper {
    broker: Served,
    api: Http,
    client: Client,
    settings: String,
}

impl Keeper {
    async fn start(settings: String) -> Result<Self> {
        let (broker, api, client) = super::start(&settings).await?;
        Ok(Self {
            broker,
            api,
            client,
            settings,
        })
    }

    /// With `QUEUE`, which is durable and archived.
    async fn with_queue(settings: String) -> Result<Self> {
        let keeper = Self::start(settings).await?;
        keeper.client.declare(QUEUE, DURABLE, archived()).await?;
        Ok(keeper)
    }

    async fn crash(&mut self) -> Result<()> {
        self.broker.process.kill().await?;
        self.start_again().await
    }

    async fn start_again(&mut self) -> Result<()> {
        self.broker.start_again(&self.settings).await?;
        self.api = Http::guest(self.broker.addr("http")?);
        self.client = Client::connect(self.broker.addr("amqp")?).await?;
        Ok(())
    }

    async fn publish(&self, numbers: Range<u32>) -> Result<()> {
        self.client.publish_all(numbers.map(order)).await
    }

    async fn publish_and_upload(&self, numbers: Range<u32>) -> Result<()> {
        self.publish(numbers).await?;
        self.await_uploads().await
    }

    async fn await_uploads(&self) -> Result<()> {
        (self
            .api
            .await_value("archive", "/pending_messages", json!(0)))
        .await
    }

    async fn get(&self, call: &str) -> Result<Value> {
        self.api.get(&format!("archive/%2F/{QUEUE}/{call}")).await
    }

    /// The labels of all matches, page by page. The count must agree, and nothing may be damaged.
    async fn history(&self, filter: &str) -> Result<Vec<String>> {
        let (mut labels, mut after) = (Vec::new(), String::new());
        loop {
            let call = format!("messages?{filter}&limit=700&truncate=5{after}");
            let page = self.get(&call).await?;
            assert_eq!(page["damaged"], Value::Null);
            labels.extend(labels_in(&page));
            match page["next"].as_str() {
                Some(next) => after = format!("&after={next}"),
                None => break,
            }
        }
        let count = self.get(&format!("count?{filter}")).await?;
        assert_eq!(count, json!({ "count": labels.len() }), "{filter}");
        Ok(labels)
    }

    async fn metric(&self, name: &str) -> Result<f64> {
        let mut socket = Wire::connect(self.broker.addr("http/prometheus")?).await?;
        socket.write(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        let text = String::from_utf8(socket.read_to_end().await?)?;
        let prefix = format!("leveret_archive_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value.context(prefix.clone())?.parse()?)
    }

    async fn await_metric(&self, name: &str, value: f64) -> Result<()> {
        let probe = async || Ok((self.metric(name).await? == value).then_some(()));
        eventually(format!("{name} to be {value}"), probe).await
    }
}

fn labels_in(page: &Value) -> Vec<String> {
    let items = page["items"].as_array().into_iter().flatten();
    let payloads = items.filter_map(|item| item["payload"].as_str()?.split(['|', ' ']).next());
    payloads.map(String::from).collect()
}

/// Makes a message about as large as `len`, with a body that is still text.
fn bulky(mut message: Message, len: usize) -> Message {
    message.body.resize(len, b' ');
    message
}
