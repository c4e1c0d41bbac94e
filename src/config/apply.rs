//! Turns the lines of files, and the environment, into settings.

use std::path::Path;

use super::file::{self, Line};
use super::foreign::{self, Verdict};
use super::key::matches;
use super::{Config, ConfigError, keys};

/// Returns a note on each line that does not do what it does in RabbitMQ.
pub fn lines(config: &mut Config, lines: &[Line]) -> Result<Vec<String>, ConfigError> {
    let (mut notes, mut known) = (Vec::new(), Vec::new());
    let mut note = |line: &Line, text: String| {
        notes.push(format!("{}:{}: {text}", line.path.display(), line.number));
    };
    for line in lines {
        let Line { name, value, .. } = line;
        if let Some((rank, key)) = keys::all()
            .enumerate()
            .find(|(_, key)| matches(key.name, name))
        {
            // A line that a later one overrides must be right too.
            let applied = key.apply(&mut config.clone(), name, value, false);
            applied.map_err(|problem| line.error(problem))?;
            let member = name[key.name.trim_end_matches('*').len()..].to_owned();
            // Members are mostly numbered, and 10 comes after 9.
            let order = (rank, member.parse::<u64>().ok(), member);
            known.retain(|(other, _, _)| *other != order);
            known.push((order, key, line));
            if key.name.starts_with("listeners.")
                && value.parse::<u16>().is_ok()
                && config.default_ip.is_loopback()
            {
                note(
                    line,
                    format!(
                        "port {value} is open to loopback only; for others write 0.0.0.0:{value}, or use --bind"
                    ),
                );
            }
            continue;
        }
        match foreign::judge(name, value) {
            Some(Verdict::Harmless) => {}
            Some(Verdict::Ignored(reason)) => {
                note(line, format!("{name:?} is ignored, as {reason}"))
            }
            Some(Verdict::Refused) => {
                return Err(line.error(format!(
                    "{name:?} is a security setting that Leveret cannot honour; remove it to start without it"
                )));
            }
            None => {
                return Err(line.error(format!(
                    "unknown key {name:?}; the nearest is {:?}",
                    nearest(name)
                )));
            }
        }
    }
    known.sort_by(|(one, ..), (other, ..)| one.cmp(other));
    let mut previous = None;
    for (_, key, line) in known {
        let is_first = previous.replace(key.name) != Some(key.name);
        let applied = key.apply(config, &line.name, &line.value, is_first);
        applied.map_err(|problem| line.error(problem))?;
    }
    Ok(notes)
}

fn nearest(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let last_part = name.rsplit('.').next().unwrap_or_default();
    let likeness = |key: &str| strsim::normalized_damerau_levenshtein(key, &name);
    let patterns = foreign::patterns().chain(keys::all().map(|key| key.name.into()));
    let candidates = patterns.map(|pattern| pattern.replace('*', last_part));
    candidates
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default()
}

/// Each variable may instead name a file that holds the value, by ending in `_FILE`.
pub fn environment(
    config: &mut Config,
    get: impl Fn(&str) -> Option<String>,
) -> Result<(), ConfigError> {
    let get = |variable: &str| get(variable).filter(|value| !value.is_empty());
    for key in keys::all()
        .filter(|key| matches!(key.name, "default_user" | "default_pass" | "default_vhost"))
    {
        let variable = format!("RABBITMQ_{}", key.name.to_ascii_uppercase());
        let value = match (get(&variable), get(&format!("{variable}_FILE"))) {
            (Some(value), None) => value,
            (None, Some(path)) => match file::read_text(Path::new(&path)) {
                Ok(text) => text.trim_end().into(),
                Err(cause) => {
                    return Err(ConfigError::Unreadable {
                        path: path.into(),
                        cause,
                    });
                }
            },
            (None, None) => continue,
            _ => {
                return Err(ConfigError::Invalid(format!(
                    "both {variable} and {variable}_FILE are set"
                )));
            }
        };
        let applied = key.apply(config, key.name, &value, true);
        applied.map_err(|problem| ConfigError::Invalid(format!("{variable}: {problem}")))?;
    }
    Ok(())
}
