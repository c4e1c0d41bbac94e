//! What one user may do in one virtual host: a snapshot, which its holder renews when told to.

use std::collections::VecDeque;

use leveret_codec::Table;

use crate::arguments::{ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE};
use crate::catalog::{Entries, Limits, Permission, TopicPermission, User};
use crate::error::AmqpError;

/// How many permitted destinations a connection remembers, so that publishing matches no pattern.
const REMEMBERED: usize = 16;
/// What permissions call the exchange without a name.
const DEFAULT_EXCHANGE: &str = "amq.default";

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

/// An exchange, with a routing key if a topic permission looks at that.
type Destination = (Box<[u8]>, Option<Box<[u8]>>);

pub struct Rights {
    permission: Permission,
    topics: Vec<TopicPermission>,
    pub limits: Limits,
    is_impersonator: bool,
    may_publish_anywhere: bool,
    permitted: VecDeque<Destination>,
}

impl Rights {
    /// Nothing if the user may not use the virtual host at all.
    pub fn of(entries: &Entries, user: &str, vhost: &str) -> Option<Self> {
        let permission = entries.get::<Permission>(&[user, vhost])?.clone();
        let topics: Vec<TopicPermission> = entries.under(&[user, vhost]).cloned().collect();
        let user = entries.get::<User>(&[user])?;
        Some(Self {
            may_publish_anywhere: permission.write.matches_everything()
                && topics.iter().all(|topic| topic.write.matches_everything()),
            permission,
            topics,
            limits: user.limits.clone(),
            is_impersonator: user.has_tag("impersonator"),
            permitted: VecDeque::new(),
        })
    }

    pub fn check(&self, right: Right, resource: Resource) -> Result<(), AmqpError> {
        let Permission { user, vhost, .. } = &self.permission;
        let (kind, name) = match resource {
            Resource::Queue(name) => ("queue", name),
            Resource::Exchange("") => ("exchange", DEFAULT_EXCHANGE),
            Resource::Exchange(name) => ("exchange", name),
        };
        let (right, pattern) = match right {
            Right::Configure => ("configure", &self.permission.configure),
            Right::Write => ("write", &self.permission.write),
            Right::Read => ("read", &self.permission.read),
        };
        if !pattern.as_str().is_empty() && pattern.matches(name) {
            return Ok(());
        }
        Err(AmqpError::access_refused(format!(
            "{right} access to {kind} '{name}' in vhost '{vhost}' refused for user '{user}'"
        )))
    }

    /// Naming a dead-letter or alternate exchange is a way to read from one and write to the other.
    pub fn check_declare(&self, resource: Resource, arguments: Table) -> Result<(), AmqpError> {
        self.check(Right::Configure, resource)?;
        let onward = arguments.get(match resource {
            Resource::Queue(_) => DEAD_LETTER_EXCHANGE,
            Resource::Exchange(_) => ALTERNATE_EXCHANGE,
        });
        if let Some(exchange) = onward.and_then(|value| value.as_bytes()) {
            self.check(Right::Read, resource)?;
            self.check(
                Right::Write,
                Resource::Exchange(&String::from_utf8_lossy(exchange)),
            )?;
        }
        Ok(())
    }

    /// For a bind or an unbind. `is_topic` tells the type of the source.
    pub fn check_binding(
        &self,
        source: &str,
        destination: Resource,
        key: &str,
        is_topic: impl FnOnce(&str) -> bool,
    ) -> Result<(), AmqpError> {
        self.check(Right::Write, destination)?;
        self.check(Right::Read, Resource::Exchange(source))?;
        self.check_topic(Right::Read, source, key)
            .or_else(|refusal| {
                if is_topic(source) {
                    Err(refusal)
                } else {
                    Ok(())
                }
            })
    }

    #[inline]
    pub fn check_publish(
        &mut self,
        exchange: &[u8],
        key: &[u8],
        is_topic: impl FnOnce(&str) -> bool,
    ) -> Result<(), AmqpError> {
        let is_known = |(own_exchange, own_key): &Destination| {
            **own_exchange == *exchange && own_key.as_ref().is_none_or(|own| **own == *key)
        };
        if self.may_publish_anywhere || self.permitted.iter().any(is_known) {
            return Ok(());
        }
        self.check_new_destination(exchange, key, is_topic)
    }

    #[inline(never)]
    fn check_new_destination(
        &mut self,
        exchange: &[u8],
        key: &[u8],
        is_topic: impl FnOnce(&str) -> bool,
    ) -> Result<(), AmqpError> {
        let name = String::from_utf8_lossy(exchange);
        self.check(Right::Write, Resource::Exchange(&name))?;
        if let Err(refusal) = self.check_topic(Right::Write, &name, &String::from_utf8_lossy(key)) {
            return if is_topic(&name) {
                Err(refusal)
            } else {
                Ok(())
            };
        }
        let key_matters = self
            .topic(&name)
            .is_some_and(|topic| !topic.write.matches_everything());
        self.permitted.truncate(REMEMBERED - 1);
        self.permitted
            .push_front((exchange.into(), key_matters.then(|| key.into())));
        Ok(())
    }

    fn topic(&self, exchange: &str) -> Option<&TopicPermission> {
        self.topics
            .iter()
            .find(|topic| *topic.exchange == *exchange)
    }

    fn check_topic(&self, right: Right, exchange: &str, key: &str) -> Result<(), AmqpError> {
        let Some(TopicPermission {
            user,
            vhost,
            write,
            read,
            ..
        }) = self.topic(exchange)
        else {
            return Ok(());
        };
        let (right, pattern) = if right == Right::Write {
            ("write", write)
        } else {
            ("read", read)
        };
        let matches = match pattern.as_str() {
            "" => key.is_empty(),
            _ => pattern.matches_for(key, user, vhost),
        };
        if matches {
            return Ok(());
        }
        Err(AmqpError::access_refused(format!(
            "{right} access to topic '{key}' in exchange '{exchange}' in vhost '{vhost}' refused for user '{user}'"
        )))
    }

    #[inline]
    pub fn check_user_id(&self, claimed: &[u8]) -> Result<(), AmqpError> {
        let user = &self.permission.user;
        if claimed == user.as_bytes() || self.is_impersonator {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(AmqpError::precondition_failed(format!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }
}
