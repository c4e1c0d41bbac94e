//! Limits on the connections, queues and channels of a virtual host or a user.

use std::collections::BTreeMap;

use serde::de::IntoDeserializer;
use serde::de::value::Error;

use super::prelude::*;
use super::vhosts;
use crate::catalog::{Limit, Limits, User, VhostDefinition};

pub const VHOST_LIMITS: [Limit; 2] = [Limit::Connections, Limit::Queues];
pub const USER_LIMITS: [Limit; 2] = [Limit::Connections, Limit::Channels];

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("vhost-limits", Management, list_of_vhosts, "The limits of virtual hosts");
    routes.get("vhost-limits/{vhost}", Management, list_of_vhosts, "A virtual host's limits");
    routes.put("vhost-limits/{vhost}/{limit}", Administrator, put, "Sets max-connections or max-queues; a negative value is no limit");
    routes.delete("vhost-limits/{vhost}/{limit}", Administrator, |call, ()| set(call, None), "Removes a limit");
    routes.get("user-limits", Administrator, list_of_users, "The limits of users");
    routes.get("user-limits/{user}", Administrator, list_of_users, "A user's limits");
    routes.put("user-limits/{user}/{limit}", Administrator, put, "Sets max-connections or max-channels; a negative value is no limit");
    routes.delete("user-limits/{user}/{limit}", Administrator, |call, ()| set(call, None), "Removes a limit");
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, with = "BTreeMap<String, i64>")]
pub struct LimitValues(BTreeMap<Limit, Integer>);

impl LimitValues {
    pub fn of(limits: &Limits) -> Self {
        Self(
            limits
                .0
                .iter()
                .map(|(limit, most)| (*limit, Integer(*most)))
                .collect(),
        )
    }

    pub fn checked(self, field: &str, allowed: [Limit; 2]) -> Reply<Limits> {
        if !self.0.keys().all(|limit| allowed.contains(limit)) {
            return Err(not_among(field, allowed));
        }
        Ok(Limits(
            self.0
                .into_iter()
                .map(|(limit, most)| (limit, most.0))
                .collect(),
        ))
    }
}

fn not_among(field: &str, allowed: [Limit; 2]) -> ApiError {
    let [first, second] = allowed.map(|limit| serde_json::json!(limit));
    ApiError::bad_field(field, format!("expected {first} or {second}"))
}

#[derive(Clone, Serialize, JsonSchema)]
struct LimitsView {
    #[serde(skip_serializing_if = "Option::is_none")]
    vhost: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Box<str>>,
    value: LimitValues,
}

fn listing(call: &Call, mut views: Vec<LimitsView>) -> Reply<Listing<LimitsView>> {
    views.retain(|view| !view.value.0.is_empty());
    call.list(views)
}

fn list_of_vhosts(call: &Call, (): ()) -> Reply<Listing<LimitsView>> {
    let view = |it: VhostDefinition| LimitsView {
        value: LimitValues::of(&it.limits),
        vhost: Some(it.name),
        user: None,
    };
    let vhosts = call
        .vhosts()?
        .into_iter()
        .filter_map(|vhost| call.entry(&[&vhost.name]).ok());
    listing(call, vhosts.map(view).collect())
}

fn list_of_users(call: &Call, (): ()) -> Reply<Listing<LimitsView>> {
    let view = |it: &User| LimitsView {
        value: LimitValues::of(&it.limits),
        vhost: None,
        user: Some(it.name.clone()),
    };
    listing(
        call,
        match call.optional("user") {
            Some(user) => vec![view(&call.entry(&[user])?)],
            None => call.entries_under(&[], view),
        },
    )
}

#[derive(Deserialize, JsonSchema)]
struct NewLimit {
    value: Integer,
}

fn put(call: &Call, Body(body): Body<NewLimit>) -> Reply<Done> {
    set(call, Some(body.value.0))
}

fn set(call: &Call, value: Option<i64>) -> Reply<Done> {
    let change = |limits: &mut Limits, allowed: [Limit; 2]| {
        let named: Result<_, Error> = Limit::deserialize(call.named("limit").into_deserializer());
        let limit = named
            .ok()
            .filter(|limit| allowed.contains(limit))
            .ok_or_else(|| not_among("limit", allowed))?;
        limits.0.remove(&limit);
        limits.0.extend(value.map(|value| (limit, value)));
        Reply::Ok(())
    };
    call.edit(|editor| {
        if let Some(name) = call.optional("user") {
            let mut user: User = editor.get(&[name]).ok_or_else(ApiError::not_found)?;
            change(&mut user.limits, USER_LIMITS)?;
            editor.put(user)?;
        } else {
            let mut vhost = vhosts::staged(call, editor)?;
            change(&mut vhost.limits, VHOST_LIMITS)?;
            editor.put(vhost)?;
        }
        Ok(Done::NO_CONTENT)
    })
}
