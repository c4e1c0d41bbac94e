//! The settings that are more than a number or a text.

use std::fmt;

/// A password. It has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    /// The password itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(password: &str) -> Self {
        Self(password.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

/// Patterns for the names of the exchanges and queues that the first user may use.
#[derive(Clone, Debug, PartialEq)]
pub struct DefaultPermissions {
    /// To declare and delete.
    pub configure: String,
    /// To publish.
    pub write: String,
    /// To consume.
    pub read: String,
}

/// A way to log in over AMQP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuthMechanism {
    /// A user name and a password.
    Plain,
    /// The same, in a field table.
    AmqPlain,
    /// A TLS client certificate.
    External,
}

impl AuthMechanism {
    /// As in `connection.start`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
        }
    }
}

/// The point at which an alarm blocks publishers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceLimit {
    /// In bytes.
    Absolute(u64),
    /// A multiple of the memory that the machine or the cgroup has, for the disk's limit too.
    Relative(f64),
}

impl ResourceLimit {
    /// The limit in bytes, where there are `total_memory` bytes of memory.
    pub fn bytes(self, total_memory: u64) -> u64 {
        match self {
            Self::Absolute(bytes) => bytes,
            Self::Relative(factor) => (total_memory as f64 * factor) as u64,
        }
    }
}
