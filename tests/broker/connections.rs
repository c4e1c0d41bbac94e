//! The handshake, tuning, heartbeats and the scope of errors.

use std::time::Instant;

use leveret_codec::{BasicGet, BasicQos, Method, PROTOCOL_HEADER};

use crate::support::*;

#[tokio::test]
async fn the_server_gives_its_compatibility_level_and_its_own_name() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let mut wire = Wire::connect(broker.addr).await?;
    wire.write(&PROTOCOL_HEADER).await?;
    let Method::ConnectionStart(start) = wire.next_method().await? else {
        panic!("expected connection.start");
    };
    let property = |name| start.server_properties.get(name)?.as_str();
    assert_eq!(property("product"), Some("RabbitMQ"));
    assert_eq!(property("version"), Some("4.2.0"));
    assert_eq!(
        property("platform"),
        Some(concat!("Leveret ", env!("CARGO_PKG_VERSION")))
    );
    client.disconnect().await
}

#[tokio::test]
async fn both_login_mechanisms_check_the_password() -> Result<()> {
    let (broker, _) = TestBroker::with_client().await?;
    for mechanism in ["plain", "amqplain"] {
        let url = |password| {
            format!(
                "amqp://guest:{password}@{}/%2f?auth_mechanism={mechanism}",
                broker.addr
            )
        };
        Client::connect_to_url(&url("guest")).await?;
        assert_eq!(
            error_code(Client::connect_to_url(&url("wrong")).await)?,
            403
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_virtual_host_is_refused() -> Result<()> {
    let (broker, _) = TestBroker::with_client().await?;
    let url = format!("amqp://guest:guest@{}/elsewhere", broker.addr);
    assert_eq!(error_code(Client::connect_to_url(&url).await)?, 530);
    Ok(())
}

#[tokio::test]
async fn the_broker_offers_its_configured_tuning() -> Result<()> {
    let (_broker, client) = TestBroker::configured(|config| {
        config.channel_max = 7;
        config.frame_max = 16_384;
        config.heartbeat = 45;
    })
    .await?;
    let tuning = client.connection.configuration();
    assert_eq!(
        (tuning.channel_max(), tuning.frame_max(), tuning.heartbeat()),
        (7, 16_384, 45)
    );
    Ok(())
}

/// lapin will not ask for less than 8192.
#[tokio::test]
async fn a_client_with_a_frame_max_of_4096_exchanges_large_messages() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client
        .publish(Message::to(&queue, "wide").padded(300_000))
        .await?;

    let mut narrow = Wire::open_tuned(broker.addr, 4096, 0).await?;
    let body = Message::to(&queue, "narrow").padded(20_000).body;
    narrow
        .write(&publish_frames(
            &queue,
            NO_PROPERTIES,
            body.len() as u64,
            &body,
        ))
        .await?;
    client.await_depth(&queue, 2).await?;
    narrow
        .send(
            1,
            BasicGet {
                queue: &queue,
                no_ack: true,
            },
        )
        .await?;
    assert!(matches!(narrow.next_method().await?, Method::BasicGetOk(_)));
    // This answer comes after the body, all of whose frames must fit.
    narrow.send(1, BasicQos::default()).await?;
    assert!(matches!(narrow.next_method().await?, Method::BasicQosOk(_)));
    assert_eq!(client.drain(&queue).await?, ["narrow"]);
    Ok(())
}

#[tokio::test]
async fn a_silent_client_is_dropped_and_its_messages_are_requeued() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held"]).await?;
    let began = Instant::now();
    let mut silent = Wire::open_tuned(broker.addr, 8192, 1).await?;
    silent
        .send(
            1,
            BasicGet {
                queue: &queue,
                no_ack: false,
            },
        )
        .await?;
    assert!(matches!(silent.next_method().await?, Method::BasicGetOk(_)));
    let unread = silent.read_to_end().await?;
    assert!(
        unread.ends_with(&[8, 0, 0, 0, 0, 0, 0, 0xCE]),
        "no heartbeat came"
    );
    assert_waited(began, 1500);
    assert!(client.get(&queue).await?.redelivered);
    Ok(())
}

#[tokio::test]
async fn flow_can_be_switched_on_but_not_off() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    assert!(
        client
            .channel_flow(ChannelFlowOptions { active: true })
            .await?
    );
    let pause = client.channel_flow(ChannelFlowOptions { active: false });
    assert_eq!(error_code(pause.await)?, 540);
    Ok(())
}

#[tokio::test]
async fn a_channel_error_leaves_the_other_channels_working() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let mut inbox = client.consume(&queue).await?;
    let failing = client.new_channel().await?;
    assert_eq!(error_code(failing.try_get(&unique_name()).await)?, 404);
    client.fill(&queue, ["still here"]).await?;
    assert_eq!(inbox.next().await?.label()?, "still here");
    Ok(())
}

#[tokio::test]
async fn a_connection_error_requeues_what_its_other_channels_held() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["held"]).await?;
    let failing = broker.client().await?;
    let holder = failing.new_channel().await?;
    holder.get(&queue).await?;
    let pause = failing.channel_flow(ChannelFlowOptions { active: false });
    assert_eq!(error_code(pause.await)?, 540);
    assert!(client.get(&queue).await?.redelivered);
    Ok(())
}
