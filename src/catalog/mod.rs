//! The definitions of one virtual host, and how they depend on each other.

mod definition;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

pub use self::definition::{Binding, Definition, ExchangeDefinition, Id, QueueDefinition};

/// Every change to the definitions is a list of these.
pub enum Change {
    Create(Id, Definition),
    Unbind(Id, Binding),
    /// A queue or an exchange, whose bindings have gone before it.
    Delete(Id),
}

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

    /// Whether a change that has not been applied yet must survive a restart.
    pub fn is_durable(&self, change: &Change) -> bool {
        let is_durable = |id: &Id| self.objects.get(id).is_some_and(|object| object.durable);
        match change {
            Change::Create(_, Definition::Queue(queue)) => queue.durable,
            Change::Create(_, Definition::Exchange(exchange)) => exchange.durable,
            Change::Create(_, Definition::Binding(binding)) | Change::Unbind(_, binding) => {
                is_durable(&binding.source) && is_durable(&binding.destination)
            }
            Change::Delete(id) => is_durable(id),
        }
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

    /// The bindings that start or end at an object.
    fn attached(&self, id: Id) -> impl Iterator<Item = (&Binding, &Id)> {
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
    pub fn removal(&self, object: Option<Id>, binding: Option<&Binding>) -> Vec<Change> {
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
            changes.push(Change::Unbind(id, binding.clone()));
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
        changes.extend(objects.into_iter().map(Change::Delete));
        changes
    }
}
