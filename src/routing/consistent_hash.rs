//! The `x-consistent-hash` exchange: each message goes to one destination, chosen by a hash.
//!
//! A destination owns as many consecutive buckets as its weight, in the order of binding, and jump
//! hashing (Lamping and Veach) picks a bucket. A new destination therefore takes keys only for
//! itself. Users' ordering rests on the placement, so no function here may change its results.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::IntErrorKind;

use foldhash::HashMap;
use leveret_codec::{Properties, Value};

use super::is_sparse;
use super::label::Label;
use super::weight_tree::WeightTree;
use crate::error::AmqpError;

/// The part of a message that decides its destination.
#[derive(Clone, Debug, PartialEq)]
pub enum HashOn {
    RoutingKey,
    Header(Box<[u8]>),
    MessageId,
    CorrelationId,
    Timestamp,
}

pub struct ConsistentHash<D> {
    on: HashOn,
    /// The weights of each destination's bindings, by order. Only the oldest counts.
    bindings: HashMap<D, BTreeMap<u64, u32>>,
    buckets: WeightTree<D>,
}

impl<D: Clone + Eq + Hash> ConsistentHash<D> {
    pub fn new(on: HashOn) -> Self {
        Self {
            on,
            bindings: HashMap::default(),
            buckets: WeightTree::new(),
        }
    }

    pub fn reads_key(&self) -> bool {
        self.on == HashOn::RoutingKey
    }

    pub fn bind(&mut self, key: &str, destination: D, order: u64) {
        if let Ok(weight) = parse_weight(key) {
            self.update(&destination, |weights| weights.insert(order, weight));
        }
    }

    pub fn unbind(&mut self, destination: &D, order: u64) {
        self.update(destination, |weights| weights.remove(&order));
        if is_sparse(self.bindings.len(), self.bindings.capacity()) {
            self.bindings.shrink_to_fit();
        }
    }

    pub fn route(&self, key: &[u8], properties: &Properties, found: &mut impl FnMut(&D)) {
        let value = match &self.on {
            HashOn::RoutingKey => Some(Value::String(key)),
            HashOn::Header(name) => properties.headers.and_then(|headers| headers.get(name)),
            HashOn::MessageId => properties.message_id.map(Value::String),
            HashOn::CorrelationId => properties.correlation_id.map(Value::String),
            HashOn::Timestamp => properties.timestamp.map(Value::Timestamp),
        };
        let hash = Label::from(value.unwrap_or(Value::Void)).stable_hash();
        if let Some(destination) = self.buckets.owner(jump(hash, self.buckets.total())) {
            found(destination);
        }
    }

    /// Changes a destination's bindings, and gives it the buckets of the oldest that is left.
    fn update<T>(&mut self, destination: &D, change: impl FnOnce(&mut BTreeMap<u64, u32>) -> T) {
        let mut weights = self.bindings.remove(destination).unwrap_or_default();
        if let Some((&order, _)) = weights.first_key_value() {
            self.buckets.remove(order);
        }
        change(&mut weights);
        if let Some((&order, &weight)) = weights.first_key_value() {
            self.buckets.insert(order, weight, destination.clone());
            self.bindings.insert(destination.clone(), weights);
        }
    }
}

/// Reads a binding key as a weight. Capping it keeps the sum of all weights within 64 bits.
pub fn parse_weight(key: &str) -> Result<u32, AmqpError> {
    let text = match key.parse::<i64>().map_err(|error| *error.kind()) {
        Ok(weight @ 1..) => return Ok(weight.try_into().unwrap_or(u32::MAX)),
        Err(IntErrorKind::PosOverflow) => return Ok(u32::MAX),
        Ok(_) | Err(IntErrorKind::NegOverflow) => "The binding key must be greater than 0".into(),
        Err(_) => format!("The binding key must be an integer: <<\"{key}\">>"),
    };
    Err(AmqpError::precondition_failed(text))
}

/// Picks one of `buckets` in about ln(`buckets`) steps.
fn jump(mut state: u64, buckets: u64) -> u64 {
    const MULTIPLIER: u64 = 2_862_933_555_777_941_757;
    const FRACTION_BITS: u32 = 53;
    let (mut bucket, mut next) = (0, 0);
    while next < buckets {
        bucket = next;
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(1);
        let draw = (state >> (u64::BITS - FRACTION_BITS)) + 1;
        let stretch = (1_u64 << FRACTION_BITS) as f64 / draw as f64;
        next = (((bucket + 1) as f64 * stretch) as u64).max(bucket + 1);
    }
    bucket
}
