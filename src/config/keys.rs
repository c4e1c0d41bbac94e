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
    /// One of a list. `clear` runs before a file's first, and `set` also gets what `*` matched.
    Member {
        clear: fn(&mut Config),
        set: fn(&mut Config, &str, &str) -> Result<(), &'static str>,
    },
}

macro_rules! text {
    ($name:literal, $($field:ident).+, $parse:expr) => {
        Key {
            name: $name,
            setting: Setting::Text(|config, text| $parse(text).map(|value| config.$($field).+ = value)),
        }
    };
}

macro_rules! milliseconds {
    ($name:literal, $field:ident, $range:expr) => {
        Key {
            name: $name,
            setting: Setting::Number {
                unit: Unit::Milliseconds,
                range: $range,
                get: |config| config.$field.as_millis().try_into().unwrap_or(u64::MAX),
                set: |config, number| config.$field = Duration::from_millis(number),
            },
        }
    };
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
    text!("default_user", default_user, value::name),
    text!("default_pass", default_pass, value::secret),
    text!("default_vhost", default_vhost, value::name),
    text!(
        "default_permissions.configure",
        default_permissions.configure,
        value::any
    ),
    text!(
        "default_permissions.write",
        default_permissions.write,
        value::any
    ),
    text!(
        "default_permissions.read",
        default_permissions.read,
        value::any
    ),
    text!("cluster_name", cluster_name, value::name),
    text!("default_queue_type", default_queue_type, value::queue_type),
    text!("load_definitions", load_definitions, value::path),
    text!("disk_free_limit.absolute", disk_free_limit, value::absolute),
    text!("disk_free_limit.relative", disk_free_limit, value::multiple),
    text!(
        "vm_memory_high_watermark.absolute",
        memory_limit,
        value::absolute
    ),
    text!(
        "vm_memory_high_watermark.relative",
        memory_limit,
        value::fraction
    ),
    Key {
        name: "default_user_tags.*",
        setting: Setting::Member {
            clear: |config| config.default_user_tags.clear(),
            set: |config, tag, text| value::membership(&mut config.default_user_tags, tag, text),
        },
    },
    Key {
        name: "loopback_users.*",
        setting: Setting::Member {
            // Naming another user must not let `guest` in from afar.
            clear: |_| {},
            set: |config, user, text| value::membership(&mut config.loopback_users, user, text),
        },
    },
    Key {
        name: "loopback_users",
        setting: Setting::Text(|config, text| {
            value::none(text).map(|()| config.loopback_users.clear())
        }),
    },
    Key {
        name: "auth_mechanisms.*",
        setting: Setting::Member {
            clear: |config| config.auth_mechanisms.clear(),
            set: |config, _, text| {
                value::mechanism(text).map(|found| config.auth_mechanisms.push(found))
            },
        },
    },
    milliseconds!("handshake_timeout", handshake_timeout, 1..=u32::MAX as u64),
    milliseconds!("consumer_timeout", consumer_timeout, 1..=u64::MAX >> 16),
    milliseconds!("shutdown_grace", shutdown_grace, 0..=u32::MAX as u64),
    number!("parking.max_bytes", parking_max_bytes, Bytes, 0..=u64::MAX),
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

    pub fn is_list(&self) -> bool {
        matches!(self.setting, Setting::Member { .. })
    }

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
