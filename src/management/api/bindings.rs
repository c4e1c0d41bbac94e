//! Bindings. Between two ends, a `properties_key` tells them apart.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_64;

use super::prelude::*;
use super::queues::NO_CONNECTION;
use super::{exchanges, queues};
use crate::access::Resource;
use crate::broker::{Bound, Destination, Endpoint, NamedBinding, Order, Queue, Vhost};
use crate::catalog::Id;
use crate::management::output::CreatedAt;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("bindings", Management, list, "The bindings");
    routes.get("bindings/{vhost}", Management, list, "A virtual host's bindings");
    routes.get("queues/{vhost}/{queue}/bindings", Management, list_of_queue, "A queue's bindings");
    routes.get("exchanges/{vhost}/{exchange}/bindings/source", Management, list_from_exchange, "The bindings from an exchange");
    routes.get("exchanges/{vhost}/{exchange}/bindings/destination", Management, list_to_exchange, "The bindings to an exchange");
    for (between, one) in [
        ("bindings/{vhost}/e/{source}/q/{queue}", "bindings/{vhost}/e/{source}/q/{queue}/{key}"),
        ("bindings/{vhost}/e/{source}/e/{exchange}", "bindings/{vhost}/e/{source}/e/{exchange}/{key}"),
    ] {
        routes.get(between, Management, list_between, "The bindings between two ends");
        routes.post(between, Management, bind, "Binds");
        routes.get(one, Management, show, "The binding with this properties_key");
        routes.delete(one, Management, unbind, "Unbinds");
    }
}

/// As in a definitions file.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct BindingSpec {
    pub source: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Name>,
    pub destination: Name,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: Name,
    #[serde(default)]
    pub arguments: Fields,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

#[derive(Serialize, JsonSchema)]
struct BindingView {
    #[serde(flatten)]
    spec: BindingSpec,
    properties_key: String,
}

impl BindingSpec {
    pub fn of(bound: Bound, vhost: Option<&str>) -> Self {
        let (destination, destination_type) = match &bound.destination {
            Destination::Queue(queue) => (queue.name(), DestinationType::Queue),
            Destination::Exchange(exchange) => {
                (&*exchange.definition.name, DestinationType::Exchange)
            }
        };
        Self {
            source: Name(bound.source.definition.name.clone()),
            vhost: vhost.map(Name::from),
            destination: destination.into(),
            destination_type,
            routing_key: Name(bound.key),
            arguments: Fields(bound.arguments),
        }
    }

    /// What the default exchange does for every queue.
    fn implicit(vhost: &Vhost, queue: &Queue) -> Self {
        Self {
            source: Name::default(),
            vhost: Some(Name(vhost.name.clone())),
            destination: queue.name().into(),
            destination_type: DestinationType::Queue,
            routing_key: queue.name().into(),
            arguments: Fields::default(),
        }
    }

    fn view(&self) -> BindingView {
        BindingView {
            spec: self.clone(),
            properties_key: properties_key(&self.routing_key, &self.arguments),
        }
    }
}

/// The hash is of the arguments as JSON, with sorted keys, so the widths of integers play no part.
fn properties_key(routing_key: &str, arguments: &Fields) -> String {
    let key = encoded(routing_key).replace("%20", "+");
    match (arguments.0.table().is_empty(), key.is_empty()) {
        (true, true) => "~".into(),
        (true, false) => key,
        (false, _) => format!(
            "{key}~{:016x}",
            xxh3_64(serde_json::json!(arguments).to_string().as_bytes())
        ),
    }
}

fn routing_key_in(properties_key: &str) -> String {
    let (key, _hash) = properties_key
        .split_once('~')
        .unwrap_or((properties_key, ""));
    percent_decode_str(&key.replace('+', " "))
        .decode_utf8_lossy()
        .into_owned()
}

fn encoded(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}

pub fn sorted(bindings: Vec<Bound>, vhost: Option<&str>) -> Vec<BindingSpec> {
    let mut specs: Vec<_> = bindings
        .into_iter()
        .map(|bound| BindingSpec::of(bound, vhost))
        .collect();
    specs.sort_by(|a, b| {
        (&*a.source, &*a.routing_key, &*a.destination).cmp(&(
            &b.source,
            &b.routing_key,
            &b.destination,
        ))
    });
    specs
}

fn listing(call: &Call, specs: Vec<BindingSpec>) -> Reply<Listing<BindingView>> {
    call.list_with(specs, |spec| (*spec.routing_key).into(), BindingSpec::view)
}

fn all_implicit(vhost: &Vhost) -> Vec<BindingSpec> {
    queues::by_name(vhost)
        .iter()
        .map(|queue| BindingSpec::implicit(vhost, queue))
        .collect()
}

#[derive(Deserialize, JsonSchema)]
struct Kinds {
    /// Leaves out those of the default exchange.
    explicit: Option<Flag>,
}

fn list(call: &Call, Query(kinds): Query<Kinds>) -> Reply<Listing<BindingView>> {
    let all = |vhost: Arc<Vhost>| {
        let implicit = (!Flag::is_set(kinds.explicit)).then(|| all_implicit(&vhost));
        implicit
            .into_iter()
            .flatten()
            .chain(sorted(vhost.bindings(), Some(&vhost.name)))
    };
    listing(call, call.vhosts()?.into_iter().flat_map(all).collect())
}

