//! From the protocol header to `connection.open-ok`.

use std::net::SocketAddr;

use leveret_codec::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Method, PROTOCOL_HEADER, Table, TableBuf, Value,
};

use super::Fault;
use super::link::Session;
use crate::broker::Node;
use crate::error::AmqpError;

/// Some clients choose code paths by product and version, so these give the level of compatibility.
const PRODUCT: &str = "RabbitMQ";
const VERSION: &str = "4.2.0";
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];
const HEADER_OF_0_9: [u8; 8] = *b"AMQP\x01\x01\x00\x09";
const FRAME_MIN: u32 = 4096;
const GUEST: &str = "guest";

pub enum Handshake {
    Header,
    StartOk,
    TuneOk(Login),
    Open(Login, ConnectionTuneOk),
}

#[derive(Clone)]
pub struct Login {
    user: Box<str>,
    wants_cancel_notice: bool,
}

pub enum Refusal {
    /// Sent as `connection.close`.
    Close(Fault),
    /// The protocol has the socket closed without a word; the reason is only logged.
    Drop(String),
}

impl Handshake {
    pub fn header(&mut self, header: &[u8; 8], out: &mut Vec<u8>) -> Result<(), Refusal> {
        if ![PROTOCOL_HEADER, HEADER_OF_0_9].contains(header) {
            out.extend_from_slice(&PROTOCOL_HEADER);
            return Err(Refusal::Drop(format!(
                "unsupported protocol header \"{}\"",
                header.escape_ascii()
            )));
        }
        let capabilities: TableBuf = CAPABILITIES
            .into_iter()
            .map(|name| (name, Value::Bool(true)))
            .collect();
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", "leveret".into()),
            (
                "platform",
                concat!("Leveret ", env!("CARGO_PKG_VERSION")).into(),
            ),
            ("product", PRODUCT.into()),
            ("version", VERSION.into()),
        ]);
        ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms: b"PLAIN AMQPLAIN",
            locales: b"en_US",
        }
        .encode(0, out);
        *self = Self::StartOk;
        Ok(())
    }

    /// Returns the session once the connection is open.
    pub fn method(
        &mut self,
        method: Method,
        node: &Node,
        peer: SocketAddr,
        out: &mut Vec<u8>,
    ) -> Result<Option<Session>, Refusal> {
        let config = &node.config;
        match (&*self, method) {
            (Self::StartOk, Method::ConnectionStartOk(start)) => {
                *self = Self::TuneOk(log_in(&start, peer)?);
                ConnectionTune {
                    channel_max: config.channel_max,
                    frame_max: config.frame_max,
                    heartbeat: config.heartbeat,
                }
                .encode(0, out);
            }
            (Self::TuneOk(login), Method::ConnectionTuneOk(asked)) => {
                let tuning = ConnectionTuneOk {
                    channel_max: negotiate(
                        "channel_max",
                        asked.channel_max.into(),
                        1,
                        config.channel_max.into(),
                    )? as u16,
                    frame_max: negotiate(
                        "frame_max",
                        asked.frame_max,
                        FRAME_MIN,
                        config.frame_max,
                    )?,
                    ..asked
                };
                *self = Self::Open(login.clone(), tuning);
            }
            (
                Self::Open(login, tuning),
                Method::ConnectionOpen(ConnectionOpen { virtual_host }),
            ) => {
                let missing = || AmqpError::not_allowed(format!("vhost {virtual_host} not found"));
                let vhost = node
                    .vhost(virtual_host)
                    .ok_or_else(|| Refusal::Close(Fault::of(method.id())(missing())))?;
                ConnectionOpenOk {}.encode(0, out);
                return Ok(Some(Session {
                    vhost,
                    user: login.user.clone(),
                    frame_max: tuning.frame_max,
                    channel_max: tuning.channel_max,
                    heartbeat_secs: tuning.heartbeat,
                    wants_cancel_notice: login.wants_cancel_notice,
                }));
            }
            _ => {
                let error = AmqpError::command_invalid(format!(
                    "unexpected {} during the handshake",
                    method.id()
                ));
                return Err(Refusal::Close(Fault::of(method.id())(error)));
            }
        }
        Ok(None)
    }
}

/// 0 asks for no limit, and gets the broker's.
fn negotiate(name: &str, asked: u32, least: u32, most: u32) -> Result<u32, Refusal> {
    match asked {
        0 => Ok(most),
        _ if (least..=most).contains(&asked) => Ok(asked),
        _ => Err(Refusal::Drop(format!(
            "{name} = {asked} is outside the allowed range of {least} to {most}"
        ))),
    }
}

fn log_in(start: &ConnectionStartOk, peer: SocketAddr) -> Result<Login, Refusal> {
    let capabilities = start
        .client_properties
        .get("capabilities")
        .and_then(|value| value.as_table());
    let is_capable =
        |name: &str| capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true);
    let credentials = match start.mechanism {
        "PLAIN" => plain(start.response),
        "AMQPLAIN" => amqplain(start.response),
        other => {
            return Err(Refusal::Drop(format!(
                "unknown authentication mechanism {other:?}"
            )));
        }
    };
    if credentials == Some((GUEST.as_bytes(), GUEST.as_bytes()))
        && peer.ip().to_canonical().is_loopback()
    {
        return Ok(Login {
            user: GUEST.into(),
            wants_cancel_notice: is_capable("consumer_cancel_notify"),
        });
    }
    let text = format!(
        "Login was refused using authentication mechanism {}. The user guest may connect from loopback only.",
        start.mechanism
    );
    Err(if is_capable("authentication_failure_close") {
        Refusal::Close(AmqpError::access_refused(text).into())
    } else {
        Refusal::Drop(text)
    })
}

fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = response.splitn(3, |byte| *byte == 0).skip(1);
    Some((fields.next()?, fields.next()?))
}

fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response).ok()?;
    Some((
        table.get("LOGIN")?.as_bytes()?,
        table.get("PASSWORD")?.as_bytes()?,
    ))
}
