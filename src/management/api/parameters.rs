//! Parameters. RabbitMQ keeps operator policies and a virtual host's limits among them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::limits::{LimitValues, VHOST_LIMITS};
use super::policies::{self, PolicySpec};
use super::prelude::*;
use crate::broker::{Editor, Effect};
use crate::catalog::{Author, GlobalParameter, Limits, Parameter, Policy, VhostDefinition};

const OPERATOR_POLICY: &str = "operator_policy";
const LIMITS: &str = "vhost-limits";

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("parameters", Policymaker, list, "The parameters");
    routes.get("parameters/{component}", Policymaker, list, "A component's parameters");
    routes.get("parameters/{component}/{vhost}", Policymaker, list, "A component's parameters in a virtual host");
    routes.get("parameters/{component}/{vhost}/{name}", Policymaker, show, "A parameter");
    routes.put("parameters/{component}/{vhost}/{name}", Policymaker, put, "Sets a parameter of a component that the broker acts on");
    routes.delete("parameters/{component}/{vhost}/{name}", Policymaker, delete, "Deletes a parameter");
    routes.get("global-parameters", Policymaker, list_globals, "The global parameters");
    routes.get("global-parameters/{name}", Policymaker, show_global, "A global parameter");
    routes.put("global-parameters/{name}", Policymaker, set_global, "Sets a global parameter");
    routes.delete("global-parameters/{name}", Policymaker, delete_global, "Deletes a global parameter");
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ParameterSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Name>,
    pub component: Name,
    pub name: Name,
    pub value: Value,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct GlobalSpec {
    /// In a request, it counts only in a definitions file.
    #[serde(default)]
    pub name: Name,
    pub value: Value,
}

impl From<&GlobalParameter> for GlobalSpec {
    fn from(parameter: &GlobalParameter) -> Self {
        Self {
            name: Name(parameter.name.clone()),
            value: decoded(&parameter.json),
        }
    }
}

fn decoded(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

pub fn is_acted_on(component: &str) -> bool {
    [OPERATOR_POLICY, LIMITS].contains(&component)
}

impl ParameterSpec {
    pub fn stage(&self, editor: &mut Editor, vhost: &str) -> Reply<Effect> {
        match &*self.component {
            OPERATOR_POLICY => {
                self.value::<PolicySpec>()?
                    .stage(editor, Author::Operator, vhost, &self.name)
            }
            LIMITS => set_limits(
                editor,
                vhost,
                self.value::<LimitValues>()?
                    .checked("value", VHOST_LIMITS)?,
            ),
            component => Ok(editor.put(Parameter {
                vhost: vhost.into(),
                component: component.into(),
                name: new_name(&self.name)?,
                json: self.value.to_string().into(),
            })?),
        }
    }

    fn value<T: DeserializeOwned>(&self) -> Reply<T> {
        serde_path_to_error::deserialize(&self.value)
            .map_err(|error| ApiError::bad_field("value", error))
    }
}

fn set_limits(editor: &mut Editor, vhost: &str, limits: Limits) -> Reply<Effect> {
    Ok(editor.put(VhostDefinition {
        limits,
        ..editor.check_vhost_exists(vhost)?
    })?)
}

pub fn of_vhost(call: &Call, vhost: &str) -> Vec<ParameterSpec> {
    let spec = |component: &str, name: &str, value| ParameterSpec {
        vhost: Some(vhost.into()),
        component: component.into(),
        name: name.into(),
        value,
    };
    let mut specs = call.entries_under(&[vhost], |it: &Parameter| {
        spec(&it.component, &it.name, decoded(&it.json))
    });
    for mut policy in policies::of_vhost(call, vhost, Author::Operator) {
        let name = policy.name.take().unwrap_or_default();
        policy.vhost = None;
        specs.push(spec(OPERATOR_POLICY, &name, json!(policy)));
    }
    let limits = call
        .entry::<VhostDefinition>(&[vhost])
        .map(|it| it.limits)
        .unwrap_or_default();
    specs.extend((!limits.0.is_empty()).then(|| spec(LIMITS, "limits", json!(limits))));
    specs
}

fn selected(call: &Call) -> Reply<Vec<ParameterSpec>> {
    let is = |segment, value: &str| call.optional(segment).is_none_or(|named| named == value);
    let all = call
        .vhosts()?
        .into_iter()
        .flat_map(|vhost| of_vhost(call, &vhost.name));
    Ok(all
        .filter(|spec| is("component", &spec.component) && is("name", &spec.name))
        .collect())
}

fn list(call: &Call, (): ()) -> Reply<Listing<ParameterSpec>> {
    call.list(selected(call)?)
}

fn show(call: &Call, (): ()) -> Reply<Json<ParameterSpec>> {
    call.item(selected(call)?.first().ok_or_else(ApiError::not_found)?)
}

fn put(call: &Call, Body(body): Body<GlobalSpec>) -> Reply<Done> {
    let (vhost, component) = (call.vhost()?, call.named("component"));
    if !is_acted_on(component) {
        return Err(ApiError::bad_field(
            "component",
            format!("'{component}' is not provided, so the parameter would do nothing"),
        ));
    }
    call.require(Administrator)?;
    let spec = ParameterSpec {
        vhost: None,
        component: component.into(),
        name: call.named("name").into(),
        value: body.value,
    };
    call.edit(|editor| spec.stage(editor, &vhost.name))
        .map(Done::from)
}

fn delete(call: &Call, (): ()) -> Reply<Done> {
    let [vhost, component, name] =
        ["vhost", "component", "name"].map(|segment| call.named(segment));
    if is_acted_on(component) {
        call.require(Administrator)?;
    }
    call.remove(|editor| match component {
        OPERATOR_POLICY => editor.remove::<Policy>(&[vhost, Author::Operator.segment(), name]),
        LIMITS => set_limits(editor, vhost, Limits::default())
            .is_ok_and(|effect| effect == Effect::Updated),
        _ => editor.remove::<Parameter>(&[vhost, component, name]),
    })
}

pub fn put_global(editor: &mut Editor, name: &str, value: &Value) -> Reply<Effect> {
    check_changeable(name)?;
    if name == GlobalParameter::CLUSTER_NAME
        && value
            .as_str()
            .is_none_or(|name| name.len() > u8::MAX.into())
    {
        return Err(ApiError::bad_field(
            "value",
            "a cluster's name is a string of at most 255 bytes",
        ));
    }
    Ok(editor.put(GlobalParameter {
        name: new_name(name)?,
        json: value.to_string().into(),
    })?)
}

fn check_changeable(name: &str) -> Reply<()> {
    if name == GlobalParameter::CLUSTER_ID {
        return Err(ApiError::bad_field(
            "name",
            format!("{name} cannot be changed"),
        ));
    }
    Ok(())
}

fn list_globals(call: &Call, (): ()) -> Reply<Listing<GlobalSpec>> {
    call.list(call.entries_under::<GlobalParameter, _>(&[], |it| it.into()))
}

fn show_global(call: &Call, (): ()) -> Reply<Json<GlobalSpec>> {
    call.item(&GlobalSpec::from(
        &call.entry::<GlobalParameter>(&[call.named("name")])?,
    ))
}

fn set_global(call: &Call, Body(body): Body<GlobalSpec>) -> Reply<Done> {
    call.edit(|editor| put_global(editor, call.named("name"), &body.value))
        .map(Done::from)
}

fn delete_global(call: &Call, (): ()) -> Reply<Done> {
    check_changeable(call.named("name"))?;
    call.remove(|editor| editor.remove::<GlobalParameter>(&[call.named("name")]))
}
