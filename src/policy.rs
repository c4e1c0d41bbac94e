//! Which policies apply to a queue or an exchange, and which definitions a policy may have.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::Table;

use crate::arguments::{KEYS, Key, QueueType, Sources, nearest};
use crate::catalog::{ApplyTo, Author, Policy};

#[derive(Clone, Copy)]
pub enum Subject {
    Queue(QueueType),
    Exchange,
}

/// The policies of one virtual host, by falling priority and then by name.
#[derive(Default)]
pub struct Policies(Vec<Arc<Policy>>);

/// The policies that won for one queue or exchange.
#[derive(Clone, Default, PartialEq)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator_policy: Option<Arc<Policy>>,
    is_for_stream: bool,
}

impl Policies {
    pub fn new<'a>(by_name: impl Iterator<Item = &'a Policy>) -> Self {
        let mut policies: Vec<_> = by_name.cloned().map(Arc::new).collect();
        policies.sort_by_key(|policy| Reverse(policy.priority));
        Self(policies)
    }

    /// Those that are in only one of the two, or differ. No other name need be looked at again.
    pub fn changed_from(&self, earlier: &Self) -> Self {
        let only_in = |own: &Self, other: &Self| -> Vec<_> {
            let by_name: HashMap<_, _> = other
                .0
                .iter()
                .map(|policy| ((&policy.name, policy.author == Author::User), policy))
                .collect();
            let differs = |policy: &&Arc<Policy>| {
                by_name.get(&(&policy.name, policy.author == Author::User)) != Some(policy)
            };
            own.0.iter().filter(differs).cloned().collect()
        };
        Self([only_in(self, earlier), only_in(earlier, self)].concat())
    }

    pub fn any_matches(&self, name: &str) -> bool {
        self.0.iter().any(|policy| policy.pattern.matches(name))
    }

    pub fn applied_to(&self, subject: Subject, name: &str) -> Applied {
        let best = |author| {
            let matches = |policy: &&Arc<Policy>| {
                policy.author == author && suits(policy, subject) && policy.pattern.matches(name)
            };
            self.0.iter().find(matches).cloned()
        };
        Applied {
            policy: best(Author::User),
            operator_policy: best(Author::Operator)
                .filter(|_| !matches!(subject, Subject::Exchange)),
            is_for_stream: matches!(subject, Subject::Queue(QueueType::Stream)),
        }
    }
}

fn suits(policy: &Policy, subject: Subject) -> bool {
    let Subject::Queue(kind) = subject else {
        return matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges);
    };
    let is_meant = match policy.apply_to {
        ApplyTo::Exchanges => false,
        ApplyTo::All | ApplyTo::Queues => true,
        ApplyTo::ClassicQueues => return kind == QueueType::Classic,
        ApplyTo::QuorumQueues => kind == QueueType::Quorum,
        ApplyTo::Streams => kind == QueueType::Stream,
    };
    let names = || policy.definition.table().iter().map(|(name, _)| name);
    is_meant
        && !names()
            .filter_map(Key::of_policy)
            .any(|key| key.skips.contains(&kind))
}

impl Applied {
    pub fn sources<'a>(&'a self, arguments: Table<'a>) -> Sources<'a> {
        let definition = |policy: &'a Option<Arc<Policy>>| {
            (policy.as_ref()).map_or_else(Table::default, |policy| policy.definition.table())
        };
        Sources {
            arguments,
            policy: definition(&self.policy),
            operator_policy: definition(&self.operator_policy),
            is_for_stream: self.is_for_stream,
        }
    }
}

/// The error names the key, and what is allowed.
pub fn check_definition(author: Author, definition: Table) -> Result<(), String> {
    if definition.is_empty() {
        return Err("it needs at least one key".into());
    }
    definition.iter().try_for_each(|(name, value)| {
        let shown = String::from_utf8_lossy(name);
        let Some(key) = Key::of_policy(name) else {
            let hint = nearest(&shown, KEYS.iter().filter_map(|key| key.policy))
                .map(|meant| format!("; did you mean '{meant}'?"));
            return Err(format!(
                "'{shown}' is not a policy key{}",
                hint.unwrap_or_default()
            ));
        };
        if author == Author::Operator && !key.operator {
            return Err(format!("'{shown}' is not allowed in an operator policy"));
        }
        (key.rule.check)(value).map_err(|_| format!("'{shown}' must be {}", key.rule.allows))
    })
}

#[cfg(test)]
mod tests {
    use leveret_codec::{TableBuf, Value};

    use super::*;
    use crate::catalog::Pattern;

    fn policy(key: &str, apply_to: ApplyTo, priority: i64) -> Policy {
        Policy {
            vhost: "/".into(),
            author: Author::User,
            name: key.into(),
            pattern: Pattern::everything(),
            apply_to,
            priority,
            definition: TableBuf::from_iter([(key, Value::I64(1))])
                .as_table()
                .into(),
        }
    }

    #[test]
    fn a_key_that_a_queue_type_lacks_passes_the_turn_unless_classic_queues_are_named() {
        let winner = |apply_to, kind| {
            let all = [
                policy("message-ttl", ApplyTo::All, 0),
                policy("delivery-limit", apply_to, 1),
            ];
            let applied = Policies::new(all.iter()).applied_to(Subject::Queue(kind), "q");
            applied.policy.map(|policy| policy.name.to_string())
        };
        let named = |name: &str| Some(name.to_owned());
        assert_eq!(
            winner(ApplyTo::Queues, QueueType::Quorum),
            named("delivery-limit")
        );
        assert_eq!(
            winner(ApplyTo::Queues, QueueType::Classic),
            named("message-ttl")
        );
        assert_eq!(winner(ApplyTo::Queues, QueueType::Stream), None);
        assert_eq!(
            winner(ApplyTo::ClassicQueues, QueueType::Classic),
            named("delivery-limit")
        );
    }
}
