//! The metrics of the broker as a whole.

use std::sync::atomic::Ordering;

use super::text::{Text, push_labels};
use crate::broker::{Node, Totals};
use crate::management::{Api, open_files};
use crate::stats::{Count, SIZE_BOUNDS};
use crate::store::SyncTimes;

const INBOUND: &str = r#"{protocol="amqp091"}"#;
/// Dashboards sum over this label, and every queue here is of one make.
const OUTBOUND: &str = r#"{protocol="amqp091",queue_type="rabbit_classic_queue"}"#;

/// Dashboards join on these.
pub fn identity(api: &Api, endpoint: &str, text: &mut Text) {
    let node = &api.node;
    let mut info = |name, labels: &[(&str, &str)], help| {
        let mut written = String::new();
        push_labels(&mut written, labels);
        text.single(name, &written, 1, help);
    };
    let identity = [
        ("rabbitmq_node", &*api.node_name()),
        ("rabbitmq_cluster", &node.cluster_name()),
        ("rabbitmq_cluster_permanent_id", &node.cluster_id()),
        ("rabbitmq_endpoint", endpoint),
    ];
    info(
        "rabbitmq_identity_info",
        &identity,
        "Which node and cluster this is",
    );
    let versions = [
        ("rabbitmq_version", crate::protocol::VERSION),
        ("erlang_version", "none"),
        ("product_name", "Leveret"),
        ("product_version", env!("CARGO_PKG_VERSION")),
    ];
    info(
        "rabbitmq_build_info",
        &versions,
        "The product, and the RabbitMQ that it is compatible with",
    );
}

pub fn write(api: &Api, text: &mut Text) {
    let node = &api.node;
    let totals = node.clients.totals();
    resources(node, text);
    objects(node, &totals, text);
    traffic(&totals, text);
    syncs(node, text);
    super::archive::write(node, text);
    if let Some(cluster) = api.cluster() {
        super::cluster::write(cluster, text);
    }
}

fn syncs(node: &Node, text: &mut Text) {
    let times = node.store.journal.sync_times();
    let bounds = SyncTimes::BOUNDS_US.map(|micros| micros as f64 / 1e6);
    let help = "How long each commit took to write and sync";
    text.histogram(
        "leveret_journal_sync_seconds",
        "",
        &bounds,
        &times.counts,
        times.total.as_secs_f64(),
        help,
    );
}

#[rustfmt::skip]
fn resources(node: &Node, text: &mut Text) {
    let resources = node.alarms.resources();
    let (open_files, most_files) = open_files();
    for (name, value, help) in [
        ("rabbitmq_erlang_uptime_seconds", node.clock.now() - node.started_at, "Time since the broker started"),
        ("rabbitmq_process_resident_memory_bytes", resources.memory_used, "Memory in use"),
        ("rabbitmq_resident_memory_limit_bytes", resources.memory_limit, "Memory in use above which publishers are blocked"),
        ("rabbitmq_disk_space_available_bytes", resources.disk_free, "Free space on the data directory's disk"),
        ("rabbitmq_disk_space_available_limit_bytes", resources.disk_free_limit, "Free space below which publishers are blocked"),
        ("rabbitmq_alarms_memory_used_watermark", resources.memory_alarm().into(), "1 during a memory alarm"),
        ("rabbitmq_alarms_free_disk_space_watermark", resources.disk_alarm().into(), "1 during a disk alarm"),
        ("rabbitmq_process_open_fds", open_files, "Open files and sockets"),
        ("rabbitmq_process_max_fds", most_files, "The limit on open files and sockets"),
    ] {
        text.single(name, "", value, help);
    }
}

