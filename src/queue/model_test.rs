//! Runs random commands against a queue and against a plain list that follows the manual.

use std::sync::Arc;

use leveret_codec::{Properties, TableBuf, Value};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::arguments::{DeadLetterTarget, Priorities, Retry, RetryOn};
use crate::store::{Record, RowChanges, Store};

const START: Millis = 1_000_000;

#[derive(Clone, Debug)]
enum Command {
    Publish {
        priority: u8,
        key: u8,
        ttl_ms: Option<u64>,
    },
    Get,
    Settle(usize, Outcome),
    Wait(u64),
    Purge,
    Spill,
    Restart,
}

fn command() -> impl Strategy<Value = Command> {
    use Outcome::*;
    let outcome = prop::sample::select(vec![Remove, Requeue, Return, Recover, Fail, Lose, Reject]);
    prop_oneof![
        12 => (0..4u8, 0..4u8, prop::option::weighted(0.3, 1..200u64)).prop_map(|(priority, key, ttl_ms)| Command::Publish { priority, key, ttl_ms }),
        14 => Just(Command::Get),
        12 => (0..8usize, outcome).prop_map(|(index, outcome)| Command::Settle(index, outcome)),
        6 => (1..40u64).prop_map(Command::Wait),
        1 => Just(Command::Purge),
        3 => Just(Command::Spill),
        1 => Just(Command::Restart),
    ]
}

