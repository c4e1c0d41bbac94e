//! Applies policies to live queues and exchanges.

use std::sync::Arc;

use super::exchange::Exchange;
use super::vhost::Definitions;
use super::{Node, Queue, Vhost};
use crate::arguments::{QueueSettings, alternate_exchange, queue_argument_warnings};
use crate::policy::{Applied, Policies, Subject};

impl Vhost {
    pub(super) fn apply_policies(
        &self,
        node: &Arc<Node>,
        definitions: &Definitions,
        changed: &Policies,
    ) {
        for queue in self
            .queues()
            .into_iter()
            .filter(|queue| changed.any_matches(queue.name()))
        {
            let applied = definitions
                .policies
                .applied_to(Subject::Queue(queue.definition.kind), queue.name());
            if *queue.policies.lock() == applied {
                continue;
            }
            let settings = node.feasible(queue.name(), queue.settings_under(&applied));
            *queue.policies.lock() = applied;
            // A follower needs them too, for when it leads.
            queue.configure(&mut queue.slot.lock().state, settings, node.clock.now());
            node.with_queue(&queue, node.clock.now(), |_, _| ());
            self.log_warnings(&queue);
        }
        for exchange in self
            .exchanges()
            .into_iter()
            .filter(|exchange| changed.any_matches(&exchange.definition.name))
        {
            exchange.apply_policies(&definitions.policies);
        }
    }

    /// What is probably a mistake in a queue's arguments or policies.
    pub fn warnings(&self, queue: &Queue) -> Vec<String> {
        let mut warnings: Vec<_> =
            queue_argument_warnings(queue.definition.arguments.table()).collect();
        let settings = queue.settings();
        if settings.archive.is_some()
            && !queue.name().starts_with(super::REPLY_TO)
            && queue.slot.lock().state.backlog.settings().archive.is_none()
        {
            warnings.push("nothing is archived, as archive.url is not set".into());
        }
        if let Some(target) = settings.dead_letter
            && !target.exchange.is_empty()
            && self.find_exchange(&target.exchange).is_none()
        {
            warnings.push(format!(
                "the dead-letter exchange {:?} does not exist",
                target.exchange
            ));
        }
        warnings
    }

    pub(super) fn log_warnings(&self, queue: &Queue) {
        for warning in self.warnings(queue) {
            tracing::warn!(vhost = &*self.name, queue = queue.name(), "{warning}");
        }
    }
}

impl Queue {
    pub fn policies(&self) -> Applied {
        self.policies.lock().clone()
    }

    pub fn settings(&self) -> QueueSettings {
        self.settings_under(&self.policies())
    }

    fn settings_under(&self, policies: &Applied) -> QueueSettings {
        QueueSettings::read(
            self.definition.kind,
            &policies.sources(self.definition.arguments.table()),
        )
    }
}

impl Exchange {
    pub(super) fn apply_policies(&self, policies: &Policies) {
        let applied = policies.applied_to(Subject::Exchange, &self.definition.name);
        *self.alternate.write() =
            alternate_exchange(&applied.sources(self.definition.arguments.table()));
        *self.policies.lock() = applied;
    }

    pub fn policies(&self) -> Applied {
        self.policies.lock().clone()
    }
}
