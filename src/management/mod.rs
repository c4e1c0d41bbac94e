//! The HTTP interface.

pub mod metrics;

use axum::Router;
use axum::routing::get;

pub fn router() -> Router {
    Router::new().route("/health", get(async || "ok\n"))
}