prop_compose! {
    fn settings()(
        highest in 0..3u8,
        message_ttl_ms in prop::option::weighted(0.3, 50..300u64),
        is_grouped: bool,
        single_active_consumer in prop::bool::weighted(0.2),
        retry in prop::option::weighted(0.7, (1..30u64, prop::sample::select(vec![RetryOn::All, RetryOn::Failed, RetryOn::Returned]))),
        delivery_limit in prop::option::of(0..4u64),
        max_length in prop::option::of(1..10u64),
        refuses: bool,
    ) -> QueueSettings {
        QueueSettings {
            priorities: Priorities::UpTo(highest),
            message_ttl_ms,
            group_header: is_grouped.then(|| b"key"[..].into()),
            single_active_consumer,
            retry: retry.map(|(min_ms, on)| Retry { min_ms, max_ms: 50, multiplier: None, on }),
            delivery_limit,
            max_length,
            overflow: if refuses { Overflow::RejectPublish } else { Overflow::DropHead },
            dead_letter: Some(DeadLetterTarget { exchange: "".into(), routing_key: None }),
            ..QueueSettings::default()
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// It may not be delivered before this time.
    Ready(Millis),
    Out,
    Aside(Millis),
}

struct Item {
    id: u32,
    level: u8,
    key: u8,
    deadline: Millis,
    deliveries: u32,
    is_retry: bool,
    place: Place,
}

/// The items are in the order in which they last joined the queue or were set aside.
struct Model {
    settings: QueueSettings,
    items: Vec<Item>,
    dead: Vec<(u32, DeathReason)>,
}

impl Model {
    fn is_grouped(&self) -> bool {
        self.settings.group_header.is_some()
    }

    fn ready(&self) -> impl DoubleEndedIterator<Item = (usize, &Item)> {
        self.items
            .iter()
            .enumerate()
            .filter(|(_, item)| matches!(item.place, Place::Ready(_)))
    }

    fn head(&self) -> Option<usize> {
        let rank = |item: &Item| (!self.is_grouped()).then_some((item.level, item.is_retry));
        self.ready()
            .rev()
            .max_by_key(|(_, item)| rank(item))
            .map(|(index, _)| index)
    }

    fn kill(&mut self, index: usize, reason: DeathReason) {
        self.dead.push((self.items.remove(index).id, reason));
    }

    fn catch_up(&mut self, now: Millis) {
        let due = |item: &Item| match item.place {
            Place::Aside(until) => until.min(item.deadline.saturating_add(1)),
            _ => NEVER,
        };
        let mut back: Vec<Item> = self.items.extract_if(.., |item| due(item) <= now).collect();
        back.sort_by_key(due);
        self.items.extend(back.into_iter().map(|item| Item {
            is_retry: true,
            place: Place::Ready(0),
            ..item
        }));
        while let Some(index) = {
            self.ready()
                .find(|(_, item)| item.deadline <= now)
                .map(|(index, _)| index)
        } {
            self.kill(index, DeathReason::Expired);
        }
        while self.settings.overflow == Overflow::DropHead
            && self.ready().count() as u64 > self.settings.max_length.unwrap_or(u64::MAX)
        {
            self.kill(self.head().unwrap(), DeathReason::MaxLen);
        }
    }

    fn publish(&mut self, item: Item) -> bool {
        let is_full = self.settings.overflow == Overflow::RejectPublish
            && self.ready().count() as u64 >= self.settings.max_length.unwrap_or(u64::MAX);
        self.items.extend((!is_full).then_some(item));
        !is_full
    }

    fn get(&mut self, now: Millis) -> Option<(u32, u32)> {
        let may_go = |item: &Item| matches!(item.place, Place::Ready(until) if until <= now);
        let index = if self.is_grouped() {
            let is_first = |index: usize, item: &Item| {
                self.items[..index]
                    .iter()
                    .all(|other| other.key != item.key)
            };
            let free = self
                .ready()
                .rev()
                .filter(|(index, item)| may_go(item) && is_first(*index, item));
            free.max_by_key(|(_, item)| item.level)?.0
        } else {
            self.head().filter(|index| may_go(&self.items[*index]))?
        };
        let item = &mut self.items[index];
        item.place = Place::Out;
        Some((item.id, item.deliveries))
    }

    fn settle(&mut self, id: u32, outcome: Outcome, now: Millis) {
        let index = self.items.iter().position(|item| item.id == id).unwrap();
        let keeps_place = self.is_grouped() || self.settings.single_active_consumer;
        let QueueSettings {
            retry,
            delivery_limit,
            ..
        } = self.settings;
        let item = &mut self.items[index];
        match outcome {
            Outcome::Remove => drop(self.items.remove(index)),
            Outcome::Reject => self.kill(index, DeathReason::Rejected),
            Outcome::Requeue => item.place = Place::Ready(0),
            Outcome::Return | Outcome::Recover | Outcome::Fail | Outcome::Lose => {
                item.deliveries += u32::from(retry.is_some() || delivery_limit.is_some());
                let applies = |retry: &Retry| {
                    matches!(
                        (retry.on, outcome),
                        (RetryOn::All, _)
                            | (RetryOn::Failed, Outcome::Fail | Outcome::Lose)
                            | (RetryOn::Returned, Outcome::Return | Outcome::Recover)
                    )
                };
                let until = retry.filter(applies).map(|retry| {
                    now + 1 + (retry.min_ms * u64::from(item.deliveries)).min(retry.max_ms)
                });
                match until {
                    _ if delivery_limit.is_some_and(|limit| u64::from(item.deliveries) > limit) => {
                        self.kill(index, DeathReason::DeliveryLimit)
                    }
                    Some(until) if !keeps_place => {
                        let item = self.items.remove(index);
                        self.items.push(Item {
                            place: Place::Aside(until),
                            ..item
                        });
                    }
                    _ => item.place = Place::Ready(until.unwrap_or(0)),
                }
            }
        }
    }

    /// Ready, and delayed.
    fn counts(&self, now: Millis) -> (u64, u64) {
        let count = |is_counted: &dyn Fn(Place) -> bool| {
            self.items
                .iter()
                .filter(|item| is_counted(item.place))
                .count() as u64
        };
        let ready = count(&|place| matches!(place, Place::Ready(until) if until <= now));
        (ready, count(&|place| place != Place::Out) - ready)
    }
}

struct Real<'a> {
    store: &'a Store,
    state: State,
    rows: RowChanges,
    now: Millis,
    dead: Vec<(u32, DeathReason)>,
}

fn id_of(message: &Message) -> u32 {
    u32::from_le_bytes(message.body.try_into().unwrap())
}

impl Real<'_> {
    /// Does `work`, and then the chores until none is left.
    fn with<T>(&mut self, work: impl FnOnce(&mut State, &mut Context) -> T) -> T {
        let context = &mut Context {
            now: self.now,
            record: &mut Record::default(),
            store: self.store,
            failure: None,
        };
        let (result, state) = (work(&mut self.state, context), &mut self.state);
        while state.advance(context) <= self.now {
            let Chores { loads, errands, .. } = state.take_chores(context);
            if let Some((errands, mut home)) = errands {
                for (message, note) in errands.outbound(&mut home) {
                    let Some(Note {
                        purpose: Purpose::DeadLetter { reason, .. },
                        ..
                    }) = note
                    else {
                        panic!("only dead letters leave this queue");
                    };
                    self.dead.push((id_of(&message), reason));
                }
                assert!(state.start_move(&errands, context));
                state.finish_move(home, context);
            }
            for load in loads {
                state
                    .backlog
                    .loaded(&load, load.read(&self.store.segments).unwrap(), context)
                    .unwrap();
            }
        }
        result
    }

    fn publish(&mut self, id: u32, priority: u8, key: u8, ttl_ms: Option<u64>) -> bool {
        let (headers, mut properties, mut draft) = (
            TableBuf::from_iter([("key", Value::I64(key.into()))]),
            Vec::new(),
            Draft::default(),
        );
        Properties {
            headers: Some(headers.as_table()),
            priority: Some(priority),
            ..Properties::default()
        }
        .encode(&mut properties);
        draft.push(&Message {
            properties: &properties,
            body: &id.to_le_bytes(),
            ttl_ms,
            ..Message::default()
        });
        self.with(|state, context| {
            let settings = state.backlog.settings();
            let level = settings
                .priorities
                .level(settings.group_header.is_none().then_some(priority));
            state
                .publish(
                    level,
                    &draft.finish(&context.store.memory, 1),
                    true,
                    Refuse::RepeatsAndOverflow,
                    context,
                )
                .refused
                .is_empty()
        })
    }

    fn get(&mut self) -> Option<(u32, Parcel)> {
        loop {
            match self.with(|state, context| state.get(&Arc::default(), 1, false, context)) {
                Got::Message { run, .. } => {
                    return Some((id_of(&Message::decode(&mut &run.data[..])), run.parcel));
                }
                Got::Empty => return None,
                Got::Loading => {}
            }
        }
    }

    fn spill(&mut self) {
        let mut writer = self.store.segments.writer();
        self.state.backlog.spill(&mut writer, self.now);
        writer.write().unwrap();
        (0..2).for_each(|_| self.state.backlog.sweep_caches());
    }

    fn restart(&mut self) {
        let mut writer = self.store.segments.writer();
        let context = Context {
            now: self.now,
            record: &mut Record::default(),
            store: self.store,
            failure: None,
        };
        self.state
            .checkpoint(true, &mut writer, &mut self.rows, &context);
        writer.write().unwrap();
        let mut state = State::new(1, true, self.state.backlog.settings().clone(), self.now);
        for (key, row) in self
            .rows
            .iter()
            .filter_map(|(key, row)| Some((key, row.as_ref()?)))
        {
            state.restore_row(*key, row, &self.store.segments).unwrap();
        }
        state.finish_recovery(true, Position::default(), self.now);
        self.state = state;
    }
}

