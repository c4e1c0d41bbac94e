//! Changes of the catalog, in the form in which a cluster agrees on them.
//!
//! Every node checks and carries out the same commands in the same order, so none may depend on
//! a clock, a setting of the node or a queue's messages. Carrying one out twice in a row, as after
//! a crash, must change nothing more.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leveret_codec::ReplyCode;
use serde::{Deserialize, Serialize};

use super::{Eventual, Node};
use crate::catalog::{
    Arguments, Change, Definition, Entry, EntryKey, ExchangeDefinition, Id, QueueDefinition,
    TopologyChange,
};
use crate::error::AmqpError;
use crate::store::{self, Rows, StoreError};

/// A command's ids follow from its place in the log, above any that a single node has given out.
const FIRST_ID: Id = 1 << 44;
const ID_BITS_PER_COMMAND: u32 = 22;

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    /// In the virtual host of that name.
    Topology(Box<str>, Order),
    /// What an editor staged, to be committed as one.
    Edit(Vec<Step>),
    DeleteQueues(Vec<Id>),
}

/// What a client asks of a virtual host.
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    DeclareQueue(QueueDefinition),
    DeleteQueue(Id),
    DeclareExchange(ExchangeDefinition),
    DeleteExchange { name: Box<str>, if_unused: bool },
    Bind(NamedBinding),
    Unbind(NamedBinding),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NamedBinding {
    pub source: Box<str>,
    pub destination: Endpoint,
    pub key: Box<str>,
    pub arguments: Arguments,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Endpoint {
    Queue { name: Box<str>, connection: Id },
    Exchange(Box<str>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Put(Entry),
    Remove(EntryKey),
    DeclareQueue(Box<str>, QueueDefinition),
    DeclareExchange(Box<str>, ExchangeDefinition),
    Bind(Box<str>, NamedBinding),
}

/// Gives out rising ids.
#[derive(Clone)]
pub struct Ids(Arc<AtomicU64>);

impl Ids {
    pub(super) fn from(first: Id) -> Self {
        Self(Arc::new(first.into()))
    }

    pub(super) fn next(&self) -> Id {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn skip(&self, id: Id) {
        self.0.fetch_max(id + 1, Ordering::Relaxed);
    }
}

impl Node {
    /// The command is under way whether or not the result is awaited.
    pub(super) fn submit(&self, command: Command) -> Eventual<()> {
        let cluster = self.cluster();
        self.detach(Eventual::later(async move {
            cluster.ok_or_else(stopping)?.submit(command).await
        }))
    }

    /// Has it run to its end, whether or not it is awaited.
    pub(super) fn detach<T: Send + 'static>(&self, eventual: Eventual<T>) -> Eventual<T> {
        let Eventual::Later(future) = eventual else {
            return eventual;
        };
        let task = self.runtime.spawn(future);
        Eventual::later(async { task.await.map_err(|_| stopping())? })
    }

    /// For the command at an index of the catalog's log. This blocks on locks.
    pub fn carry_out(self: &Arc<Self>, command: Command, index: u64) -> Result<(), AmqpError> {
        self.shards()
            .catalog_under_way
            .store(index, Ordering::SeqCst);
        let ids = Ids::from(FIRST_ID + (index << ID_BITS_PER_COMMAND));
        match command {
            Command::Topology(name, order) => {
                let missing = || AmqpError::not_found(format!("no vhost '{name}'"));
                let vhost = self.vhost(&name).ok_or_else(missing)?;
                vhost.carry_out(self, order, &ids)?;
            }
            Command::Edit(steps) => {
                let mut editor = self.edit_alone(ids);
                steps.into_iter().try_for_each(|step| editor.repeat(step))?;
                editor.commit()?;
            }
            Command::DeleteQueues(queues) => {
                for queue in queues.into_iter().filter_map(|id| self.shards().queue(id)) {
                    if let Some(vhost) = queue.vhost.upgrade() {
                        vhost.carry_out(self, Order::DeleteQueue(queue.id), &ids)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Turns the catalog that `old` describes into that of `new`. Ids are never used again, so a
    /// definition that is in both is the same.
    pub fn replace_catalog(
        self: &Arc<Self>,
        old: &Rows,
        new: &Rows,
        index: u64,
    ) -> store::Result<()> {
        self.shards()
            .catalog_under_way
            .store(index, Ordering::SeqCst);
        let mut changes = Vec::new();
        for (key, row) in old.iter().rev().filter(|(key, _)| !new.contains_key(key)) {
            changes.extend(Change::from_row(*key, row)?.map(|change| match change {
                Change::Put(id, entry) => Change::Remove(id, entry.key()),
                Change::Topology(
                    vhost,
                    TopologyChange::Create(id, Definition::Binding(binding)),
                ) => Change::Topology(vhost, TopologyChange::Unbind(id, binding)),
                Change::Topology(vhost, _) => {
                    Change::Topology(vhost, TopologyChange::Delete(key.id))
                }
                change @ Change::Remove(..) => change,
            }));
        }
        let removals = std::mem::take(&mut changes);
        for (key, row) in new.iter().filter(|(key, row)| old.get(key) != Some(row)) {
            changes.extend(Change::from_row(*key, row)?);
        }
        // Apart, so that a virtual host which was deleted and made again loses its connections.
        [removals, changes].into_iter().try_for_each(|changes| {
            let applied = self.edit_alone(self.ids.clone()).apply(changes);
            applied.map_err(|error| StoreError::Undecodable(error.to_string()))
        })
    }
}

fn stopping() -> AmqpError {
    AmqpError::new(ReplyCode::ResourceError, "the broker is stopping")
}
