//! Metrics for Prometheus, under RabbitMQ's names where it has one. As there, they need no login,
//! and each node reports its own clients and the queues that it leads.

mod archive;
mod cluster;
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
use super::Api;

type Chunks = Box<dyn Iterator<Item = String> + Send>;

pub fn router(api: Arc<Api>) -> Router {
    let serve =
        |scrape: fn(&Api, &str) -> Chunks| get(move |State(api), uri| respond(api, uri, scrape));
    let default = if api.node.config.metrics_per_object {
        per_object
    } else {
        aggregated
    };
    Router::new()
        .route("/metrics", serve(default))
        .route("/metrics/per-object", serve(per_object))
        .route("/metrics/detailed", serve(detailed))
        .with_state(api)
}

async fn respond(api: Arc<Api>, uri: Uri, scrape: fn(&Api, &str) -> Chunks) -> Response {
    // Reading every queue takes long enough to delay the connections that share a thread with it.
    let reading =
        tokio::task::spawn_blocking(move || scrape(&api, uri.query().unwrap_or_default()));
    let Ok(chunks) = reading.await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let body = Body::from_stream(stream::iter(chunks).then(async |chunk| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(chunk)
    }));
    ([(header::CONTENT_TYPE, text::CONTENT_TYPE)], body).into_response()
}

fn aggregated(api: &Api, _query: &str) -> Chunks {
    let mut text = Text::default();
    node::identity(api, "aggregated", &mut text);
    node::write(api, &mut text);
    objects::aggregate(&api.node.vhosts(), api.node.clock.now(), &mut text);
    Box::new(iter::once(text.0))
}

fn per_object(api: &Api, _query: &str) -> Chunks {
    let mut text = Text::default();
    node::identity(api, "per-object", &mut text);
    node::write(api, &mut text);
    Box::new(iter::once(text.0).chain(objects::per_object(
        &api.node.vhosts(),
        api.node.clock.now(),
        None,
    )))
}

fn detailed(api: &Api, query: &str) -> Chunks {
    let values_of = |wanted| {
        let pairs = url::form_urlencoded::parse(query.as_bytes());
        Vec::from_iter(
            pairs
                .filter(|(key, _)| key == wanted)
                .map(|(_, value)| value.into_owned()),
        )
    };
    let (groups, names) = (values_of("family"), values_of("vhost"));
    let mut vhosts = api.node.vhosts();
    vhosts.retain(|vhost| names.is_empty() || names.iter().any(|name| **name == *vhost.name));
    let mut text = Text::default();
    node::identity(api, "detailed", &mut text);
    Box::new(iter::once(text.0).chain(objects::per_object(
        &vhosts,
        api.node.clock.now(),
        Some(&groups),
    )))
}
