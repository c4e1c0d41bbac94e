//! The `x-delayed-message` exchange.

use std::time::Instant;

use crate::support::*;

const YEAR: i64 = 365 * 24 * 3_600_000;
/// Long enough for a test to change a binding while the message waits.
const WHILE: i64 = 2500;

/// A delayed fanout exchange, and a queue behind it.
async fn delayed_route(client: &Client) -> Result<(String, String)> {
    let exchange = client.delayed_exchange("fanout").await?;
    let queue = client.bound_queue(&exchange, "").await?;
    Ok((exchange, queue))
}

#[tokio::test]
async fn the_delayed_type_must_be_another_exchange_type() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for arguments in [
        table! {},
        table! { "x-delayed-type" => "unknown" },
        table! { "x-delayed-type" => "x-delayed-message" },
        table! { "x-delayed-type" => 1 },
    ] {
        let channel = client.new_channel().await?;
        let outcome = channel
            .exchange("x-delayed-message", arguments.clone())
            .await;
        assert_eq!(error_code(outcome)?, 406, "{arguments:?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_delayed_type_routes_in_its_own_way() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for (kind, binding) in [
        ("direct", "a.b"),
        ("fanout", "other"),
        ("topic", "a.*"),
        ("headers", ""),
        ("x-consistent-hash", "1"),
    ] {
        let exchange = client.delayed_exchange(kind).await?;
        let queue = client.bound_queue(&exchange, binding).await?;
        client
            .publish(Message::via(&exchange, "a.b", kind).delay(10))
            .await?;
        assert_eq!(client.get(&queue).await?.label()?, kind);
    }
    Ok(())
}

#[tokio::test]
async fn a_due_message_has_its_delay_negated_and_nothing_else_changed() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    let headers = table! { "x-delay" => 50, "own" => "header" };
    let message = Message::via(&exchange, "key", "m")
        .transient()
        .headers(headers);
    client.publish(message.clone()).await?;
    let due = client.get(&queue).await?;
    assert_eq!(
        (due.exchange.as_str(), due.routing_key.as_str()),
        (exchange.as_str(), "key")
    );
    assert!(!due.redelivered);
    let negated = table! { "x-delay" => -50_i64, "own" => "header" };
    assert_eq!(due.properties, message.properties.with_headers(negated));
    Ok(())
}

#[tokio::test]
async fn any_positive_number_or_numeric_string_delays() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    for delay in [
        AMQPValue::ShortShortUInt(120),
        AMQPValue::ShortInt(120),
        AMQPValue::LongUInt(120),
        AMQPValue::LongLongInt(120),
        AMQPValue::Float(120.0),
        AMQPValue::Double(120.0),
        "120".field(),
    ] {
        let began = Instant::now();
        client
            .publish(Message::via(&exchange, "", "m").delay(delay.clone()))
            .await?;
        let due = client.get(&queue).await?;
        assert_waited(began, 120);
        assert_eq!(
            due.header("x-delay"),
            Some(&AMQPValue::LongLongInt(-120)),
            "{delay:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn anything_else_means_no_delay() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    client
        .publish(Message::via(&exchange, "", "no header"))
        .await?;
    assert_eq!(client.drain(&queue).await?, ["no header"]);
    for delay in [
        0.field(),
        (-60_000).field(),
        "soon".field(),
        true.field(),
        f64::NAN.field(),
        AMQPValue::Void,
        (11 * YEAR).field(),
        i64::MAX.field(),
    ] {
        client
            .publish(Message::via(&exchange, "", "m").delay(delay.clone()))
            .await?;
        assert_eq!(client.drain(&queue).await?, ["m"], "{delay:?}");
    }
    Ok(())
}

#[tokio::test]
async fn short_delays_overtake_long_ones_and_none_is_early() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    let mut inbox = client.consume(&queue).await?;
    let began = Instant::now();
    client
        .publish_all(
            [YEAR, 3000, 100, 9 * YEAR, 1500]
                .map(|delay| Message::via(&exchange, "", delay).delay(delay)),
        )
        .await?;
    for delay in [100, 1500, 3000] {
        assert_eq!(inbox.next().await?.label()?, delay.to_string());
        assert_waited(began, delay);
    }
    inbox.expect_silence().await
}

