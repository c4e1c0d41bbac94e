//! The table of routes. It serves requests and describes itself, so the two cannot differ.
//!
//! A handler is a plain function, which runs on a thread that may block. Before it does, its
//! caller has logged in and has been held against the route's level and virtual host.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};

use super::Api;
use super::call::{Call, Level};
use super::error::{ApiError, Reply};
use super::input::Input;
use super::members::{Place, Question, answering};
use super::openapi::Operation;
use super::output::Output;
use crate::config::Config;

/// How much of a refused request's body is waited for, so that its connection can be used again.
const SKIPPED_BYTES: usize = 1 << 20;
const SKIP_TIMEOUT: Duration = Duration::from_secs(1);

type Handler<I, O> = fn(&Call, I) -> Reply<O>;
type Run = dyn Fn(&Call, &[u8]) -> Reply<Response> + Send + Sync;

pub struct Route {
    pub method: Method,
    /// Below `/api/`.
    pub path: &'static str,
    pub level: Level,
    pub summary: &'static str,
    pub describe: fn(&mut Operation),
    body_limit: fn(&Config) -> usize,
    is_streamed: bool,
    locate: fn(&Call, &[u8]) -> Place,
    run: Box<Run>,
}

impl Route {
    /// Says where in a cluster a call is answered, given its body. The default is here.
    pub fn at(&mut self, locate: fn(&Call, &[u8]) -> Place) {
        self.locate = locate;
    }
}

#[derive(Default)]
pub struct Routes {
    pub table: Vec<Route>,
    /// What other nodes may ask.
    pub questions: Router<Arc<Api>>,
}

macro_rules! methods {
    ($($name:ident => $method:ident,)*) => {$(
        pub fn $name<I: Input, O: Output>(
            &mut self,
            path: &'static str,
            level: Level,
            handler: Handler<I, O>,
            summary: &'static str,
        ) -> &mut Route {
            self.table.push_mut(Route {
                method: Method::$method,
                path,
                level,
                summary,
                describe: |operation| {
                    I::describe(operation);
                    O::describe(operation);
                },
                body_limit: I::body_limit,
                is_streamed: I::IS_STREAMED,
                locate: |_, _| Place::Here,
                run: Box::new(move |call, body| Ok(handler(call, I::read(call, body)?)?.respond())),
            })
        }
    )*};
}

impl Routes {
    methods! {
        get => GET,
        put => PUT,
        post => POST,
        delete => DELETE,
    }

    pub fn answer<Q: Question>(&mut self) {
        self.questions = answering::<Q>(std::mem::take(&mut self.questions));
    }

    pub fn into_router(self, api: &Arc<Api>) -> Router {
        let mut router = Router::new();
        for route in self.table {
            let filter = MethodFilter::try_from(route.method.clone()).expect("a common method");
            let (path, api, route) = (format!("/api/{}", route.path), api.clone(), Arc::new(route));
            let handler = on(filter, move |request| {
                serve(api.clone(), route.clone(), request)
            });
            router = router
                .route(&format!("{path}/"), handler.clone())
                .route(&path, handler);
        }
        let wrong_method = |body| {
            let reason = "the Allow header lists the methods of this path";
            refuse(
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason),
                body,
            )
        };
        router
            .fallback(|body| refuse(ApiError::not_found(), body))
            .method_not_allowed_fallback(wrong_method)
    }
}

/// A call that has been let in.
pub struct Errand {
    pub call: Arc<Call>,
    route: Arc<Route>,
    /// Empty if the route streams it.
    body: Bytes,
}

impl Errand {
    pub fn place(&self) -> Place {
        (self.route.locate)(&self.call, &self.body)
    }

    /// One that is streamed can be taken only once.
    pub fn take_body(&self) -> Body {
        let upload = self.call.upload.lock().take();
        upload.unwrap_or_else(|| self.body.clone().into())
    }

    pub fn has_body(&self) -> bool {
        !self.route.is_streamed || self.call.upload.lock().is_some()
    }

    /// On this node.
    pub async fn run(&self) -> Reply<Response> {
        let (call, route, body) = (self.call.clone(), self.route.clone(), self.body.clone());
        // The asker of a part holds a permit, and two nodes must not wait for each other's.
        let _permit = match &self.call.forwarded {
            Some(caller) if caller.is_part => None,
            _ => Some(self.call.api.permits.acquire().await),
        };
        let handling = tokio::task::spawn_blocking(move || {
            let answer = (route.run)(&call, &body);
            // A tool takes a 404 as "deleted", and the delete that it repeats may be unsynced.
            if answer.is_err() && route.method == Method::DELETE {
                call.synced(call.node.store.journal.appended())?;
            }
            answer
        });
        handling.await.map_err(|error| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal_error",
                error.to_string(),
            )
        })?
    }
}

async fn serve(api: Arc<Api>, route: Arc<Route>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let call = match Call::admit(&api, route.level, &mut head).await {
        Ok(call) => call,
        Err(error) => return refuse(error, body).await,
    };
    let body = if route.is_streamed {
        *call.upload.lock() = Some(body);
        Ok(Bytes::new())
    } else {
        read_body(head, body, (route.body_limit)(&api.node.config)).await
    };
    let body = match body {
        Ok(body) => body,
        Err(error) => return last_word(error),
    };
    let errand = Errand {
        call: Arc::new(call),
        route,
        body,
    };
    let answer = match &api.members {
        Some(members) => members.dispatch(&errand).await,
        None => errand.run().await,
    };
    let unread = errand.call.upload.lock().take();
    let mut response = match (answer, unread) {
        (Err(error), Some(unread)) => refuse(error, unread).await,
        (answer, _) => answer.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn refuse(error: ApiError, unread: Body) -> Response {
    let skipping = axum::body::to_bytes(unread, SKIPPED_BYTES);
    match tokio::time::timeout(SKIP_TIMEOUT, skipping).await {
        Ok(Ok(_)) => error.into_response(),
        _ => last_word(error),
    }
}

/// An unread body ends the connection. A client that is not told would send its next request there.
fn last_word(error: ApiError) -> Response {
    ([(CONNECTION, "close")], error).into_response()
}

/// Of a form with a file, as a browser or `curl -F` sends it, the body is that file.
async fn read_body(head: Parts, body: Body, limit: usize) -> Reply<Bytes> {
    let header = |name| head.headers.get(name)?.to_str().ok();
    let announced = header(CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
    let is_form = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/form-data"));
    let unreadable = |status, cause: String| match status {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
            status,
            "payload_too_large",
            format!("body: larger than {limit} bytes"),
        ),
        _ => ApiError::bad_field("body", cause),
    };
    if announced.is_some_and(|length| length > limit) {
        return Err(unreadable(StatusCode::PAYLOAD_TOO_LARGE, String::new()));
    }
    let mut request = Request::from_parts(head, body);
    DefaultBodyLimit::max(limit).apply(&mut request);
    if !is_form {
        let bytes = Bytes::from_request(request, &()).await;
        return bytes.map_err(|error| unreadable(error.status(), error.body_text()));
    }
    let form = Multipart::from_request(request, &()).await;
    let mut form = form.map_err(|error| unreadable(error.status(), error.body_text()))?;
    let file = async {
        while let Some(field) = form.next_field().await? {
            if field.name() == Some("file") {
                return field.bytes().await.map(Some);
            }
        }
        Ok(None)
    };
    file.await
        .map_err(|error| unreadable(error.status(), error.body_text()))?
        .ok_or_else(|| ApiError::bad_field("file", "the form has no such field"))
}
