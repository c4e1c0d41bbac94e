//! Exchanges.

use foldhash::HashMap;

use super::prelude::*;
use super::queues::{Conditions, PoliciesView};
use crate::access::{Resource, Right};
use crate::broker::{Exchange, Order, Vhost};
use crate::catalog::ExchangeDefinition;
use crate::management::census::Census;
use crate::management::rates::{Counted, EXCHANGE_COUNTERS, MessageStats};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("exchanges", Management, list, "The exchanges");
    routes.get("exchanges/{vhost}", Management, list, "A virtual host's exchanges");
    routes.get("exchanges/{vhost}/{exchange}", Management, show, "An exchange; amq.default is the one without a name");
    routes.put("exchanges/{vhost}/{exchange}", Management, declare, "Declares an exchange");
    routes.delete("exchanges/{vhost}/{exchange}", Management, delete, "Deletes an exchange");
    routes.answer::<TrafficOf>();
}

/// In a request, `name` and `vhost` count only in a definitions file.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExchangeSpec {
    #[serde(default)]
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Name>,
    r#type: Name,
    durable: Option<Flag>,
    auto_delete: Option<Flag>,
    internal: Option<Flag>,
    #[serde(default)]
    arguments: Fields,
}

impl ExchangeSpec {
    pub fn of(definition: &ExchangeDefinition, vhost: Option<&str>) -> Self {
        Self {
            name: Name(definition.name.clone()),
            vhost: vhost.map(Name::from),
            r#type: Name(definition.kind.clone()),
            durable: Some(Flag(definition.durable)),
            auto_delete: Some(Flag(definition.auto_delete)),
            internal: Some(Flag(definition.internal)),
            arguments: Fields(definition.arguments.clone()),
        }
    }

    pub fn definition(self, name: &str, durable_by_default: bool) -> Reply<ExchangeDefinition> {
        Ok(ExchangeDefinition {
            name: new_name(name)?,
            kind: self.r#type.0,
            durable: self.durable.map_or(durable_by_default, |flag| flag.0),
            auto_delete: Flag::is_set(self.auto_delete),
            internal: Flag::is_set(self.internal),
            arguments: self.arguments.0,
        })
    }
}

#[derive(Serialize, JsonSchema)]
struct ExchangeView {
    #[serde(flatten)]
    spec: ExchangeSpec,
    #[serde(flatten)]
    policies: PoliciesView,
    /// Of a delayed exchange, as is `messages_parked`.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_delayed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_parked: Option<u64>,
    #[serde(skip_serializing_if = "MessageStats::is_blank")]
    message_stats: MessageStats,
}

/// Without an exchange, it stands for the default one.
type Listed = (Arc<Vhost>, Option<Arc<Exchange>>);
/// Those of its virtual host and its own.
type Names = (Box<str>, Box<str>);

fn name_of((_, exchange): &Listed) -> &str {
    exchange.as_ref().map_or("", |it| &it.definition.name)
}

fn names_of(listed: &Listed) -> Names {
    (listed.0.name.clone(), name_of(listed).into())
}

/// What a node's own clients have published to these exchanges.
#[derive(Serialize, Deserialize)]
struct TrafficOf(Vec<Names>);

impl Question for TrafficOf {
    const PATH: &str = "/exchanges";
    type Answer = Vec<(Names, Counted)>;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let baseline = api.baseline();
        let of = |names: &Names| {
            let vhost = api.node.vhost(&names.0)?;
            let (before, now) = if names.1.is_empty() {
                let before = baseline.sample.default_exchanges.get(&vhost.name);
                (
                    before.copied().unwrap_or_default(),
                    vhost.default_meter.counts(),
                )
            } else {
                let exchange = vhost.find_exchange(&names.1)?;
                (baseline.counts_of(exchange.id), exchange.meter.counts())
            };
            (now != Default::default()).then(|| (names.clone(), baseline.counted(before, now)))
        };
        self.0.iter().filter_map(of).collect()
    }
}

