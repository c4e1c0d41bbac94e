//! The syntax of `rabbitmq.conf`: `key = value` lines, with `#` comments and optional quotes.

use std::collections::HashMap;
use std::path::Path;

use super::keys::Key;
use super::{Config, ConfigError};

/// Returns `config` with every line of the file applied. The last line for a key wins.
pub fn applied(mut config: Config, path: &Path) -> Result<Config, ConfigError> {
    let bytes = std::fs::read(path).map_err(|cause| ConfigError::Unreadable {
        path: path.into(),
        cause,
    })?;
    // Follows a byte order mark, so UTF-16 is read too.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut names_seen = HashMap::new();
    for (line, content) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        apply_line(&mut config, content, &mut names_seen).map_err(|problem| {
            ConfigError::BadLine {
                path: path.into(),
                line,
                problem,
            }
        })?;
    }
    Ok(config)
}

fn apply_line(
    config: &mut Config,
    line: &str,
    names_seen: &mut HashMap<&'static str, String>,
) -> Result<(), String> {
    let line = line.trim();
    if is_blank_or_comment(line) {
        return Ok(());
    }
    let (name, value) = line
        .split_once('=')
        .ok_or_else(|| format!("expected key = value, not {line:?}"))?;
    let spelling = name.trim_end();
    let name = spelling.to_ascii_lowercase();
    let is_first = |key: &Key| !names_seen.contains_key(key.name);
    let key = Key::find(&name)?;
    let is_first = is_first(key);
    // A second listener would silently replace the first.
    if let Some(earlier) = names_seen.insert(key.name, name.clone())
        && earlier != name
        && !key.is_list()
    {
        return Err(format!(
            "only one {} is supported, and {earlier:?} is already set",
            key.name
        ));
    }
    key.apply(config, spelling, bare_value(value.trim_start())?, is_first)
}

/// Strips a value's quotes, and the comment after it.
fn bare_value(text: &str) -> Result<&str, String> {
    let Some(quote @ ('\'' | '"')) = text.chars().next() else {
        return Ok(text
            .split_once('#')
            .map_or(text, |(value, _)| value)
            .trim_end());
    };
    match text[1..].split_once(quote) {
        Some((value, rest)) if is_blank_or_comment(rest.trim_start()) => Ok(value),
        Some((_, rest)) => Err(format!("unexpected {rest:?} after the closing quote")),
        None => Err("the value has no closing quote".into()),
    }
}

fn is_blank_or_comment(text: &str) -> bool {
    text.is_empty() || text.starts_with('#')
}
