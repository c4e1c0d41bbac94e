//! The direct exchange: the routing key equals the binding key.

use std::hash::Hash;

use foldhash::HashMap;

use super::destinations::Destinations;
use super::is_sparse;

pub struct Direct<D> {
    by_key: HashMap<Box<[u8]>, Destinations<D>>,
}

impl<D: Eq + Hash> Direct<D> {
    pub fn new() -> Self {
        let by_key = HashMap::default();
        Self { by_key }
    }

    pub fn bind(&mut self, key: &str, destination: D) {
        let entry = self.by_key.entry(key.as_bytes().into());
        entry.or_insert(Destinations::None).add(destination);
    }

    pub fn unbind(&mut self, key: &str, destination: &D) {
        let Some(destinations) = self.by_key.get_mut(key.as_bytes()) else {
            return;
        };
        destinations.remove(destination);
        if destinations.is_empty() {
            self.by_key.remove(key.as_bytes());
            if is_sparse(self.by_key.len(), self.by_key.capacity()) {
                self.by_key.shrink_to_fit();
            }
        }
    }

    pub fn route(&self, key: &[u8], found: &mut impl FnMut(&D)) {
        if let Some(destinations) = self.by_key.get(key) {
            destinations.report(found);
        }
    }
}
