//! The keys that Leveret acts on. They are applied in the order of these tables, not of the file.

use std::net::SocketAddr;
use std::time::Duration;

use super::key::{Key, Outcome, Setting, list, milliseconds, number, text};
use super::value::{self, Unit};
use super::{Config, HTTP_PORT, KIB, METRICS_PORT_OFFSET, MIB};

const HTTPS_PORT: u16 = 15671;
const MOST_MILLISECONDS: u64 = u32::MAX as u64;

pub fn all() -> impl Iterator<Item = &'static Key> {
    [
        HTTP_TLS,
        LISTENERS,
        AMQP_TLS,
        METRICS_TLS,
        ACCESS,
        LIMITS,
        super::archive::KEYS,
        OTHERS,
    ]
    .into_iter()
    .flatten()
}

/// Keys for the IP address and the port of a listener, either of which switches it on.
macro_rules! address {
    ($name:literal, $part:ident, $field:ident, $default:expr) => {
        Key::new($name, |config, text| {
            let default = $default(&*config);
            $part(config.$field.get_or_insert(default), text)
        })
    };
}

fn set_ip(address: &mut SocketAddr, text: &str) -> Outcome {
    value::ip(text).map(|ip| address.set_ip(ip))
}

fn set_port(address: &mut SocketAddr, text: &str) -> Outcome {
    value::port(text).map(|port| address.set_port(port))
}

fn default_http(config: &Config) -> SocketAddr {
    (config.default_ip, HTTP_PORT).into()
}

fn metrics_https(config: &mut Config) -> &mut SocketAddr {
    let default = (
        config.default_metrics_addr().ip(),
        HTTPS_PORT + METRICS_PORT_OFFSET,
    );
    config.metrics_https.get_or_insert(default.into())
}

/// As in RabbitMQ, HTTPS replaces HTTP unless that has keys too, which are applied later.
fn only_https(config: &mut Config) -> &mut SocketAddr {
    config.http = None;
    config
        .https
        .get_or_insert((config.default_ip, HTTPS_PORT).into())
}

static LISTENERS: &[Key] = &[
    Key {
        name: "listeners.tcp.*",
        setting: Setting::Member {
            clear: |config| config.amqp.clear(),
            set: |config, _, text| {
                value::listener(text, config.default_ip).map(|address| config.amqp.push(address))
            },
        },
    },
    Key {
        name: "listeners.ssl.*",
        setting: Setting::Member {
            clear: |config| config.amqps.clear(),
            set: |config, _, text| {
                value::listener(text, config.default_ip).map(|address| config.amqps.push(address))
            },
        },
    },
    Key::new("listeners.tcp", |config, text| {
        value::none(text).map(|()| config.amqp.clear())
    }),
    Key::new("listeners.ssl", |config, text| {
        value::none(text).map(|()| config.amqps.clear())
    }),
    Key::new("management.ssl.ip", |config, text| {
        set_ip(only_https(config), text)
    }),
    Key::new("management.ssl.port", |config, text| {
        set_port(only_https(config), text)
    }),
    address!("management.listener.ip", set_ip, http, default_http),
    address!("management.listener.port", set_port, http, default_http),
    address!("management.tcp.ip", set_ip, http, default_http),
    address!("management.tcp.port", set_port, http, default_http),
    Key::new("prometheus.ssl.ip", |config, text| {
        set_ip(metrics_https(config), text)
    }),
    Key::new("prometheus.ssl.port", |config, text| {
        set_port(metrics_https(config), text)
    }),
    address!(
        "prometheus.tcp.ip",
        set_ip,
        metrics,
        Config::default_metrics_addr
    ),
    address!(
        "prometheus.tcp.port",
        set_port,
        metrics,
        Config::default_metrics_addr
    ),
    text!(
        "prometheus.return_per_object_metrics",
        metrics_per_object,
        value::boolean
    ),
    text!("proxy_protocol", proxy_protocol, value::boolean),
    milliseconds!(
        "handshake_timeout",
        handshake_timeout,
        1..=MOST_MILLISECONDS
    ),
    milliseconds!(
        "management.ssl.request_timeout",
        http_request_timeout,
        1..=MOST_MILLISECONDS
    ),
    milliseconds!(
        "management.tcp.request_timeout",
        http_request_timeout,
        1..=MOST_MILLISECONDS
    ),
    milliseconds!(
        "management.ssl.idle_timeout",
        http_idle_timeout,
        1..=MOST_MILLISECONDS
    ),
    milliseconds!(
        "management.tcp.idle_timeout",
        http_idle_timeout,
        1..=MOST_MILLISECONDS
    ),
];

