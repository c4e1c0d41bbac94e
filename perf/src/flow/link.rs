//! A connection on the event loop: it never blocks, and remembers what the socket is ready for.

use std::io::{ErrorKind, Write};
use std::os::fd::AsRawFd;

use anyhow::Result;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::client::{Connection, socket_error};

pub struct Link {
    pub connection: Connection,
    pub readable: bool,
    pub writable: bool,
    /// No further event will come, so reading goes on until it meets the end.
    hung_up: bool,
}

impl Link {
    pub fn new(connection: Connection, registry: &Registry, token: Token) -> Result<Self> {
        connection.socket.tcp().set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(
            &mut SourceFd(&connection.socket.tcp().as_raw_fd()),
            token,
            interest,
        )?;
        Ok(Self {
            readable: connection.socket.is_tls(),
            connection,
            writable: true,
            hung_up: false,
        })
    }

    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    /// Reads once into the inbox. A short read emptied the socket, which saves asking again.
    pub fn read(&mut self) -> Result<()> {
        self.readable = match self.connection.inbox.fill(&mut self.connection.socket) {
            Ok(more) => more || self.hung_up || self.connection.socket.is_tls(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => return Err(socket_error(error)),
        };
        Ok(())
    }

    /// Writes what the socket will take of `bytes`, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let socket = &mut self.connection.socket;
        if !self.writable || (bytes.is_empty() && !socket.has_unsent()) {
            return Ok(0);
        }
        let written = match socket.write(bytes) {
            Ok(written) => written,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) => return Err(socket_error(error)),
        };
        self.writable = written == bytes.len() && !socket.has_unsent();
        Ok(written)
    }

    /// Writes what the socket will take of the outbox.
    pub fn flush(&mut self) -> Result<()> {
        let mut outbox = std::mem::take(&mut self.connection.outbox);
        let written = self.write(&outbox)?;
        outbox.drain(..written);
        self.connection.outbox = outbox;
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.connection.socket.tcp().set_nonblocking(false)?;
        self.connection.close()
    }
}
