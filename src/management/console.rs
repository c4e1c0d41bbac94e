//! Serves the console's files, which are built into the program.

use axum::Router;
use axum::extract::Path;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};
use xxhash_rust::xxh3::xxh3_64;

use super::error::ApiError;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/src");

/// Trusted types without any policy make the browser refuse to parse a string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// They need no login, as they hold no data.
pub fn router() -> Router {
    let file = async |Path(path): Path<String>, headers: HeaderMap| serve(&path, &headers);
    let page = async |headers: HeaderMap| serve("index.html", &headers);
    Router::new()
        .route("/", get(page))
        .route("/console/{*path}", get(file))
}

fn serve(path: &str, request: &HeaderMap) -> Response {
    let Some((file, content_type)) = FILES.get_file(path).zip(content_type(path)) else {
        return ApiError::not_found().into_response();
    };
    let version = format!("\"{:x}\"", xxh3_64(file.contents()));
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // Checked at each load, so that an upgrade never mixes old files with new ones.
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &version),
    ];
    match request.get(IF_NONE_MATCH) {
        Some(held) if *held == *version => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, file.contents()).into_response(),
    }
}

fn content_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
