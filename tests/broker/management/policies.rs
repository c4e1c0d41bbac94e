use super::*;

#[tokio::test]
async fn policies_that_come_and_go_under_load_lose_no_confirmed_message() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    let (mut confirmed, mut refused) = (Vec::new(), 0);
    for round in 0..20 {
        let labels = numbers(round * 300..(round + 1) * 300);
        let changing = async {
            match round % 2 {
                0 => {
                    api.policy(json!({ "max-length": 1, "overflow": "reject-publish" }))
                        .await
                }
                _ => api.delete("policies/%2F/p").await,
            }
        };
        let (acks, changed) = tokio::join!(
            client.offer(labels.iter().map(|label| Message::to(&queue, label))),
            changing
        );
        changed?;
        for (label, is_acked) in labels.into_iter().zip(acks?) {
            if is_acked {
                confirmed.push(label)
            } else {
                refused += 1
            }
        }
    }
    assert!(refused > 0 && !confirmed.is_empty());
    assert_eq!(client.drain(&queue).await?, confirmed);
    Ok(())
}

#[tokio::test]
async fn a_policy_leaves_the_deadlines_and_the_unacked_messages_that_it_finds() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held", "old"]).await?;
    let held = client.get(&queue).await?;
    api.policy(json!({ "message-ttl": 0 })).await?;
    client.fill(&queue, ["new"]).await?;
    client.await_depth(&queue, 1).await?;
    client.requeue(held.delivery_tag).await?;
    assert_eq!(client.drain_at(&queue, 2).await?, ["held", "old"]);
    Ok(())
}

#[tokio::test]
async fn one_import_that_swaps_policies_never_applies_the_one_between() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, 1..=3).await?;
    let policy = |name, priority, length| json!({ "name": name, "pattern": ".*", "priority": priority, "definition": { "max-length": length } });
    api.ok(
        "POST",
        "definitions/%2F",
        json!({ "policies": [policy("a", 1, 1), policy("b", 2, 9)] }),
    )
    .await?;
    assert_eq!(client.drain(&queue).await?, numbers(1..=3));
    Ok(())
}

#[tokio::test]
async fn an_imported_policy_dead_letters_into_the_topology_that_came_with_it() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    client.declare("work", DURABLE, table! {}).await?;
    client.fill("work", 1..=3).await?;
    let mut queues: Vec<_> = (0..2000)
        .map(|filler| json!({ "name": format!("q{filler}") }))
        .collect();
    queues.push(json!({ "name": "dead" }));
    let file = json!({
        "policies": [{ "name": "p", "pattern": "^work$", "definition": { "max-length": 1, "dead-letter-exchange": "failed" } }],
        "exchanges": [{ "name": "failed", "type": "fanout" }],
        "queues": queues,
        "bindings": [{ "source": "failed", "destination": "dead", "destination_type": "queue" }],
    });
    api.ok("POST", "definitions/%2F", file).await?;
    assert_eq!(client.drain_at("dead", 2).await?, ["1", "2"]);
    Ok(())
}

#[tokio::test]
async fn settings_name_their_origins_and_likely_mistakes() -> Result<()> {
    let (broker, api, client) = start("").await?;
    let queue = client
        .queue(table! { "x-max-length" => 9, "x-expires" => 600_000, "x-mesage-ttl" => 1 })
        .await?;
    api.policy(json!({ "max-length": 7, "dead-letter-exchange": "absent" }))
        .await?;
    api.put(
        "operator-policies/%2F/cap",
        json!({ "pattern": "", "definition": { "max-length": 5 } }),
    )
    .await?;
    let answer = api.get(&format!("queues/%2F/{queue}/settings")).await?;
    let overridden = json!([{ "value": 9, "origin": "argument" }, { "value": 7, "origin": "policy", "policy": "p" }]);
    let expected = json!([
        { "name": "x-expires", "value": 600_000, "origin": "argument", "in_effect": true, "overrides": [] },
        { "name": "x-dead-letter-exchange", "value": "absent", "origin": "policy", "policy": "p", "in_effect": true, "overrides": [] },
        { "name": "x-max-length", "value": 5, "origin": "operator_policy", "policy": "cap", "in_effect": true, "overrides": overridden },
    ]);
    assert_eq!(answer["settings"], expected);
    for (index, warning) in [
        r#"did you mean "x-message-ttl""#,
        r#""absent" does not exist"#,
    ]
    .into_iter()
    .enumerate()
    {
        assert!(
            answer["warnings"][index]
                .as_str()
                .is_some_and(|text| text.contains(warning)),
            "{answer}"
        );
        broker.logged(warning).await?;
    }
    Ok(())
}
