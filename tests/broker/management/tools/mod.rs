//! Looking at messages, moving them, and pausing a queue.

mod browse;
mod delayed;
mod jobs;
mod pause;
mod redrive;
mod rights;
mod transfer;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::counts::counts;
use crate::failures::*;
use crate::parking::{Cause, EVERY_CAUSE};

const EVERY_STOP: [Stop; 2] = [Stop::Clean, Stop::Kill];

/// The tools of one queue or exchange.
struct Tools {
    api: Http,
    base: String,
}

impl TestBroker {
    fn tools(&self, queue: &str) -> Result<Tools> {
        Ok(Http::guest(self.http_addr()?).tools("queues", queue))
    }

    fn exchange_tools(&self, name: &str) -> Result<Tools> {
        Ok(Http::guest(self.http_addr()?).tools("exchanges", name))
    }
}

impl Http {
    fn tools(&self, kind: &str, name: &str) -> Tools {
        Tools {
            api: self.clone(),
            base: format!("{kind}/%2F/{name}"),
        }
    }

    async fn await_job(&self, path: &str) -> Result<Value> {
        eventually("the job to end", async || {
            Ok(Some(self.get(path).await?).filter(|job| job["state"] != "running"))
        })
        .await
    }
}

impl Tools {
    async fn send(&self, method: &str, call: &str, body: impl ToString) -> Result<Answer> {
        let path = format!("{}/{call}", self.base);
        self.api.send(method, &path, body).await
    }

    async fn get(&self, call: &str) -> Result<Value> {
        self.api.get(&format!("{}/{call}", self.base)).await
    }

    /// Those of every page.
    async fn items(&self, query: &str) -> Result<Vec<Value>> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("messages?{query}&after={after}")).await?;
            items.extend_from_slice(page["items"].as_array().context("no items")?);
            match page["next"].as_str() {
                Some(next) => after = next.into(),
                None => return Ok(items),
            }
        }
    }

    async fn labels(&self, query: &str) -> Result<Vec<String>> {
        let label = |item: &Value| {
            let payload = item["payload"].as_str().unwrap_or_default();
            let body = match item["payload_encoding"] == "base64" {
                true => BASE64_STANDARD.decode(payload)?,
                false => payload.into(),
            };
            let label = body.split(|byte| *byte == b'|').next().unwrap_or_default();
            Ok(String::from_utf8(label.into())?)
        };
        self.items(query).await?.iter().map(label).collect()
    }

    /// Gives the job's path.
    async fn start(&self, method: &str, call: &str, body: impl ToString) -> Result<String> {
        let answer = self.send(method, call, body).await?;
        ensure!(answer.status == 202, "{answer:?}");
        Ok(format!(
            "jobs/{}",
            answer.body["id"].as_str().context("no id")?
        ))
    }

    /// How many were done, and how many skipped.
    async fn finish(&self, job: &str) -> Result<(u64, u64)> {
        let job = self.api.await_job(job).await?;
        let count = |field: &str| job[field].as_u64().context("no count");
        let (done, skipped) = (count("done")?, count("skipped")?);
        ensure!(
            job["state"] == "done" && job["total"] == done + skipped,
            "{job}"
        );
        Ok((done, skipped))
    }

    async fn redrive(&self, body: Value) -> Result<(u64, u64)> {
        self.finish(&self.start("POST", "redrive", body).await?)
            .await
    }

    async fn delete(&self, query: &str) -> Result<u64> {
        let job = self
            .start("DELETE", &format!("messages?{query}"), "")
            .await?;
        Ok(self.finish(&job).await?.0)
    }

    async fn export(&self, query: &str) -> Result<String> {
        let (Http { addr, headers }, base) = (&self.api, &self.base);
        let mut socket = Wire::connect(*addr).await?;
        let request = format!("GET /api/{base}/export?{query} HTTP/1.0\r\n{headers}\r\n");
        socket.write(request.as_bytes()).await?;
        let response = String::from_utf8(socket.read_to_end().await?)?;
        let (head, body) = response.split_once("\r\n\r\n").context("no answer")?;
        ensure!(head.contains("application/x-ndjson"), "{response}");
        Ok(body.into())
    }

    async fn import(&self, file: impl AsRef<[u8]>) -> Result<Answer> {
        let (path, file) = (format!("{}/import", self.base), file.as_ref());
        self.api.raw("POST", &path, file.len(), file).await
    }
}

/// Numbered messages of a kilobyte, whose header `odd` is 0 or 1.
fn numbered(queue: &str, numbers: std::ops::Range<u32>) -> impl Iterator<Item = Message> {
    numbers.map(move |number| {
        let headers = table! { "odd" => number as i32 % 2 };
        Message::to(queue, number).padded(1000).headers(headers)
    })
}

/// A queue, and the queue in which these messages are after it rejected them.
async fn rejected(client: &Client, labels: &[&str]) -> Result<(String, String)> {
    let dead = client.queue(table! {}).await?;
    let origin = client.queue(dead_letters_to(&dead)).await?;
    client.fill(&origin, labels).await?;
    client.reject_many(&origin, labels.len() as u32).await?;
    client.await_depth(&dead, labels.len() as u32).await?;
    Ok((origin, dead))
}
