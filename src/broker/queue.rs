//! A live queue: its state machine behind a lock, and what every use of that lock entails.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::janitor::Janitor;
use super::pace::{Progress, is_flowing, weight};
use super::{Node, Reign, Vhost};
use crate::arguments::{Priorities, QueueSettings};
use crate::catalog::{Id, QueueDefinition, Shard};
use crate::clock::Millis;
use crate::policy::Applied;
use crate::queue::{ConsumerId, Context, QueueStats, State};
use crate::store::{Position, Record};

thread_local! {
    /// Keeps a record's buffers from one use to the next.
    static RECORD: Cell<Record> = Cell::default();
}

pub struct Queue {
    pub id: Id,
    pub definition: QueueDefinition,
    /// Only in a cluster.
    pub shard: Shard,
    /// It lives on this node alone, so connections use it themselves, and not through a leader.
    pub is_direct: bool,
    priorities: Priorities,
    /// These two change only under the lock of `slot`.
    may_refuse: AtomicBool,
    is_grouped: AtomicBool,
    pub(super) policies: Mutex<Applied>,
    pub(super) vhost: Weak<Vhost>,
    pub(super) slot: Mutex<Slot>,
    pub(super) wake_janitor: Notify,
    pub(super) wake_publisher: Notify,
    /// Whether new messages can expect a consumer soon, as of the last change.
    pub(super) is_flowing: AtomicBool,
}

pub(super) struct Slot {
    pub state: State,
    /// Set while this node leads it, and until it has been rebuilt after that.
    pub reign: Option<Arc<Reign>>,
    pub janitor: Janitor,
    pub progress: Progress,
    /// Wakes the task that uploads its spool, while there is one.
    pub uploader: Option<Arc<Notify>>,
    /// Whether it is on these rosters of the node.
    pub unsaved: bool,
    pub resident: bool,
    /// Set while it is on the parking roster, to the count of drops that has been logged.
    pub parking: Option<u64>,
}

impl Queue {
    pub(super) fn new(
        id: Id,
        definition: QueueDefinition,
        settings: QueueSettings,
        policies: Applied,
        vhost: &Arc<Vhost>,
        node: &Arc<Node>,
    ) -> Arc<Self> {
        let (vhost, now) = (Arc::downgrade(vhost), node.clock.now());
        let Some(shards) = &node.shards else {
            return Self::placed(
                id,
                definition,
                settings,
                policies,
                vhost,
                (Shard::default(), true),
                now,
            );
        };
        let shard = shards.of(id, &definition);
        let queue = shards.add(id, || {
            Self::placed(
                id,
                definition,
                settings,
                policies,
                vhost,
                (shard, shard == shards.own),
                now,
            )
        });
        node.settle_in(&queue);
        queue
    }

