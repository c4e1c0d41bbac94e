//! What streams need from outside their lock: word of a sync, and the groups that span them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::balance::{Subscriptions, balance};
use super::queue::Slot;
use super::{Node, Queue, Vhost};
use crate::arguments::QueueType;
use crate::catalog::Id;
use crate::error::AmqpError;
use crate::queue::{ConsumerId, StreamStats};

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

impl Queue {
    #[inline]
    pub fn is_stream(&self) -> bool {
        self.definition.kind == QueueType::Stream
    }

    /// Refuses, for a stream, a method that would take messages out.
    pub fn check_not_stream(&self, method: &str, vhost: &Vhost) -> Result<(), AmqpError> {
        if self.is_stream() {
            let what = vhost.queue_named(self.name());
            return Err(AmqpError::not_implemented(format!(
                "{method} not supported by stream queues {what}"
            )));
        }
        Ok(())
    }

    /// Nothing unless it is a stream.
    pub fn stream_stats(&self) -> Option<StreamStats> {
        self.is_stream()
            .then(|| self.slot.lock().state.stream_stats())?
    }
}

impl Node {
    /// Shows a stream's readers its new messages once these are on disk.
    #[inline]
    pub(super) fn reveal_when_synced(self: &Arc<Self>, queue: &Arc<Queue>, slot: &mut Slot) {
        if let Some((position, end)) = slot.state.take_awaited_sync() {
            let (node, queue) = (self.clone(), queue.clone());
            self.spawn_in(slot.reign.as_deref(), async move {
                if node.synced(position).await.is_ok() {
                    node.with_queue(&queue, node.clock.now(), |state, _| state.reveal(end));
                }
            });
        }
    }

    fn rebalance(self: &Arc<Self>, group: &Arc<str>, shared: Arc<Mutex<Members>>) {
        let mut members = shared.lock();
        if members.count <= BALANCED_AT_ONCE {
            return members.appoint(group, self);
        }
        if std::mem::replace(&mut members.is_gathering, true) {
            return;
        }
        drop(members);
        let (node, group) = (self.clone(), group.clone());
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
    fn appoint(&mut self, group: &str, node: &Arc<Node>) {
        let newest = self.streams.iter_mut().map(|((name, _), it)| (&**name, it));
        let partitions: BTreeMap<&str, &mut Partition> = newest.collect();
        let subscriptions: Subscriptions = (partitions.iter())
            .map(|(name, partition)| (*name, partition.consumers.values().copied().collect()))
            .collect();
        for (partition, chosen) in partitions.into_values().zip(balance(group, &subscriptions)) {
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
        node.rebalance(group, members);
    }
}
