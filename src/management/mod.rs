//! The HTTP interface.

use axum::Router;
use axum::routing::get;

pub fn router() -> Router {
    Router::new().route("/health", get(async || "ok\n"))
}
