//! Every change to what the broker has been told to be, and the row that stores it.

use serde::{Deserialize, Serialize};

use super::{Binding, Definition, Entry, EntryKey, Id};
use crate::store::{self, RowKey, RowKind};

/// A list of these that is committed together is one record of the journal.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Put(Id, Entry),
    Remove(Id, EntryKey),
    /// In the virtual host of that name.
    Topology(Box<str>, TopologyChange),
}

#[derive(Serialize, Deserialize)]
pub enum TopologyChange {
    Create(Id, Definition),
    Unbind(Id, Binding),
    /// A queue or an exchange, whose bindings have gone before it.
    Delete(Id),
}

type RowChange = (RowKey, Option<Vec<u8>>);

impl Change {
    pub fn row(&self) -> RowChange {
        match self {
            Self::Put(id, entry) => (RowKey::of(RowKind::Entry, *id), Some(store::encode(entry))),
            Self::Remove(id, _) => (RowKey::of(RowKind::Entry, *id), None),
            Self::Topology(vhost, change) => change.row(vhost),
        }
    }

    /// The change that wrote a row, unless that holds something else.
    pub fn from_row(key: RowKey, mut row: &[u8]) -> store::Result<Option<Self>> {
        Ok(match key.kind {
            RowKind::Entry => Some(Self::Put(key.id, store::decode(&mut row)?)),
            RowKind::Definition => {
                let (vhost, definition) = store::decode(&mut row)?;
                let change = TopologyChange::Create(key.id, definition);
                Some(Self::Topology(vhost, change))
            }
            _ => None,
        })
    }
}

impl TopologyChange {
    pub fn row(&self, vhost: &str) -> RowChange {
        let (id, row) = match self {
            Self::Create(id, definition) => (id, Some(store::encode(&(vhost, definition)))),
            Self::Unbind(id, _) | Self::Delete(id) => (id, None),
        };
        (RowKey::of(RowKind::Definition, *id), row)
    }
}
