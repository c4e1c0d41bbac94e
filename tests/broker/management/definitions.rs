use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("compat/conformance/definitions")
        .join(name)
}

fn loading(path: &Path) -> String {
    format!("load_definitions = {}", path.display())
}

#[tokio::test]
async fn every_sample_imports_and_the_answer_names_what_is_not_acted_on() -> Result<()> {
    let (_broker, api, _client) = start("").await?;
    for (file, remarks) in [
        ("hand-written.json", &[][..]),
        ("delayed-exchange.json", &[]),
        ("export-4.2.5.json", &[]),
        (
            "legacy-3.8.json",
            &["ha-mode, ha-sync-mode", "ha-mode, ha-params, queue-mode"],
        ),
        ("shovel.json", &["shovel 'outbox-to-core' in vhost 'edge'"]),
    ] {
        let text = fs::read_to_string(sample(file))?;
        let answer = api.ok("POST", "definitions", &text).await?;
        let notes = answer["notes"].as_array().map_or(&[][..], Vec::as_slice);
        assert_eq!(notes.len(), remarks.len(), "{file}: {answer}");
        assert!(
            notes
                .iter()
                .zip(remarks)
                .all(|(note, remark)| note.to_string().contains(remark)),
            "{answer}"
        );
        let again = api.ok("POST", "definitions?dry_run=true", &text).await?;
        assert_eq!(again["changes"], json!([]), "{file}");
    }
    assert_eq!(
        api.get("parameters/shovel/edge/outbox-to-core").await?["value"]["src-queue"],
        "outbox"
    );
    Ok(())
}

#[tokio::test]
async fn an_error_in_the_last_item_leaves_nothing_behind() -> Result<()> {
    let (mut broker, api, _client) = start("").await?;
    let before = api.get("definitions").await?;
    let mut file: Value = serde_json::from_slice(&fs::read(sample("hand-written.json"))?)?;
    file["bindings"][0]["destination"] = json!("absent");
    api.send("POST", "definitions", &file)
        .await?
        .assert_refusal(400, "bindings[0]: no queue 'absent'");
    assert_eq!(api.get("definitions").await?, before);
    broker.restart("").await?;
    assert_eq!(
        Http::anonymous(&broker)?
            .login("guest", "guest")
            .get("definitions")
            .await?,
        before
    );
    Ok(())
}

