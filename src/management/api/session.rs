//! Logging a browser in and out, and telling it beforehand what its user may do.

use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, SET_COOKIE};
use axum::response::{IntoResponse, Response};

use super::prelude::*;
use crate::access::{Resource, Right};
use crate::management::openapi::Operation;
use crate::management::output::Output;
use crate::management::session::cookie;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("session", Management, show, "The caller, and the virtual hosts whose queues they may see");
    routes.post("session", Management, log_in, "Sets a cookie that stands for the login for 12 hours");
    routes.delete("session", Management, log_out, "Removes that cookie");
    routes.get("queues/{vhost}/{queue}/rights", Management, rights, "What the caller may do with a queue of this name");
    routes.get("exchanges/{vhost}/{exchange}/rights", Management, rights, "What the caller may do with an exchange of this name");
}

#[derive(Serialize, JsonSchema)]
struct SessionView {
    name: Box<str>,
    tags: Vec<String>,
    vhosts: Vec<Box<str>>,
}

fn show(call: &Call, (): ()) -> Reply<Json<SessionView>> {
    call.item(&SessionView {
        name: call.user.name.clone(),
        tags: call.user.tags.clone(),
        vhosts: call.vhosts()?.iter().map(|it| it.name.clone()).collect(),
    })
}

struct SetCookie(String);

impl Output for SetCookie {
    fn respond(self) -> Response {
        (StatusCode::NO_CONTENT, [(SET_COOKIE, self.0)]).into_response()
    }

    fn describe(operation: &mut Operation) {
        operation.empty_response("204", "The cookie is in the Set-Cookie header");
    }
}

fn log_in(call: &Call, (): ()) -> Reply<SetCookie> {
    if !call.headers.contains_key(AUTHORIZATION) {
        return Err(ApiError::refused("A new session needs the password"));
    }
    let token = (call.api.sessions).issue(&call.user, &call.peer, call.node.clock.now());
    call.log();
    Ok(SetCookie(cookie(Some(&token), &call.headers, &call.peer)))
}

fn log_out(call: &Call, (): ()) -> Reply<SetCookie> {
    Ok(SetCookie(cookie(None, &call.headers, &call.peer)))
}

#[derive(Serialize, JsonSchema)]
struct RightsView {
    configure: bool,
    write: bool,
    read: bool,
}

fn rights(call: &Call, (): ()) -> Reply<Json<RightsView>> {
    let rights = call.rights(&*call.vhost()?).ok();
    let has = |right| {
        let resource = match call.optional("queue") {
            Some(name) => Resource::Queue(name),
            None => Resource::Exchange(call.exchange_named("exchange")),
        };
        (rights.as_ref()).is_some_and(|rights| rights.check(right, resource).is_ok())
    };
    call.item(&RightsView {
        configure: has(Right::Configure),
        write: has(Right::Write),
        read: has(Right::Read),
    })
}
