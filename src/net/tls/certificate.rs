//! Reads names out of certificates.

use std::io;
use std::net::IpAddr;

use rustls::pki_types::CertificateDer;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::prelude::*;

use crate::config::{CertLogin, LoginField, SanType};
use crate::peer::Certificate;

/// Describes the first of a chain that has been verified, unless the chain is deeper than allowed.
pub fn describe(
    chain: &[CertificateDer],
    depth: u8,
    login: CertLogin,
) -> io::Result<Option<Certificate>> {
    let Some((leaf, rest)) = chain.split_first() else {
        return Ok(None);
    };
    if rest.iter().filter(|sent| !is_self_issued(sent)).count() > depth.into() {
        return Err(io::Error::other(
            "the client's certificate chain is deeper than allowed",
        ));
    }
    let leaf =
        parse(leaf).ok_or_else(|| io::Error::other("cannot read the client's certificate"))?;
    let subject = distinguished_name(leaf.subject());
    let identity = match login.from {
        LoginField::DistinguishedName => subject.clone(),
        LoginField::CommonName => common_name(leaf.subject()),
        LoginField::SubjectAlternativeName => alternative_name(&leaf, login),
    };
    Ok(Some(Certificate {
        subject: subject.unwrap_or_default(),
        issuer: distinguished_name(leaf.issuer()).unwrap_or_default(),
        identity: identity.filter(|name| !name.is_empty()),
    }))
}

/// Adds the intermediates that `chain` lacks. RabbitMQ takes them from the authorities' file.
pub fn complete_chain<'a>(chain: &mut Vec<CertificateDer<'a>>, authorities: &[CertificateDer<'a>]) {
    while let Some(last) = chain.last().and_then(parse)
        && let Some(issuer) = authorities.iter().find(|authority| {
            parse(authority).is_some_and(|parsed| parsed.subject() == last.issuer())
                && !is_self_issued(authority)
                && !chain.contains(authority)
        })
    {
        drop(last);
        chain.push(issuer.clone());
    }
}

fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der)
        .ok()
        .map(|(_, parsed)| parsed)
}

fn is_self_issued(der: &CertificateDer) -> bool {
    parse(der).is_some_and(|parsed| parsed.subject() == parsed.issuer())
}

/// In the form of RFC 4514, with RabbitMQ's labels, so that its user names keep working.
fn distinguished_name(name: &X509Name) -> Option<String> {
    let part = |part: &RelativeDistinguishedName| {
        let pairs = part
            .iter()
            .map(|pair| Some(format!("{}={}", label(pair), escaped(pair.as_str().ok()?))));
        Some(pairs.collect::<Option<Vec<_>>>()?.join("+"))
    };
    let mut parts = name.iter().map(part).collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn label(pair: &AttributeTypeAndValue) -> String {
    let id = pair.attr_type().to_id_string();
    let label = match id.as_str() {
        "1.2.840.113549.1.9.1" => "EMAILADDRESS",
        "0.9.2342.19200300.100.1.1" => "UID",
        "2.5.4.4" => "SN",
        "2.5.4.5" => "SERIALNUMBER",
        "2.5.4.9" => "STREET",
        "2.5.4.12" => "TITLE",
        "2.5.4.42" => "GIVENNAME",
        "2.5.4.43" => "INITIALS",
        "2.5.4.44" => "GENERATIONQUALIFIER",
        "2.5.4.46" => "DNQUALIFIER",
        "2.5.4.65" => "PSEUDONYM",
        _ => oid2abbrev(pair.attr_type(), oid_registry()).unwrap_or(&id),
    };
    label.into()
}

/// Without this, a common name that holds `,O=Other` would pass for another subject.
fn escaped(value: &str) -> String {
    let escape = |(at, letter): (usize, char)| match letter {
        ',' | '+' | '"' | '\\' | '<' | '>' | ';' => format!("\\{letter}"),
        ' ' | '#' if at == 0 => format!("\\{letter}"),
        ' ' if at + 1 == value.len() => "\\ ".into(),
        _ if letter.is_ascii_control() => format!("\\{:02X}", letter as u8),
        _ => letter.into(),
    };
    value.char_indices().map(escape).collect()
}

fn common_name(subject: &X509Name) -> Option<String> {
    let names = subject.iter_common_name().map(|name| name.as_str().ok());
    Some(names.collect::<Option<Vec<_>>>()?.join(","))
}

fn alternative_name(leaf: &X509Certificate, login: CertLogin) -> Option<String> {
    let names = leaf
        .subject_alternative_name()
        .ok()??
        .value
        .general_names
        .iter();
    let mut of_type = names.filter_map(|name| match (login.san_type, name) {
        (SanType::Dns, GeneralName::DNSName(text))
        | (SanType::Email, GeneralName::RFC822Name(text))
        | (SanType::Uri, GeneralName::URI(text)) => Some(text.to_string()),
        (SanType::Ip, &GeneralName::IPAddress(bytes)) => {
            let (v4, v6) = (<[u8; 4]>::try_from(bytes), <[u8; 16]>::try_from(bytes));
            Some(
                v4.map(IpAddr::from)
                    .or(v6.map(IpAddr::from))
                    .ok()?
                    .to_string(),
            )
        }
        _ => None,
    });
    of_type.nth(login.san_index)
}
