//! Bad input closes the offender's channel or connection, and nothing else.

use std::time::{Duration, Instant};

use leveret_codec::{
    BasicGet, BasicNack, FrameKind, MAX_TABLE_DEPTH, Method, PROTOCOL_HEADER, frame_header,
};

use crate::support::*;

/// Runs `offend` beside a client and a queue, which must come through unharmed.
async fn beside_a_bystander(
    edit: fn(&mut leveret::Config),
    offend: impl AsyncFnOnce(&TestBroker, &str) -> Result<()>,
) -> Result<()> {
    let (broker, bystander) = TestBroker::configured(edit).await?;
    let queue = bystander.queue(table! {}).await?;
    bystander.fill(&queue, ["before"]).await?;
    offend(&broker, &queue).await?;
    broker.client().await?.fill(&queue, ["after"]).await?;
    assert_eq!(bystander.drain(&queue).await?, ["before", "after"]);
    Ok(())
}

/// Properties whose headers are `depth` tables, each inside the last.
fn nested_headers(depth: usize) -> Vec<u8> {
    const ENTRY: &[u8] = b"\x01kF";
    let mut properties = vec![0x20, 0];
    for inner in (0..depth).rev() {
        properties.extend(((inner * (ENTRY.len() + 4)) as u32).to_be_bytes());
        if inner > 0 {
            properties.extend(ENTRY);
        }
    }
    properties
}

#[tokio::test]
async fn another_protocol_is_answered_with_our_header() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, _| {
            let mut wire = Wire::connect(broker.addr).await?;
            wire.write(b"GET / HT").await?;
            assert_eq!(wire.read_to_end().await?, PROTOCOL_HEADER);
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn garbage_in_place_of_a_frame_is_a_frame_error() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, _| {
            let mut wire = Wire::open(broker.addr).await?;
            wire.write(b"this is no frame").await?;
            assert_eq!(wire.connection_close().await?.0, 501);
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn a_frame_that_claims_four_gigabytes_is_refused_from_its_header() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, _| {
            let mut wire = Wire::open(broker.addr).await?;
            wire.write(&frame_header(FrameKind::Method, 1, u32::MAX as usize - 16))
                .await?;
            assert_eq!(wire.connection_close().await?.0, 501);
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn a_message_that_claims_a_huge_body_closes_its_channel() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, queue| {
            for claimed in [1 << 40, u64::MAX] {
                let mut wire = Wire::open(broker.addr).await?;
                wire.write(&publish_frames(queue, NO_PROPERTIES, claimed, b""))
                    .await?;
                let reply = wire.next_method().await?;
                assert!(
                    matches!(reply, Method::ChannelClose(close) if close.reply_code == 406),
                    "{reply:?}"
                );
            }
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn a_body_longer_than_its_header_says_closes_the_connection() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, queue| {
            let mut wire = Wire::open(broker.addr).await?;
            wire.write(&publish_frames(queue, NO_PROPERTIES, 2, b"too long"))
                .await?;
            let (code, text) = wire.connection_close().await?;
            assert!(matches!(code, 501 | 505), "{code} {text}");
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn tables_nested_too_deeply_close_the_connection() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, queue| {
            for depth in [MAX_TABLE_DEPTH + 2, 15_000] {
                let mut wire = Wire::open(broker.addr).await?;
                wire.write(&publish_frames(queue, &nested_headers(depth), 0, b""))
                    .await?;
                let (code, text) = wire.connection_close().await?;
                assert!(
                    matches!(code, 501 | 502) && text.contains("deep"),
                    "{code} {text}"
                );
            }
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn tables_nested_within_the_limit_are_accepted() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = client.queue(table! {}).await?;
    let mut wire = Wire::open(broker.addr).await?;
    wire.write(&publish_frames(
        &queue,
        &nested_headers(MAX_TABLE_DEPTH),
        0,
        b"",
    ))
    .await?;
    client.await_depth(&queue, 1).await
}

#[tokio::test]
async fn a_message_cut_short_by_a_hang_up_is_not_enqueued() -> Result<()> {
    beside_a_bystander(
        |_| (),
        async |broker, queue| {
            Wire::open(broker.addr)
                .await?
                .write(&publish_frames(queue, NO_PROPERTIES, 100, b"half"))
                .await
        },
    )
    .await
}

#[tokio::test]
async fn a_handshake_that_stalls_is_dropped() -> Result<()> {
    beside_a_bystander(
        |config| config.handshake_timeout = Duration::from_secs(2),
        async |broker, _| {
            let began = Instant::now();
            let mut stalled = Vec::new();
            for sent in [0, 3, PROTOCOL_HEADER.len()] {
                let mut wire = Wire::connect(broker.addr).await?;
                wire.write(&PROTOCOL_HEADER[..sent]).await?;
                stalled.push(wire);
            }
            for wire in stalled {
                wire.read_to_end().await?;
                assert_waited(began, 2000);
            }
            Ok(())
        },
    )
    .await
}

/// A child process, because a panic in an embedded broker's task would pass unnoticed.
#[tokio::test]
async fn frames_with_random_bytes_changed_never_make_the_broker_panic() -> Result<()> {
    let dir = tempfile::TempDir::new()?;
    let (mut process, addr) = BrokerProcess::start(dir.path(), Sizes::Default).await?;
    let client = Client::connect(addr).await?;
    let queue = client.queue(table! {}).await?;
    let mut valid = publish_frames(&queue, &nested_headers(3), 4, b"body");
    BasicGet {
        queue: &queue,
        no_ack: false,
    }
    .encode(1, &mut valid);
    BasicNack {
        delivery_tag: 1,
        multiple: true,
        requeue: true,
    }
    .encode(1, &mut valid);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut frames = valid.clone();
        for _ in 0..rng.usize(1..4) {
            frames[rng.usize(..valid.len())] = rng.u8(..);
        }
        let mut wire = Wire::open(addr)
            .await
            .with_context(|| format!("before seed {seed}"))?;
        wire.write(&frames).await?;
        wire.finish_writing().await;
        wire.read_to_end().await?;
    }
    let fresh = client.queue(table! {}).await?;
    client.fill(&fresh, ["m"]).await?;
    assert_eq!(client.drain(&fresh).await?, ["m"]);
    process.terminate().await?;
    assert!(!process.log()?.contains("panicked"));
    Ok(())
}
