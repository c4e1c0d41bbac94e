//! Where each of a queue's settings comes from.

use serde_json::{Value, json};

use super::prelude::*;
use super::queues;
use crate::arguments::Origin;
use crate::management::json::Shown;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("queues/{vhost}/{queue}/settings", Management, show, "A queue's settings with their origins, and warnings");
}

#[derive(Serialize, JsonSchema)]
struct Settings {
    r#type: &'static str,
    settings: Vec<Setting>,
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Setting {
    /// As an argument.
    name: &'static str,
    #[serde(flatten)]
    winner: Offer,
    /// False for what is accepted only for RabbitMQ's sake.
    in_effect: bool,
    overrides: Vec<Offer>,
}

#[derive(Serialize, JsonSchema)]
struct Offer {
    value: Value,
    /// `argument`, `policy` or `operator_policy`.
    origin: &'static str,
    /// That policy's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Box<str>>,
}

fn show(call: &Call, (): ()) -> Reply<Json<Settings>> {
    let (vhost, queue) = queues::find(call)?;
    let policies = queue.policies();
    let sources = policies.sources(queue.definition.arguments.table());
    let offer = |(value, origin)| {
        let (origin, policy) = match origin {
            Origin::Argument => ("argument", &None),
            Origin::Policy => ("policy", &policies.policy),
            Origin::OperatorPolicy => ("operator_policy", &policies.operator_policy),
        };
        Offer {
            value: json!(Shown(value)),
            origin,
            policy: policy.as_ref().map(|policy| policy.name.clone()),
        }
    };
    let settings = sources.settings().map(|(key, winner)| Setting {
        name: key.argument,
        winner: offer(winner),
        in_effect: key.acts,
        overrides: (sources.offers(key).into_iter().flatten())
            .filter(|other| other.1 != winner.1)
            .map(offer)
            .collect(),
    });
    call.item(&Settings {
        r#type: queue.definition.kind.name(),
        settings: settings.collect(),
        warnings: vhost.warnings(&queue),
    })
}
