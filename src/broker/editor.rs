//! Stages an operator's changes, and commits them as one record or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{ArcMutexGuard, MutexGuard, RawMutex};

use super::command::{Command, Ids, Step};
use super::import::Planned;
use super::vhost::Definitions;
use super::{Node, Vhost};
use crate::catalog::{
    Change, Entry, EntryKey, EntryKind, Listed, Policy, TopologyChange, User, VhostDefinition,
};
use crate::error::AmqpError;
use crate::policy::Policies;
use crate::store::{Position, RowChanges};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Created,
    Updated,
    Unchanged,
}

/// There is one at a time. Dropping it changes nothing.
pub struct Editor<'a> {
    pub node: &'a Arc<Node>,
    /// The position of the last commit of any editor.
    turn: MutexGuard<'a, Position>,
    /// `None` removes.
    staged: BTreeMap<EntryKey, Option<Entry>>,
    sites: BTreeMap<Box<str>, Site>,
    pub(super) ids: Ids,
    /// In a cluster, staging is a rehearsal. These steps are what every node then does.
    script: Option<Vec<Step>>,
}

/// A virtual host that the editor has locked. A new one is not yet known to the node.
pub(super) struct Site {
    pub vhost: Arc<Vhost>,
    pub definitions: ArcMutexGuard<RawMutex, Definitions>,
    pub changes: Vec<TopologyChange>,
    pub planned: Planned,
}

impl Node {
    pub fn edit(self: &Arc<Self>) -> Editor<'_> {
        Editor {
            script: self.shards.as_ref().map(|_| Vec::new()),
            ..self.edit_alone(self.ids.clone())
        }
    }

    /// It changes this node only.
    pub(super) fn edit_alone(self: &Arc<Self>, ids: Ids) -> Editor<'_> {
        Editor {
            ids,
            script: None,
            node: self,
            turn: self.editing.lock(),
            staged: BTreeMap::new(),
            sites: BTreeMap::new(),
        }
    }
}

