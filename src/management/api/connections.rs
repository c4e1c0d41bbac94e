//! AMQP connections. Below `monitoring`, a user sees only their own.

use std::sync::atomic::Ordering;

use super::prelude::*;
use crate::broker::{Client, Introduction};
use crate::management::json::text;
use crate::management::rates::{Baseline, Rate};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("connections", Observer, list, "The connections");
    routes.get("vhosts/{vhost}/connections", Observer, list, "A virtual host's connections");
    routes.get("connections/username/{user}", Observer, list, "A user's connections");
    routes.delete("connections/username/{user}", Management, close, "Closes a user's connections").at(|_, _| Place::Everywhere);
    routes.get("connections/{connection}", Observer, show, "A connection").at(|_, _| Place::Anywhere);
    routes.delete("connections/{connection}", Management, close, "Closes a connection, giving the header X-Reason as the reason").at(|_, _| Place::Anywhere);
}

#[derive(Serialize, JsonSchema)]
struct ConnectionView {
    name: String,
    node: String,
    vhost: Box<str>,
    user: Box<str>,
    /// `running`, `blocked`, or `blocking` if it would be blocked were it to publish.
    state: &'static str,
    r#type: &'static str,
    protocol: &'static str,
    auth_mechanism: &'static str,
    host: String,
    port: u16,
    peer_host: String,
    peer_port: u16,
    ssl: bool,
    ssl_protocol: Option<&'static str>,
    ssl_cipher: Option<&'static str>,
    peer_cert_subject: Option<String>,
    peer_cert_issuer: Option<String>,
    connected_at: u64,
    channels: usize,
    channel_max: u16,
    frame_max: u32,
    /// The heartbeat timeout, in seconds.
    timeout: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_provided_name: Option<String>,
    client_properties: Fields,
    recv_oct: u64,
    recv_oct_details: Rate,
    send_oct: u64,
    send_oct_details: Rate,
}

/// How other objects refer to a connection.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionDetails {
    pub name: String,
    pub peer_host: String,
    pub peer_port: u16,
}

impl ConnectionDetails {
    pub fn of(client: &Client) -> Self {
        let addr = client.introduction.peer.addr;
        Self {
            name: client.name(),
            peer_host: addr.ip().to_string(),
            peer_port: addr.port(),
        }
    }
}

fn view(call: &Call, baseline: &Baseline, client: &Client) -> ConnectionView {
    let Introduction {
        peer,
        user,
        mechanism,
        properties,
        tuning,
    } = &client.introduction;
    let ConnectionDetails {
        name,
        peer_host,
        peer_port,
    } = ConnectionDetails::of(client);
    let [received, sent] = baseline
        .sample
        .bytes
        .get(&client.id)
        .copied()
        .unwrap_or_default();
    let (recv_oct, send_oct) = (client.received_bytes.get(), client.sent_bytes.get());
    let given_name = properties.as_table().get("connection_name");
    ConnectionView {
        name,
        node: call.api.node_name(),
        vhost: client.vhost.name.clone(),
        user: user.clone(),
        state: match (
            client.is_blocked.load(Ordering::Relaxed),
            call.node.alarms.is_raised(),
        ) {
            (true, _) => "blocked",
            (false, true) => "blocking",
            (false, false) => "running",
        },
        r#type: "network",
        protocol: "AMQP 0-9-1",
        auth_mechanism: mechanism.name(),
        host: peer.local_addr.ip().to_string(),
        port: peer.local_addr.port(),
        peer_host,
        peer_port,
        ssl: peer.tls.is_some(),
        ssl_protocol: peer.tls.as_ref().map(|tls| tls.protocol),
        ssl_cipher: peer.tls.as_ref().map(|tls| tls.cipher),
        peer_cert_subject: peer.certificate().map(|it| it.subject.clone()),
        peer_cert_issuer: peer.certificate().map(|it| it.issuer.clone()),
        connected_at: client.connected_at,
        channels: client.channels().len(),
        channel_max: tuning.channel_max,
        frame_max: tuning.frame_max,
        timeout: tuning.heartbeat,
        user_provided_name: given_name.and_then(|name| Some(text(name.as_bytes()?).into())),
        client_properties: properties.as_table().into(),
        recv_oct,
        recv_oct_details: baseline.slow(received, recv_oct).rate(),
        send_oct,
        send_oct_details: baseline.slow(sent, send_oct).rate(),
    }
}

/// Those that the path selects and the caller may see.
pub fn selected(call: &Call) -> Reply<Vec<Arc<Client>>> {
    if let Some(name) = call.optional("connection") {
        return Ok(vec![find(call, name)?]);
    }
    let vhost = call.optional("vhost").map(|_| call.vhost()).transpose()?;
    if call
        .optional("user")
        .is_some_and(|user| user != &*call.user.name)
    {
        call.require(Monitoring)?;
    }
    let mut clients = call.node.clients.list();
    clients.retain(|client| {
        call.may_watch(client)
            && vhost
                .as_ref()
                .is_none_or(|vhost| Arc::ptr_eq(vhost, &client.vhost))
            && call
                .optional("user")
                .is_none_or(|user| user == client.user())
    });
    Ok(clients)
}

pub fn find(call: &Call, name: &str) -> Reply<Arc<Client>> {
    let client = call
        .node
        .clients
        .named(name)
        .ok_or_else(ApiError::not_found)?;
    if !call.may_watch(&client) {
        return Err(ApiError::refused("The connection is another user's"));
    }
    Ok(client)
}

fn list(call: &Call, (): ()) -> Reply<Listing<ConnectionView>> {
    let baseline = call.baseline();
    call.list_merged(
        selected(call)?,
        |client| client.name().into(),
        |client| client.connected_at as i64,
        |client| view(call, &baseline, client),
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<ConnectionView>> {
    call.item(&view(
        call,
        &call.baseline(),
        &*find(call, call.named("connection"))?,
    ))
}

fn close(call: &Call, (): ()) -> Reply<Done> {
    let clients = selected(call)?;
    let mut users = clients
        .iter()
        .map(|client| client.user())
        .chain(call.optional("user"));
    if users.any(|user| user != &*call.user.name) {
        call.require(Administrator)?;
    }
    let reason = call
        .headers
        .get("x-reason")
        .map(|reason| text(reason.as_bytes()));
    let reason = reason
        .as_deref()
        .unwrap_or("closed through the management API");
    clients.iter().for_each(|client| client.close(reason));
    call.log();
    Ok(Done::NO_CONTENT)
}
