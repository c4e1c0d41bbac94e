//! From the protocol header to `connection.open-ok`.

use std::sync::Arc;

use leveret_codec::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Method, PROTOCOL_HEADER, Table, TableBuf, Value,
};

use super::Fault;
use super::link::Session;
use crate::access::{self, Credentials, Rights};
use crate::broker::{Client, Introduction, Node};
use crate::config::AuthMechanism;
use crate::error::AmqpError;
use crate::peer::Peer;
use crate::queue::Outlet;

/// Some clients choose code paths by product and version, so these give the level of compatibility.
const PRODUCT: &str = "RabbitMQ";
pub const VERSION: &str = "4.2.0";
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

pub enum Handshake {
    Header,
    StartOk,
    TuneOk(Login),
    Open(Login, ConnectionTuneOk),
}

#[derive(Clone)]
pub struct Login {
    user: Box<str>,
    mechanism: AuthMechanism,
    properties: TableBuf,
}

pub enum Refusal {
    /// Sent as `connection.close`.
    Close(Fault),
    /// The protocol has the socket closed without a word; the reason is only logged.
    Drop(String),
}

impl Handshake {
    pub fn header(
        &mut self,
        header: &[u8; 8],
        node: &Node,
        peer: &Peer,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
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
        let cluster_name = node.cluster_name();
        let mechanisms: Vec<_> = offered(node, peer).map(AuthMechanism::name).collect();
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", cluster_name.as_str().into()),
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
            mechanisms: mechanisms.join(" ").as_bytes(),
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
        peer: &Peer,
        outlet: &Arc<Outlet>,
        out: &mut Vec<u8>,
    ) -> Result<Option<Session>, Refusal> {
        let config = &node.config;
        match (&*self, method) {
            (Self::StartOk, Method::ConnectionStartOk(start)) => {
                *self = Self::TuneOk(log_in(&start, node, peer)?);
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
                let introduction = Introduction {
                    peer: peer.clone(),
                    user: login.user.clone(),
                    mechanism: login.mechanism,
                    properties: login.properties.clone(),
                    tuning: *tuning,
                };
                let session = Session::open(node, virtual_host, introduction, outlet, true)
                    .map_err(|error| Refusal::Close(Fault::of(method.id())(error)))?;
                ConnectionOpenOk {}.encode(0, out);
                return Ok(Some(session));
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

impl Session {
    /// Only one that `is_listed` shows as a connection, and counts against limits.
    pub fn open(
        node: &Node,
        vhost: &str,
        introduction: Introduction,
        outlet: &Arc<Outlet>,
        is_listed: bool,
    ) -> Result<Self, AmqpError> {
        let (user, tuning) = (&introduction.user, introduction.tuning);
        let missing = || AmqpError::not_allowed(format!("vhost {vhost} not found"));
        let refused = || {
            AmqpError::not_allowed(format!(
                "access to vhost '{vhost}' refused for user '{user}'"
            ))
        };
        let rights_generation = node.rights_generation.get();
        let vhost = node.vhost(vhost).ok_or_else(missing)?;
        let rights = Rights::of(&node.entries.read(), user, &vhost.name).ok_or_else(refused)?;
        let wants = |name| is_capable(introduction.properties.as_table(), name);
        let (wants_cancel_notice, wants_blocked_notice) =
            (wants("consumer_cancel_notify"), wants("connection.blocked"));
        let client = Client::new(node.new_id(), introduction, vhost.clone(), outlet.clone());
        let client = if is_listed {
            node.clients.admit(client, &rights.limits)?
        } else {
            Arc::new(client)
        };
        if node.is_draining() {
            client.end_deliveries();
        }
        Ok(Self {
            vhost,
            client,
            rights,
            rights_generation,
            frame_max: tuning.frame_max,
            channel_max: tuning.channel_max,
            heartbeat_secs: tuning.heartbeat,
            wants_cancel_notice,
            wants_blocked_notice,
        })
    }
}

/// EXTERNAL is left out where it cannot work, or a client that prefers it would be refused.
fn offered(node: &Node, peer: &Peer) -> impl Iterator<Item = AuthMechanism> {
    let mechanisms = node.config.auth_mechanisms.iter().copied();
    mechanisms
        .filter(|mechanism| *mechanism != AuthMechanism::External || peer.certificate().is_some())
}

fn is_capable(client_properties: Table, name: &str) -> bool {
    let capabilities = client_properties
        .get("capabilities")
        .and_then(|value| value.as_table());
    capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true)
}

fn log_in(start: &ConnectionStartOk, node: &Node, peer: &Peer) -> Result<Login, Refusal> {
    let name = start.mechanism;
    let mechanism = (node.config.auth_mechanisms.iter().copied())
        .find(|mechanism| mechanism.name() == name)
        .ok_or_else(|| Refusal::Drop(format!("unknown authentication mechanism {name:?}")))?;
    let with_password = |(user, password)| Credentials::Password { user, password };
    let credentials = match mechanism {
        AuthMechanism::Plain => plain(start.response).map(with_password),
        AuthMechanism::AmqPlain => amqplain(start.response).map(with_password),
        AuthMechanism::External => Some(Credentials::Certificate),
    };
    let entries = node.entries.read();
    let user = (credentials.ok_or_else(|| "the response is malformed".to_owned()))
        .and_then(|credentials| access::log_in(&entries, &node.config, peer, credentials));
    node.amqp_logins.count(user.is_ok());
    let cause = match user {
        Ok(user) => {
            let properties = start.client_properties.to_buf();
            return Ok(Login {
                user: user.name.clone(),
                mechanism,
                properties,
            });
        }
        Err(cause) => cause,
    };
    tracing::warn!("refusing a login: {cause}");
    let text = format!(
        "Login was refused using authentication mechanism {name}. For details see the broker logfile."
    );
    Err(
        if is_capable(start.client_properties, "authentication_failure_close") {
            Refusal::Close(AmqpError::access_refused(text).into())
        } else {
            Refusal::Drop(text)
        },
    )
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
