//! The metrics, as text and through a real Prometheus.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::support::*;

const AWKWARD_NAME: &str = "a\"b\\c{d} é";

async fn get(addr: SocketAddr, path: &str) -> Result<String> {
    let mut socket = Wire::connect(addr).await?;
    socket
        .write(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    let response = String::from_utf8(socket.read_to_end().await?)?;
    let (head, body) = response.split_once("\r\n\r\n").context("no body")?;
    anyhow::ensure!(head.contains(" 200 "), "{response}");
    Ok(body.into())
}

/// The value of each series, by its name and labels.
async fn scrape(broker: &Served, path: &str) -> Result<HashMap<String, f64>> {
    let (text, mut series) = (
        get(broker.addr("http/prometheus")?, path).await?,
        HashMap::new(),
    );
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.rsplit_once(' ').context("no value")?;
        assert!(
            series.insert(name.into(), value.parse()?).is_none(),
            "{name} is there twice"
        );
    }
    Ok(series)
}

/// Leaves `queue` with 3 ready messages and 1 unacked, after 1 ack and 1 requeue.
async fn use_queue(client: &Client, queue: &str) -> Result<()> {
    client
        .queue_declare(queue.into(), DURABLE, table! {})
        .await?;
    client.fill(queue, ["a", "b", "c", "d", "e"]).await?;
    let fetch = async || {
        client
            .basic_get(queue.into(), Default::default())
            .await?
            .context("it is empty")
    };
    fetch().await?.ack(Default::default()).await?;
    fetch()
        .await?
        .reject(BasicRejectOptions { requeue: true })
        .await?;
    fetch().await?;
    Ok(())
}

