//! RabbitMQ's health checks: 200, or 503 with the reason.

use axum::http::StatusCode;
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use super::prelude::*;
use crate::clock::wall_time;

type Verdict = Reply<Json<Value>>;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("health/checks/alarms", Management, alarms, "Fails during an alarm");
    routes.get("health/checks/local-alarms", Management, alarms, "Fails during an alarm on this node");
    routes.get("health/checks/virtual-hosts", Management, in_service, "Fails once a stop has begun");
    routes.get("health/checks/is-in-service", Management, in_service, "Fails once a stop has begun");
    routes.get("health/checks/ready-to-serve-clients", Management, in_service, "Fails once a stop has begun");
    routes.get("health/checks/below-node-connection-limit", Management, below_limit, "Fails when connections have taken nearly all file descriptors");
    routes.get("health/checks/node-is-quorum-critical", Management, single_node, "Passes, as a single node is part of no quorum");
    routes.get("health/checks/port-listener/{port}", Management, port_listener, "Fails unless the port is listened on");
    routes.get("health/checks/protocol-listener/{protocols}", Management, protocol_listener, "Fails unless each of the protocols is served");
    routes.get("health/checks/certificate-expiration/{within}/{unit}", Management, certificates, "Fails if a listener's certificate expires within so many days, weeks, months or years");
    routes.get("aliveness-test/{vhost}", Management, aliveness, "Fails if the virtual host is missing, or a stop has begun");
}

fn verdict(failure: Option<&str>, mut details: Value) -> Verdict {
    details["status"] = json!(failure.map_or("ok", |_| "failed"));
    let Some(reason) = failure else {
        return Ok(Json::of(&details));
    };
    details["reason"] = json!(reason);
    Ok(Json::of(&details).with_status(StatusCode::SERVICE_UNAVAILABLE))
}

fn alarms(call: &Call, (): ()) -> Verdict {
    let resources = call.node.alarms.resources();
    let raised = [
        ("disk", resources.disk_alarm()),
        ("memory", resources.memory_alarm()),
    ];
    let raised = raised.into_iter().filter(|(_, is_raised)| *is_raised);
    let alarms: Vec<_> = raised
        .map(|(resource, _)| json!({ "node": NODE_NAME, "resource": resource }))
        .collect();
    verdict(
        resources.alarm(),
        if alarms.is_empty() {
            json!({})
        } else {
            json!({ "alarms": alarms })
        },
    )
}

fn in_service(call: &Call, (): ()) -> Verdict {
    verdict(
        (!call.node.is_in_service()).then_some("the broker is stopping"),
        json!({}),
    )
}

fn aliveness(call: &Call, (): ()) -> Verdict {
    call.vhost()?;
    in_service(call, ())
}

fn single_node(_: &Call, (): ()) -> Verdict {
    verdict(None, json!({ "reason": "single node cluster" }))
}

fn below_limit(call: &Call, (): ()) -> Verdict {
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX) / 10 * 9;
    let connections = call.node.clients.totals().connections;
    let failure = (connections >= limit).then_some("the limit on open files is nearly reached");
    verdict(
        failure,
        json!({ "connections": connections, "limit": limit }),
    )
}

fn port_listener(call: &Call, (): ()) -> Verdict {
    let port: u16 = call
        .named("port")
        .parse()
        .map_err(|error| ApiError::bad_field("port", error))?;
    let ports: Vec<_> = call
        .api
        .endpoints
        .iter()
        .map(|endpoint| endpoint.addr.port())
        .collect();
    if ports.contains(&port) {
        return verdict(None, json!({ "port": port }));
    }
    verdict(
        Some("No active listener"),
        json!({ "missing": port, "ports": ports }),
    )
}

fn protocol_listener(call: &Call, (): ()) -> Verdict {
    let served: Vec<_> = call
        .api
        .endpoints
        .iter()
        .map(|endpoint| endpoint.protocol)
        .collect();
    let asked = call.named("protocols").to_lowercase();
    let is_missing = |asked: &&str| {
        !served.contains(&match *asked {
            "amqp091" | "amqp0-9-1" => "amqp",
            "amqps" => "amqp/ssl",
            "prometheus" => "http/prometheus",
            other => other,
        })
    };
    let missing: Vec<_> = asked.split(',').filter(is_missing).collect();
    if missing.is_empty() {
        return verdict(None, json!({ "protocols": served }));
    }
    verdict(
        Some("No active listener"),
        json!({ "missing": missing, "protocols": served }),
    )
}

fn certificates(call: &Call, (): ()) -> Verdict {
    let within: u32 = call
        .named("within")
        .parse()
        .map_err(|error| ApiError::bad_field("within", error))?;
    let days = match call.named("unit") {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => {
            return Err(ApiError::bad_field(
                "unit",
                "expected days, weeks, months or years",
            ));
        }
    };
    let horizon = wall_time().as_secs() as i64 + i64::from(within) * days * 86_400;
    let lasts = |pem: Result<Pem, _>| {
        pem.is_ok_and(|pem| {
            pem.label != "CERTIFICATE"
                || pem
                    .parse_x509()
                    .is_ok_and(|it| it.validity().not_after.timestamp() > horizon)
        })
    };
    let config = &call.node.config;
    let in_use = [
        (&config.amqp_tls, !config.amqps.is_empty()),
        (&config.http_tls, config.https.is_some()),
        (&config.metrics_tls, config.metrics_https.is_some()),
    ];
    let files = in_use
        .iter()
        .filter_map(|(tls, is_used)| tls.certfile.as_ref().filter(|_| *is_used));
    let expired: Vec<_> = files
        .filter(|path| {
            !std::fs::read(path).is_ok_and(|file| Pem::iter_from_buffer(&file).all(lasts))
        })
        .map(|path| json!({ "node": NODE_NAME, "certfile": path.to_string_lossy() }))
        .collect();
    if expired.is_empty() {
        return verdict(None, json!({}));
    }
    verdict(
        Some("Certificates expiring, or unreadable"),
        json!({ "expired": expired }),
    )
}
