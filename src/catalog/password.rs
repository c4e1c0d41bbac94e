//! Passwords as RabbitMQ stores them: four bytes of salt, then the digest of salt and password.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::Digest;
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
}

/// The default matches no password.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub hashing: Hashing,
    salted: Vec<u8>,
}

impl PasswordHash {
    pub fn of(password: &str, hashing: Hashing) -> Self {
        let salt = fastrand::u32(..).to_le_bytes();
        let salted = hashing.salted(&salt, password.as_bytes());
        Self { hashing, salted }
    }

    /// An empty text is a user who has no password.
    pub fn from_base64(text: &str, hashing: Hashing) -> Result<Self, &'static str> {
        let salted = BASE64_STANDARD.decode(text).map_err(|_| "not base64")?;
        if !salted.is_empty() && salted.len() != hashing.salted(&[0; SALT_BYTES], &[]).len() {
            return Err("its length does not fit the hashing_algorithm");
        }
        Ok(Self { hashing, salted })
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.salted)
    }

    /// An empty password never matches. The time taken does not tell how near it came.
    pub fn matches(&self, password: &[u8]) -> bool {
        let salt = self.salted.first_chunk().unwrap_or(&[0; SALT_BYTES]);
        let is_equal = self.hashing.salted(salt, password).ct_eq(&self.salted);
        bool::from(is_equal) && !password.is_empty()
    }
}

impl Hashing {
    fn salted(self, salt: &[u8; SALT_BYTES], password: &[u8]) -> Vec<u8> {
        let text = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, &sha2::Sha256::digest(text)[..]].concat(),
            Self::Sha512 => [salt, &sha2::Sha512::digest(text)[..]].concat(),
            Self::Md5 => [salt, &md5::Md5::digest(text)[..]].concat(),
        }
    }
}