fn list_from_exchange(call: &Call, (): ()) -> Reply<Listing<BindingView>> {
    let (vhost, Some(exchange)) = exchanges::find(call)? else {
        return listing(call, all_implicit(&*call.vhost()?));
    };
    let mut bindings = vhost.bindings_of(exchange.id);
    bindings.retain(|bound| bound.source == exchange);
    listing(call, sorted(bindings, Some(&vhost.name)))
}

/// The path's queue or exchange, if that exists, and a queue's implicit binding.
fn destination(call: &Call, vhost: &Vhost) -> (Option<Id>, Option<BindingSpec>) {
    match call.optional("queue") {
        Some(name) => vhost
            .find_queue(name)
            .map(|queue| (queue.id, BindingSpec::implicit(vhost, &queue)))
            .unzip(),
        None => (
            vhost
                .find_exchange(call.named("exchange"))
                .map(|exchange| exchange.id),
            None,
        ),
    }
}

fn incoming(call: &Call) -> Reply<Vec<BindingSpec>> {
    let vhost = call.vhost()?;
    let (id, implicit) = destination(call, &vhost);
    let mut bindings = id.map(|id| vhost.bindings_of(id)).unwrap_or_default();
    bindings.retain(|bound| Some(bound.destination.id()) == id);
    Ok(implicit
        .into_iter()
        .chain(sorted(bindings, Some(&vhost.name)))
        .collect())
}

fn list_of_queue(call: &Call, (): ()) -> Reply<Listing<BindingView>> {
    queues::find(call)?;
    listing(call, incoming(call)?)
}

fn list_to_exchange(call: &Call, (): ()) -> Reply<Listing<BindingView>> {
    exchanges::find(call)?;
    listing(call, incoming(call)?)
}

/// With a routing key, it may leave out the bindings that have another.
fn between(call: &Call, routing_key: Option<&str>) -> Reply<Vec<BindingSpec>> {
    let (vhost, source) = (call.vhost()?, call.exchange_named("source"));
    let (id, implicit) = destination(call, &vhost);
    Ok(match vhost.find_exchange(source).zip(id) {
        Some((source, id)) => sorted(
            vhost.bindings_between(source.id, id, routing_key),
            Some(&vhost.name),
        ),
        None => Vec::from_iter(implicit.filter(|_| source.is_empty())),
    })
}

fn list_between(call: &Call, (): ()) -> Reply<Listing<BindingView>> {
    listing(call, between(call, None)?)
}

fn find(call: &Call) -> Reply<BindingView> {
    let key = call.named("key");
    let views = |routing_key: &str| {
        between(call, Some(routing_key)).map(|specs| specs.into_iter().map(|spec| spec.view()))
    };
    if let Some(view) = views(&routing_key_in(key))?.find(|view| view.properties_key == key) {
        return Ok(view);
    }
    // Scripts often leave the key as it is, where that is not ambiguous.
    views(key)?
        .find(|view| &*view.spec.routing_key == key && view.spec.arguments.0.table().is_empty())
        .ok_or_else(ApiError::not_found)
}

fn show(call: &Call, (): ()) -> Reply<Json<BindingView>> {
    call.item(&find(call)?)
}

/// The ends in the path, once the caller is known to have the right to bind them.
fn ends<'a>(call: &'a Call, vhost: &Vhost, key: &str) -> Reply<(&'a str, Endpoint)> {
    let (resource, destination) = match call.optional("queue") {
        Some(name) => (
            Resource::Queue(name),
            Endpoint::Queue {
                name: name.into(),
                connection: NO_CONNECTION,
            },
        ),
        None => (
            Resource::Exchange(call.exchange_named("exchange")),
            Endpoint::Exchange(call.exchange_named("exchange").into()),
        ),
    };
    let source = call.exchange_named("source");
    call.rights(vhost)?
        .check_binding(source, resource, key, |source| {
            vhost.is_topic_exchange(source)
        })?;
    Ok((source, destination))
}

#[derive(Deserialize, JsonSchema)]
struct NewBinding {
    routing_key: Option<Name>,
    #[serde(default)]
    arguments: Fields,
}

fn bind(call: &Call, Body(body): Body<NewBinding>) -> Reply<CreatedAt> {
    let (vhost, key) = (call.vhost()?, body.routing_key.unwrap_or_default());
    let (source, destination) = ends(call, &vhost, &key)?;
    let binding = NamedBinding {
        source: source.into(),
        destination: destination.clone(),
        key: (*key).into(),
        arguments: body.arguments.0.clone(),
    };
    call.synced(call.obey(&vhost, Order::Bind(binding))?)?;
    let (kind, destination) = match &destination {
        Endpoint::Queue { name, .. } => ('q', &**name),
        Endpoint::Exchange(name) => ('e', &**name),
    };
    let [vhost, source, destination, key] = [
        &vhost.name,
        source,
        destination,
        &properties_key(&key, &body.arguments),
    ]
    .map(encoded);
    Ok(CreatedAt(format!(
        "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}"
    )))
}

fn unbind(call: &Call, (): ()) -> Reply<Done> {
    let (
        vhost,
        BindingSpec {
            routing_key,
            arguments,
            ..
        },
    ) = (call.vhost()?, find(call)?.spec);
    let (source, destination) = ends(call, &vhost, &routing_key)?;
    let binding = NamedBinding {
        source: source.into(),
        destination,
        key: (*routing_key).into(),
        arguments: arguments.0,
    };
    call.finish(call.obey(&vhost, Order::Unbind(binding))?)
}
