//! The HTTP interface: RabbitMQ's management API, the console, and probes for an orchestrator.
//!
//! `routes` holds what all routes share, and `api` has a file for each resource.

mod api;
mod call;
mod census;
mod console;
mod error;
mod flow;
mod history;
mod input;
mod json;
mod members;
mod metrics;
mod openapi;
mod output;
mod rates;
mod routes;
mod session;
mod stream;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use uuid::Uuid;

pub use self::api::load_definitions;
use self::history::History;
use self::members::Members;
use self::rates::{Baseline, Rates};
use self::session::Sessions;
use crate::broker::Node;
use crate::cluster::Cluster;
use crate::peer::Endpoint;

/// Each request in progress takes a thread, so that none holds up messages.
const CONCURRENT_REQUESTS: usize = 64;

/// What all requests share.
pub struct Api {
    node: Arc<Node>,
    /// Nothing on a single node.
    members: Option<Members>,
    endpoints: Vec<Endpoint>,
    rates: Rates,
    history: Mutex<History>,
    sessions: Sessions,
    permits: Semaphore,
}

impl Api {
    fn baseline(&self) -> Baseline {
        self.rates.baseline(self.node.clock.now())
    }
}

pub struct Management(Arc<Api>);

impl Management {
    pub fn new(node: &Arc<Node>, cluster: Option<Arc<Cluster>>, endpoints: &[Endpoint]) -> Self {
        let sessions = match &cluster {
            Some(cluster) => Sessions::new(cluster.session_key()),
            None => Sessions::new(Uuid::new_v4().as_bytes()),
        };
        Self(Arc::new(Api {
            node: node.clone(),
            members: cluster.map(Members::new),
            endpoints: endpoints.into(),
            rates: Rates::new(node.clock.now()),
            history: Mutex::default(),
            sessions,
            permits: Semaphore::new(CONCURRENT_REQUESTS),
        }))
    }

    pub fn api(&self) -> Router {
        (api::routes().into_router(&self.0))
            .merge(self.probes())
            .merge(console::router())
    }

    pub fn metrics(&self) -> Router {
        metrics::router(self.0.clone()).merge(self.probes())
    }

    /// It believes what a request says of its caller, so only other nodes may reach it.
    pub fn for_members(&self) -> Router {
        let (api, routes) = (&self.0, api::routes());
        let questions = routes.questions.clone().with_state(api.clone());
        let router = routes.into_router(api).merge(questions);
        router.layer(from_fn_with_state(api.clone(), members::receive))
    }

    /// A task that must run beside the API, to sample rates.
    pub fn sampling(&self) -> impl Future<Output = ()> + use<> {
        rates::keep_sampling(self.0.clone())
    }

    /// They need no login. An alarm does not fail readiness, since consumers are what clears it.
    fn probes(&self) -> Router {
        let api = self.0.clone();
        let ready = move || {
            std::future::ready(match api.out_of_service() {
                None => (StatusCode::OK, "ok\n".into()),
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
            })
        };
        Router::new()
            .route("/health", get(async || "ok\n"))
            .route("/health/live", get(async || "ok\n"))
            .route("/health/ready", get(ready))
    }
}

/// How many files and sockets the process has open, and how many it may.
fn open_files() -> (u64, u64) {
    let open = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    (
        open as u64,
        rlimit::Resource::NOFILE.get_soft().unwrap_or_default(),
    )
}
