//! HTTP between nodes, over the cluster's authenticated streams.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::HeaderValue;
use axum::http::header::TRANSFER_ENCODING;
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::Members;
use crate::catalog::NodeId;
use crate::management::Api;
use crate::management::call::Call;
use crate::management::error::{ApiError, Reply};
use crate::net::http::TUNNEL_IDLE;
use crate::peer::Peer;
use crate::store;

const ENVELOPE: &str = "x-leveret-envelope";
/// The only header of a client's that matters once it has logged in.
const REASON: &str = "x-reason";
/// How long a node that still answers pings may take over a short answer.
pub const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Envelope {
    /// The receiver must know all that the sender does.
    catalog_index: u64,
    caller: Option<Forwarded>,
}

/// Whom another node has let in. Only a request that came through a tunnel can have one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Forwarded {
    pub user: Box<str>,
    /// That node wants this one's part of a listing.
    pub is_part: bool,
    addr: SocketAddr,
    local_addr: SocketAddr,
    proxy: Option<IpAddr>,
}

pub enum Failure {
    Unsent,
    /// It may have been carried out.
    Unanswered,
}

/// The open connections, each with the time of its last answer.
#[derive(Default)]
pub struct Tunnels(Mutex<Vec<(NodeId, SendRequest<Body>, Instant)>>);

impl Tunnels {
    fn take_idle(&self, member: NodeId) -> Option<SendRequest<Body>> {
        let mut open = self.0.lock();
        open.retain(|(_, sender, used)| !sender.is_closed() && used.elapsed() < TUNNEL_IDLE / 2);
        let index =
            (open.iter()).rposition(|(id, sender, _)| *id == member && sender.is_ready())?;
        Some(open.remove(index).1)
    }
}

impl Api {
    pub(super) fn request(&self, caller: Option<Forwarded>, body: Body) -> Request {
        let envelope = store::encode(&Envelope {
            catalog_index: self.node.shards().catalog_index_under_way(),
            caller,
        });
        let envelope = HeaderValue::try_from(BASE64_STANDARD.encode(envelope));
        let mut request = Request::new(body);
        (request.headers_mut()).insert(ENVELOPE, envelope.expect("base64 is valid"));
        request
    }
}

impl Call {
    /// The same call, for another node.
    pub(super) fn again(&self, is_part: bool, body: Body) -> Request {
        let caller = Forwarded {
            user: self.user.name.clone(),
            is_part,
            addr: self.peer.addr,
            local_addr: self.peer.local_addr,
            proxy: self.peer.proxy,
        };
        let mut request = self.api.request(Some(caller), body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.clone();
        if let Some(reason) = self.headers.get(REASON) {
            request.headers_mut().insert(REASON, reason.clone());
        }
        request
    }
}

impl Members {
    /// The exchange, and the answer's body, fail as soon as the member falls silent.
    pub(super) async fn send(
        &self,
        member: NodeId,
        request: impl FnOnce() -> Request,
    ) -> Result<Response, Failure> {
        let mut sender = match self.tunnels.take_idle(member) {
            Some(sender) => sender,
            None => self.connect(member).await.ok_or(Failure::Unsent)?,
        };
        let answer = sender.try_send_request(request()).await;
        let mut answer = answer.map_err(|mut error| match error.take_message() {
            Some(_) => Failure::Unsent,
            None => Failure::Unanswered,
        })?;
        self.tunnels.0.lock().push((member, sender, Instant::now()));
        answer.headers_mut().remove(TRANSFER_ENCODING);
        Ok(answer.map(Body::new))
    }

    async fn connect(&self, member: NodeId) -> Option<SendRequest<Body>> {
        let link = self.cluster.link_to(member)?;
        let opening = timeout(DEADLINE, self.cluster.tunnel(member));
        let stream = link.run_until_cancelled(opening).await?.ok()?.ok()?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await.ok()?;
        tokio::spawn(link.run_until_cancelled_owned(connection));
        Some(sender)
    }

    /// The body of a successful answer that comes in time.
    pub(super) async fn fetch(&self, member: NodeId, request: Request) -> Option<Bytes> {
        let uri = request.uri().clone();
        let fetching = async {
            let answer = self.send(member, || request).await.ok()?;
            answer.status().is_success().then_some(())?;
            to_bytes(answer.into_body(), usize::MAX).await.ok()
        };
        let fetched = timeout(DEADLINE, fetching).await.ok().flatten();
        if fetched.is_none() {
            warn!(
                path = uri.path(),
                "an answer lacks the part of another node"
            );
        }
        fetched
    }
}

/// Opens the envelope of a request that came through a tunnel.
pub async fn receive(
    State(api): State<Arc<Api>>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let envelope = request.headers().get(ENVELOPE).and_then(|text| {
        store::decode::<Envelope>(&mut &BASE64_STANDARD.decode(text).ok()?[..]).ok()
    });
    let envelope = envelope.ok_or_else(|| ApiError::bad_request("it has no envelope"))?;
    let catching_up = api.node.shards().reach_catalog(envelope.catalog_index);
    (timeout(DEADLINE, catching_up).await)
        .map_err(|_| ApiError::unavailable("the node that must answer is catching up"))?;
    if let Some(caller) = envelope.caller {
        request.extensions_mut().insert(ConnectInfo(Peer {
            addr: caller.addr,
            local_addr: caller.local_addr,
            proxy: caller.proxy,
            tls: None,
        }));
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}