fn check(
    store: &Store,
    settings: QueueSettings,
    commands: Vec<Command>,
) -> Result<(), TestCaseError> {
    let state = State::new(1, true, settings.clone(), START);
    let mut real = Real {
        store,
        state,
        rows: RowChanges::new(),
        now: START,
        dead: Vec::new(),
    };
    let (mut model, mut held) = (
        Model {
            settings: settings.clone(),
            items: Vec::new(),
            dead: Vec::new(),
        },
        Vec::new(),
    );
    // While an expired message waits for its page it still takes room, which the model does not know.
    let drops_head = settings.max_length.is_some() && settings.overflow == Overflow::DropHead;
    for (id, command) in (0..).zip(commands) {
        let now = real.now;
        match command {
            Command::Publish {
                priority,
                key,
                ttl_ms,
            } => {
                let deadline = ttl_ms
                    .into_iter()
                    .chain(settings.message_ttl_ms)
                    .min()
                    .map_or(NEVER, |ttl| now + ttl);
                let level = settings.priorities.level(Some(priority));
                let item = Item {
                    id,
                    level,
                    key,
                    deadline,
                    deliveries: 0,
                    is_retry: false,
                    place: Place::Ready(0),
                };
                prop_assert_eq!(real.publish(id, priority, key, ttl_ms), model.publish(item));
            }
            Command::Get => {
                let got = real.get();
                prop_assert_eq!(
                    got.map(|(id, parcel)| (id, parcel.deliveries)),
                    model.get(now)
                );
                held.extend(got);
            }
            Command::Settle(index, outcome) if !held.is_empty() => {
                let (id, parcel) = held.remove(index % held.len());
                real.with(|state, context| state.settle(None, &parcel, outcome, context));
                model.settle(id, outcome, now);
            }
            Command::Wait(ms) => real.now += ms,
            Command::Purge => {
                real.with(|state, context| state.backlog.purge(context));
                model.items.retain(|item| item.place == Place::Out);
            }
            Command::Spill if !drops_head => real.spill(),
            Command::Restart if !drops_head => {
                for (id, parcel) in held.drain(..) {
                    real.with(|state, context| {
                        state.settle(None, &parcel, Outcome::Requeue, context)
                    });
                    model.settle(id, Outcome::Requeue, now);
                }
                real.restart();
            }
            _ => {}
        }
        let stats = {
            real.with(|_, _| ());
            real.state.stats(real.now)
        };
        model.catch_up(real.now);
        prop_assert_eq!((stats.ready, stats.delayed), model.counts(real.now));
        prop_assert_eq!(stats.unacked, held.len() as u64);
        [&mut real.dead, &mut model.dead]
            .into_iter()
            .for_each(|dead| dead.sort_by_key(|(id, _)| *id));
        prop_assert_eq!(&real.dead, &model.dead);
    }
    Ok(())
}

#[test]
fn combined_features_follow_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(folder.path(), 1 << 20, 8 << 20).unwrap();
    let config = Config {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(settings in settings(), commands in prop::collection::vec(command(), 1..200))| {
        check(&store, settings, commands)?;
    });
}
