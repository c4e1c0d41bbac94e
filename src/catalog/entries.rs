//! All that operators have defined, in order of kind and name.

use std::collections::BTreeMap;

use super::{Entry, EntryKey, Id, Listed};

#[derive(Default)]
pub struct Entries(BTreeMap<EntryKey, (Id, Entry)>);

impl Entries {
    pub fn get<T: Listed>(&self, path: &[&str]) -> Option<&T> {
        T::from_entry(self.find(&T::key(path))?.1)
    }

    pub fn find(&self, key: &EntryKey) -> Option<(Id, &Entry)> {
        self.0.get(key).map(|(id, entry)| (*id, entry))
    }

    /// Those whose paths start with `prefix`.
    pub fn under<'a, T: Listed + 'a>(
        &'a self,
        prefix: &[&str],
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        T::key(prefix)
            .prefix_of(&self.0)
            .filter_map(|(_, (_, entry))| T::from_entry(entry))
    }

    pub fn keys_under(&self, prefix: EntryKey) -> impl Iterator<Item = &EntryKey> {
        prefix.prefix_of(&self.0).map(|(key, _)| key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &EntryKey> {
        self.0.keys()
    }

    pub fn insert(&mut self, id: Id, entry: Entry) {
        self.0.insert(entry.key(), (id, entry));
    }

    pub fn remove(&mut self, key: &EntryKey) {
        self.0.remove(key);
    }
}
