//! What reaches an open connection from outside: changed rights, alarms and orders to close.

use std::sync::atomic::Ordering;

use leveret_codec::{BasicConsume, ConnectionBlocked, ConnectionUnblocked, Frame, ReplyCode};

use super::Fault;
use super::channel::{Channel, Life, Wait};
use super::channels::Channels;
use super::link::{Link, Output};
use crate::access::Rights;
use crate::catalog::User;
use crate::error::AmqpError;

impl Channels {
    #[inline]
    pub fn has_stale_rights(&self) -> bool {
        self.link.session.rights_generation != self.link.node.rights_generation.get()
    }

    /// An error closes the connection.
    pub fn oversee(&mut self, out: &mut Output) -> Result<(), Fault> {
        if let Some(reason) = self.link.session.client.close_reason() {
            return Err(forced(reason));
        }
        if self.is_blocked() && !self.link.node.alarms.is_raised() {
            self.set_blocked(None, out);
        }
        if self.has_stale_rights() {
            self.renew_rights(out)?;
        }
        Ok(())
    }

    fn renew_rights(&mut self, out: &mut Output) -> Result<(), Fault> {
        let Link { node, session, .. } = &mut self.link;
        session.rights_generation = node.rights_generation.get();
        let (user, vhost) = (session.client.user(), &session.vhost);
        if vhost.is_deleted() {
            return Err(forced(&format!("vhost '{}' is deleted", vhost.name)));
        }
        let entries = node.entries.read();
        session.rights = Rights::of(&entries, user, &vhost.name).ok_or_else(|| {
            forced(&match entries.get::<User>(&[user]) {
                Some(_) => format!(
                    "access to vhost '{}' is revoked for user '{user}'",
                    vhost.name
                ),
                None => format!("user '{user}' is deleted"),
            })
        })?;
        drop(entries);

        let open = self
            .open
            .values()
            .filter(|channel| channel.life == Life::Open);
        let refused: Vec<_> = open
            .filter_map(|channel| {
                Some((channel.number, channel.check_consumers(&self.link).err()?))
            })
            .collect();
        refused.into_iter().try_for_each(|(number, error)| {
            self.interrupt(number, Fault::of(BasicConsume::ID)(error), out)
        })
    }

    /// Closes an open channel, whatever it is waiting for.
    pub(super) fn interrupt(
        &mut self,
        number: u16,
        fault: Fault,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let channel = self.open.get_mut(&number).expect("the channel is open");
        self.deferred_bytes -= channel.abandon_wait();
        self.refuse(number, fault, out)
    }

    /// Keeps a publish, and all that follows it on its channel, until the alarm is over.
    #[cold]
    pub(super) fn block(&mut self, publish: Frame, out: &mut Output) {
        let channel = self
            .open
            .get_mut(&publish.channel)
            .expect("the channel is open");
        channel.wait_for(Wait::Alarm, &mut self.link);
        self.deferred_bytes += publish.wire_len();
        publish.encode(&mut channel.deferred);
        if !self.is_blocked() {
            let reason = self.link.node.alarms.resources().alarm();
            self.set_blocked(Some(reason.unwrap_or("low on resources")), out);
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.link.session.client.is_blocked.load(Ordering::Relaxed)
    }

    fn set_blocked(&self, reason: Option<&str>, out: &mut Output) {
        let session = &self.link.session;
        session
            .client
            .is_blocked
            .store(reason.is_some(), Ordering::Relaxed);
        match reason {
            _ if !session.wants_blocked_notice => {}
            Some(reason) => ConnectionBlocked { reason }.encode(0, out.frames()),
            None => ConnectionUnblocked {}.encode(0, out.frames()),
        }
    }

    /// The connection ends without a clean close. Nothing that an alarm holds back was confirmed.
    pub fn abandon_blocked_publishes(&mut self) {
        for channel in self.open.values_mut() {
            if matches!(channel.wait, Some(Wait::Alarm)) {
                self.deferred_bytes -= channel.abandon_wait();
            }
        }
    }
}

impl Channel {
    /// Tells how many deferred bytes that frees.
    fn abandon_wait(&mut self) -> usize {
        self.wait = None;
        std::mem::take(&mut self.deferred).len()
    }
}

fn forced(reason: &str) -> Fault {
    AmqpError::new(ReplyCode::ConnectionForced, reason).into()
}
