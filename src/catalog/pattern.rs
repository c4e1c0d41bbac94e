//! The regular expressions of permissions and policies: unanchored, with look-around.

use std::sync::{Arc, OnceLock};

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// Names are at most 255 bytes, so only a pathological pattern gets near this.
const BACKTRACK_LIMIT: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 64 * 1024;
const EVERYTHING: &str = ".*";

/// It is compiled on first use, so a start does not pay for thousands of them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern(Arc<(Box<str>, OnceLock<Option<Regex>>)>);

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(format!("longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let pattern = Self::from(source.to_owned());
        if !pattern.matches_everything() {
            compile(&expanded(source, "user", "vhost"))
                .map_err(|error| format!("not a regular expression: {error}"))?;
        }
        Ok(pattern)
    }

    pub fn everything() -> Self {
        EVERYTHING.to_owned().into()
    }

    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    pub fn matches_everything(&self) -> bool {
        self.as_str() == EVERYTHING
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_compiled(name, str::to_owned)
    }

    /// With `{username}` and `{vhost}` filled in. A pattern belongs to one user and virtual host.
    pub fn matches_for(&self, name: &str, user: &str, vhost: &str) -> bool {
        self.matches_compiled(name, |source| expanded(source, user, vhost))
    }

    fn matches_compiled(&self, name: &str, source: impl FnOnce(&str) -> String) -> bool {
        let compiled = || compile(&source(self.as_str())).ok();
        self.matches_everything()
            || (self.0.1.get_or_init(compiled).as_ref())
                .is_some_and(|regex| regex.is_match(name).unwrap_or(false))
    }
}

fn expanded(source: &str, user: &str, vhost: &str) -> String {
    let pieces = source.split("{username}");
    let pieces = pieces.map(|piece| piece.replace("{vhost}", &fancy_regex::escape(vhost)));
    pieces.collect::<Vec<_>>().join(&fancy_regex::escape(user))
}

fn compile(source: &str) -> Result<Regex, fancy_regex::Error> {
    RegexBuilder::new(source)
        .backtrack_limit(BACKTRACK_LIMIT)
        .build()
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self(Arc::new((source.into(), OnceLock::new())))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_name_in_a_pattern_is_literal() {
        let pattern = Pattern::new(r"^{username}\.{vhost}$").unwrap();
        assert!(pattern.matches_for("a.*./", "a.*", "/"));
        assert!(!pattern.matches_for("abc./", "a.*", "/"));
    }

    #[test]
    fn a_pattern_that_backtracks_without_end_matches_nothing() {
        let pattern = Pattern::new(r"^(?=a)(a*)*\1b$").unwrap();
        assert!(!pattern.matches(&"a".repeat(255)));
    }
}