    pub(super) fn placed(
        id: Id,
        definition: QueueDefinition,
        settings: QueueSettings,
        policies: Applied,
        vhost: Weak<Vhost>,
        (shard, is_direct): (Shard, bool),
        now: Millis,
    ) -> Arc<Self> {
        let (priorities, may_refuse, is_grouped) = (
            settings.priorities,
            settings.may_refuse(),
            settings.group_header.is_some(),
        );
        let state = State::new(id, definition.durable, settings, now);
        Arc::new(Self {
            id,
            definition,
            shard,
            is_direct,
            priorities,
            may_refuse: may_refuse.into(),
            is_grouped: is_grouped.into(),
            policies: Mutex::new(policies),
            vhost,
            slot: Mutex::new(Slot {
                state,
                reign: None,
                janitor: Janitor::Absent,
                progress: Progress::default(),
                uploader: None,
                unsaved: false,
                resident: false,
                parking: None,
            }),
            wake_janitor: Notify::new(),
            wake_publisher: Notify::new(),
            is_flowing: AtomicBool::new(false),
        })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    #[inline]
    pub fn is_replicated(&self) -> bool {
        !self.is_direct && self.shard.is_group()
    }

    /// Otherwise its state here is a follower's, or empty.
    pub fn is_led_here(&self) -> bool {
        self.is_direct || self.slot.lock().is_led()
    }

    pub fn is_outbox(&self) -> bool {
        super::outbox::ends(self.id).is_some()
    }

    /// Whether it is an exchange's.
    pub fn is_store(&self) -> bool {
        let exchange = self
            .vhost
            .upgrade()
            .and_then(|vhost| vhost.find_exchange(self.name()));
        exchange.is_some_and(|exchange| exchange.id == self.id)
    }

    /// The last record that may hold a change to it.
    pub fn position(&self) -> Position {
        self.slot.lock().state.position()
    }

    pub fn consumer_timeout_ms(&self) -> Option<u64> {
        self.slot
            .lock()
            .state
            .backlog
            .settings()
            .consumer_timeout_ms
    }

    pub(super) fn configure(&self, state: &mut State, settings: QueueSettings, now: Millis) {
        self.may_refuse
            .store(settings.may_refuse(), Ordering::Relaxed);
        self.is_grouped
            .store(settings.group_header.is_some(), Ordering::Relaxed);
        state.configure(settings, now);
    }

    /// Within a key order beats priority, so a queue with groups keeps all in one lane.
    #[inline]
    pub(super) fn level_for(&self, priority: Option<u8>) -> u8 {
        self.priorities
            .level(priority.filter(|_| !self.is_grouped.load(Ordering::Relaxed)))
    }

    pub(super) fn may_refuse(&self) -> bool {
        self.may_refuse.load(Ordering::Relaxed)
    }

    pub fn stats(&self, now: Millis) -> QueueStats {
        self.slot.lock().state.stats(now)
    }

    /// Nothing unless only one consumer at a time is active.
    pub fn is_single_active(&self, id: ConsumerId) -> Option<bool> {
        self.slot.lock().state.is_single_active(id)
    }
}

impl Slot {
    #[inline]
    fn is_led(&self) -> bool {
        self.reign.as_ref().is_some_and(|reign| !reign.is_over())
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Queue {}

impl Hash for Queue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// Queues that are locked together, so that their changes form one record.
pub(super) struct Locked<'a>(SmallVec<[(&'a Arc<Queue>, MutexGuard<'a, Slot>); 4]>);

impl Locked<'_> {
    /// Nothing if the queue has been deleted, or is led elsewhere.
    pub fn state(&mut self, queue: &Queue) -> Option<&mut State> {
        self.even_if_deleted(queue)
            .filter(|state| !state.is_deleted())
    }

    pub fn even_if_deleted(&mut self, queue: &Queue) -> Option<&mut State> {
        let index = self
            .0
            .binary_search_by_key(&queue.id, |(queue, _)| queue.id)
            .ok()?;
        Some(&mut self.0[index].1.state)
    }
}

impl Node {
    /// Works on a queue unless it has been deleted, or is led elsewhere. The position is that of the record written, if any.
    pub fn with_queue<T>(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        now: Millis,
        work: impl FnOnce(&mut State, &mut Context) -> T,
    ) -> (Option<T>, Position) {
        self.with_queues([queue], now, |locked, context| {
            locked.state(queue).map(|state| work(state, context))
        })
    }

