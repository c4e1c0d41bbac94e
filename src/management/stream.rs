//! Bodies that are too large for memory, going in and out.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::call::Call;
use super::error::Reply;
use super::input::Input;
use super::openapi::Operation;
use super::output::Output;

const JSON_LINES: &str = "application/x-ndjson";
/// A client that is cut off while it sends would not see why it was refused.
const SKIP_TIME: Duration = Duration::from_secs(5);

/// A request's body, as it arrives.
pub struct Upload(Box<dyn Read>);

impl Input for Upload {
    const IS_STREAMED: bool = true;

    fn read(call: &Call, _: &[u8]) -> Reply<Self> {
        let body = call.upload.lock().take().unwrap_or_default();
        let pieces = body.into_data_stream().map_err(io::Error::other);
        Ok(Self(Box::new(SyncIoBridge::new(StreamReader::new(pieces)))))
    }

    fn describe(operation: &mut Operation) {
        operation.lines_in(JSON_LINES);
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let (end, mut buffer) = (Instant::now() + SKIP_TIME, vec![0; 64 * 1024]);
        while Instant::now() < end && self.0.read(&mut buffer).is_ok_and(|len| len > 0) {}
    }
}

/// A file of JSON Lines. If its body fails, the connection ends in a way that clients notice.
pub struct Download {
    pub body: Body,
    pub most_lines: u64,
}

impl Output for Download {
    fn respond(self) -> Response {
        let headers = [
            (CONTENT_TYPE, JSON_LINES),
            (
                CONTENT_DISPOSITION,
                "attachment; filename=\"messages.jsonl\"",
            ),
        ];
        let count = [("x-message-count", self.most_lines.to_string())];
        (headers, count, self.body).into_response()
    }

    fn describe(operation: &mut Operation) {
        operation.lines_out(JSON_LINES);
    }
}
