//! Bodies and properties arrive as they were sent.

use lapin::BasicProperties;
use lapin::types::DecimalValue;

use crate::support::*;

#[tokio::test]
async fn every_property_and_field_type_passes_through() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let headers = table! {
        "bool" => true,
        "i8" => AMQPValue::ShortShortInt(-8),
        "u8" => AMQPValue::ShortShortUInt(200),
        "i16" => AMQPValue::ShortInt(-16),
        "u16" => AMQPValue::ShortUInt(60_000),
        "i32" => i32::MIN,
        "u32" => AMQPValue::LongUInt(u32::MAX),
        "i64" => i64::MIN,
        "f32" => AMQPValue::Float(1.5),
        "f64" => -2.25,
        "decimal" => AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
        "string" => "héllo",
        "bytes" => AMQPValue::ByteArray(vec![0, 255].into()),
        "array" => [1.field(), "two".field()],
        "timestamp" => AMQPValue::Timestamp(1_700_000_000),
        "table" => table! { "nested" => table! {} },
        "void" => AMQPValue::Void,
    };
    let properties = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("utf-8".into())
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_priority(9)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("id".into())
        .with_timestamp(5)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into());
    let queue = client.queue(table! {}).await?;
    for sent in [properties, BasicProperties::default()] {
        client
            .publish(Message::to(&queue, "m").with(|_| sent.clone()))
            .await?;
        assert_eq!(client.get(&queue).await?.properties, sent);
    }
    Ok(())
}

#[tokio::test]
async fn any_64_bit_timestamp_passes_through() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    for timestamp in [0, 1_700_000_000, 1_700_000_000_000, 1 << 63, u64::MAX] {
        client
            .publish(Message::to(&queue, "m").with(|p| p.with_timestamp(timestamp)))
            .await?;
        assert_eq!(
            *client.get(&queue).await?.properties.timestamp(),
            Some(timestamp)
        );
    }
    Ok(())
}

#[tokio::test]
async fn bodies_around_the_frame_size_arrive_whole() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let full_frame = client.connection.configuration().frame_max() as usize - 8;
    for len in [
        0,
        1,
        full_frame - 1,
        full_frame,
        full_frame + 1,
        20 * full_frame,
    ] {
        let mut message = Message::to(&queue, "");
        message.body = (0..len).map(|at| (at % 251) as u8).collect();
        client.publish(message.clone()).await?;
        assert!(
            client.get(&queue).await?.data == message.body,
            "{len} bytes"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_body_over_the_size_limit_closes_the_channel() -> Result<()> {
    let (broker, client) = TestBroker::configured(|config| config.max_message_size = 1000).await?;
    let queue = client.queue(table! {}).await?;
    let largest = "x".repeat(1000);
    client.fill(&queue, [&largest]).await?;
    assert_eq!(
        error_code(client.fill(&queue, ["x".repeat(1001)]).await)?,
        406
    );
    assert_eq!(broker.client().await?.drain(&queue).await?, [largest]);
    Ok(())
}

#[tokio::test]
async fn a_false_user_id_closes_the_channel() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let forged = Message::to(&queue, "m").with(|p| p.with_user_id("admin".into()));
    assert_eq!(error_code(client.publish(forged).await)?, 406);
    Ok(())
}
