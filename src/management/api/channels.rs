//! Channels and their consumers.

use std::sync::atomic::Ordering;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::connections::{self, ConnectionDetails};
use super::prelude::*;
use crate::broker::{ChannelReport, Client, ConsumerReport, Queue, Vhost};
use crate::catalog::Id;
use crate::management::rates::{Baseline, CHANNEL_COUNTERS, MessageStats};
use crate::queue::ConsumerId;
use crate::stats::Count;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("channels", Observer, list, "The channels");
    routes.get("vhosts/{vhost}/channels", Observer, list, "A virtual host's channels");
    routes.get("connections/{connection}/channels", Observer, list, "A connection's channels").at(|_, _| Place::Anywhere);
    routes.get("channels/{channel}", Observer, show, "A channel, with its consumers").at(|_, _| Place::Anywhere);
    routes.get("consumers", Observer, list_consumers, "The consumers");
    routes.get("consumers/{vhost}", Observer, list_consumers, "A virtual host's consumers");
    routes.answer::<ConsumersOf>();
    routes.answer::<Activity>();
}

#[derive(Serialize, JsonSchema)]
struct ChannelView {
    name: String,
    number: u16,
    node: String,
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
    node: String,
    user: Box<str>,
    connection_name: String,
    peer_host: String,
    peer_port: u16,
}

fn name_of(client: &Client, channel: &ChannelReport) -> String {
    format!("{} ({})", client.name(), channel.number)
}

fn view(api: &Api, baseline: &Baseline, client: &Client, channel: &ChannelReport) -> ChannelView {
    let counts = channel.traffic.read().counts;
    ChannelView {
        name: name_of(client, channel),
        number: channel.number,
        node: api.node_name(),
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
        message_stats: baseline
            .counted(baseline.counts_of(channel.id), counts)
            .named(CHANNEL_COUNTERS),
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
    call.list_merged(
        channels.collect(),
        |(client, channel)| name_of(client, channel).into(),
        |(client, _)| client.connected_at as i64,
        |(client, channel)| view(&call.api, &baseline, client, channel),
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
        consumer_details: Some(views(
            &call.api,
            seats(&call.api, &client, &channel, &|_| true),
        )),
        ..view(&call.api, &call.baseline(), &client, &channel)
    })
}

fn list_consumers(call: &Call, (): ()) -> Reply<Listing<ConsumerView>> {
    let vhosts = call.vhosts()?;
    let is_visible = |client: &Client| {
        vhosts
            .binary_search_by(|vhost| vhost.name.cmp(&client.vhost.name))
            .is_ok()
    };
    let views = consumers(&call.api, is_visible, &|_| true);
    call.list_merged(views, |_| "".into(), |_| 0, ConsumerView::clone)
}

/// Those on every node.
pub fn consumers_of_queue(call: &Call, vhost: &Vhost, queue: &Queue) -> Vec<Box<RawValue>> {
    let answers = call.api.ask_all(ConsumersOf(vhost.name.clone(), queue.id));
    let views = answers.into_iter().flatten();
    views
        .filter_map(|json| RawValue::from_string(json).ok())
        .collect()
}

#[derive(Serialize, Deserialize)]
struct ConsumersOf(Box<str>, Id);

impl Question for ConsumersOf {
    const PATH: &str = "/consumers";
    /// Each as JSON.
    type Answer = Vec<String>;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let Self(vhost, queue) = self;
        let views = consumers(api, |client| client.vhost.name == *vhost, &|it| {
            it.queue.id == *queue
        });
        views
            .iter()
            .filter_map(|view| serde_json::to_string(view).ok())
            .collect()
    }
}

/// Which of these consumers are active, where only one at a time is.
#[derive(Serialize, Deserialize)]
struct Activity(Vec<(Id, ConsumerId)>);

impl Question for Activity {
    const PATH: &str = "/activity";
    type Answer = Vec<(ConsumerId, bool)>;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let shards = api.node.shards();
        let of = |&(queue, id): &_| Some((id, shards.queue(queue)?.is_single_active(id)?));
        self.0.iter().filter_map(of).collect()
    }
}

/// A consumer, and where it is.
struct Seat {
    id: ConsumerId,
    consumer: Box<ConsumerReport>,
    vhost: Box<str>,
    channel: ChannelDetails,
}

fn consumers(
    api: &Arc<Api>,
    of: impl Fn(&Client) -> bool,
    keep: &dyn Fn(&ConsumerReport) -> bool,
) -> Vec<ConsumerView> {
    let mut all = Vec::new();
    for client in api.node.clients.list().iter().filter(|client| of(client)) {
        for channel in client.channels() {
            all.extend(seats(api, client, &channel, keep));
        }
    }
    views(api, all)
}

fn seats(
    api: &Api,
    client: &Client,
    channel: &ChannelReport,
    keep: &dyn Fn(&ConsumerReport) -> bool,
) -> Vec<Seat> {
    let details = || {
        let ConnectionDetails {
            name,
            peer_host,
            peer_port,
        } = ConnectionDetails::of(client);
        ChannelDetails {
            name: name_of(client, channel),
            number: channel.number,
            node: api.node_name(),
            user: client.user().into(),
            connection_name: name,
            peer_host,
            peer_port,
        }
    };
    let consumers = channel.consumers.lock();
    let kept = consumers.iter().filter(|(_, consumer)| keep(consumer));
    let kept = Vec::from_iter(kept.map(|(id, consumer)| (*id, consumer.clone())));
    drop(consumers);
    let seat = |(id, consumer): (_, Box<ConsumerReport>)| Seat {
        id,
        consumer,
        vhost: client.vhost.name.clone(),
        channel: details(),
    };
    kept.into_iter().map(seat).collect()
}

fn views(api: &Arc<Api>, seats: Vec<Seat>) -> Vec<ConsumerView> {
    let subjects = seats
        .iter()
        .map(|seat| (&*seat.consumer.queue, (seat.consumer.queue.id, seat.id)));
    let elsewhere = HashMap::from_iter(api.ask_leaders(subjects, Activity).into_iter().flatten());
    let view = |Seat {
                    id,
                    consumer,
                    vhost,
                    channel,
                }| {
        let queue = &consumer.queue;
        let active = elsewhere
            .get(&id)
            .copied()
            .or_else(|| queue.is_single_active(id));
        ConsumerView {
            consumer_tag: consumer.tag,
            queue: QueueName {
                name: queue.name().into(),
                vhost,
            },
            ack_required: !consumer.no_ack,
            exclusive: consumer.exclusive,
            prefetch_count: consumer.prefetch,
            active: active.unwrap_or(true),
            activity_status: match active {
                None => "up",
                Some(true) => "single_active",
                Some(false) => "waiting",
            },
            consumer_timeout: (queue.settings().consumer_timeout_ms)
                .unwrap_or(api.node.config.consumer_timeout.as_millis() as u64),
            arguments: Fields(consumer.arguments),
            channel_details: channel,
        }
    };
    seats.into_iter().map(view).collect()
}
