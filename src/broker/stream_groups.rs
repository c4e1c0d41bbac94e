//! Consumer groups across streams: who has joined, and who is appointed to read which.
//!
//! In a cluster each leader appoints for its own streams. It tells the others who has joined
//! there, so all balance the same subscriptions and need no coordinator. Safety rests on none of
//! this: whoever is appointed, a stream has one holder for each group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::balance::{Subscriptions, balance};
use super::{Node, Queue, Vhost};
use crate::catalog::{Id, NodeId};
use crate::queue::ConsumerId;

/// A group with more consumers than this gathers joins and leaves for a moment, and is balanced
/// once for them all.
const BALANCED_AT_ONCE: usize = 256;
const GATHERING: Duration = Duration::from_millis(50);

/// A virtual host's consumer groups that have consumers. A group's lock comes before a queue's.
pub(super) type StreamGroups = DashMap<Arc<str>, Arc<Mutex<Members>>>;

#[derive(Default)]
pub(super) struct Members {
    /// By name and id, as a stream that was deleted may still be here beside its successor.
    streams: BTreeMap<(Box<str>, Id), Partition>,
    count: usize,
    is_gathering: bool,
}

struct Partition {
    queue: Arc<Queue>,
    /// Each with its connection.
    consumers: BTreeMap<ConsumerId, Id>,
    appointed: Option<ConsumerId>,
}

/// That of its virtual host, and its own.
type GroupName = (Box<str>, Arc<str>);

/// Who has joined on one node: for each group, the connections of each stream.
pub type Roll = BTreeMap<GroupName, Vec<(Box<str>, Vec<Id>)>>;

/// What the nodes of a cluster know of each other's groups.
#[derive(Default)]
pub struct Rolls {
    /// Counts the joins and leaves here.
    version: watch::Sender<u64>,
    /// Nothing else may be locked while this is.
    elsewhere: Mutex<BTreeMap<NodeId, Arc<Roll>>>,
}

impl Node {
    /// This node's roll and its version, once that is not the `known` one. Version 0 is empty.
    pub async fn roll_after(&self, known: u64) -> (u64, Roll) {
        let mut versions = self.shards().rolls.version.subscribe();
        let changed = versions.wait_for(|version| *version != known).await;
        let (version, mut roll) = (changed.map_or(known, |version| *version), Roll::new());
        for vhost in self.vhosts() {
            for group in &vhost.stream_groups {
                let members = group.lock();
                let streams = members.streams.iter();
                let streams = streams.map(|((name, _), it)| (name.clone(), it.connections()));
                roll.insert((vhost.name.clone(), group.key().clone()), streams.collect());
            }
        }
        (version, roll)
    }

    /// Balances again the groups that have changed on that node.
    pub fn hear_roll(self: &Arc<Self>, from: NodeId, roll: Roll) {
        let roll = Arc::new(roll);
        let former = self
            .shards()
            .rolls
            .elsewhere
            .lock()
            .insert(from, roll.clone());
        let former = former.unwrap_or_default();
        for key @ (vhost, group) in BTreeSet::from_iter(former.keys().chain(roll.keys())) {
            let members = || Some(self.vhost(vhost)?.stream_groups.get(group)?.clone());
            if let Some(members) = (former.get(key) != roll.get(key)).then(members).flatten() {
                self.rebalance(key.clone(), members);
            }
        }
    }

    fn rebalance(self: &Arc<Self>, group: GroupName, shared: Arc<Mutex<Members>>) {
        let mut members = shared.lock();
        if members.count <= BALANCED_AT_ONCE {
            return members.appoint(&group, self);
        }
        if std::mem::replace(&mut members.is_gathering, true) {
            return;
        }
        drop(members);
        let node = self.clone();
        let task = self.halted.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(GATHERING).await;
            node.janitors.clone().spawn_blocking(move || {
                let mut members = shared.lock();
                members.is_gathering = false;
                members.appoint(&group, &node);
            });
        });
        self.janitors.spawn_on(task, &self.runtime);
    }
}

