//! Sockets: the listener, and one task for each connection.

mod buffers;
mod driver;
mod watchdog;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tracing::{Instrument, info_span, warn};

use self::driver::Driver;
use crate::broker::Node;
use crate::peer::Peer;
use crate::queue::Outlet;

/// Room for a whole fleet of clients that reconnect at once.
const ACCEPT_BACKLOG: u32 = 4096;
/// Accepting fails while file descriptors are used up, and would otherwise spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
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
    socket.listen(ACCEPT_BACKLOG)
}

/// Serves AMQP until the broker stops, and returns once every connection has ended.
pub async fn serve(node: Arc<Node>, listener: TcpListener) {
    let (mut tasks, mut outlets) = (JoinSet::new(), HashMap::default());
    let mut stopping = std::pin::pin!(node.stopping.cancelled());
    loop {
        tokio::select! {
            () = &mut stopping => break,
            Some(ended) = tasks.join_next_with_id() => {
                outlets.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => {
                    let outlet = Arc::<Outlet>::default();
                    let Ok(local_addr) = socket.local_addr() else { continue };
                    let ends = Peer { addr: peer, local_addr, tls: None };
                    let driver = Driver::new(&node, socket, ends, &outlet);
                    outlets.insert(tasks.spawn(driver.instrument(info_span!("connection", %peer))).id(), outlet);
                }
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    outlets.values().for_each(|outlet| outlet.stop());
    while tasks.join_next().await.is_some() {}
}
