//! A socket to the broker, plain or with TLS, blocking or not.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use rustls::ClientConnection;

use super::Endpoint;

/// Without a buffer of this size, rustls would ask the system for 4 KiB at a time.
const CIPHERTEXT_BYTES: usize = 256 * 1024;

pub struct Socket {
    stream: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
}

impl Socket {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut tcp = TcpStream::connect(&endpoint.addresses[..])
            .with_context(|| format!("cannot connect to {:?}", endpoint.addresses))?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(endpoint.timeout))?;
        tcp.set_write_timeout(Some(endpoint.timeout))?;
        let Some((config, name)) = endpoint.tls.clone() else {
            return Ok(Self {
                stream: BufReader::with_capacity(0, tcp),
                tls: None,
            });
        };
        let mut tls = Box::new(ClientConnection::new(config, name)?);
        tls.set_buffer_limit(None);
        tls.complete_io(&mut tcp)
            .context("the TLS handshake failed")?;
        Ok(Self {
            stream: BufReader::with_capacity(CIPHERTEXT_BYTES, tcp),
            tls: Some(tls),
        })
    }

    pub fn tcp(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// With TLS, a short read does not mean that nothing more has arrived.
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether something that `write` took is waiting for room in the socket.
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return self.stream.get_mut().read(buffer);
        };
        let mut filled = 0;
        while filled < buffer.len() {
            match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if filled > 0 && self.stream.buffer().is_empty() => break,
                Err(_) => {
                    tls.read_tls(&mut self.stream)?;
                    tls.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
        Ok(filled)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(tls) = &mut self.tls else {
            return self.stream.get_mut().write(bytes);
        };
        let taken = tls.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.stream.get_mut())?;
        }
        Ok(())
    }
}