#[tokio::test]
async fn queues_are_counted_together_and_one_by_one() -> Result<()> {
    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    use_queue(&client, "one").await?;
    use_queue(&client, "two").await?;

    let (all, each) = (
        scrape(&broker, "/metrics").await?,
        scrape(&broker, "/metrics/per-object").await?,
    );
    let outbound = r#"{protocol="amqp091",queue_type="rabbit_classic_queue"}"#;
    for (series, expected) in [
        ("rabbitmq_queues", 2),
        ("rabbitmq_connections", 1),
        ("rabbitmq_queue_messages_ready", 6),
        ("rabbitmq_queue_messages_unacked", 2),
        (
            r#"rabbitmq_global_messages_confirmed_total{protocol="amqp091"}"#,
            10,
        ),
        (
            &format!("rabbitmq_global_messages_delivered_total{outbound}"),
            6,
        ),
        (
            &format!("rabbitmq_global_messages_redelivered_total{outbound}"),
            2,
        ),
        (
            r#"rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="+Inf"}"#,
            10,
        ),
    ] {
        assert_eq!(all.get(series), Some(&expected.into()), "{series}");
    }
    for (name, expected) in [
        ("rabbitmq_queue_messages", 4),
        ("rabbitmq_queue_messages_published_total", 5),
        ("rabbitmq_queue_messages_acked_total", 1),
        ("leveret_queue_messages_requeued_total", 1),
        ("leveret_queue_messages_parked", 0),
    ] {
        let series = format!(r#"{name}{{vhost="/",queue="two"}}"#);
        assert_eq!(each.get(&series), Some(&expected.into()), "{series}");
    }
    assert!(!all.keys().any(|series| series.contains("queue=")));
    assert!(
        all["rabbitmq_process_open_fds"] > 3.0
            && all["rabbitmq_process_resident_memory_bytes"] > 1e6
    );
    // Declaring the durable queues took a sync each.
    assert!(all["leveret_journal_sync_seconds_count{}"] >= 2.0);
    // A slip of the unit would make the oldest message older than the broker.
    let age = all["leveret_queue_head_message_age_seconds"];
    assert!(age <= scrape(&broker, "/metrics").await?["rabbitmq_erlang_uptime_seconds"]);
    Ok(())
}

#[tokio::test]
async fn parked_delayed_and_duplicate_messages_are_counted() -> Result<()> {
    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    for (name, arguments) in [
        ("parked", table! { "x-delivery-limit" => 0 }),
        ("delayed", table! { "x-delayed-retry-min" => 600_000 }),
        (
            "duplicate_total",
            table! { "x-deduplication-window" => 600_000 },
        ),
    ] {
        let queue = client.queue(arguments).await?;
        for _ in 0..2 {
            let properties = lapin::BasicProperties::default().with_message_id("same".into());
            client
                .basic_publish(
                    "".into(),
                    queue.as_str().into(),
                    Default::default(),
                    b"m",
                    properties,
                )
                .await?
                .await?;
        }
        let first = client
            .basic_get(queue.as_str().into(), Default::default())
            .await?;
        first
            .context("it is empty")?
            .reject(BasicRejectOptions { requeue: true })
            .await?;
        let series = format!(r#"leveret_queue_messages_{name}{{vhost="/",queue="{queue}"}}"#);
        eventually(&series, async || {
            Ok((scrape(&broker, "/metrics/per-object").await?[&series] == 1.0).then_some(()))
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn detailed_metrics_hold_only_what_is_asked_for_however_many_queues_there_are() -> Result<()>
{
    const QUEUES: usize = 2048;
    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    for number in 0..QUEUES {
        client
            .queue_declare(number.to_string().into(), Default::default(), table! {})
            .await?;
    }
    for (query, expected) in [
        ("family=queue_consumer_count", QUEUES),
        (
            "vhost=%2F&family=queue_consumer_count&family=queue_exchange_metrics",
            2 * QUEUES,
        ),
        ("vhost=other&family=queue_consumer_count", 0),
        ("", 0),
    ] {
        let series = scrape(&broker, &format!("/metrics/detailed?{query}")).await?;
        let of_queues = series
            .keys()
            .filter(|name| name.starts_with("rabbitmq_detailed_queue_"));
        // The other two tell the broker's identity and version.
        assert_eq!(
            (of_queues.count(), series.len()),
            (expected, expected + 2),
            "{query}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_metric_that_an_alert_rule_names_exists() -> Result<()> {
    let broker = Served::start("prometheus.return_per_object_metrics = true").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    use_queue(&client, AWKWARD_NAME).await?;
    let text = get(broker.addr("http/prometheus")?, "/metrics").await?;
    let rules = include_str!("../../monitoring/alerts.yml");
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    let names = Vec::from_iter(
        words.filter(|word| word.starts_with("leveret_") || word.starts_with("rabbitmq_")),
    );
    assert!(names.len() > 10);
    // The tests of a cluster look for the rest.
    for name in names.iter().filter(|name| !name.contains("_cluster_")) {
        assert!(text.contains(&format!("# TYPE {name} ")), "{name}");
    }
    Ok(())
}

#[cfg(feature = "prometheus-tests")]
#[tokio::test]
async fn a_real_prometheus_scrapes_every_endpoint() -> Result<()> {
    use std::fs::{self, File};

    use serde_json::{Value, json};
    use tokio::process::Command;

    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    use_queue(&client, AWKWARD_NAME).await?;
    let (dir, target) = (tempfile::TempDir::new()?, broker.addr("http/prometheus")?);
    let jobs = ["/metrics", "/metrics/per-object", "/metrics/detailed"].map(|path| {
        json!({
            "job_name": path,
            "metrics_path": path,
            "params": { "family": ["queue_coarse_metrics"] },
            "static_configs": [{ "targets": [target] }],
        })
    });
    let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": jobs });
    fs::write(dir.path().join("prometheus.yml"), config.to_string())?;
    let _prometheus = Command::new("prometheus")
        .args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ])
        .current_dir(&dir)
        .stderr(File::create(dir.path().join("log"))?)
        .kill_on_drop(true)
        .spawn()?;
    let addr = eventually("Prometheus to be ready", async || {
        let log = fs::read_to_string(dir.path().join("log"))?;
        let address = log
            .split_once(r#""Listening on" address="#)
            .filter(|_| log.contains("Server is ready"));
        Ok(address.and_then(|(_, rest)| rest.split_once('\n')?.0.parse::<SocketAddr>().ok()))
    })
    .await?;

    for (query, expected) in [
        // As the panels of RabbitMQ's dashboard ask.
        (r#"sum(rabbitmq_queue_messages_ready * on(instance, job) group_left(rabbitmq_cluster) rabbitmq_identity_info{rabbitmq_cluster="leveret", rabbitmq_endpoint="aggregated"})"#.into(), "3"),
        (format!("rabbitmq_queue_messages_unacked{{queue={AWKWARD_NAME:?}}}"), "1"),
        (format!("rabbitmq_detailed_queue_messages{{queue={AWKWARD_NAME:?}}}"), "4"),
        ("min(rabbitmq_message_size_bytes_count)".into(), "5"),
    ] {
        let encoded = String::from_iter(url::form_urlencoded::byte_serialize(query.as_bytes()));
        let found = eventually(&query, async || {
            let answer: Value = serde_json::from_str(&get(addr, &format!("/api/v1/query?query={encoded}")).await?)?;
            Ok(answer["data"]["result"][0]["value"][1].as_str().map(String::from))
        });
        assert_eq!(found.await?, expected, "{query}");
    }

    fs::write(
        dir.path().join("scrape"),
        get(target, "/metrics/per-object").await?,
    )?;
    let mut lint = Command::new("promtool");
    let linted = lint
        .args(["check", "metrics"])
        .stdin(File::open(dir.path().join("scrape"))?)
        .output()
        .await?;
    assert!(linted.status.success(), "{linted:?}");
    Ok(())
}

#[tokio::test]
async fn a_group_has_lag_but_its_stream_no_backlog() -> Result<()> {
    let broker = Served::start("").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    let stream = client.stream(table! {}).await?;
    client.fill(&stream, 0..5).await?;
    let mut reader = client.join(&stream, 10).await?;
    reader.expect(0..2).await?;
    reader.channel.close_channel().await?;

    let (each, labels) = (
        scrape(&broker, "/metrics/per-object").await?,
        format!(r#"vhost="/",queue="{stream}""#),
    );
    assert_eq!(
        each[&format!(r#"leveret_stream_group_lag{{{labels},group="g"}}"#)],
        3.0
    );
    assert_eq!(
        each[&format!("leveret_queue_head_message_age_seconds{{{labels}}}")],
        0.0
    );
    assert_eq!(
        scrape(&broker, "/metrics").await?["leveret_stream_group_lag"],
        3.0
    );
    Ok(())
}
