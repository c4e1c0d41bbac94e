//! What the broker has been told to be: operators' entries, and each virtual host's queues,
//! exchanges and bindings, with how those depend on each other.

mod change;
mod definition;
mod entries;
mod entry;
mod password;
mod pattern;
mod shard;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

pub use self::change::{Change, TopologyChange};
pub use self::definition::{
    Arguments, Binding, Definition, ExchangeDefinition, Id, QueueDefinition,
};
pub use self::entries::Entries;
pub use self::entry::{
    ApplyTo, Author, Entry, EntryKey, EntryKind, GlobalParameter, Limit, Limits, Listed, Parameter,
    Permission, Policy, TopicPermission, User, VhostDefinition,
};
pub use self::password::{Hashing, PasswordHash};
pub use self::pattern::Pattern;
pub use self::shard::{NodeId, Shard};

/// `H` is a handle to the live queue or exchange.
pub struct Catalog<H> {
    objects: HashMap<Id, Object<H>>,
    bindings: BTreeMap<Binding, Id>,
    /// The destination and source of each binding.
    incoming: BTreeSet<(Id, Id)>,
}

struct Object<H> {
    handle: H,
    durable: bool,
    goes_with_last_binding: bool,
    outgoing: usize,
}

impl<H> Default for Catalog<H> {
    fn default() -> Self {
        Self {
            objects: HashMap::default(),
            bindings: BTreeMap::new(),
            incoming: BTreeSet::new(),
        }
    }
}

impl<H> Catalog<H> {
    pub fn handle(&self, id: Id) -> Option<&H> {
        self.objects.get(&id).map(|object| &object.handle)
    }

    pub fn binding_id(&self, binding: &Binding) -> Option<Id> {
        self.bindings.get(binding).copied()
    }

    pub fn is_source(&self, id: Id) -> bool {
        self.objects
            .get(&id)
            .is_some_and(|object| object.outgoing > 0)
    }

    /// Those of the changes, which have not been applied yet, that must survive a restart.
    /// In a cluster all do.
    pub fn durable<'a>(
        &self,
        changes: &'a [TopologyChange],
        all_do: bool,
    ) -> impl Iterator<Item = &'a TopologyChange> {
        let mut created = HashSet::default();
        changes.iter().filter(move |change| {
            let is_durable = |id: &Id| created.contains(id) || self.is_durable(*id);
            match change {
                _ if all_do => true,
                TopologyChange::Create(id, Definition::Queue(queue)) => {
                    queue.durable && created.insert(*id)
                }
                TopologyChange::Create(id, Definition::Exchange(exchange)) => {
                    exchange.durable && created.insert(*id)
                }
                TopologyChange::Create(_, Definition::Binding(binding))
                | TopologyChange::Unbind(_, binding) => {
                    is_durable(&binding.source) && is_durable(&binding.destination)
                }
                TopologyChange::Delete(id) => is_durable(id),
            }
        })
    }

    pub fn is_durable(&self, id: Id) -> bool {
        self.objects.get(&id).is_some_and(|object| object.durable)
    }

    /// By source, destination and key.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.keys()
    }

    pub fn removal_of_everything(&self) -> Vec<TopologyChange> {
        let bindings = self.bindings.iter();
        let unbinds = bindings.map(|(binding, id)| TopologyChange::Unbind(*id, binding.clone()));
        unbinds
            .chain(self.objects.keys().copied().map(TopologyChange::Delete))
            .collect()
    }

    pub fn insert(&mut self, id: Id, handle: H, durable: bool, goes_with_last_binding: bool) {
        self.objects.insert(
            id,
            Object {
                handle,
                durable,
                goes_with_last_binding,
                outgoing: 0,
            },
        );
    }

    pub fn remove(&mut self, id: Id) -> Option<H> {
        self.objects.remove(&id).map(|object| object.handle)
    }

    pub fn bind(&mut self, id: Id, binding: Binding) {
        self.objects
            .entry(binding.source)
            .and_modify(|source| source.outgoing += 1);
        self.incoming.insert((binding.destination, binding.source));
        self.bindings.insert(binding, id);
    }

    pub fn unbind(&mut self, binding: &Binding) {
        self.objects
            .entry(binding.source)
            .and_modify(|source| source.outgoing -= 1);
        self.bindings.remove(binding);
        if self
            .between(binding.source, binding.destination)
            .next()
            .is_none()
        {
            self.incoming.remove(&(binding.destination, binding.source));
        }
    }

    fn between(&self, source: Id, destination: Id) -> impl Iterator<Item = (&Binding, &Id)> {
        self.bindings
            .range(Binding::first(source, destination)..Binding::first(source, destination + 1))
    }

    /// The bindings between two objects, or only those with one key.
    pub fn linking<'a>(
        &'a self,
        source: Id,
        destination: Id,
        key: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Binding> {
        let first = Binding {
            key: key.unwrap_or_default().into(),
            ..Binding::first(source, destination)
        };
        let bindings = self
            .bindings
            .range(first..Binding::first(source, destination + 1));
        bindings
            .map(|(binding, _)| binding)
            .take_while(move |binding| key.is_none_or(|key| *binding.key == *key))
    }

    /// The bindings that start or end at an object.
    pub fn attached(&self, id: Id) -> impl Iterator<Item = (&Binding, &Id)> {
        let outgoing = self
            .bindings
            .range(Binding::first(id, 0)..Binding::first(id + 1, 0));
        outgoing.chain(
            self.incoming
                .range((id, 0)..(id + 1, 0))
                .flat_map(move |(_, source)| self.between(*source, id)),
        )
    }

    /// The changes that remove an object or a binding, with all that goes with it: its bindings,
    /// and auto-delete exchanges that lose their last.
    pub fn removal(&self, object: Option<Id>, binding: Option<&Binding>) -> Vec<TopologyChange> {
        let mut objects: Vec<Id> = object.into_iter().collect();
        let mut bindings: Vec<_> = binding
            .and_then(|binding| self.bindings.get_key_value(binding))
            .into_iter()
            .collect();
        bindings.extend(object.into_iter().flat_map(|id| self.attached(id)));
        let (mut changes, mut seen, mut lost) = (
            Vec::new(),
            HashSet::default(),
            HashMap::<Id, usize>::default(),
        );
        while let Some((binding, &id)) = bindings.pop() {
            if !seen.insert(id) {
                continue;
            }
            changes.push(TopologyChange::Unbind(id, binding.clone()));
            let (source, lost) = (
                &self.objects[&binding.source],
                lost.entry(binding.source).or_default(),
            );
            *lost += 1;
            if source.goes_with_last_binding
                && *lost == source.outgoing
                && Some(binding.source) != object
            {
                objects.push(binding.source);
                bindings.extend(self.attached(binding.source));
            }
        }
        changes.extend(objects.into_iter().map(TopologyChange::Delete));
        changes
    }
}
