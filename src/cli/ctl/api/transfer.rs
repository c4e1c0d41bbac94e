//! Requests that take as long as their messages are many. Only connecting has a time limit.

use std::io::{self, Read};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Response};
use serde_json::Value;

use super::Api;

const PIECE_BYTES: u64 = 256 * 1024;

pub struct Download<'a> {
    api: &'a Api,
    response: Response<Incoming>,
}

impl Api {
    pub fn download(&self, path: &str) -> Result<Download<'_>> {
        let request = self
            .request(Method::GET, path)
            .body(Empty::<Bytes>::new())?;
        Ok(Download {
            response: self.runtime.block_on(self.exchange(request))?,
            api: self,
        })
    }

    pub fn upload(&self, path: &str, mut source: impl Read + Send + 'static) -> Result<Value> {
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
            let len = source.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            let frame: io::Result<_> =
                len.map(|len| (len > 0).then(|| Frame::data(Bytes::from(piece))));
            frame.transpose()
        });
        let request = self.request(Method::POST, path);
        let request = request.body(StreamBody::new(stream::iter(pieces)))?;
        let response = self.runtime.block_on(self.exchange(request))?;
        Download {
            api: self,
            response,
        }
        .json()
    }
}

impl Download<'_> {
    pub fn number_in(&self, header: &str) -> Option<u64> {
        self.response
            .headers()
            .get(header)?
            .to_str()
            .ok()?
            .parse()
            .ok()
    }

    pub fn next_piece(&mut self) -> Result<Option<Bytes>> {
        let frame = self.api.runtime.block_on(self.response.frame());
        let frame = frame.transpose().context("the answer broke off")?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub fn json(self) -> Result<Value> {
        let answer = self.api.runtime.block_on(self.response.collect());
        let answer = answer.context("the answer broke off")?.to_bytes();
        serde_json::from_slice(&answer).context("the answer is not JSON")
    }
}
