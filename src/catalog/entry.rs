//! What an operator defines: virtual hosts, users, permissions, policies and parameters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Arguments, PasswordHash, Pattern};
use crate::arguments::QueueType;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostDefinition {
    pub name: Box<str>,
    pub description: Box<str>,
    pub tags: Vec<String>,
    /// Overrides the broker's.
    pub default_queue_type: Option<QueueType>,
    pub protected_from_deletion: bool,
    pub limits: Limits,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Box<str>,
    pub password: PasswordHash,
    pub tags: Vec<String>,
    pub limits: Limits,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "max-channels")]
    Channels,
    #[serde(rename = "max-connections")]
    Connections,
    #[serde(rename = "max-queues")]
    Queues,
}

/// A negative value is no limit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits(pub BTreeMap<Limit, i64>);

impl Limits {
    /// The limit's value, if `count` leaves no room for one more.
    pub fn reached(&self, limit: Limit, count: usize) -> Option<usize> {
        let most = usize::try_from(*self.0.get(&limit)?).ok()?;
        (count >= most).then_some(most)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub user: Box<str>,
    pub vhost: Box<str>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// Limits the routing keys that a user may publish with, and bind with, on one topic exchange.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub user: Box<str>,
    pub vhost: Box<str>,
    pub exchange: Box<str>,
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Box<str>,
    pub author: Author,
    pub name: Box<str>,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Arguments,
}

/// An operator's policy applies on top of a user's, and can only tighten it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Author {
    User,
    Operator,
}

impl Author {
    /// The part of a policy's path after the virtual host.
    pub fn segment(self) -> &'static str {
        match self {
            Self::User => "policy",
            Self::Operator => "operator_policy",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// Configures a plugin of RabbitMQ's, such as a shovel. It is only kept, so that an export has it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub vhost: Box<str>,
    pub component: Box<str>,
    pub name: Box<str>,
    pub json: Box<str>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GlobalParameter {
    pub name: Box<str>,
    pub json: Box<str>,
}

impl GlobalParameter {
    /// Made with the data directory, and never changed.
    pub const CLUSTER_ID: &str = "internal_cluster_id";
    /// Overrides the configured name.
    pub const CLUSTER_NAME: &str = "cluster_name";
}

/// Identifies an entry. Keys that share the start of their paths are adjacent.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryKey {
    pub kind: EntryKind,
    pub path: Vec<Box<str>>,
}

/// One variant of [`Entry`].
pub trait Listed: Clone + Into<Entry> {
    const KIND: EntryKind;

    fn from_entry(entry: &Entry) -> Option<&Self>;

    fn key(path: &[&str]) -> EntryKey {
        EntryKey {
            kind: Self::KIND,
            path: path.iter().copied().map(Box::from).collect(),
        }
    }
}

/// Lists each kind of entry with the path that identifies one.
macro_rules! entries {
    ($($variant:ident($type:ty): |$entry:ident| $path:expr,)*) => {
        #[derive(Clone, PartialEq, Serialize, Deserialize)]
        pub enum Entry {
            $($variant($type),)*
        }

        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum EntryKind {
            $($variant,)*
        }

        impl Entry {
            pub fn key(&self) -> EntryKey {
                match self {
                    $(Self::$variant($entry) => <$type>::key(&$path),)*
                }
            }
        }

        $(impl From<$type> for Entry {
            fn from(entry: $type) -> Self {
                Self::$variant(entry)
            }
        }

        impl Listed for $type {
            const KIND: EntryKind = EntryKind::$variant;

            fn from_entry(entry: &Entry) -> Option<&Self> {
                if let Entry::$variant(entry) = entry { Some(entry) } else { None }
            }
        })*
    };
}

entries! {
    Vhost(VhostDefinition): |it| [&it.name],
    User(User): |it| [&it.name],
    Permission(Permission): |it| [&it.user, &it.vhost],
    TopicPermission(TopicPermission): |it| [&it.user, &it.vhost, &it.exchange],
    Policy(Policy): |it| [&it.vhost, it.author.segment(), &it.name],
    Parameter(Parameter): |it| [&it.vhost, &it.component, &it.name],
    GlobalParameter(GlobalParameter): |it| [&it.name],
}

impl EntryKind {
    /// Those whose paths start with a user.
    pub const OF_USERS: [Self; 3] = [Self::User, Self::Permission, Self::TopicPermission];
}

impl EntryKey {
    /// The part of `map` whose keys are of this kind, and start with this path.
    pub fn prefix_of<V>(self, map: &BTreeMap<Self, V>) -> impl Iterator<Item = (&Self, &V)> {
        map.range(self.clone()..)
            .take_while(move |(key, _)| key.kind == self.kind && key.path.starts_with(&self.path))
    }

    /// The virtual host that the entry is, or goes with.
    pub fn vhost(&self) -> Option<&str> {
        match self.kind {
            EntryKind::Vhost | EntryKind::Policy | EntryKind::Parameter => Some(&self.path[0]),
            EntryKind::Permission | EntryKind::TopicPermission => Some(&self.path[1]),
            EntryKind::User | EntryKind::GlobalParameter => None,
        }
    }

    /// The user that the entry is, or goes with.
    pub fn user(&self) -> Option<&str> {
        EntryKind::OF_USERS
            .contains(&self.kind)
            .then(|| &*self.path[0])
    }
}
