//! Connections and channels as state machines: bytes and time in, bytes out. No sockets, no timers.

mod channel;
mod channels;
mod confirms;
mod connection;
mod consume;
mod get;
mod handshake;
mod link;
mod local;
mod oversight;
mod publish;
mod remote;
mod streams;
mod timeouts;
mod topology;
mod unacked;

use leveret_codec::{Method, MethodError, MethodId};

pub use self::connection::{Connection, Stage};
pub use self::handshake::VERSION;
pub use self::local::{Fetched, LocalChannel, Published};
use crate::error::AmqpError;

/// An error, and the method that caused it if one did.
struct Fault {
    error: AmqpError,
    cause: MethodId,
}

impl Fault {
    fn of(cause: MethodId) -> impl FnOnce(AmqpError) -> Self {
        move |error| Self { error, cause }
    }
}

impl From<AmqpError> for Fault {
    fn from(error: AmqpError) -> Self {
        Self {
            error,
            cause: MethodId::default(),
        }
    }
}

#[inline]
fn parse_method(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::parse(payload).map_err(|error| match error {
        MethodError::Unknown(cause) => Fault {
            error: AmqpError::command_invalid(error.to_string()),
            cause,
        },
        MethodError::Malformed(cause, _) => Fault {
            error: AmqpError::frame_error(error.to_string()),
            cause,
        },
    })
}
