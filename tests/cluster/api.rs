//! The API, the metrics and `ctl` show the whole cluster through any node.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::cluster::{TestCluster, TestNode};
use crate::support::*;

/// The whole answer, with its head.
async fn exchange(addr: std::net::SocketAddr, request: &str) -> Result<String> {
    let (mut socket, login) = (
        Wire::connect(addr).await?,
        BASE64_STANDARD.encode("guest:guest"),
    );
    let head =
        format!("{request} HTTP/1.0\r\nHost: {addr}\r\nAuthorization: Basic {login}\r\n\r\n");
    socket.write(head.as_bytes()).await?;
    Ok(String::from_utf8(socket.read_to_end().await?)?)
}

/// The sum over the nodes of the series that start so.
async fn metric<'a>(nodes: impl Iterator<Item = &'a TestNode>, series: &str) -> Result<f64> {
    let mut sum = 0.0;
    for node in nodes {
        let text = exchange(node.metrics_addr(), "GET /metrics/per-object").await?;
        for line in text.lines().filter(|line| line.starts_with(series)) {
            sum += line
                .rsplit_once(' ')
                .context("no value")?
                .1
                .parse::<f64>()?;
        }
    }
    Ok(sum)
}

fn column<'a>(items: &'a Value, pointer: &str) -> Vec<&'a Value> {
    let items = items.as_array().into_iter().flatten();
    Vec::from_iter(items.map(|item| item.pointer(pointer).unwrap_or(&Value::Null)))
}

fn encoded(name: &Value) -> String {
    name.as_str()
        .unwrap_or_default()
        .replace(' ', "%20")
        .replace('>', "%3E")
}

#[tokio::test]
async fn every_node_shows_the_leaders_numbers_and_the_metrics_add_up() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (mut queues, mut clients) = (Vec::new(), Vec::new());
    for (number, node) in cluster.nodes.iter().enumerate() {
        let queue = cluster.queue_led_by((number + 1) % 3, table! {}).await?;
        let client = node.client().await?;
        client.fill(&queue, 0..number + 2).await?;
        client.get(&queue).await?;
        queues.push(queue);
        clients.push(client);
    }
    let delayed = clients[0].delayed_exchange("direct").await?;
    for client in &clients {
        client
            .publish(Message::via(&delayed, "k", 1).delay(3_600_000))
            .await?;
    }
    let names = Vec::from_iter(cluster.nodes.iter().map(TestNode::name));
    for node in &cluster.nodes {
        let api = node.api();
        let page = api
            .get("queues?sort=messages&sort_reverse=true&page=1&page_size=2")
            .await?;
        assert_eq!(column(&page["items"], "/name"), [&queues[2], &queues[1]]);
        assert_eq!(column(&page["items"], "/messages_ready"), [3, 2]);
        assert_eq!(column(&page["items"], "/message_stats/publish"), [4, 3]);
        assert_eq!(column(&page["items"], "/leader"), [&names[0], &names[2]]);
        assert_eq!(page["items"][0]["online"], json!(names));

        let overview = api.get("overview").await?;
        assert_eq!(overview["node"], node.name());
        assert_eq!(overview["queue_totals"]["messages"], 9);
        assert_eq!(overview["queue_totals"]["messages_unacknowledged"], 3);
        assert_eq!(overview["message_stats"]["publish"], 12);
        assert_eq!(api.get("vhosts/%2F").await?["messages_ready"], 6);
        assert_eq!(api.get("attention").await?["concerns"][0]["count"], 3);
        let flow = api.get(&format!("flow/%2F?queue={}", queues[0])).await?;
        assert_eq!(flow["nodes"][0]["messages"], 2);
        let exchange = api.get(&format!("exchanges/%2F/{delayed}")).await?;
        assert_eq!(exchange["messages_delayed"], 3);
        assert_eq!(exchange["message_stats"]["publish_in"], 3);
        api.await_value("history", "/messages_ready/119", json!(6.0))
            .await?;
    }
    for (series, sum) in [
        ("rabbitmq_queues ", 3.0),
        ("rabbitmq_queue_messages_ready{", 6.0),
        ("leveret_exchange_messages_delayed{", 3.0),
        ("leveret_cluster_group_leading{", 9.0),
        ("leveret_cluster_member_up{", 9.0),
    ] {
        assert_eq!(metric(cluster.running(), series).await?, sum, "{series}");
    }
    let created = metric(cluster.running(), "rabbitmq_queues_created_total").await?;
    let deleted = metric(cluster.running(), "rabbitmq_queues_deleted_total").await?;
    assert_eq!(created - deleted, 3.0);
    Ok(())
}

