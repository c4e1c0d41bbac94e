//! The verbs for messages and jobs.

use super::*;

/// Queue `dead` holds the messages `a`, `b` and `c`, which queue `work` rejected.
async fn incident() -> Result<(Ctl, Client)> {
    let ctl = Ctl::start().await?;
    let client = ctl.client().await?;
    client.declare("dead", DURABLE, table! {}).await?;
    client
        .declare("work", DURABLE, dead_letters_to("dead"))
        .await?;
    let message = |label: &str| Message::to("work", label).headers(table! { "name" => label });
    client.publish_all(["a", "b", "c"].map(message)).await?;
    client.reject_many("work", 3).await?;
    client.await_depth("dead", 3).await?;
    Ok((ctl, client))
}

#[tokio::test]
async fn an_incident_is_cleared_up_from_the_shell() -> Result<()> {
    let (ctl, client) = incident().await?;
    let summary = ctl.run("-s summarize_messages dead").await?;
    assert!(
        summary.starts_with("3\twork\trejected\tdead\t"),
        "{summary}"
    );
    assert_eq!(
        ctl.run("-s list_messages dead --limit 1 --after 0-0")
            .await?,
        "0-1\twork\trejected\tdead\t\t1\tb\n"
    );
    let said = ctl
        .run("redrive_messages dead --origin work --header name=b")
        .await?;
    assert!(said.contains("done, with 1 of 1 messages"), "{said}");
    assert_eq!(client.drain("work").await?, ["b"]);

    let folder = tempfile::tempdir()?;
    let file = folder.path().join("rest.jsonl").display().to_string();
    assert_eq!(
        ctl.json(&format!("export_messages dead {file}")).await?,
        json!({ "count": 2 })
    );
    assert_eq!(
        ctl.run("export dead -").await?,
        std::fs::read_to_string(&file)?
    );
    assert_eq!(ctl.json("delete_messages dead").await?["done"], 2);
    ctl.fails(&format!("export_messages dead {file}"), "--force")
        .await?;
    ctl.fails(&format!("export_messages missing {file} --force"), "404")
        .await?;
    assert_eq!(
        ctl.json(&format!("import_messages work {file}")).await?,
        json!({ "count": 2 })
    );
    assert_eq!(client.drain("work").await?, ["a", "c"]);

    std::fs::write(&file, "oops\n".repeat(2 << 20))?;
    ctl.fails(&format!("import_messages work {file}"), "line 1: ")
        .await?;
    ctl.check(&[
        ("pause_queue work", "list_queues state", "running\npaused\n"),
        (
            "resume_queue work",
            "list_queues state",
            "running\nrunning\n",
        ),
    ])
    .await
}

#[tokio::test]
async fn a_detached_job_can_be_listed_watched_and_cancelled() -> Result<()> {
    let (ctl, client) = incident().await?;
    client.fill("dead", 0..100).await?;
    let id = ctl
        .run("redrive dead --to-queue work --rate 1 --detach")
        .await?;
    let (id, listed) = (id.trim(), ctl.run("-s list_jobs").await?);
    assert!(
        listed.starts_with(&format!("{id}\tredrive\t/\tdead\trunning\t")),
        "{listed}"
    );
    ctl.run(&format!("cancel_job {id}")).await?;
    ctl.fails(&format!("watch_job {id}"), "cancelled").await?;
    ctl.fails("watch_job 0", "404").await
}

#[tokio::test]
async fn a_delayed_exchange_is_named_with_a_flag() -> Result<()> {
    let ctl = Ctl::start().await?;
    let client = ctl.client().await?;
    let exchange = client.delayed_exchange("direct").await?;
    client
        .publish(Message::via(&exchange, "k", "m").delay(3_600_000))
        .await?;
    assert_eq!(
        ctl.json(&format!("browse --exchange {exchange}")).await?[0]["payload"],
        "m"
    );
    assert_eq!(
        ctl.json(&format!("delete_messages --exchange {exchange}"))
            .await?["done"],
        1
    );
    Ok(())
}

#[tokio::test]
async fn escapes_in_names_headers_and_bodies_are_shown_as_text() -> Result<()> {
    let ctl = Ctl::start().await?;
    let (client, evil) = (ctl.client().await?, "<b>\u{1b}[2J\u{9b}\u{7}");
    client.declare(evil, DURABLE, table! {}).await?;
    let headers = table! { evil => [evil], "NServiceBus.FailedQ" => evil };
    let message = Message::to(evil, evil)
        .headers(headers)
        .with(|it| it.with_message_id(evil.into()));
    client.publish(message).await?;
    for line in [
        format!("list_messages {evil}"),
        format!("list_messages {evil} --full"),
        format!("list_messages {evil} --formatter json"),
        format!("summarize_messages {evil}"),
        format!("pause_queue {evil}"),
        format!("redrive {evil} --contains {evil} --formatter json"),
        "list_jobs".into(),
    ] {
        let shown = ctl.run(&line).await?;
        let is_obeyed = |letter: char| letter.is_control() && !"\t\n".contains(letter);
        assert!(
            shown.contains("<b>\\u") && !shown.contains(is_obeyed),
            "{line:?}: {shown:?}"
        );
    }
    Ok(())
}
