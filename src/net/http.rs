//! One task for each HTTP connection. Handlers can extract `ConnectInfo<Peer>`.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::listener::{Gate, Listener};
use crate::config::Config;
use crate::peer::Peer;

/// How long requests in progress may delay a stop.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// How long another node's connection is kept without a request.
pub const TUNNEL_IDLE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Server {
    routes: Router,
    request_timeout: Duration,
    idle_timeout: Duration,
    stop: CancellationToken,
}

impl Server {
    pub fn new(routes: Router, config: &Config, stop: CancellationToken) -> Self {
        Self {
            // Otherwise the routes are prepared again for each request.
            routes: routes.with_state(()),
            request_timeout: config.http_request_timeout,
            idle_timeout: config.http_idle_timeout,
            stop,
        }
    }

    /// Answers requests until it is told to stop.
    pub async fn serve(self, listener: Listener) {
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                () = self.stop.cancelled() => break,
                Some(_) = tasks.join_next() => {}
                (socket, peer) = listener.accept() => {
                    tasks.spawn(self.clone().converse(listener.gate.clone(), socket, peer));
                }
            }
        }
        drop(listener);
        wind_up(tasks).await;
    }

    /// The same, over streams that other nodes have opened. Their requests have no `Peer`.
    pub async fn serve_tunnels<S>(mut self, mut tunnels: UnboundedReceiver<S>)
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        self.request_timeout = TUNNEL_IDLE;
        self.idle_timeout = self.idle_timeout.max(TUNNEL_IDLE);
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                () = self.stop.cancelled() => break,
                Some(_) = tasks.join_next() => {}
                Some(stream) = tunnels.recv() => drop(tasks.spawn(self.clone().answer(stream, None))),
            }
        }
        wind_up(tasks).await;
    }

    async fn converse(self, gate: Gate, socket: TcpStream, mut peer: Peer) {
        let deadline = Instant::now() + self.request_timeout;
        if let Some(stream) = gate.admit(socket, &mut peer, deadline).await {
            self.answer(stream, Some(peer)).await;
        }
    }

    async fn answer(self, stream: impl AsyncRead + AsyncWrite, peer: Option<Peer>) {
        let mut stream = TimeoutStream::new(stream);
        stream.set_read_timeout(Some(self.idle_timeout));
        stream.set_write_timeout(Some(self.idle_timeout));
        let routes = TowerToHyperService::new(self.routes);
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(peer) = &peer {
                request.extensions_mut().insert(ConnectInfo(peer.clone()));
            }
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.request_timeout)
            // Nothing is then read while a handler runs, so neither the read's time-out nor a
            // client that hangs up can cut a change short.
            .half_close(true)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        let mut connection = pin!(connection);
        let outcome = match self.stop.run_until_cancelled(connection.as_mut()).await {
            Some(outcome) => outcome,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            let peer = peer.as_ref().map(|peer| tracing::field::display(peer.addr));
            debug!(peer, "the HTTP connection failed: {error}");
        }
    }
}

async fn wind_up(mut tasks: JoinSet<()>) {
    let _ = timeout(STOP_GRACE, async {
        while tasks.join_next().await.is_some() {}
    })
    .await;
    tasks.shutdown().await;
}
