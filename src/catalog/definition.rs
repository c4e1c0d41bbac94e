//! Queues, exchanges and bindings as they were declared, and as they are stored.

use leveret_codec::Table;
use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::arguments::QueueType;

/// Names one definition for good: a queue that is deleted and declared again gets a new one.
pub type Id = u64;

#[derive(Serialize, Deserialize)]
pub enum Definition {
    Queue(QueueDefinition),
    Exchange(ExchangeDefinition),
    Binding(Binding),
}

#[derive(Default, Serialize, Deserialize, Clone)]
pub struct QueueDefinition {
    pub name: Box<str>,
    /// Settled by the declare, from the arguments and the virtual host's default.
    pub kind: QueueType,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<Id>,
    /// In a cluster, where it lives if it is not replicated.
    pub node: Option<NodeId>,
    pub arguments: Arguments,
}

#[derive(Serialize, Deserialize, Clone)]
pub struct ExchangeDefinition {
    pub name: Box<str>,
    pub kind: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Arguments,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Id,
    pub destination: Id,
    pub key: Box<str>,
    /// Sorted by name.
    pub arguments: Arguments,
}

impl Binding {
    /// Sorts before every other binding between the two.
    pub(super) fn first(source: Id, destination: Id) -> Self {
        Self {
            source,
            destination,
            key: Box::default(),
            arguments: Arguments::default(),
        }
    }
}

/// An encoded field table.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arguments(Box<[u8]>);

impl Arguments {
    pub fn table(&self) -> Table<'_> {
        Table::parse(&self.0).expect("it was made from a table")
    }
}

impl From<Table<'_>> for Arguments {
    fn from(table: Table<'_>) -> Self {
        Self(table.as_bytes().into())
    }
}
