//! Several listeners, the PROXY protocol, and peers that stall.

use std::net::SocketAddr;
use std::time::Duration;

use leveret_codec::PROTOCOL_HEADER;
use ppp::v2::{Builder, Command, Protocol, Type, Version};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::pki::{Authority, ServerFiles};
use crate::support::*;

const LOCAL_V1: &[u8] = b"PROXY TCP4 127.0.0.9 127.0.0.1 40000 5672\r\n";

fn binary_header(command: Command, source: &str) -> Result<Vec<u8>> {
    let ends: (SocketAddr, SocketAddr) = (source.parse()?, source.parse()?);
    let builder = Builder::with_addresses(Version::Two | command, Protocol::Stream, ends);
    Ok(builder.write_tlv(Type::NoOp, &[0; 300])?.build()?)
}

async fn open_after(header: &[u8], addr: SocketAddr) -> Result<Wire> {
    let mut socket = TcpStream::connect(addr).await?;
    socket.set_nodelay(true)?;
    for piece in header.chunks(5) {
        socket.write_all(piece).await?;
    }
    Wire::over(socket).log_in().await
}

#[tokio::test]
async fn every_listener_reaches_the_same_queues() -> Result<()> {
    let dir = TempDir::new()?;
    let broker = start_embedded(dir.path(), |config| config.amqp.push(config.amqp[0])).await?;
    let [first, second, ..] = broker.endpoints() else {
        anyhow::bail!("too few endpoints");
    };
    assert_eq!((first.protocol, second.protocol), ("amqp", "amqp"));
    let client = Client::connect(first.addr).await?;
    let queue = client.queue(table! {}).await?;
    client.fill(&queue, ["m"]).await?;
    assert_eq!(
        Client::connect(second.addr)
            .await?
            .get(&queue)
            .await?
            .label()?,
        "m"
    );
    Ok(())
}

#[tokio::test]
async fn the_address_in_a_proxy_header_decides_whether_guest_is_local() -> Result<()> {
    let broker = Served::start("proxy_protocol = true").await?;
    let addr = broker.addr("amqp")?;
    for (header, is_local) in [
        (LOCAL_V1.to_vec(), true),
        (b"PROXY UNKNOWN\r\n".to_vec(), true),
        (b"PROXY TCP6 2001:db8::7 ::1 40000 5672\r\n".to_vec(), false),
        (binary_header(Command::Proxy, "[::1]:1")?, true),
        (binary_header(Command::Proxy, "192.0.2.7:1")?, false),
        (binary_header(Command::Local, "192.0.2.7:1")?, true),
    ] {
        let opened = open_after(&header, addr).await;
        assert_eq!(opened.is_ok(), is_local, "{}", header.escape_ascii());
    }
    broker.logged("peer=[2001:db8::7]:40000").await
}

#[tokio::test]
async fn a_proxy_header_may_share_a_packet_with_what_follows_and_precedes_tls() -> Result<()> {
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    let settings = "proxy_protocol = true\nlisteners.ssl.1 = 127.0.0.1:0\n";
    let broker = Served::start(&(files.settings("ssl_options") + settings)).await?;
    let mut plain = Wire::connect(broker.addr("amqp")?).await?;
    plain.write(&[LOCAL_V1, &PROTOCOL_HEADER].concat()).await?;
    plain.next_method().await?;

    let mut socket = TcpStream::connect(broker.addr("amqp/ssl")?).await?;
    socket.write_all(LOCAL_V1).await?;
    Wire::over(authority.client(None)?.secure(socket).await?)
        .log_in()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_missing_or_bad_proxy_header_ends_the_connection_at_once() -> Result<()> {
    let broker = Served::start("proxy_protocol = true\nhandshake_timeout = 600000").await?;
    let endless = [&b"PROXY TCP4 "[..], &[b'1'; 200]].concat();
    for opening in [&PROTOCOL_HEADER[..], b"PROXY TCP4 a b c d\r\n", &endless] {
        let mut wire = Wire::connect(broker.addr("amqp")?).await?;
        wire.write(opening).await?;
        assert_eq!(wire.read_to_end().await?, b"");
    }
    Ok(())
}

#[tokio::test]
async fn a_peer_that_stalls_in_any_opening_is_dropped() -> Result<()> {
    let files = ServerFiles::new(&Authority::new()?)?;
    let settings = "proxy_protocol = true\nlisteners.ssl.1 = 127.0.0.1:0\n\
                    handshake_timeout = 100\nmanagement.tcp.request_timeout = 100\n";
    let broker = Served::start(&(files.settings("ssl_options") + settings)).await?;
    for (protocol, opening) in [
        ("amqp", &b"PROXY TCP4 127."[..]),
        ("amqp", LOCAL_V1),
        ("amqp/ssl", LOCAL_V1),
        ("http", b""),
        ("http", b"GET /hea"),
        ("http", b"GET /health HTTP/1.1\r\n\r\n"),
    ] {
        let mut wire = Wire::connect(broker.addr(protocol)?).await?;
        wire.write(opening).await?;
        // Shorter than the default time-out of HTTP.
        tokio::time::timeout(Duration::from_secs(25), wire.read_to_end()).await??;
    }
    Ok(())
}

#[tokio::test]
async fn a_stalled_http_client_cannot_hold_up_a_stop() -> Result<()> {
    let dir = TempDir::new()?;
    let broker = start_embedded(dir.path(), |config| config.http_request_timeout *= 100).await?;
    let mut stalled = Wire::connect(broker.http_addr()).await?;
    stalled.write(b"GET /hea").await?;
    Client::connect(broker.amqp_addr()).await?;
    Ok(within_deadline("the shutdown", broker.shutdown()).await??)
}
