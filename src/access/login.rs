//! Checks a login, for AMQP and HTTP alike.

use crate::catalog::{Entries, PasswordHash, User};
use crate::config::Config;
use crate::peer::Peer;

/// The default user's name, and the password that everybody knows.
pub const GUEST: &str = "guest";

pub enum Credentials<'a> {
    Password {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// The peer's TLS certificate names the user.
    Certificate,
}

/// The error is for the log alone, as it tells whether the user exists.
pub fn log_in<'a>(
    entries: &'a Entries,
    config: &Config,
    peer: &Peer,
    credentials: Credentials,
) -> Result<&'a User, String> {
    let (name, password) = match credentials {
        Credentials::Password { user, password } => (str::from_utf8(user).ok(), Some(password)),
        Credentials::Certificate => (peer.identity(), None),
    };
    let user = name.and_then(|name| entries.get::<User>(&[name]));
    // An unknown user costs the same work as a wrong password.
    let none = PasswordHash::default();
    let hash = user.map_or(&none, |user| &user.password);
    let is_proven = password.is_none_or(|password| hash.matches(password));
    let Some(user) = user else {
        // The name is not logged, as it may be a password typed in the wrong place.
        return Err("there is no such user".into());
    };
    let name = &*user.name;
    let is_local_only =
        !peer.is_loopback() && config.loopback_users.iter().any(|local| local == name);
    if !is_proven {
        Err(format!("wrong password for user {name:?}"))
    } else if is_local_only {
        Err(format!("user {name:?} may connect from loopback only"))
    } else if !peer.is_loopback() && password == Some(GUEST.as_bytes()) {
        Err(format!(
            "user {name:?} has the default password, which works from loopback only"
        ))
    } else {
        Ok(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Hashing;

    #[test]
    fn the_default_password_never_works_beyond_loopback() {
        let mut entries = Entries::default();
        for (id, (name, password)) in (1..).zip([(GUEST, "x"), ("admin", GUEST), ("app", "x")]) {
            let user = User {
                name: name.into(),
                password: PasswordHash::of(password, Hashing::Sha256),
                ..User::default()
            };
            entries.insert(id, user.into());
        }
        let admits = |config: &Config, from: &str, user: &str, password: &str| {
            let addr = from.parse().unwrap();
            let peer = Peer {
                addr,
                local_addr: addr,
                proxy: None,
                tls: None,
            };
            let (user, password) = (user.as_bytes(), password.as_bytes());
            log_in(
                &entries,
                config,
                &peer,
                Credentials::Password { user, password },
            )
            .is_ok()
        };
        let (mut config, far) = (Config::new("data"), "192.0.2.1:1");
        assert!(admits(&config, "[::ffff:127.0.0.1]:1", "admin", GUEST));
        assert!(admits(&config, far, "app", "x"));
        assert!(!admits(&config, far, "app", "y"));
        assert!(!admits(&config, far, "admin", GUEST));
        assert!(!admits(&config, far, GUEST, "x"));
        config.loopback_users.clear();
        assert!(!admits(&config, far, "admin", GUEST));
        assert!(admits(&config, far, GUEST, "x"));
    }
}