/// A certificate for HTTP switches its listener on, so that no port stays plain by oversight.
macro_rules! tls_keys {
    ($prefix:literal, $tls:ident $(, $switch_on:ident)?) => {
        &[
            Key::new(concat!($prefix, ".certfile"), |config, text| {
                $($switch_on(config);)?
                value::path(text).map(|path| config.$tls.certfile = path)
            }),
            text!(concat!($prefix, ".keyfile"), $tls.keyfile, value::path),
            text!(
                concat!($prefix, ".cacertfile"),
                $tls.cacertfile,
                value::path
            ),
            text!(concat!($prefix, ".verify"), $tls.verify_peer, value::verify),
            Key::new(concat!($prefix, ".fail_if_no_peer_cert"), |config, text| {
                value::boolean(text).map(|fails| config.$tls.fail_if_no_peer_cert = Some(fails))
            }),
            number!(concat!($prefix, ".depth"), $tls.depth, Count, 0..=255),
            text!(
                concat!($prefix, ".honor_cipher_order"),
                $tls.honor_cipher_order,
                value::boolean
            ),
            text!(
                concat!($prefix, ".reuse_sessions"),
                $tls.reuse_sessions,
                value::boolean
            ),
            list!(
                concat!($prefix, ".versions.*"),
                $tls.versions,
                value::tls_version
            ),
            list!(concat!($prefix, ".ciphers.*"), $tls.ciphers, |text| {
                value::name(text).map(Some)
            }),
        ]
    };
}

static AMQP_TLS: &[Key] = tls_keys!("ssl_options", amqp_tls);
static HTTP_TLS: &[Key] = tls_keys!("management.ssl", http_tls, only_https);
static METRICS_TLS: &[Key] = tls_keys!("prometheus.ssl", metrics_tls, metrics_https);

static ACCESS: &[Key] = &[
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
    Key {
        name: "default_user_tags.*",
        setting: Setting::Member {
            clear: |config| config.default_user_tags.clear(),
            set: |config, tag, text| value::membership(&mut config.default_user_tags, tag, text),
        },
    },
    Key::new("loopback_users", |config, text| {
        value::none(text).map(|()| config.loopback_users.clear())
    }),
    Key {
        name: "loopback_users.*",
        setting: Setting::Member {
            // Naming another user must not let `guest` in from afar.
            clear: |_| {},
            set: |config, user, text| value::membership(&mut config.loopback_users, user, text),
        },
    },
    list!("auth_mechanisms.*", auth_mechanisms, value::mechanism),
    text!("ssl_cert_login_from", cert_login.from, value::login_field),
    text!(
        "ssl_cert_login_san_type",
        cert_login.san_type,
        value::san_type
    ),
    number!(
        "ssl_cert_login_san_index",
        cert_login.san_index,
        Count,
        0..=u16::MAX as u64
    ),
];

static LIMITS: &[Key] = &[
    number!("heartbeat", heartbeat, Seconds, 0..=u16::MAX as u64),
    number!("frame_max", frame_max, Bytes, 4 * KIB..=128 * MIB),
    // To RabbitMQ, 0 is the protocol's most.
    Key {
        name: "channel_max",
        setting: Setting::Number {
            unit: Unit::Count,
            range: 0..=u16::MAX as u64,
            get: |config| config.channel_max.into(),
            set: |config, most| config.channel_max = if most == 0 { u16::MAX } else { most as u16 },
        },
    },
    number!("max_message_size", max_message_size, Bytes, 1..=512 * MIB),
    milliseconds!("consumer_timeout", consumer_timeout, 1..=u64::MAX >> 16),
    text!("disk_free_limit.relative", disk_free_limit, value::multiple),
    text!("disk_free_limit.absolute", disk_free_limit, value::absolute),
    text!(
        "vm_memory_high_watermark.relative",
        memory_limit,
        value::fraction
    ),
    text!(
        "vm_memory_high_watermark.absolute",
        memory_limit,
        value::absolute
    ),
    number!("parking.max_bytes", parking_max_bytes, Bytes, 0..=u64::MAX),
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

static OTHERS: &[Key] = &[
    text!("cluster_name", cluster_name, value::name),
    Key::new("cluster.listen", |config, text| {
        value::listener(text, config.default_ip)
            .map(|address| config.cluster_listen = Some(address))
    }),
    list!("cluster.peers.*", peers, |text| value::name(text).map(Some)),
    text!("cluster.secret_file", cluster_secret_file, value::path),
    milliseconds!("cluster.election_timeout", election_timeout, 100..=60_000),
    text!("default_queue_type", default_queue_type, value::queue_type),
    text!("management.load_definitions", load_definitions, value::path),
    text!("load_definitions", load_definitions, value::path),
    text!("definitions.local.path", load_definitions, value::path),
    milliseconds!("shutdown_grace", shutdown_grace, 0..=MOST_MILLISECONDS),
    text!("log.default.level", log_level, value::log_level),
    text!("log.file.level", log_level, value::log_level),
    text!("log.console.level", log_level, value::log_level),
    text!("log.console.formatter", log_json, value::is_json),
];