#[tokio::test]
async fn a_call_reaches_the_queues_leader_with_its_body_and_its_callers_rights() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (api, client) = (cluster[0].api(), cluster[0].client().await?);
    let source = cluster.queue_led_by(1, table! {}).await?;
    let target = cluster.queue_led_by(2, table! {}).await?;
    let large = |label| Message::to(&source, label).padded(1 << 20);
    client.publish_all((0..4).map(large)).await?;

    let export = format!("GET /api/queues/%2F/{source}/export");
    let export = exchange(cluster[0].http_addr(), &export).await?;
    let (_, lines) = export.split_once("\r\n\r\n").context("no body")?;
    let import = format!("queues/%2F/{target}/import");
    assert_eq!(api.ok("POST", &import, lines).await?["count"], 4);
    assert_eq!(client.drain(&target).await?, numbers(0..4));

    let messages = format!("queues/%2F/{source}/messages");
    let stranger = api.add_user("stranger", "management", "%2F").await?;
    api.grant("stranger", "%2F", "", "").await?;
    assert_eq!(stranger.status(&messages).await?, 401);

    let job = api.ok("DELETE", &messages, "").await?;
    let job = format!("jobs/{}", encoded(&job["id"]));
    for node in &cluster.nodes {
        node.api()
            .await_value(&job, "/state", json!("done"))
            .await?;
        assert_eq!(column(&node.api().get("jobs").await?, "/done"), [4]);
        assert_eq!(node.api().status("jobs/0").await?, 404);
    }

    let login = exchange(cluster[0].http_addr(), "POST /api/session").await?;
    let cookie = login
        .lines()
        .find_map(|line| line.strip_prefix("set-cookie: "));
    let browser = Http {
        addr: cluster[2].http_addr(),
        headers: format!("Cookie: {}\r\n", cookie.context("no cookie")?),
    };
    browser
        .ok("PUT", &format!("queues/%2F/{source}/pause"), "")
        .await?;
    assert_eq!(
        api.get(&format!("queues/%2F/{source}")).await?["state"],
        "paused"
    );
    Ok(())
}

#[tokio::test]
async fn the_clients_of_all_nodes_are_listed_in_pages_and_closed_through_any() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let single_active = table! { "x-single-active-consumer" => true };
    let (queue, api) = (
        cluster.queue_led_by(1, single_active).await?,
        cluster[0].api(),
    );
    api.await_value("connections", "", json!([])).await?;
    let mut clients = Vec::new();
    for node in cluster.nodes.iter().rev().cycle().take(5) {
        let client = node.client().await?;
        clients.push((client.consume(&queue).await?, client));
    }
    for list in ["connections", "channels"] {
        let (mut names, sorted) = (Vec::new(), format!("{list}?sort=name&sort_reverse=true"));
        for (page, node) in (1..).zip(&cluster.nodes) {
            let page = node
                .api()
                .get(&format!("{sorted}&page={page}&page_size=2"))
                .await?;
            assert_eq!(
                (&page["total_count"], &page["page_count"]),
                (&json!(5), &json!(3))
            );
            names.extend(
                column(&page["items"], "/name")
                    .into_iter()
                    .map(Value::to_string),
            );
        }
        assert_eq!(BTreeSet::from_iter(&names).len(), 5);
        assert!(names.iter().rev().is_sorted(), "{names:?}");
    }
    let details = api.get(&format!("queues/%2F/{queue}")).await?["consumer_details"].take();
    for consumers in [details, api.get("consumers").await?] {
        let active = consumers
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["active"] == true);
        let nodes = Vec::from_iter(active.map(|it| &it["channel_details"]["node"]));
        assert_eq!(column(&consumers, "").len(), 5);
        assert_eq!(nodes, [&cluster[2].name()]);
    }

    let oldest = api.get("connections").await?[0].take();
    assert_eq!(oldest["node"], cluster[2].name());
    let path = format!("connections/{}", encoded(&oldest["name"]));
    assert_eq!(
        column(
            &api.get(&format!("{path}/channels")).await?,
            "/consumer_count"
        ),
        [1]
    );
    api.delete(&path).await?;
    api.await_value("connections?page=1", "/total_count", json!(4))
        .await?;
    assert_eq!(api.status(&path).await?, 404);
    api.delete("connections/username/guest").await?;
    api.await_value("connections", "", json!([])).await
}