    /// After `work`, each queue delivers, expires and trims what it can, and the changes of all are
    /// journalled before any lock is released. The journal thus has each queue's changes in order.
    /// All must be of one shard.
    pub(super) fn with_queues<'a, T>(
        self: &Arc<Self>,
        queues: impl IntoIterator<Item = &'a Arc<Queue>>,
        now: Millis,
        work: impl FnOnce(&mut Locked<'a>, &mut Context) -> T,
    ) -> (T, Position) {
        let mut queues: SmallVec<[_; 16]> = queues.into_iter().collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        queues.dedup_by_key(|queue| queue.id);
        let mut locked = Locked(
            queues
                .into_iter()
                .map(|queue| (queue, self.lock_to_change(queue)))
                .collect(),
        );

        locked
            .0
            .retain(|(queue, slot)| queue.is_direct || slot.is_led());
        self.stir();
        let mut record = RECORD.take();
        let mut context = Context {
            now,
            record: &mut record,
            store: &self.store,
            failure: None,
        };
        let result = work(&mut locked, &mut context);
        for (queue, slot) in &mut locked.0 {
            let before = weight(&slot.state);
            let chores_at = slot.state.advance(&mut context);
            let after = weight(&slot.state);
            queue
                .is_flowing
                .store(is_flowing(&slot.state), Ordering::Relaxed);
            if slot.progress.note(before, after) {
                queue.wake_publisher.notify_one();
            }
            if slot.state.has_spool() {
                self.tend_spool(queue, slot, &mut context);
            }
            self.call_janitor(queue, slot, chores_at);
            self.note_resident(queue, slot);
        }
        if let Some(error) = context.failure {
            self.fail(&error);
        }
        let mut position = Position::default();
        if !record.is_empty() {
            position = match locked.0[0].1.reign.clone() {
                None => self.store.journal.append(&mut record),
                Some(reign) => {
                    let (position, stamp) = reign.propose(&mut record, &self.store.journal);
                    locked
                        .0
                        .iter_mut()
                        .for_each(|(_, slot)| slot.state.stamped(stamp));
                    position
                }
            };
            locked
                .0
                .iter_mut()
                .for_each(|(_, slot)| slot.state.journalled_at(position));
        }
        for (queue, slot) in &mut locked.0 {
            self.reveal_when_synced(queue, slot);
        }
        drop(locked);
        RECORD.set(record);
        (result, position)
    }

    /// The queue joins the next checkpoint before it changes. Otherwise that checkpoint could free
    /// a segment which the queue has just let go of, but which its rows still name.
    pub(super) fn lock_to_change<'a>(&self, queue: &'a Arc<Queue>) -> MutexGuard<'a, Slot> {
        let mut slot = queue.slot.lock();
        self.note_unsaved(queue, &mut slot);
        slot
    }

    #[inline]
    pub(super) fn note_unsaved(&self, queue: &Arc<Queue>, slot: &mut Slot) {
        let is_kept = queue.definition.durable && !slot.state.is_deleted();
        if !slot.unsaved && (is_kept || slot.state.has_spool()) {
            slot.unsaved = true;
            self.unsaved.add(queue);
        }
    }

    /// For work that was planned when `rebuilds` had this value.
    pub(super) fn lock_unless_rebuilt<'a>(
        &self,
        queue: &'a Arc<Queue>,
        rebuilds: u64,
    ) -> Option<MutexGuard<'a, Slot>> {
        Some(self.lock_to_change(queue))
            .filter(|_| self.rebuilds.load(Ordering::SeqCst) == rebuilds)
    }

    pub(super) fn note_resident(&self, queue: &Arc<Queue>, slot: &mut Slot) {
        if !slot.resident && !slot.state.backlog.is_empty() {
            slot.resident = true;
            self.resident.add(queue);
        }
        if slot.parking.is_none() && slot.state.backlog.parked_bytes() > 0 {
            slot.parking = Some(slot.state.backlog.parked_dropped());
            self.parking.add(queue);
        }
    }

    /// Empties a queue for good, and cancels its consumers.
    pub(super) fn retire(&self, queue: &Queue, state: &mut State) {
        state.delete();
        queue.wake_janitor.notify_one();
        // Its spool is still paged and saved, until that is empty.
        if state.has_spool() {
            return;
        }
        self.resident.remove(queue);
        self.paged.remove(queue);
        if !state.has_rows() {
            self.unsaved.remove(queue);
        }
    }
}
