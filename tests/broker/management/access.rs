use lapin::types::ShortString;

use super::*;

/// Stated apart from the routes' own levels, so that a wrong level fails.
fn tags_allowed(method: &str, path: &str) -> &'static [&'static str] {
    let path = path.trim_start_matches("/api/");
    let (resource, reads) = (path.split('/').next().unwrap_or_default(), method == "GET");
    match resource {
        _ if path.contains("permissions") => &["administrator"],
        "users" | "user-limits" | "definitions" => &["administrator"],
        "vhosts" | "vhost-limits" | "operator-policies" | "cluster-name" | "node-limits"
            if !reads =>
        {
            &["administrator"]
        }
        "nodes" | "cluster" | "node-limits" | "auth" | "federation-links" => {
            &["monitoring", "administrator"]
        }
        "parameters" | "global-parameters" => &["policymaker", "administrator"],
        "policies" if !reads => &["policymaker", "administrator"],
        _ => &["management", "policymaker", "monitoring", "administrator"],
    }
}

#[tokio::test]
async fn every_route_refuses_the_anonymous_the_low_tag_and_the_wrong_virtual_host() -> Result<()> {
    let (broker, api, _client) = start("").await?;
    for vhost in ["own", "foreign"] {
        api.put(&format!("vhosts/{vhost}"), json!({})).await?;
        api.put(&format!("queues/{vhost}/thing"), json!({ "durable": true }))
            .await?;
    }
    let mut callers = Vec::new();
    for tag in ["billing", "management", "policymaker", "monitoring"] {
        callers.push((tag, api.add_user(tag, tag, "own").await?));
    }
    let (description, before) = (
        api.get("openapi.json").await?,
        api.get("definitions").await?,
    );
    let mut walked = 0;
    for (template, operations) in description["paths"].as_object().context("no paths")? {
        let path_in = |vhost| {
            let filled = template.split('/').map(|part| match part {
                "{vhost}" => vhost,
                _ if part.starts_with('{') => "thing",
                _ => part,
            });
            filled.collect::<Vec<_>>().join("/")
        };
        for method in operations.as_object().context("no operations")?.keys() {
            let (method, own, foreign) =
                (method.to_uppercase(), path_in("own"), path_in("foreign"));
            for stranger in [
                Http::anonymous(&broker)?,
                api.login("guest", "wrong"),
                api.login("nobody", ""),
            ] {
                assert_eq!(
                    stranger.send(&method, &own, "").await?.status,
                    401,
                    "{method} {own}"
                );
            }
            for (tag, caller) in &callers {
                if !tags_allowed(&method, template).contains(tag) {
                    assert_eq!(
                        caller.send(&method, &own, "").await?.status,
                        401,
                        "{tag}: {method} {own}"
                    );
                } else if method == "GET" && !template.contains("{user}") {
                    assert_ne!(caller.status(&own).await?, 401, "{tag}: {own}");
                }
                let is_watching = method == "GET"
                    && (own.starts_with("/api/vhosts/") || own.starts_with("/api/consumers/"));
                if own != foreign && !(*tag == "monitoring" && is_watching) {
                    assert_eq!(
                        caller.send(&method, &foreign, "").await?.status,
                        401,
                        "{tag}: {method} {foreign}"
                    );
                }
            }
            walked += 1;
        }
    }
    assert!(walked > 100, "only {walked} routes");
    assert_eq!(api.get("definitions").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_page_of_another_site_cannot_use_a_saved_login() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    let intrusion =
        json!({ "users": [{ "name": "intruder", "password": "x", "tags": "administrator" }] });
    for header in [
        "Origin: http://other.example",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        let answer = api
            .with(header)
            .send("POST", "definitions", &intrusion)
            .await?;
        answer.assert_refusal(401, "other sites");
    }
    assert_eq!(api.status("users/intruder").await?, 404);
    for header in [
        &format!("Origin: http://{}", api.addr),
        "Sec-Fetch-Site: same-origin",
    ] {
        api.with(header).put("vhosts/ours", json!({})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_revoked_write_permission_stops_the_next_publish() -> Result<()> {
    let (broker, api, admin) = start("").await?;
    let queue = admin.bound_queue("amq.topic", "#").await?;
    api.add_user("app", "", "%2F").await?;
    api.grant("app", "%2F", r"^amq\.", ".*").await?;
    let app = connect(&broker, "app", "%2f").await?;
    app.publish(Message::via("amq.topic", "a", "allowed"))
        .await?;
    api.grant("app", "%2F", "^other$", ".*").await?;
    assert_eq!(
        error_code(app.publish(Message::via("amq.topic", "a", "refused")).await)?,
        403
    );
    assert_eq!(admin.drain(&queue).await?, ["allowed"]);
    Ok(())
}

#[tokio::test]
async fn a_topic_permission_also_covers_the_keys_of_copies() -> Result<()> {
    let (broker, api, admin) = start("").await?;
    let queue = admin.bound_queue("amq.topic", "private").await?;
    api.add_user("app", "", "%2F").await?;
    let app = connect(&broker, "app", "%2f").await?;
    api.put(
        "topic-permissions/%2F/app",
        json!({ "exchange": "amq.topic", "write": "^public$", "read": ".*" }),
    )
    .await?;
    app.publish(Message::via("amq.topic", "public", 1)).await?;
    let keys = AMQPValue::FieldArray(vec![AMQPValue::LongString("private".into())].into());
    let mut headers = table! {};
    headers.insert("BCC".into(), keys);
    assert_eq!(
        error_code(
            app.publish(Message::via("amq.topic", "public", 2).headers(headers))
                .await
        )?,
        403
    );
    assert_eq!(admin.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_revoked_read_permission_closes_only_the_channel_that_consumes() -> Result<()> {
    let (broker, api, admin) = start("").await?;
    let (secret, open) = (admin.queue(table! {}).await?, admin.queue(table! {}).await?);
    admin.fill(&secret, ["held"]).await?;
    api.add_user("app", "", "%2F").await?;
    let app = connect(&broker, "app", "%2f").await?;
    let other = app.new_channel().await?;
    let (mut doomed, mut spared) = (app.consume(&secret).await?, other.consume(&open).await?);
    doomed.next().await?;
    api.grant("app", "%2F", ".*", &open).await?;
    assert_eq!(error_code(doomed.next().await)?, 403);
    assert_eq!(admin.drain_at(&secret, 1).await?, ["held"]);
    admin.fill(&open, ["still"]).await?;
    assert_eq!(spared.next().await?.label()?, "still");
    Ok(())
}

#[tokio::test]
async fn losing_all_permissions_closes_an_idle_connection() -> Result<()> {
    let (broker, api, _client) = start("").await?;
    let mut wire = Wire::open(broker.addr("amqp")?).await?;
    api.delete("permissions/%2F/guest").await?;
    let (code, text) = wire.connection_close().await?;
    assert!(code == 320 && text.contains("revoked"), "{code} {text}");
    Ok(())
}

#[tokio::test]
async fn only_an_impersonator_may_publish_under_another_name() -> Result<()> {
    let (broker, api, admin) = start("").await?;
    let queue = admin.queue(table! {}).await?;
    let forged =
        || Message::to(&queue, 1).with(|it| it.with_user_id(ShortString::from("somebody")));
    api.add_user("relay", "impersonator", "%2F").await?;
    connect(&broker, "relay", "%2f")
        .await?
        .publish(forged())
        .await?;
    assert_eq!(error_code(admin.publish(forged()).await)?, 406);
    Ok(())
}

#[tokio::test]
async fn no_password_reaches_the_log() -> Result<()> {
    let (broker, api, _client) = start("log.console.level = debug").await?;
    api.add_user("app", "management", "%2F")
        .await?
        .get("whoami")
        .await?;
    connect(&broker, "app", "%2f").await?;
    assert!(connect(&broker, PASSWORD, "%2f").await.is_err());
    assert_eq!(api.login("guest", PASSWORD).status("whoami").await?, 401);
    broker.logged("wrong password").await?;
    assert!(!broker.process.log()?.contains(PASSWORD));
    Ok(())
}

#[tokio::test]
async fn the_default_password_does_not_work_under_a_name_that_another_site_could_own() -> Result<()>
{
    let (broker, api, _client) = start("").await?;
    for (host, status) in [
        ("localhost:1", "200"),
        ("[::1]", "200"),
        ("rebound.example", "401"),
    ] {
        let mut socket = Wire::connect(broker.addr("http")?).await?;
        socket
            .write(
                format!(
                    "GET /api/whoami HTTP/1.0\r\nHost: {host}\r\n{}\r\n",
                    api.headers
                )
                .as_bytes(),
            )
            .await?;
        assert_eq!(
            &socket.read_to_end().await?[9..12],
            status.as_bytes(),
            "{host}"
        );
    }
    Ok(())
}
