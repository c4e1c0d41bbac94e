//! Verbs for policies, parameters and limits.

use anyhow::Result;
use serde_json::{Value, json};

use super::api::api_path;
use super::{Ctl, Object, json_object, json_value};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Add or replace a policy
    SetPolicy(Policy),
    /// Remove a policy
    ClearPolicy { name: String },
    /// Add or replace an operator policy, which caps what queues and policies ask for
    SetOperatorPolicy(Policy),
    /// Remove an operator policy
    ClearOperatorPolicy { name: String },
    /// Set a virtual host's parameter to a JSON value
    SetParameter {
        component: String,
        name: String,
        #[arg(value_parser = json_value)]
        value: Value,
    },
    /// Remove a virtual host's parameter
    ClearParameter { component: String, name: String },
    /// Set a global parameter to a JSON value
    SetGlobalParameter {
        name: String,
        #[arg(value_parser = json_value)]
        value: Value,
    },
    /// Remove a global parameter
    ClearGlobalParameter { name: String },
    /// Set the name that clients and metrics see
    SetClusterName { name: String },
    /// Replace a virtual host's limits
    SetVhostLimits {
        /// Such as '{"max-connections": 100, "max-queues": 1000}'
        #[arg(value_parser = json_object)]
        limits: Object,
    },
    /// Remove a virtual host's limits
    ClearVhostLimits,
    /// Set some of a user's limits
    SetUserLimits {
        user: String,
        /// Such as '{"max-connections": 10, "max-channels": 100}'
        #[arg(value_parser = json_object)]
        limits: Object,
    },
    /// Remove a user's limits
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
}

#[derive(clap::Args)]
pub struct Policy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// Such as '{"max-length": 1000}'
    #[arg(value_parser = json_object)]
    definition: Object,
    /// Of the policies that match, the highest wins
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// queues, classic_queues, quorum_queues, streams, exchanges or all
    #[arg(long, value_name = "KIND")]
    apply_to: Option<String>,
}

const VHOST_LIMITS: [&str; 2] = ["max-connections", "max-queues"];
const USER_LIMITS: [&str; 2] = ["max-connections", "max-channels"];

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let vhost = ctl.vhost;
        match self {
            Self::SetPolicy(policy) => ctl.put(
                api_path!("policies/{}/{}", vhost, policy.name),
                policy.body("all"),
                ctl.named("policy", &policy.name),
            ),
            Self::ClearPolicy { name } => ctl.delete(
                api_path!("policies/{}/{}", vhost, name),
                ctl.named("policy", &name),
            ),
            Self::SetOperatorPolicy(policy) => ctl.put(
                api_path!("operator-policies/{}/{}", vhost, policy.name),
                policy.body("queues"),
                ctl.named("operator policy", &policy.name),
            ),
            Self::ClearOperatorPolicy { name } => ctl.delete(
                api_path!("operator-policies/{}/{}", vhost, name),
                ctl.named("operator policy", &name),
            ),
            Self::SetParameter {
                component,
                name,
                value,
            } => ctl.put(
                api_path!("parameters/{}/{}/{}", component, vhost, name),
                json!({ "value": value }),
                ctl.named("parameter", &name),
            ),
            Self::ClearParameter { component, name } => ctl.delete(
                api_path!("parameters/{}/{}/{}", component, vhost, name),
                ctl.named("parameter", &name),
            ),
            Self::SetGlobalParameter { name, value } => ctl.put(
                api_path!("global-parameters/{}", name),
                json!({ "value": value }),
                format!("global parameter {name:?}"),
            ),
            Self::ClearGlobalParameter { name } => ctl.delete(
                api_path!("global-parameters/{}", name),
                format!("global parameter {name:?}"),
            ),
            Self::SetClusterName { name } => ctl.put(
                api_path!("cluster-name"),
                json!({ "name": name }),
                format!("the cluster's name to {name:?}"),
            ),
            Self::SetVhostLimits { limits } => {
                let owner = Limited::vhost(vhost);
                owner.set(ctl, &limits)?;
                owner.clear(ctl, |limit| !limits.contains_key(limit))
            }
            Self::ClearVhostLimits => Limited::vhost(vhost).clear(ctl, |_| true),
            Self::SetUserLimits { user, limits } => Limited::user(&user).set(ctl, &limits),
            Self::ClearUserLimits { user, limit } => {
                Limited::user(&user).clear(ctl, |each| limit == each || limit == "all")
            }
        }
    }
}

impl Policy {
    fn body(&self, applies_by_default: &str) -> Value {
        json!({
            "pattern": self.pattern,
            "definition": self.definition,
            "priority": self.priority,
            "apply-to": self.apply_to.as_deref().unwrap_or(applies_by_default),
        })
    }
}

/// A user or a virtual host. The API takes one limit at a time.
struct Limited<'a> {
    kind: &'static str,
    name: &'a str,
    known: [&'static str; 2],
}

impl<'a> Limited<'a> {
    fn vhost(name: &'a str) -> Self {
        Self {
            kind: "vhost",
            name,
            known: VHOST_LIMITS,
        }
    }

    fn user(name: &'a str) -> Self {
        Self {
            kind: "user",
            name,
            known: USER_LIMITS,
        }
    }

    fn set(&self, ctl: &Ctl, limits: &Object) -> Result<()> {
        let Self { kind, name, known } = self;
        // Checked first, so that one bad limit does not leave the others set.
        for (limit, value) in limits {
            anyhow::ensure!(
                known.contains(&limit.as_str()),
                "{limit:?} is not one of {known:?}"
            );
            anyhow::ensure!(
                value.is_i64(),
                "{limit} must be a whole number, not {value}"
            );
        }
        limits.iter().try_for_each(|(limit, value)| {
            ctl.put(
                api_path!("{}-limits/{}/{}", kind, name, limit),
                json!({ "value": value }),
                format!("{limit} of {kind} {name:?}"),
            )
        })
    }

    fn clear(&self, ctl: &Ctl, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
        let Self { kind, name, known } = self;
        let current = ctl.api.get(&api_path!("{}-limits/{}", kind, name))?;
        let mut set = known
            .iter()
            .filter(|limit| is_chosen(limit) && !current[0]["value"][limit].is_null());
        set.try_for_each(|limit| {
            ctl.delete(
                api_path!("{}-limits/{}/{}", kind, name, limit),
                format!("{limit} of {kind} {name:?}"),
            )
        })
    }
}
