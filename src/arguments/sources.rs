//! Merges a queue's arguments with its policies, and tells where each value came from.

use leveret_codec::{Table, Value};

use super::keys::{Declared, KEYS, Key, Merge, queue_arguments};
use super::reader::Checked;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Argument,
    Policy,
    OperatorPolicy,
}

#[derive(Clone, Copy, Default)]
pub struct Sources<'a> {
    pub arguments: Table<'a>,
    pub policy: Table<'a>,
    pub operator_policy: Table<'a>,
    /// As in RabbitMQ, a stream's policies beat its arguments, so that its retention can be raised.
    pub is_for_stream: bool,
}

type Setting<'a> = (Value<'a>, Origin);

impl<'a> Sources<'a> {
    /// Every valid value that is on offer for a key, whether it wins or not.
    pub fn offers(&self, key: &Key) -> [Option<Setting<'a>>; 3] {
        let argument = Some(key.argument).filter(|_| key.declared != Declared::Never);
        [
            (self.arguments, argument, Origin::Argument),
            (self.policy, key.policy, Origin::Policy),
            (self.operator_policy, key.policy, Origin::OperatorPolicy),
        ]
        .map(|(table, name, origin)| {
            let value = table.get(name?)?;
            (key.rule.check)(value).ok().map(|()| (value, origin))
        })
    }

    pub fn setting(&self, key: &Key) -> Option<Setting<'a>> {
        let [argument, policy, operator] = self.offers(key);
        let yields = self.is_for_stream && key.declared == Declared::Strict;
        let argument = argument.filter(|_| !yields || policy.or(operator).is_none());
        let by_precedence = [argument, operator, policy].into_iter().flatten();
        by_precedence.min_by_key(|(value, _)| match key.merge {
            Merge::Lower => value.as_integer().map(i64::cast_unsigned),
            Merge::ArgumentWins => None,
        })
    }

    /// All that applies to a queue.
    pub fn settings(&self) -> impl Iterator<Item = (&'static Key, Setting<'a>)> {
        queue_arguments().filter_map(|key| Some((key, self.setting(key)?)))
    }

    /// What the two policies say together, by policy key.
    pub fn policy_settings(self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        let policies = Self {
            arguments: Table::default(),
            ..self
        };
        KEYS.iter()
            .filter_map(move |key| Some((key.policy?, policies.setting(key)?.0)))
    }

    /// The value in effect for the key with this argument name, which must be in the table.
    pub(super) fn read<T>(
        &self,
        argument: &str,
        convert: impl FnOnce(Value<'a>) -> Checked<T>,
    ) -> Option<T> {
        let key = Key::of_argument(argument.as_bytes()).expect("the table has the key");
        convert(self.setting(key)?.0).ok()
    }
}
