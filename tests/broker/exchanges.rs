//! Declaring and deleting exchanges.

use crate::support::*;

#[tokio::test]
async fn a_redeclare_must_match_the_first_declaration() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("topic", table! {}).await?;
    client
        .declare_exchange(&exchange, "topic", table! {}, |_| ())
        .await?;
    let other = client.new_channel().await?;
    assert_eq!(
        error_code(
            other
                .declare_exchange(&exchange, "direct", table! {}, |_| ())
                .await
        )?,
        406
    );
    let transient = client.declare_exchange(&exchange, "topic", table! {}, |o| o.durable = false);
    assert_eq!(error_code(transient.await)?, 406);
    Ok(())
}

#[tokio::test]
async fn a_redeclare_ignores_unknown_arguments() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client
        .exchange("direct", table! { "x-custom" => 1 })
        .await?;
    client.bound_queue(&exchange, "key").await?;
    client
        .declare_exchange(&exchange, "direct", table! { "x-custom" => 2 }, |_| ())
        .await?;
    assert!(client.routes(Message::via(&exchange, "key", "m")).await?);
    Ok(())
}

#[tokio::test]
async fn the_standard_exchanges_exist_and_their_prefix_is_reserved() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for name in [
        "amq.direct",
        "amq.fanout",
        "amq.topic",
        "amq.headers",
        "amq.match",
    ] {
        assert!(client.exchange_exists(name).await?, "{name}");
    }
    assert_eq!(
        error_code(
            client
                .declare_exchange("amq.mine", "direct", table! {}, |_| ())
                .await
        )?,
        403
    );
    Ok(())
}

#[tokio::test]
async fn deleting_an_exchange_removes_its_bindings() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    client.bound_queue(&exchange, "").await?;
    client.delete_exchange(&exchange).await?;
    assert!(!client.exchange_exists(&exchange).await?);
    client
        .declare_exchange(&exchange, "fanout", table! {}, |_| ())
        .await?;
    assert!(!client.routes(Message::via(&exchange, "", "m")).await?);
    Ok(())
}

#[tokio::test]
async fn delete_if_unused_spares_an_exchange_with_bindings() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    client.bound_queue(&exchange, "").await?;
    let options = ExchangeDeleteOptions {
        if_unused: true,
        nowait: false,
    };
    assert_eq!(
        error_code(
            client
                .exchange_delete(exchange.as_str().into(), options)
                .await
        )?,
        406
    );
    assert!(client.exchange_exists(&exchange).await?);
    Ok(())
}

#[tokio::test]
async fn an_auto_delete_exchange_goes_with_its_last_binding() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = unique_name();
    client
        .declare_exchange(&exchange, "direct", table! {}, |o| o.auto_delete = true)
        .await?;
    let unbound = client.bound_queue(&exchange, "a").await?;
    let deleted = client.bound_queue(&exchange, "b").await?;
    client.unbind(&unbound, &exchange, "a").await?;
    assert!(client.exchange_exists(&exchange).await?);
    client.delete_queue(&deleted).await?;
    assert!(!client.exchange_exists(&exchange).await?);
    Ok(())
}

#[tokio::test]
async fn an_internal_exchange_takes_messages_only_from_other_exchanges() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let (outer, internal) = (client.exchange("fanout", table! {}).await?, unique_name());
    client
        .declare_exchange(&internal, "fanout", table! {}, |o| o.internal = true)
        .await?;
    client.bind_exchange(&internal, &outer, "").await?;
    let queue = client.bound_queue(&internal, "").await?;
    client.publish(Message::via(&outer, "", "m")).await?;
    assert_eq!(client.drain(&queue).await?, ["m"]);
    assert_eq!(
        error_code(client.publish(Message::via(&internal, "", "m")).await)?,
        403
    );
    Ok(())
}

#[tokio::test]
async fn publishing_to_a_missing_exchange_closes_the_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    assert_eq!(
        error_code(client.publish(Message::via(&unique_name(), "", "m")).await)?,
        404
    );
    Ok(())
}
