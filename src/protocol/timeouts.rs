//! Closes the channels that hold a delivery for too long.

use super::Fault;
use super::channel::{Life, Wait};
use super::channels::Channels;
use super::link::Output;
use crate::clock::NEVER;
use crate::error::AmqpError;

/// How much later a channel is looked at again while its acks cannot be read.
const RECHECK_MS: u64 = 1000;

impl Channels {
    /// An error closes the connection.
    pub fn enforce_timeouts(&mut self, out: &mut Output) -> Result<(), Fault> {
        let (now, mut next, mut late) = (self.link.now, NEVER, Vec::new());
        for channel in self
            .open
            .values()
            .filter(|channel| channel.life == Life::Open)
        {
            match channel.unacked.first_deadline() {
                Some((deadline, _)) if deadline > now => next = next.min(deadline),
                Some(_) if matches!(channel.wait, Some(Wait::Alarm)) => {
                    next = next.min(now + RECHECK_MS)
                }
                Some((_, timeout_ms)) => late.push((channel.number, timeout_ms)),
                None => {}
            }
        }
        self.link.next_timeout.set(next);
        late.into_iter().try_for_each(|(number, timeout_ms)| {
            let error = AmqpError::precondition_failed(format!(
                "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout_ms} ms"
            ));
            self.interrupt(number, error.into(), out)
        })
    }
}

#[cfg(test)]
mod tests;
