//! RabbitMQ's health checks: 200, or 503 with the reason.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use super::nodes::{Health, Vitals};
use super::prelude::*;
use crate::clock::wall_time;

type Verdict = Reply<Json<Value>>;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("health/checks/alarms", Management, alarms, "Fails during an alarm on any node");
    routes.get("health/checks/local-alarms", Management, local_alarms, "Fails during an alarm on this node");
    routes.get("health/checks/virtual-hosts", Management, in_service, "Fails while /health/ready does");
    routes.get("health/checks/is-in-service", Management, in_service, "Fails while /health/ready does");
    routes.get("health/checks/ready-to-serve-clients", Management, in_service, "Fails while /health/ready does");
    routes.get("health/checks/below-node-connection-limit", Management, below_limit, "Fails when connections have taken nearly all file descriptors");
    routes.get("health/checks/node-is-quorum-critical", Management, quorum_critical, "Fails if a group would lose its majority without this node");
    routes.get("health/checks/port-listener/{port}", Management, port_listener, "Fails unless the port is listened on");
    routes.get("health/checks/protocol-listener/{protocols}", Management, protocol_listener, "Fails unless each of the protocols is served");
    routes.get("health/checks/certificate-expiration/{within}/{unit}", Management, certificates, "Fails if a listener's certificate expires within so many days, weeks, months or years");
    routes.get("aliveness-test/{vhost}", Management, aliveness, "Fails if the virtual host is missing, or /health/ready fails");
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
    judge_alarms(call.api.ask_all(Health))
}

fn local_alarms(call: &Call, (): ()) -> Verdict {
    judge_alarms(vec![Health.answer(&call.api)])
}

fn judge_alarms(nodes: Vec<(String, Vitals)>) -> Verdict {
    let (mut alarms, mut lacking) = (Vec::new(), BTreeSet::new());
    for (node, vitals) in nodes {
        for (resource, is_raised) in [
            ("disk", vitals.disk_free_alarm),
            ("memory", vitals.mem_alarm),
        ] {
            if is_raised {
                alarms.push(json!({ "node": node, "resource": resource }));
                lacking.insert(resource);
            }
        }
    }
    if alarms.is_empty() {
        return verdict(None, json!({}));
    }
    let reason = format!("low on {}", Vec::from_iter(lacking).join(" & "));
    verdict(Some(&reason), json!({ "alarms": alarms }))
}

fn in_service(call: &Call, (): ()) -> Verdict {
    verdict(call.api.out_of_service(), json!({}))
}

fn aliveness(call: &Call, (): ()) -> Verdict {
    call.vhost()?;
    in_service(call, ())
}

fn quorum_critical(call: &Call, (): ()) -> Verdict {
    let Some(cluster) = call.api.cluster().filter(|it| it.members().len() > 1) else {
        return verdict(None, json!({ "reason": "single node cluster" }));
    };
    let groups = cluster.report().groups_that_need(cluster.id());
    if groups.is_empty() {
        return verdict(None, json!({}));
    }
    verdict(
        Some("without this node, groups would have no majority"),
        json!({ "groups": groups }),
    )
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
        .map(|path| json!({ "node": call.api.node_name(), "certfile": path.to_string_lossy() }))
        .collect();
    if expired.is_empty() {
        return verdict(None, json!({}));
    }
    verdict(
        Some("Certificates expiring, or unreadable"),
        json!({ "expired": expired }),
    )
}
