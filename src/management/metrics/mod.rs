//! Metrics for Prometheus, under RabbitMQ's names where it has one. As there, they need no login.

mod archive;
mod node;
mod objects;
mod text;

use std::convert::Infallible;
use std::iter;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{StreamExt, stream};

use self::text::Text;
use crate::broker::Node;

type Chunks = Box<dyn Iterator<Item = String> + Send>;

pub fn router(node: Arc<Node>) -> Router {
    let serve =
        |scrape: fn(&Node, &str) -> Chunks| get(move |State(node), uri| respond(node, uri, scrape));
    let default = if node.config.metrics_per_object {
        per_object
    } else {
        aggregated
    };
    Router::new()
        .route("/metrics", serve(default))
        .route("/metrics/per-object", serve(per_object))
        .route("/metrics/detailed", serve(detailed))
        .with_state(node)
}

async fn respond(node: Arc<Node>, uri: Uri, scrape: fn(&Node, &str) -> Chunks) -> Response {
    // Reading every queue takes long enough to delay the connections that share a thread with it.
    let reading =
        tokio::task::spawn_blocking(move || scrape(&node, uri.query().unwrap_or_default()));
    let Ok(chunks) = reading.await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let body = Body::from_stream(stream::iter(chunks).then(async |chunk| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(chunk)
    }));
    ([(header::CONTENT_TYPE, text::CONTENT_TYPE)], body).into_response()
}

fn aggregated(node: &Node, _query: &str) -> Chunks {
    let mut text = Text::default();
    node::identity(node, "aggregated", &mut text);
    node::write(node, &mut text);
    objects::aggregate(&node.vhosts(), node.clock.now(), &mut text);
    Box::new(iter::once(text.0))
}

fn per_object(node: &Node, _query: &str) -> Chunks {
    let mut text = Text::default();
    node::identity(node, "per-object", &mut text);
    node::write(node, &mut text);
    Box::new(iter::once(text.0).chain(objects::per_object(&node.vhosts(), node.clock.now(), None)))
}

fn detailed(node: &Node, query: &str) -> Chunks {
    let values_of = |wanted| {
        let pairs = url::form_urlencoded::parse(query.as_bytes());
        Vec::from_iter(
            pairs
                .filter(|(key, _)| key == wanted)
                .map(|(_, value)| value.into_owned()),
        )
    };
    let (groups, names) = (values_of("family"), values_of("vhost"));
    let mut vhosts = node.vhosts();
    vhosts.retain(|vhost| names.is_empty() || names.iter().any(|name| **name == *vhost.name));
    let mut text = Text::default();
    node::identity(node, "detailed", &mut text);
    Box::new(iter::once(text.0).chain(objects::per_object(
        &vhosts,
        node.clock.now(),
        Some(&groups),
    )))
}
