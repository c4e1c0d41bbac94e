//! A minimal blocking AMQP client with one channel. `flow` drives the same connections unblocked.

mod endpoint;
mod inbox;
mod socket;
mod trust;

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use leveret_codec::*;

pub use self::endpoint::Endpoint;
use self::inbox::Inbox;
use self::socket::Socket;
pub use self::trust::tls_client;

pub const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 * 1024;
const FRAME_MIN: u32 = 4096;
/// Requests sent before their replies are read: few enough that neither side's socket fills.
const PIPELINE_DEPTH: usize = 256;

pub struct Connection {
    pub socket: Socket,
    pub inbox: Inbox,
    /// Frames not yet written.
    pub outbox: Vec<u8>,
    pub frame_max: u32,
}

/// A message read by [`Connection::receive`].
pub struct Message {
    pub reply_to: Vec<u8>,
    pub body: Vec<u8>,
}

impl Connection {
    /// Connects, logs in and opens the channel.
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let socket = Socket::connect(endpoint)?;
        let outbox = PROTOCOL_HEADER.to_vec();
        let mut connection = Self {
            socket,
            inbox: Inbox::new(),
            outbox,
            frame_max: FRAME_MAX,
        };
        connection
            .handshake(endpoint)
            .context("the handshake failed")?;
        Ok(connection)
    }

    /// Queues a method; the next wait for the broker sends it.
    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        let method = method.into();
        let on_connection = method.id().class == ConnectionOpen::ID.class;
        method.encode(if on_connection { 0 } else { CHANNEL }, &mut self.outbox);
    }

    pub fn publish(&mut self, routing_key: &[u8], properties: &Properties, body: &[u8]) {
        self.send(BasicPublish {
            routing_key,
            ..Default::default()
        });
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        encode_header(body.len(), &encoded, &mut self.outbox);
        encode_body(CHANNEL, body, self.frame_max, &mut self.outbox);
    }

    pub fn call<'a>(
        &mut self,
        method: impl Into<Method<'a>>,
        reply: MethodId,
    ) -> Result<Method<'_>> {
        self.send(method);
        self.expect(reply)
    }

    /// Makes `count` requests without waiting for each reply, and shows the replies to `seen`.
    pub fn pipeline(
        &mut self,
        count: usize,
        mut request: impl FnMut(&mut Self, usize) -> Result<()>,
        reply: MethodId,
        mut seen: impl FnMut(Method),
    ) -> Result<()> {
        for first in (0..count).step_by(PIPELINE_DEPTH) {
            let batch = first..count.min(first + PIPELINE_DEPTH);
            batch.clone().try_for_each(|index| request(self, index))?;
            for _ in batch {
                seen(self.expect(reply)?);
            }
        }
        Ok(())
    }

    pub fn expect(&mut self, id: MethodId) -> Result<Method<'_>> {
        let method = Method::parse(self.next_payload(FrameKind::Method)?)?;
        if method.id() == id {
            Ok(method)
        } else {
            Err(unexpected(&method))
        }
    }

    /// Waits for a delivery.
    pub fn receive(&mut self) -> Result<Message> {
        self.expect(BasicDeliver::ID)?;
        self.receive_content()
    }

    /// Waits for the message that follows the method just read.
    pub fn receive_content(&mut self) -> Result<Message> {
        let header = ContentHeader::parse(self.next_payload(FrameKind::Header)?)?;
        let size = header.body_size;
        let reply_to = Properties::parse(header.properties)?
            .reply_to
            .unwrap_or_default()
            .to_vec();
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.extend_from_slice(self.next_payload(FrameKind::Body)?);
        }
        Ok(Message { reply_to, body })
    }

    pub fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.outbox).map_err(socket_error)?;
        self.outbox.clear();
        self.socket.flush().map_err(socket_error)
    }

    /// Fails if anything but the reply is still on its way, such as one delivery too many.
    pub fn close(mut self) -> Result<()> {
        let close = ConnectionClose {
            reply_code: ReplyCode::Success.code(),
            ..Default::default()
        };
        self.call(close, ConnectionCloseOk::ID)?;
        // Without this, thousands of connections a second use up the ports in TIME_WAIT. It
        // fails only if the broker has already reset the socket.
        let _ = rustix::net::sockopt::set_socket_linger(self.socket.tcp(), Some(Duration::ZERO));
        Ok(())
    }

    fn handshake(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.expect(ConnectionStart::ID)?;
        let capabilities = ["authentication_failure_close", "consumer_cancel_notify"];
        let capabilities = TableBuf::from_iter(capabilities.map(|name| (name, true.into())));
        let properties = TableBuf::from_iter([
            ("product", "leveret perf".into()),
            ("capabilities", Value::Table(capabilities.as_table())),
        ]);
        let login = format!("\0{}\0{}", endpoint.user, endpoint.password);
        let start_ok = ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: "PLAIN",
            response: login.as_bytes(),
            locale: "en_US",
        };
        if let Method::ConnectionTune(tune) = self.call(start_ok, ConnectionTune::ID)?
            && tune.frame_max != 0
        {
            self.frame_max = tune.frame_max.clamp(FRAME_MIN, FRAME_MAX);
        }
        self.send(ConnectionTuneOk {
            channel_max: CHANNEL,
            frame_max: self.frame_max,
            heartbeat: 0,
        });
        self.call(
            ConnectionOpen {
                virtual_host: &endpoint.virtual_host,
            },
            ConnectionOpenOk::ID,
        )?;
        self.call(ChannelOpen {}, ChannelOpenOk::ID)?;
        Ok(())
    }

    /// Sends what is queued, and waits until the inbox holds a frame.
    pub fn await_frame(&mut self) -> Result<()> {
        self.flush()?;
        while !self.inbox.has_frame()? {
            match self.inbox.fill(&mut self.socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => bail!(socket_error(error)),
                _ => {}
            }
        }
        Ok(())
    }

    fn next_payload(&mut self, kind: FrameKind) -> Result<&[u8]> {
        self.await_frame()?;
        let frame = self.inbox.take_frame()?.context("a frame went missing")?;
        ensure!(
            frame.kind == kind,
            "expected a {kind:?} frame, got a {:?} frame",
            frame.kind
        );
        Ok(frame.payload)
    }
}

pub fn encode_header(body_size: usize, properties: &[u8], out: &mut Vec<u8>) {
    let class_id = BasicPublish::ID.class;
    ContentHeader {
        class_id,
        body_size: body_size as u64,
        properties,
    }
    .encode(CHANNEL, out);
}

/// The error for a method that the broker should not have sent, with its reason if it gave one.
#[cold]
pub fn unexpected(method: &Method) -> Error {
    match *method {
        Method::ConnectionClose(ConnectionClose {
            reply_code,
            reply_text,
            ..
        })
        | Method::ChannelClose(ChannelClose {
            reply_code,
            reply_text,
            ..
        }) => {
            let text = String::from_utf8_lossy(reply_text);
            anyhow!("the broker sent {}: {reply_code} {text:?}", method.id())
        }
        _ => anyhow!("the broker sent an unexpected {}", method.id()),
    }
}

pub fn socket_error(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!("the broker did not answer in time"),
        ErrorKind::UnexpectedEof => anyhow!("the broker closed the connection"),
        _ => Error::new(error).context("the connection failed"),
    }
}