#[tokio::test]
async fn a_dry_run_lists_the_changes_and_makes_none() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client
        .bind_with(&queue, "amq.match", "", table! { "n" => 1 })
        .await?;
    let before = api.get("definitions").await?;
    let mut file = before.clone();
    file["users"][0]["tags"] = json!(["administrator", "billing"]);
    file["queues"][0]["arguments"] = json!({ "x-max-length": 1 });
    file["exchanges"] = json!([{ "name": "x", "vhost": "/", "type": "topic" }]);
    let answer = api.ok("POST", "definitions?dry_run=true", &file).await?;
    let changes = json!([
        { "action": "update", "kind": "user", "name": "guest" },
        { "action": "create", "kind": "exchange", "vhost": "/", "name": "x" },
    ]);
    assert_eq!(answer["changes"], changes);
    assert!(
        answer["notes"][0].to_string().contains("left as it is"),
        "{answer}"
    );
    assert_eq!(api.get("definitions").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_file_with_a_bom_or_crlf_loads_at_start_in_place_of_the_defaults() -> Result<()> {
    let text = fs::read_to_string(sample("hand-written.json"))?;
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("Definitions.JSON"), &bytes)?;
        fs::write(folder.path().join("notes.txt"), "not JSON")?;
        let broker = Served::start(&loading(folder.path())).await?;
        let api = Http::anonymous(&broker)?.login("dev", "dev-password");
        assert_eq!(
            api.get("users?columns=name").await?,
            json!([{ "name": "dev" }])
        );
        assert_eq!(api.get("queues/dev/emails").await?["policy"], "ttl");
        assert_eq!(
            api.raw("POST", "definitions", bytes.len(), &bytes)
                .await?
                .status,
            204
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_file_stops_the_start_and_names_the_item() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("bad.json");
    fs::write(&file, r#"{"queues": [{"name": "q", "vhost": "absent"}]}"#)?;
    let data = folder.path().join("data");
    let error = BrokerProcess::start_with(&data, &loading(&file))
        .await
        .err()
        .context("it started")?;
    assert!(
        error
            .to_string()
            .contains("bad.json: queues[0]: no vhost 'absent'"),
        "{error}"
    );
    // The directory is as good as new, so it still gets its default user.
    let (_broker, addr) = BrokerProcess::start_with(&data, "").await?;
    Client::connect(addr).await.map(drop)
}

#[tokio::test]
async fn every_kind_of_change_survives_kill_9() -> Result<()> {
    let (mut broker, api, _client) = start("").await?;
    for file in [
        "legacy-3.8.json",
        "shovel.json",
        "hand-written.json",
        "delayed-exchange.json",
    ] {
        api.ok("POST", "definitions", fs::read_to_string(sample(file))?)
            .await?;
    }
    let api = api.add_user("root", "administrator", "legacy").await?;
    let cap = json!({ "pattern": "^reports$", "definition": { "max-length": 2 } });
    for (path, body) in [
        (
            "vhosts/legacy",
            json!({ "description": "old", "tags": "a,b", "protected_from_deletion": true }),
        ),
        ("vhost-limits/legacy/max-queues", json!({ "value": 2 })),
        ("user-limits/root/max-channels", json!({ "value": 9 })),
        (
            "topic-permissions/legacy/root",
            json!({ "exchange": "amq.topic", "write": "^a", "read": "" }),
        ),
        ("operator-policies/legacy/cap", cap),
        ("cluster-name", json!({ "name": "renamed" })),
    ] {
        api.put(path, body).await?;
    }
    connect(&broker, "root", "legacy")
        .await?
        .fill("reports", 1..=3)
        .await?;
    for path in [
        "vhosts/dev",
        "vhosts/%2F",
        "users/guest",
        "policies/legacy/ha-all",
    ] {
        api.delete(path).await?;
    }
    let (before, id) = (
        api.get("definitions").await?,
        api.get("global-parameters/internal_cluster_id").await?,
    );

    broker.restart("").await?;
    let api = Http::anonymous(&broker)?.login("root", PASSWORD);
    assert_eq!(api.get("definitions").await?, before);
    assert_eq!(api.get("global-parameters/internal_cluster_id").await?, id);
    assert_eq!(api.login("guest", "guest").status("whoami").await?, 401);
    let client = connect(&broker, "root", "legacy").await?;
    client.publish(Message::via("jobs", "report", 4)).await?;
    assert_eq!(client.drain("reports").await?, ["3", "4"]);
    assert_eq!(error_code(client.queue(table! {}).await)?, 406);
    Ok(())
}

#[tokio::test]
async fn a_deleted_virtual_host_takes_its_messages_along_for_good() -> Result<()> {
    let (mut broker, api, _client) = start("").await?;
    api.put("vhosts/v", json!({})).await?;
    api.add_user("app", "", "v").await?;
    api.put("queues/v/q", json!({ "durable": true })).await?;
    connect(&broker, "app", "v")
        .await?
        .fill("q", ["old"])
        .await?;
    api.delete("vhosts/v").await?;
    api.put("vhosts/v", json!({})).await?;
    api.put("queues/v/q", json!({ "durable": true })).await?;
    api.grant("app", "v", ".*", ".*").await?;
    connect(&broker, "app", "v")
        .await?
        .fill("q", ["new"])
        .await?;
    broker.restart("").await?;
    assert_eq!(
        connect(&broker, "app", "v").await?.drain("q").await?,
        ["new"]
    );
    Ok(())
}
