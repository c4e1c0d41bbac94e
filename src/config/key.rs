//! What a key of the configuration file is, and shorthands for declaring one.

use std::ops::RangeInclusive;

use super::Config;
use super::value::Unit;

/// An error describes what was expected.
pub type Outcome = Result<(), &'static str>;

pub struct Key {
    /// A pattern for [`matches`].
    pub name: &'static str,
    pub setting: Setting,
}

pub enum Setting {
    /// `set` sees only numbers within `range`, so its casts lose nothing.
    Number {
        unit: Unit,
        range: RangeInclusive<u64>,
        get: fn(&Config) -> u64,
        set: fn(&mut Config, u64),
    },
    Text(fn(&mut Config, &str) -> Outcome),
    /// One of a list. `clear` runs before the first, and `set` also gets what `*` matched.
    Member {
        clear: fn(&mut Config),
        set: fn(&mut Config, &str, &str) -> Outcome,
    },
}

/// A key that `$parse` reads into a field.
macro_rules! text {
    ($name:expr, $($field:ident).+, $parse:expr) => {
        Key::new($name, |config, text| $parse(text).map(|value| config.$($field).+ = value))
    };
}

/// Keys that each add what `$parse` reads, if anything, to a field.
macro_rules! list {
    ($name:expr, $($field:ident).+, $parse:expr) => {
        Key {
            name: $name,
            setting: Setting::Member {
                clear: |config| config.$($field).+.clear(),
                set: |config, _, text| $parse(text).map(|value| config.$($field).+.extend(value)),
            },
        }
    };
}

macro_rules! number {
    ($name:expr, $($field:ident).+, $unit:ident, $range:expr) => {
        Key {
            name: $name,
            setting: Setting::Number {
                unit: Unit::$unit,
                range: $range,
                get: |config| config.$($field).+ as u64,
                set: |config, number| config.$($field).+ = number as _,
            },
        }
    };
}

macro_rules! milliseconds {
    ($name:expr, $($field:ident).+, $range:expr) => {
        Key {
            name: $name,
            setting: Setting::Number {
                unit: Unit::Milliseconds,
                range: $range,
                get: |config| config.$($field).+.as_millis().try_into().unwrap_or(u64::MAX),
                set: |config, number| config.$($field).+ = Duration::from_millis(number),
            },
        }
    };
}

pub(super) use {list, milliseconds, number, text};

impl Key {
    pub const fn new(name: &'static str, set: fn(&mut Config, &str) -> Outcome) -> Self {
        let setting = Setting::Text(set);
        Self { name, setting }
    }

    /// `name` is as the user wrote it. `is_first` is false for a list's later members.
    pub fn apply(
        &self,
        config: &mut Config,
        name: &str,
        text: &str,
        is_first: bool,
    ) -> Result<(), String> {
        let outcome = match &self.setting {
            Setting::Member { clear, set } => {
                if is_first {
                    clear(config);
                }
                set(config, &name[self.name.len() - 1..], text).map_err(str::to_owned)
            }
            Setting::Text(set) => set(config, text).map_err(str::to_owned),
            Setting::Number {
                unit, range, set, ..
            } => unit
                .parse(text)
                .filter(|number| range.contains(number))
                .map(|number| set(config, number))
                .ok_or_else(|| unit.describe(range)),
        };
        outcome
            .map_err(|expected| format!("{} must be {expected}, not {text:?}", name.escape_debug()))
    }

    /// Holds a field that was set directly to the same limits as the file.
    pub fn check(&self, config: &Config) -> Result<(), String> {
        match &self.setting {
            Setting::Number {
                unit, range, get, ..
            } if !range.contains(&get(config)) => {
                let expected = unit.describe(range);
                Err(format!(
                    "{} must be {expected}, not {}",
                    self.name,
                    get(config)
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Ignores letter case. A final `*` in the pattern stands for one or more characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name
            .split_at_checked(prefix.len())
            .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(prefix) && !rest.is_empty()),
        None => pattern.eq_ignore_ascii_case(name),
    }
}
