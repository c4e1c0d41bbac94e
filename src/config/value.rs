//! The kinds of value in the configuration file. An error says what was expected.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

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

pub fn ip(text: &str) -> Result<IpAddr, &'static str> {
    text.parse().map_err(|_| "an IP address")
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
fn size(text: &str) -> Option<u64> {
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