impl Members {
    /// Of one connection's consumers on a stream, the oldest is chosen.
    fn appoint(&mut self, group: &GroupName, node: &Arc<Node>) {
        let rolls = node
            .shards
            .iter()
            .flat_map(|shards| Vec::from_iter(shards.rolls.elsewhere.lock().values().cloned()));
        let rolls: Vec<_> = rolls.collect();
        let elsewhere = rolls.iter().filter_map(|roll| roll.get(group)).flatten();
        let newest = self.streams.iter_mut().map(|((name, _), it)| (&**name, it));
        let mut partitions: BTreeMap<&str, &mut Partition> = newest.collect();
        // A stream's former leader may still name it, so those that are led here come last.
        let subscriptions: Subscriptions = elsewhere
            .map(|(name, connections)| (&**name, connections.clone()))
            .chain(
                partitions
                    .iter()
                    .map(|(name, it)| (*name, it.connections())),
            )
            .collect();
        for (name, chosen) in subscriptions.keys().zip(balance(&group.1, &subscriptions)) {
            let Some(partition) = partitions.remove(name) else {
                continue;
            };
            let mut consumers = partition.consumers.iter();
            let (&id, _) = consumers
                .find(|(_, connection)| **connection == chosen)
                .expect("the connection has a consumer");
            if partition.appointed.replace(id) != Some(id) {
                node.with_queue(&partition.queue, node.clock.now(), |state, _| {
                    state.appoint(id)
                });
            }
        }
    }
}

impl Partition {
    fn connections(&self) -> Vec<Id> {
        self.consumers.values().copied().collect()
    }
}

/// A consumer's place in its group, which it leaves when this is dropped.
pub struct GroupSeat {
    node: Arc<Node>,
    vhost: Arc<Vhost>,
    group: Arc<str>,
    queue: Arc<Queue>,
    consumer: ConsumerId,
}

impl GroupSeat {
    /// The consumer must have been added to its stream.
    pub(super) fn take(
        node: &Arc<Node>,
        group: Arc<str>,
        queue: &Arc<Queue>,
        consumer: ConsumerId,
        connection: Id,
    ) -> Option<Self> {
        let vhost = queue.vhost.upgrade()?;
        vhost.join_group(node, &group, queue, consumer, connection);
        Some(Self {
            node: node.clone(),
            vhost,
            group,
            queue: queue.clone(),
            consumer,
        })
    }
}

impl Drop for GroupSeat {
    fn drop(&mut self) {
        self.vhost
            .leave_group(&self.node, &self.group, &self.queue, self.consumer);
    }
}

impl Vhost {
    fn join_group(
        &self,
        node: &Arc<Node>,
        group: &Arc<str>,
        queue: &Arc<Queue>,
        consumer: ConsumerId,
        connection: Id,
    ) {
        self.change_group(node, group, |members| {
            let partition = members.streams.entry((queue.name().into(), queue.id));
            let partition = partition.or_insert_with(|| Partition {
                queue: queue.clone(),
                consumers: BTreeMap::new(),
                appointed: None,
            });
            partition.consumers.insert(consumer, connection);
            members.count += 1;
        });
    }

    fn leave_group(&self, node: &Arc<Node>, group: &Arc<str>, queue: &Queue, consumer: ConsumerId) {
        self.change_group(node, group, |members| {
            let key = (queue.name().into(), queue.id);
            let partition = members.streams.get_mut(&key).expect("it had joined");
            partition.consumers.remove(&consumer);
            partition
                .appointed
                .take_if(|appointed| *appointed == consumer);
            if partition.consumers.is_empty() {
                members.streams.remove(&key);
            }
            members.count -= 1;
        });
        self.stream_groups
            .remove_if(group, |_, members| members.lock().count == 0);
    }

    fn change_group(&self, node: &Arc<Node>, group: &Arc<str>, change: impl FnOnce(&mut Members)) {
        // The entry is held meanwhile, so that the last to leave cannot remove it under a newcomer.
        let entry = self.stream_groups.entry(group.clone()).or_default();
        change(&mut entry.lock());
        let members = entry.clone();
        drop(entry);
        if let Some(shards) = &node.shards {
            shards.rolls.version.send_modify(|version| *version += 1);
        }
        node.rebalance((self.name.clone(), group.clone()), members);
    }
}
