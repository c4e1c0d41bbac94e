//! Policies and operator policies.

use super::prelude::*;
use crate::broker::{Editor, Effect};
use crate::catalog::{ApplyTo, Author, Policy};
use crate::management::json::pattern;
use crate::policy::check_definition;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    use Author::{Operator, User};
    routes.get("policies", Management, |call, ()| list(call, User), "The policies");
    routes.get("policies/{vhost}", Management, |call, ()| list(call, User), "A virtual host's policies");
    routes.get("policies/{vhost}/{name}", Management, |call, ()| show(call, User), "A policy");
    routes.put("policies/{vhost}/{name}", Policymaker, |call, body| put(call, User, body), "Creates or replaces a policy");
    routes.delete("policies/{vhost}/{name}", Policymaker, |call, ()| delete(call, User), "Deletes a policy");
    routes.get("operator-policies", Management, |call, ()| list(call, Operator), "The operator policies");
    routes.get("operator-policies/{vhost}", Management, |call, ()| list(call, Operator), "A virtual host's operator policies");
    routes.get("operator-policies/{vhost}/{name}", Management, |call, ()| show(call, Operator), "An operator policy");
    routes.put("operator-policies/{vhost}/{name}", Administrator, |call, body| put(call, Operator, body), "Creates or replaces an operator policy");
    routes.delete("operator-policies/{vhost}/{name}", Administrator, |call, ()| delete(call, Operator), "Deletes an operator policy");
}

/// In a request, `name` and `vhost` count only in a definitions file.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PolicySpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    pattern: String,
    /// `all`, `exchanges`, `queues`, `classic_queues`, `quorum_queues` or `streams`.
    #[serde(rename = "apply-to", alias = "apply_to")]
    #[schemars(with = "Option<String>")]
    apply_to: Option<ApplyTo>,
    pub definition: Fields,
    priority: Option<Integer>,
}

impl From<&Policy> for PolicySpec {
    fn from(policy: &Policy) -> Self {
        Self {
            vhost: Some(Name(policy.vhost.clone())),
            name: Some(Name(policy.name.clone())),
            pattern: policy.pattern.as_str().into(),
            apply_to: Some(policy.apply_to),
            definition: Fields(policy.definition.clone()),
            priority: Some(Integer(policy.priority)),
        }
    }
}

impl PolicySpec {
    pub fn stage(
        &self,
        editor: &mut Editor,
        author: Author,
        vhost: &str,
        name: &str,
    ) -> Reply<Effect> {
        check_definition(author, self.definition.0.table())
            .map_err(|problem| ApiError::bad_field("definition", problem))?;
        Ok(editor.put(Policy {
            vhost: vhost.into(),
            author,
            name: new_name(name)?,
            pattern: pattern("pattern", &self.pattern)?,
            apply_to: self.apply_to.unwrap_or_default(),
            priority: self.priority.map_or(0, |priority| priority.0),
            definition: self.definition.0.clone(),
        })?)
    }
}

pub fn of_vhost(call: &Call, vhost: &str, author: Author) -> Vec<PolicySpec> {
    call.entries_under::<Policy, _>(&[vhost, author.segment()], |policy| policy.into())
}

fn path(call: &Call, author: Author) -> [&str; 3] {
    [call.named("vhost"), author.segment(), call.named("name")]
}

fn list(call: &Call, author: Author) -> Reply<Listing<PolicySpec>> {
    call.list(
        call.vhosts()?
            .iter()
            .flat_map(|vhost| of_vhost(call, &vhost.name, author))
            .collect(),
    )
}

fn show(call: &Call, author: Author) -> Reply<Json<PolicySpec>> {
    call.item(&PolicySpec::from(
        &call.entry::<Policy>(&path(call, author))?,
    ))
}

fn put(call: &Call, author: Author, Body(spec): Body<PolicySpec>) -> Reply<Done> {
    let vhost = call.vhost()?;
    call.edit(|editor| spec.stage(editor, author, &vhost.name, call.named("name")))
        .map(Done::from)
}

fn delete(call: &Call, author: Author) -> Reply<Done> {
    call.remove(|editor| editor.remove::<Policy>(&path(call, author)))
}
