//! Moves bytes between one socket and its connection's state machine.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::time::{Instant, Sleep, sleep_until};
use tracing::{debug, warn};

use super::buffers::{self, BUFFER_BYTES, INPUT, OUTPUT};
use super::socket::Socket;
use super::watchdog::{Verdict, Watchdog};
use crate::broker::Node;
use crate::peer::Peer;
use crate::protocol::{Connection, Stage};
use crate::queue::Outlet;
use crate::store::Position;

/// After moving this much the task yields, so that the consumers it has fed can run.
const TURN_BYTES: usize = 64 * 1024;
const MAX_SLICES: usize = 512;

pub struct Driver {
    node: Arc<Node>,
    socket: Socket,
    connection: Connection,
    outlet: Arc<Outlet>,
    watchdog: Watchdog,
    ack_timer: Option<Pin<Box<Sleep>>>,
    input: Vec<u8>,
    input_ended: bool,
    has_more: bool,
    /// How much of the connection's output has been written.
    written: usize,
    is_shut_down: bool,
    /// The positions for which the journal has been asked to wake this task, and to sync.
    requested: (Position, Position),
    room: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        buffers::borrow(&INPUT, &mut self.input);
        buffers::borrow(&OUTPUT, &mut self.connection.output().inline);
        let result = self.run(context);
        // A task that runs again at once need not copy half a large frame out and back.
        if !std::mem::take(&mut self.has_more) || self.input.len() <= buffers::LEFTOVER_BYTES {
            buffers::give_back(&INPUT, &mut self.input);
        }
        buffers::give_back(&OUTPUT, &mut self.connection.output().inline);
        result.map(|result| result.unwrap_or_else(|error| debug!("the socket failed: {error}")))
    }
}

impl Driver {
    pub fn new(
        node: &Arc<Node>,
        socket: Socket,
        peer: Peer,
        outlet: &Arc<Outlet>,
        deadline: Instant,
    ) -> Self {
        Self {
            node: node.clone(),
            socket,
            connection: Connection::new(node.clone(), peer, outlet.clone()),
            outlet: outlet.clone(),
            watchdog: Watchdog::new(deadline),
            ack_timer: None,
            input: Vec::new(),
            input_ended: false,
            has_more: false,
            written: 0,
            is_shut_down: false,
            requested: Default::default(),
            room: None,
        }
    }

    fn run(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let mut moved = 0;
        while moved < TURN_BYTES {
            let stage = self.connection.stage();
            let read = self.read(context);
            self.connection.advance(self.node.clock.now());
            self.request_sync(context);
            let written = self.write(context)?;
            if self.connection.stage() == Stage::Finished && self.connection.output().is_empty() {
                if !self.is_shut_down {
                    self.is_shut_down = match self.socket.poll_shutdown(context) {
                        // A peer that has gone needs no goodbye.
                        Poll::Ready(Err(_)) if self.input_ended => true,
                        outcome => outcome?.is_ready(),
                    };
                }
                // Closing with input unread would reset the connection, and could cost the peer our last frame.
                if self.input_ended && self.is_shut_down {
                    return Poll::Ready(Ok(()));
                }
            }
            moved += read.unwrap_or(0) + written;
            if read.is_some_and(|read| read > 0)
                || written > 0
                || stage != self.connection.stage()
                || (read.is_none() && self.may_read(context))
                || self.has_timed_out(context)
            {
                continue;
            }
            match self.watchdog.poll(stage, context) {
                Verdict::Fine
                    if self
                        .outlet
                        .park(context.waker(), self.connection.knows_of_stop()) =>
                {
                    return Poll::Pending;
                }
                Verdict::Fine => moved += 1024,
                Verdict::SendHeartbeat => self.connection.send_heartbeat(),
                Verdict::GiveUp(reason) => {
                    warn!("dropping the connection: {reason}");
                    return Poll::Ready(Ok(()));
                }
            }
        }
        context.waker().wake_by_ref();
        self.has_more = true;
        Poll::Pending
    }

    /// Otherwise has the task woken when a delivery may have.
    fn has_timed_out(&mut self, context: &mut Context) -> bool {
        let Some(time) = self.connection.next_timeout() else {
            return false;
        };
        let deadline = self.node.clock.instant_of(time);
        let timer = self
            .ack_timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(context).is_ready()
    }

    fn may_read(&mut self, context: &mut Context) -> bool {
        if self.input_ended {
            return false;
        }
        let may_read = self.connection.wants_input() && self.has_room(context);
        if !may_read && !self.connection.is_backed_up() {
            // Its heartbeats cannot be heard while the broker keeps it waiting.
            self.watchdog.peer_is_alive();
        }
        may_read
    }

    fn has_room(&mut self, context: &mut Context) -> bool {
        while self.connection.must_wait_for_room() {
            let node = &self.node;
            let room = self.room.get_or_insert_with(|| {
                let node = node.clone();
                Box::pin(async move { node.store.room().await })
            });
            if room.as_mut().poll(context).is_pending() {
                return false;
            }
            self.room = None;
        }
        self.room = None;
        self.connection
            .pacer()
            .is_none_or(|pacer| pacer.poll(context).is_ready())
    }

    /// Tells how much it read, or nothing if it did not try.
    fn read(&mut self, context: &mut Context) -> Option<usize> {
        if !self.may_read(context) {
            return None;
        }
        self.input.reserve(BUFFER_BYTES / 8);
        match self.socket.poll_read(context, &mut self.input) {
            Poll::Pending => Some(0),
            Poll::Ready(Ok(0) | Err(_)) => {
                self.input_ended = true;
                self.connection.input_ended();
                Some(0)
            }
            Poll::Ready(Ok(read)) => {
                self.watchdog.peer_is_alive();
                let used = self.connection.receive(&self.input, self.node.clock.now());
                self.input.drain(..used);
                Some(read)
            }
        }
    }

    fn request_sync(&mut self, context: &Context) {
        let Some((first, last)) = self
            .connection
            .awaited()
            .map(|positions| positions.into_inner())
        else {
            return;
        };
        let journal = &self.node.store.journal;
        let (waking_at, wanted) = self.requested;
        if first < waking_at || waking_at <= journal.synced() {
            journal.wake_when_synced(first, last, context.waker());
            self.requested = (first, last);
        } else if last > wanted {
            journal.request_sync(last);
            self.requested.1 = last;
        }
    }

    /// Writes what it can without waiting, and tells how much that was.
    fn write(&mut self, context: &mut Context) -> io::Result<usize> {
        let (output, before) = (self.connection.output(), self.written);
        while self.written < output.len() {
            let slices: SmallVec<[IoSlice; 4]> =
                output.slices_after(self.written).take(MAX_SLICES).collect();
            let Poll::Ready(written) = self.socket.poll_write(context, &slices)? else {
                break;
            };
            self.written += written;
        }
        let _ = self.socket.poll_flush(context)?;
        let (progress, is_complete) = (self.written - before, self.written == output.len());
        if progress > 0 {
            self.watchdog.has_written = true;
            if self.connection.is_backed_up() {
                self.watchdog.peer_is_alive();
            }
            if is_complete {
                self.written = 0;
                self.connection.output_written();
            }
        }
        Ok(progress)
    }
}
