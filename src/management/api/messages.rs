//! Publishing, getting, and asking where a message would go.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_codec::{FRAME_OVERHEAD, Properties, ReplyCode};

use super::prelude::*;
use crate::broker::{Node, Publication, Queue};
use crate::error::AmqpError;
use crate::management::json::text;
use crate::protocol::{Fetched, LocalChannel, Published};
use crate::queue::{Message, Outcome};

/// A get stops early past either of these, as its answer is built in memory.
const GET_BYTES: usize = 64 << 20;
const GET_MESSAGES: usize = 50_000;
/// What a header frame holds beside the properties.
const CONTENT_HEADER_BYTES: usize = 12;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.post("exchanges/{vhost}/{exchange}/publish", Management, publish, "Publishes a message, and answers once it is confirmed");
    routes.post("exchanges/{vhost}/{exchange}/route", Management, route, "Where a message would go; nothing is published");
    routes.post("queues/{vhost}/{queue}/get", Management, get, "Takes messages from a queue, or looks at them");
}

/// Lists each property that is a short string once, by its names in JSON and in the codec.
macro_rules! properties {
    ($($json:ident: $field:ident,)*) => {
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        struct MessageProperties {
            $(#[serde(skip_serializing_if = "Option::is_none")] $json: Option<Name>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Fields>,
            #[serde(skip_serializing_if = "Option::is_none")]
            delivery_mode: Option<Integer>,
            #[serde(skip_serializing_if = "Option::is_none")]
            priority: Option<Integer>,
            #[serde(skip_serializing_if = "Option::is_none")]
            timestamp: Option<u64>,
        }

        impl MessageProperties {
            fn of(properties: &Properties) -> Self {
                Self {
                    $($json: properties.$field.map(|bytes| Name(text(bytes).into())),)*
                    headers: properties.headers.map(Fields::from),
                    delivery_mode: properties.delivery_mode.map(|mode| Integer(mode.into())),
                    priority: properties.priority.map(|priority| Integer(priority.into())),
                    timestamp: properties.timestamp,
                }
            }

            fn parsed(&self) -> Reply<Properties<'_>> {
                Ok(Properties {
                    $($field: self.$json.as_deref().map(str::as_bytes),)*
                    headers: self.headers.as_ref().map(|headers| headers.0.table()),
                    delivery_mode: self.delivery_mode.map(|it| it.within("properties.delivery_mode")).transpose()?,
                    priority: self.priority.map(|it| it.within("properties.priority")).transpose()?,
                    timestamp: self.timestamp,
                })
            }
        }
    };
}

