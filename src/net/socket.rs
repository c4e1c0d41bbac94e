//! An AMQP connection's socket, plain or with TLS.
//!
//! Left to itself, rustls reads 4 KiB at a time and hands over one record at a time. Here it is
//! fed all that one large read brings, so a batch is as large as over plain TCP, and no whole
//! record ever waits inside rustls where the socket's readiness would not tell of it.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::ServerConnection;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::io::poll_read_buf;

use super::buffers::BUFFER_BYTES;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(BUFFER_BYTES));
}

pub struct Socket {
    tcp: TcpStream,
    tls: Option<Box<ServerConnection>>,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Self {
        Self { tcp, tls: None }
    }
}

impl From<TlsStream<TcpStream>> for Socket {
    fn from(stream: TlsStream<TcpStream>) -> Self {
        let (tcp, mut tls) = stream.into_inner();
        tls.set_buffer_limit(Some(BUFFER_BYTES));
        Self {
            tcp,
            tls: Some(Box::new(tls)),
        }
    }
}

impl Socket {
    /// Appends to `input`, and tells how much that was. 0 is the end.
    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context,
        input: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let Some(tls) = &mut self.tls else {
            return poll_read_buf(Pin::new(&mut self.tcp), context, input);
        };
        let before = input.len();
        // The first bytes may have come with the end of the handshake.
        let mut has_ended = take_plaintext(tls, input)?;
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            while input.len() == before && !has_ended {
                ciphertext.clear();
                has_ended =
                    ready!(poll_read_buf(Pin::new(&mut self.tcp), context, ciphertext))? == 0;
                let mut rest = &ciphertext[..];
                while !rest.is_empty() && !has_ended {
                    tls.read_tls(&mut rest)?;
                    tls.process_new_packets().map_err(io::Error::other)?;
                    has_ended = take_plaintext(tls, input)?;
                }
            }
            Poll::Ready(Ok(input.len() - before))
        })
    }

    /// With TLS, what it takes may not have reached the socket until [`Self::poll_flush`] is ready.
    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(context))?;
        match (&mut self.tls, slices) {
            (Some(tls), _) => Poll::Ready(tls.writer().write_vectored(slices)),
            (None, [only]) => Pin::new(&mut self.tcp).poll_write(context, only),
            (None, several) => Pin::new(&mut self.tcp).poll_write_vectored(context, several),
        }
    }

    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            match tls.write_tls(&mut Unblocked(&mut self.tcp, context)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                written => written?,
            };
        }
        Poll::Ready(Ok(()))
    }

    /// Sends all that is left, and then the end of the stream.
    pub fn poll_shutdown(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls {
            // Only the first call sends anything.
            tls.send_close_notify();
        }
        ready!(self.poll_flush(context))?;
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}

/// Moves what has been decrypted, and tells whether the peer has said that there is no more.
fn take_plaintext(tls: &mut ServerConnection, input: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        let mut reader = tls.reader();
        let taken = match reader.fill_buf() {
            Ok([]) => return Ok(true),
            Ok(record) => {
                input.extend_from_slice(record);
                record.len()
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        };
        reader.consume(taken);
    }
}

/// A socket as rustls wants it: one that is full gives `WouldBlock`, and wakes the task later.
struct Unblocked<'a, 'b>(&'a mut TcpStream, &'a mut Context<'b>);

impl Write for Unblocked<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match Pin::new(&mut *self.0).poll_write_vectored(self.1, slices) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
