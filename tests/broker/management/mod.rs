//! The management API, and what it makes the broker do. `compat/conformance/management` has what
//! RabbitMQ does alike.

mod access;
mod alarms;
mod archive;
mod console;
mod definitions;
mod input;
mod policies;
mod reports;
mod stop;
mod streams;
mod tools;

use std::net::SocketAddr;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

const PASSWORD: &str = "s3cret";

/// An HTTP client with one login. Paths are below `/api/`, unless they start with a slash.
#[derive(Clone)]
pub struct Http {
    addr: SocketAddr,
    headers: String,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    body: Value,
}

impl Answer {
    #[track_caller]
    fn assert_refusal(&self, status: u16, text: &str) {
        let reason = self.body["reason"].as_str().unwrap_or_default();
        assert!(
            self.status == status && reason.contains(text),
            "expected {status} with {text:?}, got {self:?}"
        );
    }
}

/// A broker process, its API as `guest`, and a client.
async fn start(settings: &str) -> Result<(Served, Http, Client)> {
    let broker = Served::start(settings).await?;
    let (api, client) = (
        Http::anonymous(&broker)?.login("guest", "guest"),
        Client::connect(broker.addr("amqp")?).await?,
    );
    Ok((broker, api, client))
}

async fn connect(broker: &Served, user: &str, vhost: &str) -> Result<Client> {
    Client::connect_to_url(&format!(
        "amqp://{user}:{PASSWORD}@{}/{vhost}",
        broker.addr("amqp")?
    ))
    .await
}

impl Http {
    pub fn guest(addr: SocketAddr) -> Self {
        let headers = String::new();
        Self { addr, headers }.login("guest", "guest")
    }

    fn anonymous(broker: &Served) -> Result<Self> {
        Ok(Self {
            addr: broker.addr("http")?,
            headers: String::new(),
        })
    }

    fn login(&self, user: &str, password: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self {
            addr: self.addr,
            headers: format!("Authorization: Basic {login}\r\n"),
        }
    }

    fn with(&self, header: &str) -> Self {
        Self {
            addr: self.addr,
            headers: format!("{}{header}\r\n", self.headers),
        }
    }

    async fn raw(&self, method: &str, path: &str, length: usize, body: &[u8]) -> Result<Answer> {
        let (Self { addr, headers }, mut socket) = (self, Wire::connect(self.addr).await?);
        let root = if path.starts_with('/') { "" } else { "/api/" };
        let head = format!(
            "{method} {root}{path} HTTP/1.0\r\nHost: {addr}\r\n{headers}Content-Length: {length}\r\n\r\n"
        );
        socket.write(&[head.as_bytes(), body].concat()).await?;
        let response = String::from_utf8(socket.read_to_end().await?)?;
        let (head, body) = response.split_once("\r\n\r\n").context("no answer")?;
        let is_json = head.contains("application/json");
        Ok(Answer {
            status: head[9..12].parse()?,
            body: if is_json {
                serde_json::from_str(body)?
            } else {
                Value::Null
            },
        })
    }

    async fn send(&self, method: &str, path: &str, body: impl ToString) -> Result<Answer> {
        let body = body.to_string();
        self.raw(method, path, body.len(), body.as_bytes()).await
    }

    async fn ok(&self, method: &str, path: &str, body: impl ToString) -> Result<Value> {
        let answer = self.send(method, path, body).await?;
        ensure!(answer.status < 300, "{method} {path}: {answer:?}");
        Ok(answer.body)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.ok("GET", path, "").await
    }

    async fn status(&self, path: &str) -> Result<u16> {
        Ok(self.send("GET", path, "").await?.status)
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<()> {
        self.ok("PUT", path, body).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.ok("DELETE", path, "").await.map(drop)
    }

    /// Waits until a JSON pointer into a document leads to `expected`.
    async fn await_value(&self, path: &str, pointer: &str, expected: Value) -> Result<()> {
        eventually(
            format!("{pointer} of {path} to be {expected}"),
            async || Ok((self.get(path).await?.pointer(pointer) == Some(&expected)).then_some(())),
        )
        .await
    }

    /// Creates a user with full permissions in a virtual host, and logs in as them.
    async fn add_user(&self, name: &str, tags: &str, vhost: &str) -> Result<Self> {
        self.put(
            &format!("users/{name}"),
            json!({ "password": PASSWORD, "tags": tags }),
        )
        .await?;
        self.grant(name, vhost, ".*", ".*").await?;
        Ok(self.login(name, PASSWORD))
    }

    async fn grant(&self, user: &str, vhost: &str, write: &str, read: &str) -> Result<()> {
        let patterns = json!({ "configure": ".*", "write": write, "read": read });
        self.put(&format!("permissions/{vhost}/{user}"), patterns)
            .await
    }

    /// Sets the one policy, which matches every queue and exchange of the default virtual host.
    async fn policy(&self, definition: Value) -> Result<()> {
        self.put(
            "policies/%2F/p",
            json!({ "pattern": ".*", "definition": definition }),
        )
        .await
    }
}