#[rustfmt::skip]
fn objects(node: &Node, totals: &Totals, text: &mut Text) {
    let queues = node.vhosts().iter().flat_map(|vhost| vhost.queues()).filter(|queue| queue.is_led_here()).count() as u64;
    let churn = &node.churn;
    for (name, value, help) in [
        ("rabbitmq_connections", totals.connections, "Open connections"),
        ("rabbitmq_channels", totals.channels, "Open channels"),
        ("rabbitmq_consumers", totals.consumers, "Consumers"),
        ("rabbitmq_queues", queues, "Queues"),
        ("rabbitmq_connections_opened_total", totals.connections_opened, "Connections opened"),
        ("rabbitmq_connections_closed_total", totals.connections_opened - totals.connections, "Connections closed"),
        ("rabbitmq_channels_opened_total", totals.channels_opened, "Channels opened"),
        ("rabbitmq_channels_closed_total", totals.channels_opened - totals.channels, "Channels closed"),
        ("rabbitmq_queues_declared_total", churn.declared.load(Ordering::Relaxed), "Declarations of queues, new or not"),
        ("rabbitmq_queues_created_total", churn.created.load(Ordering::Relaxed), "Queues created"),
        ("rabbitmq_queues_deleted_total", churn.deleted.load(Ordering::Relaxed), "Queues deleted"),
    ] {
        text.single(name, "", value, help);
    }
}

#[rustfmt::skip]
fn traffic(totals: &Totals, text: &mut Text) {
    use Count::*;
    let traffic = &totals.traffic;
    text.single("rabbitmq_global_publishers", INBOUND, totals.publishers, "Open channels that have published");
    text.single("rabbitmq_global_consumers", INBOUND, totals.consumers, "Consumers");
    for (name, labels, counts, help) in [
        ("rabbitmq_global_messages_received_total", INBOUND, &[Publish][..], "Messages published"),
        ("rabbitmq_global_messages_received_confirm_total", INBOUND, &[PublishToConfirm], "Messages published in confirm mode"),
        ("rabbitmq_global_messages_confirmed_total", INBOUND, &[Confirm], "Messages confirmed to their publishers"),
        ("rabbitmq_global_messages_routed_total", INBOUND, &[Route], "Copies of messages that reached a queue"),
        ("rabbitmq_global_messages_unroutable_dropped_total", INBOUND, &[DropUnroutable], "Messages that reached no queue and were dropped"),
        ("rabbitmq_global_messages_unroutable_returned_total", INBOUND, &[ReturnUnroutable], "Messages that reached no queue and were returned"),
        ("rabbitmq_global_messages_delivered_total", OUTBOUND, &[Deliver, DeliverNoAck, Get, GetNoAck], "Messages delivered or fetched"),
        ("rabbitmq_global_messages_delivered_consume_manual_ack_total", OUTBOUND, &[Deliver], "Deliveries to consumers that acknowledge"),
        ("rabbitmq_global_messages_delivered_consume_auto_ack_total", OUTBOUND, &[DeliverNoAck], "Deliveries to consumers that do not acknowledge"),
        ("rabbitmq_global_messages_delivered_get_manual_ack_total", OUTBOUND, &[Get], "Messages fetched with basic.get, to be acknowledged"),
        ("rabbitmq_global_messages_delivered_get_auto_ack_total", OUTBOUND, &[GetNoAck], "Messages fetched with basic.get, not to be acknowledged"),
        ("rabbitmq_global_messages_get_empty_total", OUTBOUND, &[GetEmpty], "Calls of basic.get that found nothing"),
        ("rabbitmq_global_messages_redelivered_total", OUTBOUND, &[Redeliver], "Deliveries that were not the first"),
        ("rabbitmq_global_messages_acknowledged_total", OUTBOUND, &[Ack], "Deliveries acknowledged"),
        ("leveret_global_messages_requeued_total", "", &[Requeue], "Deliveries given back to their queues"),
        ("leveret_global_messages_rejected_total", "", &[Reject], "Deliveries rejected without a requeue"),
    ] {
        text.single(name, labels, counts.iter().map(|count| traffic.counts[*count]).sum(), help);
    }
    text.histogram("rabbitmq_message_size_bytes", r#"protocol="amqp091","#, &SIZE_BOUNDS, &traffic.sizes, traffic.published_bytes, "Sizes of the bodies published");
}
