//! The kinds of value in the configuration file. An error says what was expected.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

use super::{AuthMechanism, LoginField, ResourceLimit, SanType, Secret, TlsVersion};

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Milliseconds,
    Seconds,
    Count,
}

impl Unit {
    pub fn parse(self, text: &str) -> Option<u64> {
        match self {
            Self::Bytes => size(text),
            Self::Milliseconds | Self::Seconds | Self::Count => text.parse().ok(),
        }
    }

    pub fn describe(self, range: &RangeInclusive<u64>) -> String {
        let (noun, hint) = match self {
            Self::Bytes => (
                "a whole number of bytes",
                " (units such as KiB and MB are allowed)",
            ),
            Self::Milliseconds => ("a whole number of milliseconds", ""),
            Self::Seconds => ("a whole number of seconds", ""),
            Self::Count => ("a whole number", ""),
        };
        format!("{noun} from {} to {}{hint}", range.start(), range.end())
    }
}

pub fn any(text: &str) -> Result<String, &'static str> {
    Ok(text.into())
}

pub fn secret(text: &str) -> Result<Secret, &'static str> {
    (!text.is_empty()).then(|| text.into()).ok_or("a password")
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=255).contains(&text.len());
    fits.then(|| text.into()).ok_or("a name of 1 to 255 bytes")
}

pub fn path(text: &str) -> Result<Option<PathBuf>, &'static str> {
    (!text.is_empty())
        .then(|| Some(text.into()))
        .ok_or("a path")
}

pub fn none(text: &str) -> Result<(), &'static str> {
    one_of(text, [("none", ())]).ok_or("none")
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    one_of(
        text,
        [
            ("true", true),
            ("false", false),
            ("on", true),
            ("off", false),
        ],
    )
    .ok_or("true or false")
}

/// Puts `member` in the list or takes it out.
pub fn membership(list: &mut Vec<String>, member: &str, text: &str) -> Result<(), &'static str> {
    list.retain(|other| other != member);
    list.extend(boolean(text)?.then(|| member.into()));
    Ok(())
}

pub fn queue_type(text: &str) -> Result<String, &'static str> {
    let types = ["classic", "quorum", "stream"].map(|name| (name, name.into()));
    one_of(text, types).ok_or("classic, quorum or stream")
}

/// ANONYMOUS is in RabbitMQ's default list, and is left out: every client has to log in.
pub fn mechanism(text: &str) -> Result<Option<AuthMechanism>, &'static str> {
    use AuthMechanism::{AmqPlain, External, Plain};
    let offered = [Plain, AmqPlain, External].map(|mechanism| (mechanism.name(), Some(mechanism)));
    one_of(text, offered.into_iter().chain([("ANONYMOUS", None)]))
        .ok_or("PLAIN, AMQPLAIN or EXTERNAL")
}

pub fn verify(text: &str) -> Result<bool, &'static str> {
    one_of(text, [("verify_peer", true), ("verify_none", false)])
        .ok_or("verify_peer or verify_none")
}

/// The older versions are never offered.
pub fn tls_version(text: &str) -> Result<Option<TlsVersion>, &'static str> {
    let versions = [
        ("tlsv1.3", Some(TlsVersion::V1_3)),
        ("tlsv1.2", Some(TlsVersion::V1_2)),
        ("tlsv1.1", None),
        ("tlsv1", None),
    ];
    one_of(text, versions).ok_or("tlsv1.3 or tlsv1.2")
}

pub fn login_field(text: &str) -> Result<LoginField, &'static str> {
    let fields = [
        ("distinguished_name", LoginField::DistinguishedName),
        ("common_name", LoginField::CommonName),
        (
            "subject_alternative_name",
            LoginField::SubjectAlternativeName,
        ),
        ("subject_alt_name", LoginField::SubjectAlternativeName),
    ];
    one_of(text, fields).ok_or("distinguished_name, common_name or subject_alternative_name")
}

pub fn san_type(text: &str) -> Result<SanType, &'static str> {
    use SanType::{Dns, Email, Ip, Uri};
    one_of(
        text,
        [("dns", Dns), ("ip", Ip), ("email", Email), ("uri", Uri)],
    )
    .ok_or("dns, ip, email or uri")
}

pub fn log_level(text: &str) -> Result<LevelFilter, &'static str> {
    let levels = [
        ("debug", LevelFilter::DEBUG),
        ("info", LevelFilter::INFO),
        ("notice", LevelFilter::INFO),
        ("warning", LevelFilter::WARN),
        ("error", LevelFilter::ERROR),
        ("critical", LevelFilter::ERROR),
        ("alert", LevelFilter::ERROR),
        ("emergency", LevelFilter::ERROR),
        ("none", LevelFilter::OFF),
    ];
    one_of(text, levels).ok_or("debug, info, warning, error or none")
}

pub fn is_json(text: &str) -> Result<bool, &'static str> {
    one_of(text, [("json", true), ("plaintext", false)]).ok_or("plaintext or json")
}

pub fn absolute(text: &str) -> Result<ResourceLimit, &'static str> {
    size(text)
        .map(ResourceLimit::Absolute)
        .ok_or("a size such as 2GB")
}

pub fn multiple(text: &str) -> Result<ResourceLimit, &'static str> {
    relative(text, f64::MAX).ok_or("a multiple of the memory, such as 1.5")
}

pub fn fraction(text: &str) -> Result<ResourceLimit, &'static str> {
    relative(text, 1.0).ok_or("a fraction from 0 to 1")
}

fn relative(text: &str, most: f64) -> Option<ResourceLimit> {
    let factor = text.parse().ok()?;
    (0.0..=most)
        .contains(&factor)
        .then_some(ResourceLimit::Relative(factor))
}

fn one_of<T>(text: &str, choices: impl IntoIterator<Item = (&'static str, T)>) -> Option<T> {
    let mut choices = choices.into_iter();
    choices.find_map(|(name, choice)| name.eq_ignore_ascii_case(text).then_some(choice))
}

pub fn ip(text: &str) -> Result<IpAddr, &'static str> {
    let localhost = one_of(text, [("localhost", Ipv4Addr::LOCALHOST.into())]);
    localhost.or(text.parse().ok()).ok_or("an IP address")
}

pub fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "a port from 0 to 65535")
}

/// Reads `PORT` or `IP:PORT`. RabbitMQ writes IPv6 addresses without brackets, so they are optional.
pub fn listener(text: &str, default_ip: IpAddr) -> Result<SocketAddr, &'static str> {
    let (host, port_text) = match text.rsplit_once(':') {
        Some((host, port_text)) => (ip(host.trim_matches(['[', ']'])), port_text),
        None => (Ok(default_ip), text),
    };
    match (host, port(port_text)) {
        (Ok(host), Ok(port)) => Ok((host, port).into()),
        _ => Err("a port, or an IP address and a port such as 0.0.0.0:5672"),
    }
}

/// As in RabbitMQ, `MB` and `M` are powers of 1,000, and `MiB` and `Mi` of 1,024.
pub fn size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = unit.trim_start().to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let (base, letter) = match prefix.strip_suffix('i') {
        Some(letter) if !letter.is_empty() => (1024_u64, letter),
        _ => (1000, prefix),
    };
    let (power, _) = (0..)
        .zip(["", "k", "m", "g", "t"])
        .find(|&(_, known)| known == letter)?;
    digits.parse::<u64>().ok()?.checked_mul(base.pow(power))
}
