//! Channels and their consumers.

use std::sync::atomic::Ordering;

use super::connections::{self, ConnectionDetails};
use super::prelude::*;
use crate::broker::{ChannelReport, Client, ConsumerReport};
use crate::management::rates::{Baseline, CHANNEL_COUNTERS, MessageStats};
use crate::queue::ConsumerId;
use crate::stats::Count;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("channels", Observer, list, "The channels");
    routes.get("vhosts/{vhost}/channels", Observer, list, "A virtual host's channels");
    routes.get("connections/{connection}/channels", Observer, list, "A connection's channels");
    routes.get("channels/{channel}", Observer, show, "A channel, with its consumers");
    routes.get("consumers", Observer, list_consumers, "The consumers");
    routes.get("consumers/{vhost}", Observer, list_consumers, "A virtual host's consumers");
}

#[derive(Serialize, JsonSchema)]
struct ChannelView {
    name: String,
    number: u16,
    node: &'static str,
    vhost: Box<str>,
    user: Box<str>,
    state: &'static str,
    confirm: bool,
    transactional: bool,
    prefetch_count: u64,
    global_prefetch_count: u64,
    consumer_count: usize,
    messages_unacknowledged: u64,
    messages_unconfirmed: u64,
    connection_details: ConnectionDetails,
    #[serde(skip_serializing_if = "MessageStats::is_blank")]
    message_stats: MessageStats,
    /// Not in listings.
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer_details: Option<Vec<ConsumerView>>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ConsumerView {
    consumer_tag: Box<str>,
    queue: QueueName,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    active: bool,
    /// `up`, `single_active` or `waiting`.
    activity_status: &'static str,
    consumer_timeout: u64,
    arguments: Fields,
    channel_details: ChannelDetails,
}

#[derive(Clone, Serialize, JsonSchema)]
struct QueueName {
    name: Box<str>,
    vhost: Box<str>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct ChannelDetails {
    name: String,
    number: u16,
    node: &'static str,
    user: Box<str>,
    connection_name: String,
    peer_host: String,
    peer_port: u16,
}

fn name_of(client: &Client, channel: &ChannelReport) -> String {
    format!("{} ({})", client.name(), channel.number)
}

fn view(baseline: &Baseline, client: &Client, channel: &ChannelReport) -> ChannelView {
    let counts = channel.traffic.read().counts;
    ChannelView {
        name: name_of(client, channel),
        number: channel.number,
        node: NODE_NAME,
        vhost: client.vhost.name.clone(),
        user: client.user().into(),
        state: "running",
        confirm: channel.confirms.load(Ordering::Relaxed),
        transactional: channel.transactional.load(Ordering::Relaxed),
        prefetch_count: channel.prefetch.get(),
        global_prefetch_count: channel.shared_prefetch.get(),
        consumer_count: channel.consumers.lock().len(),
        messages_unacknowledged: channel.unacked(),
        messages_unconfirmed: counts[Count::PublishToConfirm]
            .saturating_sub(counts[Count::Confirm]),
        connection_details: ConnectionDetails::of(client),
        message_stats: baseline.stats(CHANNEL_COUNTERS, baseline.counts_of(channel.id), counts),
        consumer_details: None,
    }
}

fn list(call: &Call, (): ()) -> Reply<Listing<ChannelView>> {
    let (baseline, clients) = (call.baseline(), connections::selected(call)?);
    let channels = clients.iter().flat_map(|client| {
        client
            .channels()
            .into_iter()
            .map(move |channel| (client, channel))
    });
    call.list_with(
        channels.collect(),
        |(client, channel)| name_of(client, channel).into(),
        |(client, channel)| view(&baseline, client, channel),
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<ChannelView>> {
    let name = call.named("channel");
    let (connection, _) = name.rsplit_once(" (").ok_or_else(ApiError::not_found)?;
    let client = connections::find(call, connection)?;
    let mut channels = client.channels().into_iter();
    let channel = channels
        .find(|channel| name_of(&client, channel) == name)
        .ok_or_else(ApiError::not_found)?;
    call.item(&ChannelView {
        consumer_details: Some(consumers_of(call, &client, &channel, &|_| true)),
        ..view(&call.baseline(), &client, &channel)
    })
}

fn list_consumers(call: &Call, (): ()) -> Reply<Listing<ConsumerView>> {
    let vhosts = call.vhosts()?;
    let is_visible = |client: &Client| {
        vhosts
            .binary_search_by(|vhost| vhost.name.cmp(&client.vhost.name))
            .is_ok()
    };
    call.list(consumers(call, is_visible, &|_| true))
}

pub fn consumers(
    call: &Call,
    of: impl Fn(&Client) -> bool,
    keep: &dyn Fn(&ConsumerReport) -> bool,
) -> Vec<ConsumerView> {
    let mut views = Vec::new();
    for client in call.node.clients.list().iter().filter(|client| of(client)) {
        for channel in client.channels() {
            views.extend(consumers_of(call, client, &channel, keep));
        }
    }
    views
}

fn consumers_of(
    call: &Call,
    client: &Client,
    channel: &ChannelReport,
    keep: &dyn Fn(&ConsumerReport) -> bool,
) -> Vec<ConsumerView> {
    let view =
        |(id, consumer): (ConsumerId, Box<ConsumerReport>)| {
            let ConnectionDetails {
                name,
                peer_host,
                peer_port,
            } = ConnectionDetails::of(client);
            let active = consumer.queue.is_single_active(id);
            ConsumerView {
                consumer_tag: consumer.tag,
                queue: QueueName {
                    name: consumer.queue.name().into(),
                    vhost: client.vhost.name.clone(),
                },
                ack_required: !consumer.no_ack,
                exclusive: consumer.exclusive,
                prefetch_count: consumer.prefetch,
                active: active.unwrap_or(true),
                activity_status: active.map_or("up", |active| {
                    if active { "single_active" } else { "waiting" }
                }),
                consumer_timeout: (consumer.queue.settings().consumer_timeout_ms)
                    .unwrap_or(call.node.config.consumer_timeout.as_millis() as u64),
                arguments: Fields(consumer.arguments),
                channel_details: ChannelDetails {
                    name: name_of(client, channel),
                    number: channel.number,
                    node: NODE_NAME,
                    user: client.user().into(),
                    connection_name: name,
                    peer_host,
                    peer_port,
                },
            }
        };
    let consumers = channel.consumers.lock();
    let kept: Vec<_> = consumers
        .iter()
        .filter(|(_, consumer)| keep(consumer))
        .map(|(id, consumer)| (*id, consumer.clone()))
        .collect();
    drop(consumers);
    kept.into_iter().map(view).collect()
}
