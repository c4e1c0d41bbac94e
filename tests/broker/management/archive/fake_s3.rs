//! As much of S3 as the archive uses, in memory, with faults to order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request has no effect, and is never answered.
    HangBefore,
    /// It has its effect, and is never answered.
    HangAfter,
    /// It has its effect, and is answered with an error.
    FailAfter,
    /// What is put is stored with a bit flipped.
    Garble,
}

#[derive(Default)]
pub struct Contents {
    pub objects: BTreeMap<String, Bytes>,
    /// Each request's method and key.
    pub log: Vec<(Method, String)>,
    pub is_down: bool,
    /// Strikes the next request with this method whose key ends so.
    pub trap: Option<(Method, &'static str, Fault)>,
}

pub struct FakeS3 {
    pub addr: SocketAddr,
    pub contents: Arc<Mutex<Contents>>,
}

impl FakeS3 {
    pub async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (addr, contents) = (listener.local_addr()?, Arc::default());
        let routes = Router::new()
            .fallback(serve)
            .layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&contents))).into_future());
        Ok(Self { addr, contents })
    }

    pub async fn await_trap(&self) -> Result<()> {
        let probe = async || Ok(self.contents.lock().trap.is_none().then_some(()));
        eventually("the request", probe).await
    }

    pub fn count(&self, suffix: &str) -> usize {
        let contents = self.contents.lock();
        contents
            .objects
            .keys()
            .filter(|key| key.ends_with(suffix))
            .count()
    }
}

async fn serve(
    State(contents): State<Arc<Mutex<Contents>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    mut body: Bytes,
) -> Response {
    let key = uri
        .path()
        .trim_start_matches("/history")
        .trim_start_matches('/');
    let (fault, response) = {
        let mut contents = contents.lock();
        contents.log.push((method.clone(), key.into()));
        let trap =
            (contents.trap).take_if(|(own, suffix, _)| *own == method && key.ends_with(*suffix));
        let fault = trap.map(|(.., fault)| fault);
        if fault == Some(Fault::Garble) {
            body = [&body[..body.len() - 1], &[!body[body.len() - 1]]]
                .concat()
                .into();
        }
        let response = match contents.is_down || fault == Some(Fault::HangBefore) {
            true => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            false if key.is_empty() => list(&contents.objects, &uri).into_response(),
            false => act(&mut contents.objects, &method, key, &headers, body),
        };
        (fault, response)
    };
    match fault {
        Some(Fault::HangBefore | Fault::HangAfter) => std::future::pending().await,
        Some(Fault::FailAfter) => StatusCode::BAD_REQUEST.into_response(),
        _ => response,
    }
}

fn act(
    objects: &mut BTreeMap<String, Bytes>,
    method: &Method,
    key: &str,
    headers: &HeaderMap,
    body: Bytes,
) -> Response {
    let described = [
        ("etag", "\"1\""),
        ("last-modified", "Mon, 04 Jan 2027 00:00:00 GMT"),
    ];
    let range = headers.get("range").and_then(|range| {
        let (first, last) = range
            .to_str()
            .ok()?
            .strip_prefix("bytes=")?
            .split_once('-')?;
        Some((first.parse::<usize>().ok()?, last.parse::<usize>().ok()?))
    });
    match (method.as_str(), objects.get(key), range) {
        ("PUT", Some(_), _) if headers.contains_key("if-none-match") => {
            StatusCode::PRECONDITION_FAILED.into_response()
        }
        ("PUT", ..) => {
            objects.insert(key.into(), body);
            described.into_response()
        }
        ("DELETE", ..) => {
            objects.remove(key);
            StatusCode::NO_CONTENT.into_response()
        }
        (_, None, _) => StatusCode::NOT_FOUND.into_response(),
        (_, Some(object), None) => (described, object.clone()).into_response(),
        (_, Some(object), Some((first, last))) => {
            let (len, last) = (object.len(), last.min(object.len() - 1));
            let range = [("content-range", format!("bytes {first}-{last}/{len}"))];
            (
                StatusCode::PARTIAL_CONTENT,
                described,
                range,
                object.slice(first..=last),
            )
                .into_response()
        }
    }
}

fn list(objects: &BTreeMap<String, Bytes>, uri: &Uri) -> String {
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let query: HashMap<String, String> = pairs.into_owned().collect();
    let given = |name: &str| query.get(name).map_or("", String::as_str);
    let (prefix, mut entries) = (given("prefix"), BTreeSet::new());
    for (key, object) in objects
        .iter()
        .filter(|(key, _)| key.as_str() > given("start-after"))
    {
        let Some(rest) = key.strip_prefix(prefix) else {
            continue;
        };
        entries.insert(
            match rest.split_once('/').filter(|_| given("delimiter") == "/") {
                Some((folder, _)) => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                None => format!(
                    "<Contents><Key>{key}</Key><Size>{}</Size>\
                 <LastModified>2027-01-04T00:00:00Z</LastModified></Contents>",
                    object.len()
                ),
            },
        );
    }
    format!(
        "<ListBucketResult>{}</ListBucketResult>",
        String::from_iter(entries)
    )
}