#[tokio::test]
async fn a_node_that_is_silent_is_shown_as_down_and_can_be_forgotten() -> Result<()> {
    let mut cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (api, critical) = (cluster[0].api(), "health/checks/node-is-quorum-critical");
    let replicated = cluster.queue_led_by(2, table! {}).await?;
    let client = cluster[2].client().await?;
    let alone = client
        .queue(table! { "x-quorum-initial-group-size" => 1 })
        .await?;
    client.fill(&replicated, 0..3).await?;
    let (alone, replicated) = (
        format!("queues/%2F/{alone}"),
        format!("queues/%2F/{replicated}"),
    );
    assert_eq!(
        api.get(&alone).await?["members"],
        json!([cluster[2].name()])
    );
    assert_eq!(api.status(critical).await?, 200);

    cluster[2].pause()?;
    api.await_value("nodes", "/2/running", json!(false)).await?;
    api.await_value(&replicated, "/messages", json!(3)).await?;
    // The queue's new leader answers, and may notice the silence a moment after this node.
    eventually("two replicas to be online", async || {
        Ok((column(&api.get(&replicated).await?["online"], "").len() == 2).then_some(()))
    })
    .await?;
    let shown = api.get(&alone).await?;
    assert_eq!(
        (&shown["state"], &shown["leader"]),
        (&json!("down"), &Value::Null)
    );
    let browsing = api.send("GET", &format!("{alone}/messages"), "").await?;
    browsing.assert_refusal(503, "out of reach");
    api.send("GET", critical, "")
        .await?
        .assert_refusal(503, "no majority");
    let unreachable = "rabbitmq_unreachable_cluster_peers_count";
    assert_eq!(metric(cluster.running().take(1), unreachable).await?, 1.0);
    let status = cluster[0].ctl("cluster_status").await?;
    assert!(
        status.contains(&format!("{}\tdown", cluster[2].name())),
        "{status}"
    );
    api.delete(&alone).await?;

    cluster[2].kill().await?;
    cluster[0]
        .ctl(&format!("forget_cluster_node {}", cluster[2].address()))
        .await?;
    assert_eq!(cluster.settle().await?.members.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_drained_node_leads_nothing_and_has_no_clients_until_it_is_revived() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let (node, mut wire) = (&cluster[1], Wire::open(cluster[1].amqp_addr()).await?);
    cluster[0].ctl(&format!("drain {}", node.name())).await?;
    assert_eq!(node.view().await?.groups_led_by(&node.name()), 0);
    assert_eq!(wire.connection_close().await?.0, 320);
    assert!(node.client().await.is_err());
    assert!(!node.is_ready().await?);
    let check = node
        .api()
        .send("GET", "health/checks/is-in-service", "")
        .await?;
    check.assert_refusal(503, "drained");
    assert_eq!(
        column(&cluster[2].api().get("nodes").await?, "/being_drained"),
        [false, true, false]
    );

    node.ctl("revive").await?;
    cluster.settle().await?;
    node.client().await?.disconnect().await
}

#[tokio::test]
async fn an_alarm_on_one_node_fails_the_check_on_all() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster[1].ctl("set_disk_free_limit 1000TB").await?;
    let api = cluster[0].api();
    let check = api.send("GET", "health/checks/alarms", "").await?;
    check.assert_refusal(503, "low on disk");
    assert_eq!(column(&check.body["alarms"], "/node"), [&cluster[1].name()]);
    assert_eq!(api.status("health/checks/local-alarms").await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_node_that_has_not_joined_says_so_rather_than_refusing_the_login() -> Result<()> {
    let mut cluster = TestCluster::plan(3, "")?;
    cluster[0].spawn().await?;
    cluster[0].logged("ready amqp=").await?;
    let overview = cluster[0].api().send("GET", "overview", "").await?;
    overview.assert_refusal(503, "has not joined");
    assert!(!cluster[0].is_ready().await?);
    Ok(())
}

#[tokio::test]
async fn every_metric_in_the_alerts_for_a_cluster_has_samples() -> Result<()> {
    let cluster = TestCluster::start().await?;
    cluster.settle().await?;
    let text = exchange(cluster[0].metrics_addr(), "GET /metrics").await?;
    let rules = include_str!("../../monitoring/alerts.yml");
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    let names = BTreeSet::from_iter(words.filter(|word| word.contains("_cluster_")));
    assert!(names.len() >= 3);
    for name in names {
        assert!(text.contains(&format!("\n{name}{{")), "{name}");
    }
    Ok(())
}