impl Editor<'_> {
    /// As it will be after the commit.
    pub fn get<T: Listed>(&self, path: &[&str]) -> Option<T> {
        T::from_entry(&self.find(&T::key(path))?).cloned()
    }

    fn find(&self, key: &EntryKey) -> Option<Entry> {
        match self.staged.get(key) {
            Some(staged) => staged.clone(),
            None => Some(self.node.entries.read().find(key)?.1.clone()),
        }
    }

    /// Fails if its user or virtual host does not exist.
    pub fn put(&mut self, entry: impl Into<Entry>) -> Result<Effect, AmqpError> {
        let entry = entry.into();
        let key = entry.key();
        if let Some(user) = key.user().filter(|_| key.kind != EntryKind::User)
            && self.get::<User>(&[user]).is_none()
        {
            return Err(AmqpError::not_found(format!("no user '{user}'")));
        }
        if let Some(vhost) = key.vhost().filter(|_| key.kind != EntryKind::Vhost) {
            self.check_vhost_exists(vhost)?;
        }
        let effect = match self.find(&key) {
            Some(current) if current == entry => return Ok(Effect::Unchanged),
            Some(_) => Effect::Updated,
            None => Effect::Created,
        };
        if let Entry::Vhost(definition) = &entry {
            let ids = self.ids.clone();
            let site = self.site(&definition.name);
            if effect == Effect::Created {
                Vhost::standard_exchanges()
                    .try_for_each(|exchange| site.create_exchange(&ids, exchange))?;
            }
        }
        self.note(|| Step::Put(entry.clone()));
        self.staged.insert(key, Some(entry));
        Ok(effect)
    }

    pub fn check_vhost_exists(&self, name: &str) -> Result<VhostDefinition, AmqpError> {
        self.get(&[name])
            .ok_or_else(|| AmqpError::not_found(format!("no vhost '{name}'")))
    }

    /// Tells whether it was there. A user or a virtual host takes along all that is its own.
    pub fn remove<T: Listed>(&mut self, path: &[&str]) -> bool {
        self.remove_key(T::key(path))
    }

    fn remove_key(&mut self, key: EntryKey) -> bool {
        if self.find(&key).is_none() {
            return false;
        }
        let own = self.belongings(&key);
        self.staged.extend(own.into_iter().map(|key| (key, None)));
        if key.kind == EntryKind::Vhost {
            let site = self.site(&key.path[0]);
            site.changes = site.definitions.catalog.removal_of_everything();
        }
        self.note(|| Step::Remove(key.clone()));
        self.staged.insert(key, None);
        true
    }

    pub(super) fn note(&mut self, step: impl FnOnce() -> Step) {
        if let Some(script) = &mut self.script {
            script.push(step());
        }
    }

    pub(super) fn repeat(&mut self, step: Step) -> Result<(), AmqpError> {
        match step {
            Step::Put(entry) => self.put(entry).map(drop),
            Step::Remove(key) => {
                self.remove_key(key);
                Ok(())
            }
            Step::DeclareQueue(vhost, queue) => self.declare_settled_queue(&vhost, queue).map(drop),
            Step::DeclareExchange(vhost, exchange) => {
                self.declare_exchange(&vhost, exchange).map(drop)
            }
            Step::Bind(vhost, binding) => self.bind(&vhost, binding).map(drop),
        }
    }

    fn belongings(&self, owner: &EntryKey) -> Vec<EntryKey> {
        let entries = self.node.entries.read();
        match owner.kind {
            EntryKind::User => {
                let of_kind = |kind| {
                    let prefix = EntryKey {
                        kind,
                        ..owner.clone()
                    };
                    let staged = prefix.clone().prefix_of(&self.staged).map(|(key, _)| key);
                    entries.keys_under(prefix).chain(staged).cloned()
                };
                EntryKind::OF_USERS.into_iter().flat_map(of_kind).collect()
            }
            EntryKind::Vhost => {
                let known = entries.keys().chain(self.staged.keys());
                known
                    .filter(|key| key.vhost() == owner.vhost())
                    .cloned()
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn site(&mut self, name: &str) -> &mut Site {
        self.sites.entry(name.into()).or_insert_with(|| {
            let vhost = self.node.vhost(name).unwrap_or_else(|| Vhost::new(name));
            Site {
                definitions: vhost.definitions.lock_arc(),
                vhost,
                changes: Vec::new(),
                planned: Planned::default(),
            }
        })
    }

    /// Tells what an answer must wait for. Even one that changed nothing must, as it may repeat a
    /// change that is still on its way to the disk. In a cluster this blocks.
    pub fn commit(mut self) -> Result<Position, AmqpError> {
        let (node, mut changes) = (self.node, Vec::new());
        if let Some(script) = self.script.take() {
            drop(self);
            if !script.is_empty() {
                node.runtime
                    .block_on(node.submit(Command::Edit(script)).get())?;
            }
            return Ok(Position::default());
        }
        let entries = node.entries.read();
        for (key, entry) in std::mem::take(&mut self.staged) {
            let id = entries.find(&key).map(|(id, _)| id);
            changes.extend(match entry {
                Some(entry) => Some(Change::Put(id.unwrap_or_else(|| self.ids.next()), entry)),
                None => id.map(|id| Change::Remove(id, key)),
            });
        }
        drop(entries);
        let mut rows: RowChanges = changes.iter().map(Change::row).collect();
        for (name, site) in &mut self.sites {
            rows.extend(
                site.definitions
                    .catalog
                    .durable(&site.changes, node.shards.is_some())
                    .map(|change| change.row(name)),
            );
            changes.extend(
                site.changes
                    .drain(..)
                    .map(|change| Change::Topology(name.clone(), change)),
            );
            *self.turn = site.definitions.position.max(*self.turn);
        }
        if !rows.is_empty() {
            *self.turn = node.store.write_rows(rows);
        }
        for site in self.sites.values_mut() {
            site.definitions.position = *self.turn;
        }
        self.apply(changes).expect("the changes were checked");
        Ok(*self.turn)
    }

    /// The one way in which changes that are in the journal take effect, live and at recovery.
    /// Those of entries come first, and act as one: no queue sees a state between two policies.
    pub(super) fn apply(&mut self, changes: Vec<Change>) -> Result<(), AmqpError> {
        let (node, mut topology) = (self.node, Vec::new());
        let (mut vhosts, mut users) = (BTreeSet::<Box<str>>::new(), BTreeSet::<Box<str>>::new());
        let mut entries = node.entries.write();
        for change in changes {
            let key = match change {
                Change::Put(id, entry) => {
                    let key = entry.key();
                    entries.insert(id, entry);
                    key
                }
                Change::Remove(_, key) => {
                    entries.remove(&key);
                    key
                }
                Change::Topology(vhost, change) => {
                    topology.push((vhost, change));
                    continue;
                }
            };
            users.extend(key.user().map(Box::from));
            if matches!(key.kind, EntryKind::Vhost | EntryKind::Policy) {
                vhosts.extend(key.vhost().map(Box::from));
            }
        }
        drop(entries);

        let mut changed = Vec::new();
        for name in &vhosts {
            let Site {
                vhost, definitions, ..
            } = self.site(name);
            let entries = node.entries.read();
            *vhost.definition.write() = entries.get::<VhostDefinition>(&[name]).cloned();
            let policies = Policies::new(entries.under::<Policy>(&[name]));
            changed.push(policies.changed_from(&definitions.policies));
            definitions.policies = policies;
        }
        for (name, change) in topology {
            let Site {
                vhost, definitions, ..
            } = self.site(&name);
            vhost.apply(node, definitions, change)?;
        }
        for (name, changed) in vhosts.into_iter().zip(changed) {
            let Site {
                vhost, definitions, ..
            } = &self.sites[&name];
            if vhost.is_deleted() {
                node.vhosts.remove(&name);
                node.clients.retire_vhost(&name);
            } else if node.vhosts.insert(name, vhost.clone()).is_some() {
                // Only now, as a policy may dead-letter at once to an exchange that came with it.
                vhost.apply_policies(node, definitions, &changed);
            }
        }
        node.renew_rights(&users);
        Ok(())
    }
}