struct Numbers {
    traffic: HashMap<Names, Counted>,
    census: Census,
}

fn numbers(call: &Call, listed: &[Listed]) -> Numbers {
    let mut traffic = HashMap::<_, Counted>::default();
    let answers = call
        .api
        .ask_all(TrafficOf(listed.iter().map(names_of).collect()));
    for (names, counted) in answers.into_iter().flatten() {
        *traffic.entry(names).or_default() += counted;
    }
    let stores = listed.iter().filter_map(|(_, it)| it.as_ref()?.delayed());
    Numbers {
        traffic,
        census: Census::of(&call.api, stores),
    }
}

fn view(numbers: &Numbers, listed: &Listed) -> ExchangeView {
    let (vhost, exchange) = (&listed.0, listed.1.as_deref());
    let default = ExchangeDefinition {
        name: "".into(),
        kind: "direct".into(),
        durable: true,
        auto_delete: false,
        internal: false,
        arguments: Default::default(),
    };
    let traffic = numbers.traffic.get(&names_of(listed));
    let held = exchange
        .and_then(Exchange::delayed)
        .map(|store| numbers.census.stats(store));
    ExchangeView {
        spec: ExchangeSpec::of(
            exchange.map_or(&default, |it| &it.definition),
            Some(&vhost.name),
        ),
        policies: exchange.map(Exchange::policies).unwrap_or_default().into(),
        messages_delayed: held.map(|stats| stats.delayed),
        messages_parked: held.map(|stats| stats.parked),
        message_stats: traffic
            .copied()
            .unwrap_or_default()
            .named(EXCHANGE_COUNTERS),
    }
}

pub fn by_name(vhost: &Vhost) -> Vec<Arc<Exchange>> {
    let mut exchanges = vhost.exchanges();
    exchanges.sort_unstable_by(|a, b| a.definition.name.cmp(&b.definition.name));
    exchanges
}

/// The one in the path, which is nothing for the default exchange.
pub fn find(call: &Call) -> Reply<(Arc<Vhost>, Option<Arc<Exchange>>)> {
    let vhost = call.vhost()?;
    let exchange = match call.exchange_named("exchange") {
        "" => None,
        name => Some(vhost.find_exchange(name).ok_or_else(ApiError::not_found)?),
    };
    Ok((vhost, exchange))
}

fn list(call: &Call, (): ()) -> Reply<Listing<ExchangeView>> {
    let mut exchanges = Vec::new();
    for vhost in call.vhosts()? {
        let all = std::iter::once(None).chain(by_name(&vhost).into_iter().map(Some));
        exchanges.extend(all.map(|exchange| (vhost.clone(), exchange)));
    }
    call.list_fetching(
        exchanges,
        |listed| name_of(listed).into(),
        |listed| numbers(call, listed),
        |_, _, _| None,
        view,
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<ExchangeView>> {
    let listed = [find(call)?];
    call.item(&view(&numbers(call, &listed), &listed[0]))
}

fn declare(call: &Call, Body(spec): Body<ExchangeSpec>) -> Reply<Done> {
    let (vhost, name) = (call.vhost()?, call.named("exchange"));
    let definition = spec.definition(name, false)?;
    call.rights(&vhost)?
        .check_declare(Resource::Exchange(name), definition.arguments.table())?;
    let is_new = vhost.find_exchange(name).is_none();
    call.synced(call.obey(&vhost, Order::DeclareExchange(definition))?)?;
    Ok(Done::created_if(is_new))
}

fn delete(call: &Call, Query(conditions): Query<Conditions>) -> Reply<Done> {
    let ((vhost, _), name) = (find(call)?, call.exchange_named("exchange"));
    call.rights(&vhost)?
        .check(Right::Configure, Resource::Exchange(name))?;
    let (name, if_unused) = (name.into(), Flag::is_set(conditions.if_unused));
    call.finish(call.obey(&vhost, Order::DeleteExchange { name, if_unused })?)
}
