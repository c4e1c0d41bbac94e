//! Exchanges.

use super::prelude::*;
use super::queues::{Conditions, PoliciesView};
use crate::access::{Resource, Right};
use crate::broker::{Exchange, Order, Vhost};
use crate::catalog::ExchangeDefinition;
use crate::management::rates::{Baseline, EXCHANGE_COUNTERS, MessageStats};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("exchanges", Management, list, "The exchanges");
    routes.get("exchanges/{vhost}", Management, list, "A virtual host's exchanges");
    routes.get("exchanges/{vhost}/{exchange}", Management, show, "An exchange; amq.default is the one without a name");
    routes.put("exchanges/{vhost}/{exchange}", Management, declare, "Declares an exchange");
    routes.delete("exchanges/{vhost}/{exchange}", Management, delete, "Deletes an exchange");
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

/// Without an `exchange`, it is that of the default exchange.
fn view(baseline: &Baseline, vhost: &Vhost, exchange: Option<&Exchange>) -> ExchangeView {
    let default = ExchangeDefinition {
        name: "".into(),
        kind: "direct".into(),
        durable: true,
        auto_delete: false,
        internal: false,
        arguments: Default::default(),
    };
    let (before, meter) = match exchange {
        Some(exchange) => (baseline.counts_of(exchange.id), &exchange.meter),
        None => (
            baseline
                .sample
                .default_exchanges
                .get(&vhost.name)
                .copied()
                .unwrap_or_default(),
            &vhost.default_meter,
        ),
    };
    let (messages_delayed, messages_parked) = exchange
        .and_then(|it| it.delayed_and_parked(baseline.now))
        .unzip();
    ExchangeView {
        spec: ExchangeSpec::of(
            exchange.map_or(&default, |it| &it.definition),
            Some(&vhost.name),
        ),
        policies: exchange.map(Exchange::policies).unwrap_or_default().into(),
        messages_delayed,
        messages_parked,
        message_stats: baseline.stats(EXCHANGE_COUNTERS, before, meter.counts()),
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
    let (vhosts, baseline, mut exchanges) = (call.vhosts()?, call.baseline(), Vec::new());
    for vhost in &vhosts {
        exchanges.push((vhost, None));
        exchanges.extend(
            by_name(vhost)
                .into_iter()
                .map(|exchange| (vhost, Some(exchange))),
        );
    }
    call.list_with(
        exchanges,
        |(_, exchange)| {
            exchange
                .as_ref()
                .map_or("", |it| &it.definition.name)
                .into()
        },
        |(vhost, exchange)| view(&baseline, vhost, exchange.as_deref()),
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<ExchangeView>> {
    let (vhost, exchange) = find(call)?;
    call.item(&view(&call.baseline(), &vhost, exchange.as_deref()))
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
