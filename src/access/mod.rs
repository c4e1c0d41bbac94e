//! Who may log in, and what they may then do.

mod login;
mod rights;

pub use self::login::{Credentials, GUEST, log_in};
pub use self::rights::{Resource, Right, Rights};
