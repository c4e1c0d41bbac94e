//! A client of the management API.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Served, Wire, eventually};

pub const PASSWORD: &str = "s3cret";

/// An HTTP client with one login. Paths are below `/api/`, unless they start with a slash.
#[derive(Clone)]
pub struct Http {
    pub addr: SocketAddr,
    pub headers: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn assert_refusal(&self, status: u16, text: &str) {
        let reason = self.body["reason"].as_str().unwrap_or_default();
        assert!(
            self.status == status && reason.contains(text),
            "expected {status} with {text:?}, got {self:?}"
        );
    }
}

impl Http {
    pub fn guest(addr: SocketAddr) -> Self {
        let headers = String::new();
        Self { addr, headers }.login("guest", "guest")
    }

    pub fn anonymous(broker: &Served) -> Result<Self> {
        Ok(Self {
            addr: broker.addr("http")?,
            headers: String::new(),
        })
    }

    pub fn login(&self, user: &str, password: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self {
            addr: self.addr,
            headers: format!("Authorization: Basic {login}\r\n"),
        }
    }

    pub fn with(&self, header: &str) -> Self {
        Self {
            addr: self.addr,
            headers: format!("{}{header}\r\n", self.headers),
        }
    }

    pub async fn raw(
        &self,
        method: &str,
        path: &str,
        length: usize,
        body: &[u8],
    ) -> Result<Answer> {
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

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> Result<Answer> {
        let body = body.to_string();
        self.raw(method, path, body.len(), body.as_bytes()).await
    }

    pub async fn ok(&self, method: &str, path: &str, body: impl ToString) -> Result<Value> {
        let answer = self.send(method, path, body).await?;
        ensure!(answer.status < 300, "{method} {path}: {answer:?}");
        Ok(answer.body)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.ok("GET", path, "").await
    }

    pub async fn status(&self, path: &str) -> Result<u16> {
        Ok(self.send("GET", path, "").await?.status)
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<()> {
        self.ok("PUT", path, body).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.ok("DELETE", path, "").await.map(drop)
    }

    /// Waits until a JSON pointer into a document leads to `expected`.
    pub async fn await_value(&self, path: &str, pointer: &str, expected: Value) -> Result<()> {
        eventually(
            format!("{pointer} of {path} to be {expected}"),
            async || Ok((self.get(path).await?.pointer(pointer) == Some(&expected)).then_some(())),
        )
        .await
    }

    /// Creates a user with full permissions in a virtual host, and logs in as them.
    pub async fn add_user(&self, name: &str, tags: &str, vhost: &str) -> Result<Self> {
        self.put(
            &format!("users/{name}"),
            json!({ "password": PASSWORD, "tags": tags }),
        )
        .await?;
        self.grant(name, vhost, ".*", ".*").await?;
        Ok(self.login(name, PASSWORD))
    }

    pub async fn grant(&self, user: &str, vhost: &str, write: &str, read: &str) -> Result<()> {
        let patterns = json!({ "configure": ".*", "write": write, "read": read });
        self.put(&format!("permissions/{vhost}/{user}"), patterns)
            .await
    }

    /// Sets the one policy, which matches every queue and exchange of the default virtual host.
    pub async fn policy(&self, definition: Value) -> Result<()> {
        self.put(
            "policies/%2F/p",
            json!({ "pattern": ".*", "definition": definition }),
        )
        .await
    }
}
