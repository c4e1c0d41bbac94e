//! The HTTP interface: RabbitMQ's management API, the console, and probes for an orchestrator.
//!
//! `routes` holds what all routes share, and `api` has a file for each resource.

mod api;
mod call;
mod console;
mod error;
mod flow;
mod history;
mod input;
mod json;
pub mod metrics;
mod openapi;
mod output;
mod rates;
mod routes;
mod session;
mod stream;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use uuid::Uuid;

pub use self::api::load_definitions;
use self::history::History;
use self::rates::Rates;
use self::session::Sessions;
use crate::broker::Node;
use crate::peer::Endpoint;

const NODE_NAME: &str = "leveret@localhost";
/// Each request in progress takes a thread, so that none holds up messages.
const CONCURRENT_REQUESTS: usize = 64;

/// What all requests share.
struct Api {
    node: Arc<Node>,
    endpoints: Vec<Endpoint>,
    rates: Rates,
    history: Mutex<History>,
    sessions: Sessions,
    permits: Semaphore,
}

/// The API with the probes, and a task that must run beside it to sample rates.
pub fn router(
    node: &Arc<Node>,
    endpoints: &[Endpoint],
) -> (Router, impl Future<Output = ()> + use<>) {
    let api = Arc::new(Api {
        node: node.clone(),
        endpoints: endpoints.into(),
        rates: Rates::new(node.clock.now()),
        history: Mutex::default(),
        sessions: Sessions::new(Uuid::new_v4().as_bytes()),
        permits: Semaphore::new(CONCURRENT_REQUESTS),
    });
    let router = api::routes()
        .into_router(&api)
        .merge(probes(node))
        .merge(console::router());
    (router, rates::keep_sampling(api))
}

/// They need no login. An alarm does not fail readiness, since consumers are what clears it.
pub fn probes(node: &Arc<Node>) -> Router {
    let node = node.clone();
    let ready = move || {
        std::future::ready(match node.is_in_service() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        })
    };
    Router::new()
        .route("/health", get(async || "ok\n"))
        .route("/health/live", get(async || "ok\n"))
        .route("/health/ready", get(ready))
}

/// How many files and sockets the process has open, and how many it may.
fn open_files() -> (u64, u64) {
    let open = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    (
        open as u64,
        rlimit::Resource::NOFILE.get_soft().unwrap_or_default(),
    )
}
