//! The PROXY protocol, by which a load balancer tells who the client is.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::peer::Peer;

/// As long as AMQP's header, so that a client that sends none of ours is refused at once.
const OPENING_BYTES: usize = 8;
const V1_MOST_BYTES: usize = 107;
const V2_FIXED_BYTES: usize = 16;

/// Takes exactly the header from the socket, and notes the addresses in it, if it has any.
pub async fn read_header(socket: &mut TcpStream, peer: &mut Peer) -> io::Result<()> {
    let mut header = Vec::new();
    fill(socket, &mut header, OPENING_BYTES).await?;
    let ends = if header.starts_with(v1::PROTOCOL_PREFIX.as_bytes()) {
        read_text(socket, header).await?
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_binary(socket, header).await?
    } else {
        return Err(io::Error::other("it sent no PROXY header"));
    };
    if let Some((source, destination)) = ends {
        peer.proxy = Some(peer.addr.ip());
        (peer.addr, peer.local_addr) = (source, destination);
    }
    Ok(())
}

macro_rules! ends {
    ($addresses:expr) => {
        Some((
            ($addresses.source_address, $addresses.source_port).into(),
            ($addresses.destination_address, $addresses.destination_port).into(),
        ))
    };
}

type Ends = Option<(SocketAddr, SocketAddr)>;

async fn read_text(socket: &mut TcpStream, mut header: Vec<u8>) -> io::Result<Ends> {
    while !header.ends_with(b"\n") && header.len() < V1_MOST_BYTES {
        let ahead = &mut [0; V1_MOST_BYTES][header.len()..];
        let arrived = socket.peek(ahead).await?;
        let line_end = ahead[..arrived].iter().position(|byte| *byte == b'\n');
        // At the end of the stream, asking for one more byte gives the error.
        let length = header.len() + line_end.map_or(arrived.max(1), |at| at + 1);
        fill(socket, &mut header, length).await?;
    }
    Ok(
        match v1::Header::try_from(&header[..])
            .map_err(io::Error::other)?
            .addresses
        {
            v1::Addresses::Tcp4(addresses) => ends!(addresses),
            v1::Addresses::Tcp6(addresses) => ends!(addresses),
            v1::Addresses::Unknown => None,
        },
    )
}

async fn read_binary(socket: &mut TcpStream, mut header: Vec<u8>) -> io::Result<Ends> {
    fill(socket, &mut header, V2_FIXED_BYTES).await?;
    let rest = usize::from(u16::from_be_bytes([header[14], header[15]]));
    fill(socket, &mut header, V2_FIXED_BYTES + rest).await?;
    let header = v2::Header::try_from(&header[..]).map_err(io::Error::other)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => ends!(addresses),
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => ends!(addresses),
        _ => None,
    })
}

async fn fill(socket: &mut TcpStream, header: &mut Vec<u8>, length: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(length, 0);
    socket.read_exact(&mut header[start..]).await.map(drop)
}
