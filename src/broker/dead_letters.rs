//! Where a dead letter goes: to its targets, into parking, or to wait for the brake or a retry.

use leveret_codec::Properties;
use tracing::warn;

use super::Queue;
use super::moves::{Keys, Mover, all_copies};
use super::route::Publication;
use crate::catalog::Id;
use crate::clock::Millis;
use crate::death::{Death, DeathReason, deaths_in, is_cycle};
use crate::queue::{AT_LEAST_ONCE_RETRY_MS, Home, Message, Note, ParkReason, Purpose};

/// A message that has been dead-lettered from one queue this often is looping.
const LOOPING_DEATHS: u64 = 10;

impl<'a> Mover<'a> {
    /// It goes to the target that refused it, or wherever it is routed if that is gone.
    pub(super) fn resend(&mut self, original: Message<'a>, note: Note, target: Id) {
        let (message, properties) = (
            Message {
                due: None,
                note: &[],
                ..original
            },
            original.parsed_properties(),
        );
        let publication = Publication {
            message,
            properties: &properties,
            copies: &all_copies(&original, &properties),
        };
        let exchange = String::from_utf8_lossy(message.exchange);
        match self
            .finder
            .find_from(self.vhost, &exchange, &publication)
            .filter(|routes| routes.targets().next().is_some())
        {
            Some(routes) => {
                let has_target = routes.targets().any(|queue| queue.id == target);
                let routes = routes.without(|queue| has_target && queue.id != target, &[]);
                self.outbound
                    .send(original, Some(note), &publication, &routes, self.now);
            }
            None => keep_undelivered(
                &mut self.home,
                &original,
                &note,
                &[],
                ParkReason::DeadLetterUnroutable,
                self.now,
            ),
        }
    }

    pub(super) fn dead_letter(&mut self, original: Message<'a>, mut note: Note) {
        let Purpose::DeadLetter {
            reason,
            reached,
            has_turn,
        } = &mut note.purpose
        else {
            unreachable!("the note is a dead letter's");
        };
        let (home, queue, now) = (&mut self.home, self.source.name(), self.now);
        let (settings, before) = (home.settings.clone(), original.parsed_properties());
        let is_spent = *reason == DeathReason::DeliveryLimit;
        let Some(target) = &settings.dead_letter else {
            // For any other reason, a policy has taken the target away since it died.
            let reason = if is_spent {
                ParkReason::DeliveryLimit
            } else {
                ParkReason::DeadLetterUnroutable
            };
            return home.park(&original, note.deliveries, reason, now);
        };

        let deaths = deaths_in(&before, original.dead_lettered, queue);
        if settings
            .dead_letter_limit
            .is_some_and(|limit| deaths >= limit)
        {
            return home.park(&original, note.deliveries, ParkReason::DeadLetterLimit, now);
        }
        // Turns that passed while the broker was down would all come at once.
        let turn_has_come =
            std::mem::take(has_turn) && original.due.is_some_and(|due| now < due + 1000);
        let rate = settings
            .storm_rate
            .filter(|_| deaths >= LOOPING_DEATHS && !turn_has_come);
        if let Some(turn) = rate.and_then(|rate| home.brake.take_turn(rate, now)) {
            *has_turn = true;
            home.fates.braked += 1;
            if home.brake.should_log(now) {
                warn!(
                    vhost = &*self.vhost.name,
                    queue,
                    per_second = rate,
                    "dead letters are looping, so the storm brake slows them"
                );
            }
            return home.wait(&original, &note, turn);
        }
        if turn_has_come && note.deadline < now {
            *reason = DeathReason::Expired;
        }

        let Message {
            exchange,
            routing_key,
            dead_lettered: trusted,
            ..
        } = original;
        let death = Death {
            queue,
            reason: *reason,
            exchange,
            routing_key,
            time_secs: self.time_secs,
            trusted,
        };
        self.properties.clear();
        self.recorder.record(&before, &death, &mut self.properties);
        let keeps_keys = target.routing_key.is_none();
        let copies: Keys = if keeps_keys {
            all_copies(&original, &before)
        } else {
            Keys::new()
        };
        let message = Message {
            exchange: target.exchange.as_bytes(),
            routing_key: target.routing_key.as_deref().unwrap_or(routing_key),
            properties: &self.properties,
            body: original.body,
            blind_keys: if keeps_keys { original.blind_keys } else { &[] },
            dead_lettered: true,
            ..Message::default()
        };
        let properties: Properties = message.parsed_properties();
        let publication = Publication {
            message,
            properties: &properties,
            copies: &copies,
        };

        let routes = self
            .finder
            .find_from(self.vhost, &target.exchange, &publication);
        let Some(routes) = routes.filter(|routes| routes.targets().next().is_some()) else {
            return keep_undelivered(
                home,
                &original,
                &note,
                &[],
                ParkReason::DeadLetterUnroutable,
                now,
            );
        };
        let closes_cycle = |queue: &Queue| {
            death.reason != DeathReason::Rejected && is_cycle(&properties, queue.name())
        };
        let is_cut = routes.queues().any(|queue| closes_cycle(queue));
        if !is_cut && reached.is_empty() {
            return self
                .outbound
                .send(original, Some(note), &publication, routes, now);
        }
        home.fates.cycles_cut += u64::from(is_cut);
        let routes = routes.without(closes_cycle, reached);
        if routes.targets().next().is_some() {
            self.outbound
                .send(original, Some(note), &publication, &routes, now);
        } else if is_spent && reached.is_empty() {
            home.park(&original, note.deliveries, ParkReason::DeliveryLimit, now);
        }
    }
}

/// Keeps a dead letter that only `takers` have taken, if that is not enough.
pub(super) fn keep_undelivered(
    home: &mut Home,
    message: &Message,
    note: &Note,
    takers: &[Id],
    reason: ParkReason,
    now: Millis,
) {
    if home.settings.at_least_once {
        let mut note = note.clone();
        if let Purpose::DeadLetter { reached, .. } = &mut note.purpose {
            reached.extend_from_slice(takers);
        }
        home.wait(message, &note, now + AT_LEAST_ONCE_RETRY_MS);
    } else if takers.is_empty() {
        home.park(message, note.deliveries, reason, now);
    }
}
