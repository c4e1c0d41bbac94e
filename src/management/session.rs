//! A browser's login: a signed cookie, so that no page has to keep a password.
//!
//! Nothing is stored for a session. Its signature covers the user's password hash, so a new
//! password ends it.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HOST};
use axum::http::uri::Authority;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;

use crate::catalog::{Entries, User};
use crate::clock::Millis;
use crate::peer::Peer;

const LIFETIME_MS: Millis = 12 * 60 * 60 * 1000;

pub struct Sessions(hmac::Key);

impl Sessions {
    /// Nodes with the same secret accept each other's sessions.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn issue(&self, user: &User, peer: &Peer, now: Millis) -> String {
        let expires = now + LIFETIME_MS;
        let signature = hmac::sign(&self.0, claim(user, peer, expires).as_bytes());
        let (name, signature) = (BASE64.encode(&*user.name), BASE64.encode(signature));
        format!("{name}.{expires}.{signature}")
    }

    pub fn user_of(
        &self,
        token: &str,
        entries: &Entries,
        peer: &Peer,
        now: Millis,
    ) -> Option<User> {
        let mut parts = token.splitn(3, '.');
        let name = String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok()?;
        let expires = parts
            .next()?
            .parse()
            .ok()
            .filter(|expires| now < *expires)?;
        let signature = BASE64.decode(parts.next()?).ok()?;
        let user = entries.get::<User>(&[&name])?;
        hmac::verify(&self.0, claim(user, peer, expires).as_bytes(), &signature).ok()?;
        Some(user.clone())
    }
}

/// More users may log in from loopback than from elsewhere, so a session must not leave it.
fn claim(user: &User, peer: &Peer, expires: Millis) -> String {
    let (hash, is_local) = (user.password.to_base64(), peer.is_loopback());
    format!("console session {expires} {is_local} {hash} {}", user.name)
}

/// A host's cookies are shared by all its ports, on which other brokers may run.
fn cookie_name(request: &HeaderMap) -> String {
    let host = request.get(HOST).map(|host| host.as_bytes());
    let port = host.and_then(|host| Authority::try_from(host).ok()?.port_u16());
    format!("leveret-session-{}", port.unwrap_or_default())
}

pub fn token_in(request: &HeaderMap) -> Option<&str> {
    let name = cookie_name(request);
    let lines = request.get_all(COOKIE).iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='))
        .find_map(|(key, token)| (key == name).then_some(token))
}

/// Sets the cookie, or removes it. It has no `Path`, and so covers the API under any proxy's prefix.
pub fn cookie(token: Option<&str>, request: &HeaderMap, peer: &Peer) -> String {
    let (name, value) = (cookie_name(request), token.unwrap_or("; Max-Age=0"));
    let is_proxied_tls = (request.get("x-forwarded-proto")).is_some_and(|scheme| scheme == "https");
    let secure = match peer.tls.is_some() || is_proxied_tls {
        true => "; Secure",
        false => "",
    };
    format!("{name}={value}; HttpOnly; SameSite=Strict{secure}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Hashing, PasswordHash};

    fn peer(addr: &str) -> Peer {
        let addr = addr.parse().unwrap();
        Peer {
            addr,
            local_addr: addr,
            proxy: None,
            tls: None,
        }
    }

    #[test]
    fn a_session_ends_on_time_and_holds_only_where_it_was_issued() {
        let user = User {
            name: "ops".into(),
            password: PasswordHash::of("x", Hashing::Sha256),
            ..User::default()
        };
        let mut entries = Entries::default();
        entries.insert(1, user.clone().into());
        let (sessions, near) = (Sessions::new(b"one"), peer("127.0.0.1:1"));
        let token = sessions.issue(&user, &near, 0);
        let holds = |sessions: &Sessions, token: &str, peer: &Peer, now| {
            sessions.user_of(token, &entries, peer, now).is_some()
        };
        assert!(holds(&sessions, &token, &near, LIFETIME_MS - 1));
        assert!(!holds(&sessions, &token, &near, LIFETIME_MS));
        assert!(!holds(&sessions, &token, &peer("192.0.2.1:1"), 0));
        assert!(!holds(&Sessions::new(b"two"), &token, &near, 0));
        let prolonged = token.replace(&LIFETIME_MS.to_string(), "99999999999");
        assert!(!holds(&sessions, &prolonged, &near, 0));
    }
}