properties! {
    content_type: content_type,
    content_encoding: content_encoding,
    correlation_id: correlation_id,
    reply_to: reply_to,
    expiration: expiration,
    message_id: message_id,
    r#type: kind,
    user_id: user_id,
    app_id: app_id,
    cluster_id: cluster_id,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// As text if it is UTF-8.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
struct NewMessage {
    routing_key: Name,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    properties: Option<MessageProperties>,
}

#[derive(Serialize, JsonSchema)]
struct Routed {
    routed: bool,
}

fn open(call: &Call) -> Reply<LocalChannel> {
    let vhost = call.vhost()?;
    Ok(call.block_on(LocalChannel::open(
        &call.node,
        &vhost.name,
        &call.user.name,
        call.peer.clone(),
    ))?)
}

/// As in RabbitMQ, a refusal by a queue or an exchange is 400 here.
fn refusal(error: AmqpError) -> ApiError {
    match error.code() {
        ReplyCode::AccessRefused => ApiError::invalid(error),
        _ => error.into(),
    }
}

pub fn encode_properties(properties: &Properties, node: &Node) -> Reply<Vec<u8>> {
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    let most = node.config.frame_max as usize - FRAME_OVERHEAD - CONTENT_HEADER_BYTES;
    if encoded.len() > most {
        return Err(ApiError::bad_field(
            "properties",
            format!("larger than {most} bytes, so no frame could carry them"),
        ));
    }
    Ok(encoded)
}

fn publish(call: &Call, Body(message): Body<NewMessage, 0>) -> Reply<Json<Routed>> {
    let body = match message.payload_encoding {
        Encoding::String => message.payload.into_bytes(),
        Encoding::Base64 => {
            let mut encoded = message.payload.into_bytes();
            encoded.retain(|byte| !byte.is_ascii_whitespace());
            BASE64_STANDARD
                .decode(encoded)
                .map_err(|error| ApiError::bad_field("payload", format!("not base64: {error}")))?
        }
    };
    let properties = message.properties.unwrap_or_default();
    let properties = encode_properties(&properties.parsed()?, &call.node)?;
    let publishing = open(call)?.publish(
        call.exchange_named("exchange"),
        &message.routing_key,
        &properties,
        &body,
    );
    match call.block_on(publishing).map_err(refusal)? {
        Published::Refused => Err(ApiError::bad_request(
            "a queue refused the message; check its limits",
        )),
        outcome => Ok(Json::of(&Routed {
            routed: matches!(outcome, Published::Routed),
        })),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Probe {
    #[serde(default)]
    routing_key: Name,
    properties: Option<MessageProperties>,
}

#[derive(Serialize, JsonSchema)]
struct Itinerary {
    routed: bool,
    queues: Vec<String>,
    /// The bound and alternate exchanges that it would pass.
    exchanges: Vec<String>,
    /// The delayed exchanges at which it would wait, to be routed by the bindings of that time.
    delayed_at: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<u64>,
}

fn route(call: &Call, Body(probe): Body<Probe>) -> Reply<Json<Itinerary>> {
    let given = probe.properties.unwrap_or_default();
    let properties = given.parsed()?;
    let copies = ["CC", "BCC"]
        .into_iter()
        .filter_map(|name| properties.headers?.get(name)?.as_array());
    let copies: Vec<_> = copies
        .flat_map(|keys| keys.iter())
        .filter_map(|key| key.as_bytes())
        .collect();
    let message = Message {
        routing_key: probe.routing_key.as_bytes(),
        ..Message::default()
    };
    let publication = Publication {
        message,
        properties: &properties,
        copies: &copies,
    };
    let found = call
        .vhost()?
        .itinerary(call.exchange_named("exchange"), &publication)?;
    let sorted = |mut names: Vec<String>| {
        names.sort_unstable();
        names
    };
    let names =
        |queues: &[Arc<Queue>]| sorted(queues.iter().map(|queue| queue.name().into()).collect());
    Ok(Json::of(&Itinerary {
        routed: found.is_routed,
        queues: names(&found.queues),
        exchanges: sorted(
            found
                .exchanges
                .iter()
                .map(|it| it.definition.name.to_string())
                .collect(),
        ),
        delayed_at: names(&found.waits_at),
        delay_ms: (!found.waits_at.is_empty()).then_some(found.delay_ms),
    }))
}

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    count: Integer,
    ackmode: AckMode,
    /// `auto` or `base64`.
    #[serde(default)]
    encoding: Encoding,
    /// How many bytes of each body to show.
    truncate: Option<Integer>,
}

#[derive(Deserialize, JsonSchema)]
enum AckMode {
    #[serde(rename = "ack_requeue_true", alias = "reject_requeue_true")]
    Requeue,
    #[serde(rename = "ack_requeue_false")]
    Ack,
    #[serde(rename = "reject_requeue_false")]
    Reject,
}

#[derive(Serialize, JsonSchema)]
pub struct MessageView {
    exchange: String,
    routing_key: String,
    pub redelivered: bool,
    /// How many more were ready.
    pub message_count: u32,
    properties: MessageProperties,
    payload: String,
    payload_bytes: usize,
    payload_encoding: Encoding,
}

impl MessageView {
    pub fn of(message: &Message, encoding: Encoding, truncate: usize) -> Self {
        let shown = &message.body[..message.body.len().min(truncate)];
        let as_text = match str::from_utf8(shown) {
            // Text stays text, even if the cut falls within a character.
            Err(error) if error.error_len().is_none() && shown.len() < message.body.len() => {
                str::from_utf8(&shown[..error.valid_up_to()]).ok()
            }
            whole => whole.ok(),
        };
        let as_text = as_text.filter(|_| encoding == Encoding::String);
        Self {
            exchange: text(message.exchange).into(),
            routing_key: text(message.routing_key).into(),
            redelivered: false,
            message_count: 0,
            properties: MessageProperties::of(
                &Properties::parse(message.properties).unwrap_or_default(),
            ),
            payload: as_text.map_or_else(|| BASE64_STANDARD.encode(shown), String::from),
            payload_bytes: message.body.len(),
            payload_encoding: as_text.map_or(Encoding::Base64, |_| Encoding::String),
        }
    }
}

fn view(fetched: &Fetched, encoding: Encoding, truncate: usize) -> MessageView {
    let message = Message {
        exchange: &fetched.exchange,
        routing_key: &fetched.routing_key,
        properties: &fetched.properties,
        body: &fetched.body,
        ..Message::default()
    };
    MessageView {
        redelivered: fetched.redelivered,
        message_count: fetched.remaining,
        ..MessageView::of(&message, encoding, truncate)
    }
}

fn get(call: &Call, Body(fetch): Body<Fetch>) -> Reply<Json<Vec<MessageView>>> {
    let count = fetch.count.within::<usize>("count")?.min(GET_MESSAGES);
    let truncate = fetch
        .truncate
        .map_or(Ok(usize::MAX), |bytes| bytes.within("truncate"))?;
    let (mut channel, mut views, mut bytes) = (open(call)?, Vec::new(), 0);
    while views.len() < count && bytes < GET_BYTES {
        let Some(fetched) = call
            .block_on(channel.get(call.named("queue")))
            .map_err(refusal)?
        else {
            break;
        };
        bytes += fetched.properties.len() + fetched.body.len().min(truncate);
        views.push(view(&fetched, fetch.encoding, truncate));
    }
    call.synced(call.block_on(channel.settle(match fetch.ackmode {
        AckMode::Requeue => Outcome::Requeue,
        AckMode::Ack => Outcome::Remove,
        AckMode::Reject => Outcome::Reject,
    }))?)?;
    Ok(Json::of(&views))
}
