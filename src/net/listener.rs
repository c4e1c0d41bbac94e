//! A listening socket, and what a peer goes through before it speaks AMQP or HTTP.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::{debug, warn};

use super::proxy;
use super::tls::Tls;
use crate::peer::Peer;

/// Room for a whole fleet of clients that reconnect at once.
const ACCEPT_BACKLOG: u32 = 4096;
/// Accepting fails while file descriptors are used up, and would otherwise spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub type Stream = Either<TcpStream, TlsStream<TcpStream>>;

pub struct Listener {
    socket: TcpListener,
    pub addr: SocketAddr,
    pub gate: Gate,
}

#[derive(Clone)]
pub struct Gate {
    pub expects_proxy: bool,
    pub tls: Option<Arc<Tls>>,
}

impl Listener {
    pub fn bind(address: SocketAddr, gate: Gate) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit these.
        socket.set_nodelay(true)?;
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        let socket = socket.listen(ACCEPT_BACKLOG)?;
        Ok(Self {
            addr: socket.local_addr()?,
            socket,
            gate,
        })
    }

    pub async fn accept(&self) -> (TcpStream, Peer) {
        loop {
            match self.try_accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn try_accept(&self) -> io::Result<(TcpStream, Peer)> {
        let (socket, addr) = self.socket.accept().await?;
        let local_addr = if self.addr.ip().is_unspecified() {
            socket.local_addr()?
        } else {
            self.addr
        };
        Ok((
            socket,
            Peer {
                addr,
                local_addr,
                proxy: None,
                tls: None,
            },
        ))
    }
}

impl Gate {
    pub fn is_open(&self) -> bool {
        !self.expects_proxy && self.tls.is_none()
    }

    /// Logs why a peer is turned away.
    pub async fn admit(
        &self,
        socket: TcpStream,
        peer: &mut Peer,
        deadline: Instant,
    ) -> Option<Stream> {
        match timeout_at(deadline, self.handshake(socket, peer)).await {
            Ok(Ok(stream)) => return Some(stream),
            // Load balancers probe like this.
            Ok(Err(error))
                if matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                ) =>
            {
                debug!(peer = %peer.addr, "it hung up before the handshake ended");
            }
            Ok(Err(error)) => warn!(peer = %peer.addr, "dropping the connection: {error}"),
            Err(_) => warn!(peer = %peer.addr, "dropping the connection: the handshake timed out"),
        }
        None
    }

    async fn handshake(&self, mut socket: TcpStream, peer: &mut Peer) -> io::Result<Stream> {
        if self.expects_proxy {
            proxy::read_header(&mut socket, peer).await?;
        }
        let Some(tls) = &self.tls else {
            return Ok(Either::Left(socket));
        };
        let (stream, details) = tls.accept(socket).await?;
        peer.tls = Some(details);
        Ok(Either::Right(stream))
    }
}
