//! Starting, probing and stopping a broker.

use std::net::SocketAddr;

use leveret_codec::ConnectionCloseOk;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::*;

async fn assert_healthy(http: SocketAddr) -> Result<()> {
    let mut socket = Wire::connect(http).await?;
    socket
        .write(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .await?;
    let response = String::from_utf8(socket.read_to_end().await?)?;
    assert!(response.starts_with("HTTP/1.1 200 "), "{response}");
    Ok(())
}

async fn expect_forced_close(mut wire: Wire) -> Result<()> {
    assert_eq!(wire.connection_close().await?.0, 320);
    // The broker may hang up without waiting for this.
    let _ = wire.send(0, ConnectionCloseOk {}).await;
    Ok(())
}

#[tokio::test]
async fn the_program_answers_a_health_check_at_the_address_it_logs() -> Result<()> {
    let dir = TempDir::new()?;
    let (process, _) =
        BrokerProcess::start(&dir.path().join("not/there/yet"), Sizes::Default).await?;
    let http = eventually("the HTTP address", async || {
        process.logged_address(" http=")
    })
    .await?;
    assert_healthy(http).await
}

#[tokio::test]
async fn sigterm_closes_connections_with_320_stores_everything_and_exits_with_0() -> Result<()> {
    let dir = TempDir::new()?;
    let (mut process, addr) = BrokerProcess::start(dir.path(), Sizes::Default).await?;
    let client = Client::connect(addr).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    let wire = Wire::open(addr).await?;
    tokio::try_join!(process.terminate(), expect_forced_close(wire))?;

    let (_process, addr) = BrokerProcess::start(dir.path(), Sizes::Default).await?;
    let kept = Client::connect(addr).await?.get(&queue).await?;
    assert_eq!((kept.label()?.as_str(), kept.redelivered), ("m", false));
    Ok(())
}

#[tokio::test]
async fn an_embedded_broker_serves_until_it_is_shut_down() -> Result<()> {
    let dir = TempDir::new()?;
    let broker = start_embedded(dir.path(), |_| ()).await?;
    assert_healthy(broker.http_addr()).await?;
    let wire = Wire::open(broker.amqp_addr()).await?;
    let (stopped, ()) = tokio::try_join!(
        within_deadline("the shutdown", broker.shutdown()),
        expect_forced_close(wire)
    )?;
    Ok(stopped?)
}

#[tokio::test]
async fn a_shutdown_does_not_wait_for_clients_that_never_answer() -> Result<()> {
    let (broker, _) = TestBroker::configured(|config| config.handshake_timeout *= 100).await?;
    let _unspoken = TcpStream::connect(broker.addr).await?;
    let mut deaf = Wire::open(broker.addr).await?;
    broker.stop().await?;
    assert_eq!(deaf.connection_close().await?.0, 320);
    Ok(())
}

#[tokio::test]
async fn an_address_in_use_is_reported_and_frees_the_directory() -> Result<()> {
    let (first, _) = TestBroker::with_client().await?;
    let dir = TempDir::new()?;
    let error = start_embedded(dir.path(), |config| config.amqp = vec![first.addr])
        .await
        .err()
        .context("two brokers share a port")?;
    assert!(
        format!("{error:#}").contains(&first.addr.to_string()),
        "{error:#}"
    );
    start_embedded(dir.path(), |_| ()).await?.shutdown().await?;
    Ok(())
}
