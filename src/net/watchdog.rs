//! The one timer of a connection: for its handshake, then its heartbeats, then its close.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::protocol::Stage;

/// How long a peer has to finish a close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// The timer ticks twice in a heartbeat interval, and a peer may be silent for two intervals.
const SILENT_TICKS: u8 = 4;

pub enum Verdict {
    Fine,
    SendHeartbeat,
    GiveUp(&'static str),
}

pub struct Watchdog {
    timer: Pin<Box<Sleep>>,
    stage: Stage,
    silent_ticks: u8,
    pub has_written: bool,
}

impl Watchdog {
    pub fn new(handshake_deadline: Instant) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(handshake_deadline));
        Self {
            timer,
            stage: Stage::Handshake,
            silent_ticks: 0,
            has_written: false,
        }
    }

    pub fn peer_is_alive(&mut self) {
        self.silent_ticks = 0;
    }

    /// After any verdict but `Fine`, it must be polled again.
    pub fn poll(&mut self, stage: Stage, context: &mut Context) -> Verdict {
        loop {
            let (period, is_off) = match stage {
                Stage::Open { heartbeat_secs } => (
                    Duration::from_millis(u64::from(heartbeat_secs) * 500),
                    heartbeat_secs == 0,
                ),
                _ => (CLOSE_TIMEOUT, false),
            };
            if std::mem::replace(&mut self.stage, stage) != stage {
                self.timer.as_mut().reset(Instant::now() + period);
            }
            if is_off || self.timer.as_mut().poll(context).is_pending() {
                return Verdict::Fine;
            }
            match stage {
                Stage::Handshake => return Verdict::GiveUp("the handshake timed out"),
                Stage::Closing | Stage::Finished => return Verdict::GiveUp("the close timed out"),
                Stage::Open { .. } if self.silent_ticks >= SILENT_TICKS => {
                    return Verdict::GiveUp("missed heartbeats");
                }
                Stage::Open { .. } => self.silent_ticks += 1,
            }
            self.timer.as_mut().reset(Instant::now() + period);
            if !std::mem::take(&mut self.has_written) {
                return Verdict::SendHeartbeat;
            }
        }
    }
}
