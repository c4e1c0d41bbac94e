//! Verbs for queues, routes and connections.

use anyhow::{Context, Result};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{Refusal, api_path};
use super::output::cell;
use super::{Ctl, Object, items, json_object, name};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Remove a queue's ready messages
    PurgeQueue { queue: String },
    /// Remove a queue
    DeleteQueue {
        queue: String,
        /// Only if it has no messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
    },
    /// Show a queue's settings, and where each comes from
    QueueSettings { queue: String },
    /// Show where a message would go, without publishing it
    Route {
        /// '' or amq.default is the default exchange
        exchange: String,
        #[arg(default_value = "")]
        routing_key: String,
        /// The message's headers, such as '{"region": "eu"}'
        #[arg(long, value_name = "JSON", value_parser = json_object)]
        headers: Option<Object>,
    },
    /// Close a connection
    CloseConnection {
        /// As `list_connections name` shows it
        #[arg(value_parser = name)]
        connection: String,
        /// What the client is told
        reason: String,
    },
    /// Close the connections of a virtual host
    CloseAllConnections {
        /// What the clients are told
        reason: String,
        /// Of every virtual host
        #[arg(long, conflicts_with = "vhost")]
        global: bool,
        /// Close no more than this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<usize>,
    },
    /// Close a user's connections
    CloseAllUserConnections {
        #[arg(value_parser = name)]
        user: String,
        /// What the clients are told
        reason: String,
    },
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let vhost = ctl.vhost;
        let close = |path: String, reason: &str| {
            ctl.api
                .send(Method::DELETE, &path, Some(reason), Default::default())
        };
        match self {
            Self::PurgeQueue { queue } => ctl.delete(
                api_path!("queues/{}/{}/contents", vhost, queue),
                ctl.named("the ready messages of queue", &queue),
            ),
            Self::DeleteQueue {
                queue,
                if_empty,
                if_unused,
            } => {
                let path = api_path!("queues/{}/{}", vhost, queue);
                ctl.delete(
                    format!("{path}?if-empty={if_empty}&if-unused={if_unused}"),
                    ctl.named("queue", &queue),
                )
            }
            Self::QueueSettings { queue } => settings(ctl, &queue),
            Self::Route {
                exchange,
                routing_key,
                headers,
            } => {
                let exchange = if exchange.is_empty() {
                    "amq.default"
                } else {
                    &exchange
                };
                route(
                    ctl,
                    exchange,
                    json!({ "routing_key": routing_key, "properties": { "headers": headers } }),
                )
            }
            Self::CloseConnection { connection, reason } => {
                close(api_path!("connections/{}", connection), &reason)
                    .with_context(|| format!("cannot close {connection:?}"))?;
                ctl.out.done(format!("Closed {connection:?}"))
            }
            Self::CloseAllConnections {
                reason,
                global,
                limit,
            } => {
                let path = if global {
                    api_path!("connections")
                } else {
                    api_path!("vhosts/{}/connections", vhost)
                };
                let open = ctl.api.list(&format!("{path}?columns=name"))?;
                let mut closed = 0;
                for connection in open
                    .iter()
                    .filter_map(|each| each["name"].as_str())
                    .take(limit.unwrap_or(usize::MAX))
                {
                    match close(api_path!("connections/{}", connection), &reason) {
                        // It has closed by itself meanwhile.
                        Err(error) if Refusal::status_of(&error) == Some(StatusCode::NOT_FOUND) => {
                        }
                        outcome => closed += outcome.map(|_| 1)?,
                    }
                }
                ctl.out.done(format!("Connections closed: {closed}"))
            }
            Self::CloseAllUserConnections { user, reason } => {
                close(api_path!("connections/username/{}", user), &reason)?;
                ctl.out
                    .done(format!("Closed the connections of user {user:?}"))
            }
        }
    }
}

fn settings(ctl: &Ctl, queue: &str) -> Result<()> {
    let answer = ctl
        .api
        .get(&api_path!("queues/{}/{}/settings", ctl.vhost, queue));
    let answer = answer.with_context(|| format!("cannot read {}", ctl.named("queue", queue)))?;
    if ctl.out.is_json() {
        return ctl.out.json(&answer);
    }
    let origin = |offer: &Value| {
        let (origin, policy) = (
            cell(&offer["origin"]),
            offer["policy"].as_str().unwrap_or_default(),
        );
        format!("{origin} {policy}").trim_end().to_owned()
    };
    let row = |setting: &Value| {
        let losers = items(&setting["overrides"])
            .map(|offer| format!("{} from {}", offer["value"], origin(offer)));
        vec![
            setting["name"].clone(),
            setting["value"].clone(),
            origin(setting).into(),
            setting["in_effect"].clone(),
            Vec::from_iter(losers).join(", ").into(),
        ]
    };
    ctl.out.table(
        &["setting", "value", "from", "in_effect", "overrides"],
        items(&answer["settings"]).map(row),
    )?;
    items(&answer["warnings"]).for_each(|warning| eprintln!("warning: {}", cell(warning)));
    Ok(())
}

fn route(ctl: &Ctl, exchange: &str, message: Value) -> Result<()> {
    let answer = ctl.api.post(
        &api_path!("exchanges/{}/{}/route", ctl.vhost, exchange),
        message.to_string(),
    );
    let answer =
        answer.with_context(|| format!("cannot route from {}", ctl.named("exchange", exchange)))?;
    if ctl.out.is_json() {
        return ctl.out.json(&answer);
    }
    let steps = [
        ("exchanges", "passes exchange"),
        ("delayed_at", "waits at exchange"),
        ("queues", "reaches queue"),
    ];
    let rows = steps.into_iter().flat_map(|(field, step)| {
        items(&answer[field]).map(move |name| vec![step.into(), name.clone()])
    });
    ctl.out.table(&["message", "name"], rows)?;
    if answer["routed"] == false {
        eprintln!("warning: it would reach no queue");
    }
    Ok(())
}
