//! The keys of the configuration file. A new key is one more row in [`KEYS`].

use std::ops::RangeInclusive;
use std::time::Duration;

use super::value::{self, Unit};
use super::{Config, KIB, MIB};

pub struct Key {
    /// A final `*` stands for a name of the user's choice.
    pub name: &'static str,
    setting: Setting,
}

enum Setting {
    /// `set` sees only numbers within `range`, so its casts lose nothing.
    Number {
        unit: Unit,
        range: RangeInclusive<u64>,
        get: fn(&Config) -> u64,
        set: fn(&mut Config, u64),
    },
    /// Fails with a description of what it expects.
    Text(fn(&mut Config, &str) -> Result<(), &'static str>),
}

/// A row for an integer field of [`Config`].
macro_rules! number {
    ($name:literal, $field:ident, $unit:ident, $range:expr) => {
        Key {
            name: $name,
            setting: Setting::Number {
                unit: Unit::$unit,
                range: $range,
                get: |config| config.$field as u64,
                set: |config, number| config.$field = number as _,
            },
        }
    };
}

static KEYS: &[Key] = &[
    Key {
        name: "listeners.tcp.*",
        setting: Setting::Text(|config, text| {
            value::listener(text, config.amqp.ip()).map(|address| config.amqp = address)
        }),
    },
    Key {
        name: "management.tcp.ip",
        setting: Setting::Text(|config, text| value::ip(text).map(|ip| config.http.set_ip(ip))),
    },
    Key {
        name: "management.tcp.port",
        setting: Setting::Text(|config, text| {
            value::port(text).map(|port| config.http.set_port(port))
        }),
    },
    Key {
        name: "handshake_timeout",
        setting: Setting::Number {
            unit: Unit::Milliseconds,
            range: 1..=u32::MAX as u64,
            get: |config| {
                config
                    .handshake_timeout
                    .as_millis()
                    .try_into()
                    .unwrap_or(u64::MAX)
            },
            set: |config, timeout_ms| config.handshake_timeout = Duration::from_millis(timeout_ms),
        },
    },
    number!("heartbeat", heartbeat, Seconds, 0..=u16::MAX as u64),
    number!("frame_max", frame_max, Bytes, 4 * KIB..=128 * MIB),
    number!("channel_max", channel_max, Count, 1..=u16::MAX as u64),
    number!("max_message_size", max_message_size, Bytes, 1..=512 * MIB),
    number!(
        "journal.file_size",
        journal_file_size,
        Bytes,
        64 * KIB..=1024 * MIB
    ),
    number!(
        "message_memory",
        message_memory,
        Bytes,
        64 * KIB..=isize::MAX as u64
    ),
];

impl Key {
    /// Finds the key for a name in lower case, or says which is nearest.
    pub fn find(name: &str) -> Result<&'static Self, String> {
        KEYS.iter().find(|key| key.matches(name)).ok_or_else(|| {
            let likeness = |key: &&Self| strsim::normalized_damerau_levenshtein(key.name, name);
            let nearest = KEYS
                .iter()
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let nearest = nearest.map_or("", |key| key.name).replace('*', "default");
            format!("unknown key {name:?}; the nearest is {nearest:?}")
        })
    }

    pub fn apply(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let outcome = match &self.setting {
            Setting::Text(set) => set(config, text).map_err(str::to_owned),
            Setting::Number {
                unit, range, set, ..
            } => unit
                .parse(text)
                .filter(|number| range.contains(number))
                .map(|number| set(config, number))
                .ok_or_else(|| unit.describe(range)),
        };
        outcome.map_err(|expected| format!("{} must be {expected}, not {text:?}", self.name))
    }

    fn matches(&self, name: &str) -> bool {
        match self.name.strip_suffix('*') {
            Some(prefix) => name
                .strip_prefix(prefix)
                .is_some_and(|rest| !rest.is_empty() && !rest.contains('.')),
            None => self.name == name,
        }
    }
}

/// Holds fields that were set directly to the same limits as the file.
pub fn check_ranges(config: &Config) -> Result<(), String> {
    for Key { name, setting } in KEYS {
        if let Setting::Number {
            unit, range, get, ..
        } = setting
            && !range.contains(&get(config))
        {
            return Err(format!(
                "{name} must be {}, not {}",
                unit.describe(range),
                get(config)
            ));
        }
    }
    Ok(())
}
