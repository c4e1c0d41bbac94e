//! The `list_*` verbs.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::Ctl;
use super::api::{api_path, encoded};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are rabbitmqctl's verbs")]
pub enum Verb {
    /// List queues [default columns: name messages]
    ListQueues(Columns),
    /// List exchanges [default columns: name type]
    ListExchanges(Columns),
    /// List bindings
    ListBindings(Columns),
    /// List connections [default columns: user peer_host peer_port state]
    ListConnections(Columns),
    /// List channels
    ListChannels(Columns),
    /// List consumers
    ListConsumers(Columns),
    /// List virtual hosts [default column: name]
    ListVhosts(Columns),
    /// List users and their tags
    ListUsers,
    /// List who may do what in a virtual host
    ListPermissions,
    /// List what a user may do in each virtual host
    ListUserPermissions { user: String },
    /// List the topic permissions in a virtual host
    ListTopicPermissions,
    /// List a user's topic permissions
    ListUserTopicPermissions { user: String },
    /// List policies
    ListPolicies,
    /// List operator policies
    ListOperatorPolicies,
    /// List a virtual host's parameters
    ListParameters,
    /// List global parameters
    ListGlobalParameters,
    /// List a virtual host's limits
    ListVhostLimits {
        /// Of every virtual host
        #[arg(long)]
        global: bool,
    },
    /// List the limits of every user
    ListUserLimits {
        /// Of this user alone
        #[arg(long)]
        user: Option<String>,
        #[arg(long, hide = true, conflicts_with = "user")]
        global: bool,
    },
}

#[derive(clap::Args)]
pub struct Columns {
    /// rabbitmqctl's names, or any field of the API, such as message_stats.publish
    #[arg(value_delimiter = ',')]
    columns: Vec<String>,
}

/// rabbitmqctl's columns that the API calls otherwise.
type Aliases = &'static [(&'static str, &'static str)];

const BINDING: Aliases = &[
    ("source_name", "source"),
    ("destination_name", "destination"),
    ("destination_kind", "destination_type"),
];
const CONSUMER: Aliases = &[
    ("queue_name", "queue.name"),
    ("channel_pid", "channel_details.name"),
];
const CHANNEL: Aliases = &[("pid", "name"), ("connection", "connection_details.name")];
const POLICY: &str = "vhost name pattern apply-to definition priority";
/// Fields that the API leaves out while there is nothing to say, so that a column may be empty.
const OPTIONAL: [&str; 6] = [
    "policy",
    "operator_policy",
    "message_stats",
    "idle_since",
    "delivery_limit",
    "owner_pid_details",
];

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let vhost = ctl.vhost;
        let in_named_vhost = |kind: &str| match ctl.named_vhost {
            Some(vhost) => api_path!("vhosts/{}/{}", vhost, kind),
            None => api_path!("{}", kind),
        };
        let (path, default, aliases): (_, _, Aliases) = match &self {
            Self::ListQueues(_) => (api_path!("queues/{}", vhost), "name messages", &[]),
            Self::ListExchanges(_) => (api_path!("exchanges/{}", vhost), "name type", &[]),
            Self::ListBindings(_) => (
                api_path!("bindings/{}", vhost),
                "source_name source_kind destination_name destination_kind routing_key arguments",
                BINDING,
            ),
            Self::ListConnections(_) => (
                in_named_vhost("connections"),
                "user peer_host peer_port state",
                &[("pid", "name")],
            ),
            Self::ListChannels(_) => (
                in_named_vhost("channels"),
                "pid user consumer_count messages_unacknowledged",
                CHANNEL,
            ),
            Self::ListConsumers(_) => (
                api_path!("consumers/{}", vhost),
                "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
                CONSUMER,
            ),
            Self::ListVhosts(_) => (api_path!("vhosts"), "name", &[]),
            Self::ListUsers => (api_path!("users"), "user tags", &[("user", "name")]),
            Self::ListPermissions => (
                api_path!("vhosts/{}/permissions", vhost),
                "user configure write read",
                &[],
            ),
            Self::ListUserPermissions { user } => (
                api_path!("users/{}/permissions", user),
                "vhost configure write read",
                &[],
            ),
            Self::ListTopicPermissions => (
                api_path!("vhosts/{}/topic-permissions", vhost),
                "user exchange write read",
                &[],
            ),
            Self::ListUserTopicPermissions { user } => (
                api_path!("users/{}/topic-permissions", user),
                "vhost exchange write read",
                &[],
            ),
            Self::ListPolicies => (api_path!("policies/{}", vhost), POLICY, &[]),
            Self::ListOperatorPolicies => (api_path!("operator-policies/{}", vhost), POLICY, &[]),
            Self::ListParameters => (api_path!("parameters"), "component name value", &[]),
            Self::ListGlobalParameters => (api_path!("global-parameters"), "name value", &[]),
            Self::ListVhostLimits { global: true } => (
                api_path!("vhost-limits"),
                "vhost limits",
                &[("limits", "value")],
            ),
            Self::ListVhostLimits { .. } => (
                api_path!("vhost-limits/{}", vhost),
                "vhost limits",
                &[("limits", "value")],
            ),
            Self::ListUserLimits { user: None, .. } => (
                api_path!("user-limits"),
                "user limits",
                &[("limits", "value")],
            ),
            Self::ListUserLimits {
                user: Some(user), ..
            } => (
                api_path!("user-limits/{}", user),
                "user limits",
                &[("limits", "value")],
            ),
        };
        let headings = match self.columns() {
            [] => Vec::from_iter(default.split(' ')),
            chosen => chosen.iter().map(String::as_str).collect(),
        };
        let field_of = |heading| {
            aliases
                .iter()
                .find(|(alias, _)| *alias == heading)
                .map_or(heading, |(_, field)| *field)
        };
        let fields = Vec::from_iter(headings.iter().copied().map(field_of));

        // A queue has some forty fields, and there may be 100,000 of them.
        let query = match self {
            Self::ListQueues(_) => format!("?columns={}", encoded(&fields.join(","))),
            _ => String::new(),
        };
        let mut items = ctl
            .api
            .list(&format!("{path}{query}"))
            .context("cannot get the list")?;
        match self {
            Self::ListParameters => items.retain(|item| item["vhost"] == vhost),
            Self::ListBindings(_) => {
                items
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|binding| {
                        binding.insert("source_kind".into(), "exchange".into());
                    })
            }
            _ => {}
        }
        let pointers = Vec::from_iter(
            fields
                .iter()
                .map(|field| format!("/{}", field.replace('.', "/"))),
        );
        for (field, pointer) in fields.iter().zip(&pointers) {
            let is_optional = OPTIONAL
                .iter()
                .any(|optional| field.split('.').next() == Some(optional));
            if !is_optional
                && !items.is_empty()
                && items.iter().all(|item| item.pointer(pointer).is_none())
            {
                bail!("there is no column {field:?}");
            }
        }
        let row = |item: &Value| {
            let cells = pointers
                .iter()
                .map(|pointer| item.pointer(pointer).cloned());
            cells.map(Option::unwrap_or_default).collect()
        };
        ctl.out.table(&headings, items.iter().map(row))
    }

    fn columns(&self) -> &[String] {
        match self {
            Self::ListQueues(chosen)
            | Self::ListExchanges(chosen)
            | Self::ListBindings(chosen)
            | Self::ListConnections(chosen)
            | Self::ListChannels(chosen)
            | Self::ListConsumers(chosen)
            | Self::ListVhosts(chosen) => &chosen.columns,
            _ => &[],
        }
    }
}
