//! What a redrive and a delete do to messages.

use super::*;

#[tokio::test]
async fn a_redriven_message_is_as_it_was_when_it_came_to_its_origin() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let origin = (client.queue(table! { "x-delivery-limit" => 1; dead_letters_to(&dead) })).await?;
    client.bind(&origin, "amq.direct", "k").await?;
    let message = Message::via("amq.direct", "k", "m").headers(table! { "own" => 1 });
    client.publish(message.clone()).await?;
    let bystander = client.bound_queue("amq.direct", "k").await?;
    for _ in 0..2 {
        client.give_back(&origin, Way::Reject).await?;
    }
    client.await_depth(&dead, 1).await?;

    assert_eq!(broker.tools(&dead)?.redrive(json!({})).await?, (1, 0));
    let again = client.give_back(&origin, Way::Reject).await?;
    assert_eq!(
        (again.exchange.as_str(), again.routing_key.as_str()),
        ("amq.direct", "k")
    );
    assert_eq!(
        (again.redelivered, again.properties),
        (false, message.properties)
    );
    assert_eq!(delivery_count(&client.get(&origin).await?), Some(1));
    assert_eq!(
        [client.depth(&dead).await?, client.depth(&bystander).await?],
        [0, 0]
    );
    Ok(())
}

#[tokio::test]
async fn each_goes_to_its_own_origin_and_one_without_stays() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (first, dead) = rejected(&client, &["a", "b"]).await?;
    let second = client.queue(table! {}).await?;
    let failed_in = |queue: &str, label| {
        Message::to(&dead, label).headers(table! { "NServiceBus.FailedQ" => queue })
    };
    let others = [
        failed_in("gone", "c"),
        failed_in(&second, "d"),
        Message::to(&dead, "e"),
    ];
    client.publish_all(others).await?;
    assert_eq!(broker.tools(&dead)?.redrive(json!({})).await?, (3, 2));
    assert_eq!(client.drain(&first).await?, ["a", "b"]);
    assert_eq!(client.drain(&second).await?, ["d"]);
    assert_eq!(client.drain(&dead).await?, ["c", "e"]);
    Ok(())
}

#[tokio::test]
async fn only_the_matches_move_or_go_and_the_rest_keep_their_order() -> Result<()> {
    for stop in EVERY_STOP {
        let (broker, client) = TestBroker::restartable(stop, Sizes::TINY).await?;
        let (source, target) = (
            client.queue(table! {}).await?,
            client.queue(table! {}).await?,
        );
        client.publish_all(numbered(&source, 0..1000)).await?;
        client.fill(&source, ["<doomed>"]).await?;
        let tools = broker.tools(&source)?;
        let odd = json!({ "header.odd": 1, "to_queue": target });
        assert_eq!(tools.redrive(odd).await?, (500, 0));
        assert_eq!(tools.delete("contains=%3Cdoomed%3E").await?, 1);

        let (_broker, client) = broker.restart().await?;
        assert_eq!(client.drain(&target).await?, numbers((1..1000).step_by(2)));
        assert_eq!(client.drain(&source).await?, numbers((0..1000).step_by(2)));
    }
    Ok(())
}

#[tokio::test]
async fn parked_messages_return_to_their_queue_and_are_still_safe_there() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Kill, Sizes::Default).await?;
    let mut queues = Vec::new();
    for cause in EVERY_CAUSE {
        let queue = cause.queue(&client, table! {}).await?;
        cause.fail(&client, &queue).await?;
        cause.fail(&client, &queue).await?;
        broker.await_counts(&queue, counts(0, 0, 2)).await?;
        let tools = broker.tools(&queue)?;
        let id = tools.items("state=parked").await?[0]["id"].clone();
        assert_eq!(
            tools
                .redrive(json!({ "state": "parked", "id": id }))
                .await?,
            (1, 0)
        );
        assert_eq!(tools.delete("state=parked").await?, 1);
        queues.push(queue);
    }
    let (broker, client) = broker.restart().await?;
    for queue in queues {
        assert_eq!(broker.counts(&queue).await?, counts(1, 0, 0));
        let delivery = client.get(&queue).await?;
        assert_eq!(
            (delivery.label()?, delivery.header("x-death")),
            ("m".into(), None)
        );
    }
    Ok(())
}

