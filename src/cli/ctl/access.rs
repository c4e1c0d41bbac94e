//! Verbs for users, permissions and virtual hosts.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::api::api_path;
use super::{Ctl, name};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Add a user, with no tags or permissions
    AddUser {
        #[arg(value_parser = name)]
        user: String,
        /// [default: a line of standard input]
        password: Option<String>,
        /// The password is a salted SHA-256 hash, as in a definitions file
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Remove a user, and close its connections
    DeleteUser { user: String },
    /// Replace a user's password
    ChangePassword {
        user: String,
        /// [default: a line of standard input]
        password: Option<String>,
    },
    /// Leave a user only certificates to log in with
    ClearPassword { user: String },
    /// Replace a user's tags, such as administrator or monitoring
    SetUserTags { user: String, tags: Vec<String> },
    /// Say which exchanges and queues of a virtual host a user may use
    SetPermissions(Permissions),
    /// Do that in every virtual host
    SetPermissionsGlobally(Permissions),
    /// Shut a user out of a virtual host
    ClearPermissions { user: String },
    /// Say which routing keys of a topic exchange a user may use
    SetTopicPermissions {
        user: String,
        exchange: String,
        write: String,
        read: String,
    },
    /// Remove a user's topic permissions, for one exchange or for all
    ClearTopicPermissions {
        user: String,
        #[arg(value_parser = name)]
        exchange: Option<String>,
    },
    /// Add a virtual host
    AddVhost {
        #[arg(value_parser = name)]
        name: String,
        #[arg(long)]
        description: Option<String>,
        /// Separated by commas
        #[arg(long)]
        tags: Option<String>,
        #[arg(long = "default-queue-type", value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
    /// Remove a virtual host and all that is in it
    DeleteVhost { name: String },
}

/// Regular expressions. An empty one allows nothing.
#[derive(clap::Args)]
pub struct Permissions {
    user: String,
    /// A pattern for what it may declare and delete
    configure: String,
    /// A pattern for what it may publish to
    write: String,
    /// A pattern for what it may consume from
    read: String,
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let vhost = ctl.vhost;
        match self {
            Self::AddUser {
                user,
                password,
                pre_hashed_password,
            } => {
                let path = api_path!("users/{}", user);
                ensure!(
                    ctl.api.find(&path)?.is_none(),
                    "user {user:?} already exists"
                );
                let field = if pre_hashed_password {
                    "password_hash"
                } else {
                    "password"
                };
                let body = json!({ field: given_or_read(password)?, "tags": [] });
                ctl.api
                    .put(&path, &body)
                    .with_context(|| format!("cannot add user {user:?}"))?;
                ctl.out.done(format!("Added user {user:?}"))
            }
            Self::DeleteUser { user } => {
                ctl.delete(api_path!("users/{}", user), format!("user {user:?}"))
            }
            Self::ChangePassword { user, password } => {
                let body = json!({ "tags": existing(ctl, &user)?["tags"], "password": given_or_read(password)? });
                ctl.put(
                    api_path!("users/{}", user),
                    body,
                    format!("the password of user {user:?}"),
                )
            }
            Self::ClearPassword { user } => {
                let body = json!({ "tags": existing(ctl, &user)?["tags"], "password_hash": "" });
                ctl.put(
                    api_path!("users/{}", user),
                    body,
                    format!("user {user:?} to have no password"),
                )
            }
            Self::SetUserTags { user, tags } => {
                let old = existing(ctl, &user)?;
                let body = json!({ "tags": tags, "password_hash": old["password_hash"], "hashing_algorithm": old["hashing_algorithm"] });
                ctl.put(
                    api_path!("users/{}", user),
                    body,
                    format!("the tags of user {user:?}"),
                )
            }
            Self::SetPermissions(permissions) => permissions.set(ctl, vhost),
            Self::SetPermissionsGlobally(permissions) => {
                let vhosts = ctl.api.list(&api_path!("vhosts"))?;
                let mut names = vhosts.iter().filter_map(|vhost| vhost["name"].as_str());
                names.try_for_each(|vhost| permissions.set(ctl, vhost))
            }
            Self::ClearPermissions { user } => ctl.delete(
                api_path!("permissions/{}/{}", vhost, user),
                ctl.named("the permissions of user", &user),
            ),
            Self::SetTopicPermissions {
                user,
                exchange,
                write,
                read,
            } => ctl.put(
                api_path!("topic-permissions/{}/{}", vhost, user),
                json!({ "exchange": exchange, "write": write, "read": read }),
                ctl.named("the topic permissions of user", &user),
            ),
            Self::ClearTopicPermissions { user, exchange } => {
                let path = match exchange {
                    Some(exchange) => {
                        api_path!("topic-permissions/{}/{}/{}", vhost, user, exchange)
                    }
                    None => api_path!("topic-permissions/{}/{}", vhost, user),
                };
                ctl.delete(path, ctl.named("the topic permissions of user", &user))
            }
            Self::AddVhost {
                name,
                description,
                tags,
                default_queue_type,
            } => {
                let fields = [
                    ("description", description),
                    ("tags", tags),
                    ("default_queue_type", default_queue_type),
                ];
                let given = fields
                    .into_iter()
                    .filter_map(|(field, value)| Some((field, value?)));
                ctl.put(
                    api_path!("vhosts/{}", name),
                    given.collect(),
                    format!("up vhost {name:?}"),
                )
            }
            Self::DeleteVhost { name } => {
                ctl.delete(api_path!("vhosts/{}", name), format!("vhost {name:?}"))
            }
        }
    }
}

impl Permissions {
    fn set(&self, ctl: &Ctl, vhost: &str) -> Result<()> {
        let Self {
            user,
            configure,
            write,
            read,
        } = self;
        ctl.put(
            api_path!("permissions/{}/{}", vhost, user),
            json!({ "configure": configure, "write": write, "read": read }),
            format!("the permissions of user {user:?} in vhost {vhost:?}"),
        )
    }
}

fn existing(ctl: &Ctl, user: &str) -> Result<Value> {
    let found = ctl.api.find(&api_path!("users/{}", user))?;
    found.with_context(|| format!("there is no user {user:?}"))
}

/// Standard input keeps a password out of the shell's history and the list of processes.
fn given_or_read(password: Option<String>) -> Result<String> {
    let password = match password {
        Some(given) => given,
        None if io::stdin().is_terminal() => rpassword::prompt_password("Password: ")?,
        None => io::stdin().lines().next().transpose()?.unwrap_or_default(),
    };
    ensure!(!password.is_empty(), "the password is empty");
    Ok(password)
}