#[tokio::test]
async fn equal_delays_keep_publish_order() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    client
        .publish_all((0..1000).map(|n| Message::via(&exchange, "", n).delay(200)))
        .await?;
    assert_eq!(client.drain_at(&queue, 1000).await?, numbers(0..1000));
    Ok(())
}

#[tokio::test]
async fn a_message_is_routed_by_the_bindings_of_the_moment_it_is_due() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, early) = delayed_route(&client).await?;
    let late = client.queue(table! {}).await?;
    assert!(
        client
            .routes(Message::via(&exchange, "", "m").delay(WHILE))
            .await?
    );
    client.unbind(&early, &exchange, "").await?;
    client.bind(&late, &exchange, "").await?;
    assert_eq!(client.drain_at(&late, 1).await?, ["m"]);
    assert_eq!(client.depth(&early).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_returned_mandatory_message_is_stored_all_the_same() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.delayed_exchange("direct").await?;
    assert!(
        !client
            .routes(Message::via(&exchange, "key", "m").delay(WHILE))
            .await?
    );
    let queue = client.bound_queue(&exchange, "key").await?;
    assert_eq!(client.drain_at(&queue, 1).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_due_message_that_no_binding_matches_goes_to_the_alternate_exchange() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let alternate = client.exchange("fanout", table! {}).await?;
    let leftovers = client.bound_queue(&alternate, "").await?;
    let arguments = table! { "x-delayed-type" => "direct", "alternate-exchange" => alternate };
    let exchange = client.exchange("x-delayed-message", arguments).await?;
    let began = Instant::now();
    client
        .publish(Message::via(&exchange, "key", "m").delay(200))
        .await?;
    assert_eq!(client.drain_at(&leftovers, 1).await?, ["m"]);
    assert_waited(began, 200);
    Ok(())
}

#[tokio::test]
async fn expiration_starts_when_the_message_enters_a_queue() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let dead = client.queue(table! {}).await?;
    let queue = client.queue(dead_letters_to(&dead)).await?;
    let exchange = client.delayed_exchange("fanout").await?;
    client.bind(&queue, &exchange, "").await?;
    let began = Instant::now();
    client
        .publish(Message::via(&exchange, "", "m").delay(400).expiration(300))
        .await?;
    assert_eq!(
        client.get(&dead).await?.deaths()?,
        [format!("{queue} expired 1")]
    );
    assert_waited(began, 700);
    Ok(())
}

#[tokio::test]
async fn a_delayed_publish_in_a_transaction_waits_for_the_commit() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    let tx = client.transactional_channel().await?;
    tx.send(Message::via(&exchange, "", "discarded").delay(10))
        .await?;
    tx.tx_rollback().await?;
    tx.send(Message::via(&exchange, "", "committed").delay(10))
        .await?;
    tx.tx_commit().await?;
    assert_eq!(
        client.consume(&queue).await?.exactly(1).await?,
        ["committed"]
    );
    Ok(())
}

#[tokio::test]
async fn deleting_the_exchange_deletes_its_waiting_messages() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (exchange, queue) = delayed_route(&client).await?;
    client
        .publish(Message::via(&exchange, "", "deleted").delay(WHILE))
        .await?;
    client.delete_exchange(&exchange).await?;
    let arguments = table! { "x-delayed-type" => "fanout" };
    client
        .declare_exchange(&exchange, "x-delayed-message", arguments, |_| ())
        .await?;
    client.bind(&queue, &exchange, "").await?;
    client
        .publish(Message::via(&exchange, "", "new").delay(WHILE))
        .await?;
    assert_eq!(client.consume(&queue).await?.exactly(1).await?, ["new"]);
    Ok(())
}