#[tokio::test]
async fn what_a_full_target_refuses_stays_where_it_was() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let (_, dead) = rejected(&client, &["a", "b", "c"]).await?;
    let small =
        (client.queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })).await?;
    assert_eq!(
        broker
            .tools(&dead)?
            .redrive(json!({ "to_queue": small }))
            .await?,
        (1, 2)
    );
    assert_eq!(client.drain(&small).await?, ["a"]);
    let left = client.take_ready(&dead).await?;
    assert_eq!(labels(&left)?, ["b", "c"]);
    assert_eq!(left[0].deaths()?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_redrive_into_its_own_full_queue_moves_each_message_once() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let queue =
        (client.queue(table! { "x-max-length" => 600, "x-overflow" => "reject-publish" })).await?;
    client.publish_all(numbered(&queue, 0..600)).await?;
    let even = json!({ "to_queue": queue, "header.odd": "0" });
    assert_eq!(broker.tools(&queue)?.redrive(even).await?, (300, 0));
    let expected = (1..600).step_by(2).chain((0..600).step_by(2));
    assert_eq!(client.drain(&queue).await?, numbers(expected));
    Ok(())
}

#[tokio::test]
async fn a_redrive_passes_the_deduplication_window() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let arguments = table! { "x-deduplication-window" => HOUR, "x-delivery-limit" => 0 };
    let queue = client.queue(arguments).await?;
    client
        .publish(Message::to(&queue, "m").with(|it| it.with_message_id("1".into())))
        .await?;
    client.give_back(&queue, Way::Nack).await?;
    broker.await_counts(&queue, counts(0, 0, 1)).await?;
    assert_eq!(
        broker
            .tools(&queue)?
            .redrive(json!({ "state": "parked" }))
            .await?,
        (1, 0)
    );
    assert_eq!(client.drain(&queue).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn deleting_a_message_that_holds_others_back_lets_them_go() -> Result<()> {
    for blocking in [
        table! { "x-group-header" => "key" },
        table! { "x-single-active-consumer" => true },
    ] {
        let (broker, client) = TestBroker::with_client().await?;
        let queue = client
            .queue(table! { "x-delayed-retry-min" => HOUR; blocking })
            .await?;
        let keyed = |label| Message::to(&queue, label).headers(table! { "key" => "k" });
        client.publish_all(["poison", "next"].map(keyed)).await?;
        client.give_back(&queue, Way::Reject).await?;
        let mut inbox = client.consume(&queue).await?;
        inbox.expect_silence().await?;
        assert_eq!(broker.tools(&queue)?.delete("state=delayed").await?, 1);
        assert_eq!(inbox.exactly(1).await?, ["next"]);
    }
    Ok(())
}

#[tokio::test]
async fn consumers_and_two_redrives_share_a_queue_without_doubling() -> Result<()> {
    let (broker, client) = TestBroker::restartable(Stop::Clean, Sizes::TINY).await?;
    let (source, target) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.publish_all(numbered(&source, 0..2000)).await?;
    let (tools, body) = (
        broker.tools(&source)?,
        json!({ "to_queue": target, "rate": 1500 }),
    );
    let jobs = [
        tools.start("POST", "redrive", &body).await?,
        tools.start("POST", "redrive", &body).await?,
    ];
    let mut all = Vec::new();
    while let Some(delivery) = client.try_get(&source).await? {
        all.push(delivery.label()?);
    }
    let moved = tools.finish(&jobs[0]).await?.0 + tools.finish(&jobs[1]).await?.0;
    assert_eq!(all.len() as u64 + moved, 2000);
    all.extend(client.drain(&target).await?);
    all.sort_by_key(|label| label.parse::<u32>().ok());
    assert_eq!(all, numbers(0..2000));
    Ok(())
}
