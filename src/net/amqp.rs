//! One task for each AMQP connection.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::either::Either;
use tracing::instrument::Instrumented;
use tracing::{Instrument, info_span};

use super::driver::Driver;
use super::listener::{Gate, Listener};
use super::socket::Socket;
use crate::broker::Node;
use crate::peer::Peer;
use crate::queue::Outlet;

/// Serves until the broker stops, and returns once every connection has ended.
pub async fn serve(node: Arc<Node>, listener: Listener) {
    let (mut tasks, mut outlets) = (JoinSet::new(), HashMap::default());
    let mut stopping = std::pin::pin!(node.stopping.cancelled());
    loop {
        tokio::select! {
            () = &mut stopping => break,
            Some(ended) = tasks.join_next_with_id() => {
                outlets.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            (socket, peer) = listener.accept() => {
                let arrival = Arrival {
                    node: node.clone(),
                    peer,
                    outlet: Arc::default(),
                    deadline: Instant::now() + node.config.handshake_timeout,
                };
                let outlet = arrival.outlet.clone();
                let task = if listener.gate.is_open() {
                    tasks.spawn(arrival.drive(socket.into()))
                } else {
                    tasks.spawn(arrival.through(listener.gate.clone(), socket))
                };
                outlets.insert(task.id(), outlet);
            }
        }
    }
    drop(listener);
    outlets.values().for_each(|outlet| outlet.stop());
    while tasks.join_next().await.is_some() {}
}

struct Arrival {
    node: Arc<Node>,
    peer: Peer,
    outlet: Arc<Outlet>,
    /// For the PROXY header, TLS and AMQP's handshake together.
    deadline: Instant,
}

impl Arrival {
    fn drive(self, socket: Socket) -> Instrumented<Driver> {
        let span = info_span!("connection", peer = %self.peer.addr);
        Driver::new(&self.node, socket, self.peer, &self.outlet, self.deadline).instrument(span)
    }

    async fn through(mut self, gate: Gate, socket: TcpStream) {
        // Boxed, or the task would keep the handshake's size for the connection's whole life.
        let admission = Box::pin(async {
            let admitted = gate.admit(socket, &mut self.peer, self.deadline);
            Some(
                match self.node.stopping.run_until_cancelled(admitted).await?? {
                    Either::Left(plain) => Socket::from(plain),
                    Either::Right(secure) => Socket::from(secure),
                },
            )
        });
        if let Some(socket) = admission.await {
            self.drive(socket).await;
        }
    }
}
