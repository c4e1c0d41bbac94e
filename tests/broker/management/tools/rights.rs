//! Who may use which tool.

use super::*;

async fn permit(admin: &Http, [configure, write, read]: [&str; 3]) -> Result<()> {
    let patterns = json!({ "configure": configure, "write": write, "read": read });
    admin.put("permissions/%2F/ann", patterns).await
}

#[tokio::test]
async fn each_tool_needs_its_own_permission() -> Result<()> {
    let (_broker, admin, client) = start("").await?;
    let ann = admin.add_user("ann", "management", "%2F").await?;
    let queue = ann.tools("queues", &client.queue(table! {}).await?);
    let exchange = ann.tools("exchanges", &client.delayed_exchange("direct").await?);
    let calls = [
        ("read", "GET", "messages"),
        ("read", "GET", "summary"),
        ("read", "GET", "export"),
        ("read", "DELETE", "messages"),
        ("read", "POST", "redrive"),
        ("write", "POST", "import"),
        ("configure", "PUT", "pause"),
        ("configure", "PUT", "resume"),
    ];
    let rights = ["configure", "write", "read"];
    for granted in rights {
        permit(
            &admin,
            rights.map(|right| if right == granted { ".*" } else { "" }),
        )
        .await?;
        for (tools, calls) in [(&queue, &calls[..]), (&exchange, &calls[..6])] {
            for (needed, method, call) in calls {
                let answer = tools.send(method, call, "").await?;
                match *needed == granted {
                    true => assert!(answer.status < 300, "{call}: {answer:?}"),
                    false => answer.assert_refusal(401, needed),
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_redrive_reaches_only_queues_that_its_user_may_write_to() -> Result<()> {
    let (_broker, admin, client) = start("").await?;
    let ann = admin.add_user("ann", "management", "%2F").await?;
    let (open, dead) = rejected(&client, &["a"]).await?;
    let closed = client.queue(table! {}).await?;
    let claim = table! { "NServiceBus.FailedQ" => closed.as_str() };
    client
        .publish(Message::to(&dead, "b").headers(claim))
        .await?;
    permit(&admin, ["", &open, &dead]).await?;
    let tools = ann.tools("queues", &dead);
    let refused = tools
        .send("POST", "redrive", json!({ "to_queue": closed }))
        .await?;
    refused.assert_refusal(401, "write access");
    assert_eq!(tools.redrive(json!({})).await?, (1, 1));
    assert_eq!(client.drain(&dead).await?, ["b"]);
    Ok(())
}

#[tokio::test]
async fn a_job_is_hidden_from_those_who_cannot_read_its_queue_and_ends_with_its_users_rights()
-> Result<()> {
    let (_broker, admin, client) = start("").await?;
    let ann = admin.add_user("ann", "management", "%2F").await?;
    let bob = admin.add_user("bob", "management", "%2F").await?;
    let watcher = admin.add_user("watcher", "monitoring", "%2F").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 0..100).await?;
    let job = ann
        .tools("queues", &queue)
        .start("DELETE", "messages?rate=1", "")
        .await?;
    assert_eq!(bob.status(&job).await?, 200);
    for user in ["bob", "watcher"] {
        admin.grant(user, "%2F", ".*", "").await?;
    }
    assert_eq!(bob.get("jobs").await?, json!([]));
    assert_eq!(
        [
            bob.status(&job).await?,
            bob.send("DELETE", &job, "").await?.status
        ],
        [404, 404]
    );
    watcher
        .send("DELETE", &job, "")
        .await?
        .assert_refusal(401, "read access");

    permit(&admin, [".*", ".*", ""]).await?;
    let failed = watcher.await_job(&job).await?;
    assert!(
        failed["error"].to_string().contains("read access"),
        "{failed}"
    );
    Ok(())
}

#[tokio::test]
async fn an_import_is_held_to_what_its_user_could_publish() -> Result<()> {
    let (_broker, admin, client) = start("").await?;
    let ann = admin.add_user("ann", "management", "%2F").await?;
    let queue = ann.tools("queues", &client.queue(table! {}).await?);
    let posing = r#"{"payload": "", "properties": {"user_id": "guest"}}"#;
    queue
        .import(posing)
        .await?
        .assert_refusal(400, "line 1: user_id");
    admin
        .add_user("ann", "management,impersonator", "%2F")
        .await?;
    assert_eq!(queue.import(posing).await?.body["count"], 1);

    let exchange = client.delayed_exchange("topic").await?;
    let topics = json!({ "exchange": exchange, "write": "^eu", "read": "" });
    admin.put("topic-permissions/%2F/ann", topics).await?;
    let (exchange, line) = (
        ann.tools("exchanges", &exchange),
        |key| json!({ "routing_key": key, "payload": "" }),
    );
    let file = format!("{}\n{}", line("eu.a"), line("us.a"));
    exchange
        .import(file)
        .await?
        .assert_refusal(400, "line 2: write access to topic");
    Ok(())
}
