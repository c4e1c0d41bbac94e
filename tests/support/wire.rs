//! A bare socket, for what lapin will not send or does not show.

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use leveret_codec::{
    BasicPublish, ChannelOpen, ConnectionOpen, ConnectionStartOk, ConnectionTuneOk, ContentHeader,
    FRAME_OVERHEAD, Frame, FrameKind, Method, PROTOCOL_HEADER, encode_body,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::within_deadline;

const FRAME_MAX: u32 = 131_072;

pub const NO_PROPERTIES: &[u8] = &[0, 0];

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Wire {
    socket: Box<dyn Stream>,
    frame_max: u32,
    input: Vec<u8>,
    /// The payload that the last method borrows from.
    payload: Vec<u8>,
}

impl Wire {
    /// A socket on which nothing has been sent.
    pub async fn connect(addr: SocketAddr) -> Result<Self> {
        Ok(Self::over(TcpStream::connect(addr).await?))
    }

    pub fn over(socket: impl Stream + 'static) -> Self {
        Self {
            socket: Box::new(socket),
            frame_max: FRAME_MAX,
            input: Vec::new(),
            payload: Vec::new(),
        }
    }

    /// A connection that has logged in and opened channel 1, without heartbeats.
    pub async fn open(addr: SocketAddr) -> Result<Self> {
        Self::open_tuned(addr, FRAME_MAX, 0).await
    }

    pub async fn open_tuned(addr: SocketAddr, frame_max: u32, heartbeat: u16) -> Result<Self> {
        Self::connect(addr).await?.tune(frame_max, heartbeat).await
    }

    /// Does on any socket what [`Self::open`] does.
    pub async fn log_in(self) -> Result<Self> {
        self.tune(FRAME_MAX, 0).await
    }

    async fn tune(self, frame_max: u32, heartbeat: u16) -> Result<Self> {
        let mut wire = self;
        wire.frame_max = frame_max;
        wire.write(&PROTOCOL_HEADER).await?;
        wire.next_method().await?;
        let login = ConnectionStartOk {
            mechanism: "PLAIN",
            response: b"\0guest\0guest",
            locale: "en_US",
            ..Default::default()
        };
        wire.send(0, login).await?;
        wire.next_method().await?;
        let tuning = ConnectionTuneOk {
            channel_max: 16,
            frame_max,
            heartbeat,
        };
        wire.send(0, tuning).await?;
        wire.send(0, ConnectionOpen { virtual_host: "/" }).await?;
        wire.next_method().await?;
        wire.send(1, ChannelOpen {}).await?;
        let reply = wire.next_method().await?;
        ensure!(matches!(reply, Method::ChannelOpenOk(_)), "got {reply:?}");
        Ok(wire)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn send(&mut self, channel: u16, method: impl Into<Method<'_>>) -> Result<()> {
        let mut bytes = Vec::new();
        method.into().encode(channel, &mut bytes);
        self.write(&bytes).await
    }

    pub async fn finish_writing(&mut self) {
        // This fails only if the broker has already hung up.
        let _ = self.socket.shutdown().await;
    }

    /// Skips frames of other kinds, and fails on any that is larger than agreed.
    pub async fn next_method(&mut self) -> Result<Method<'_>> {
        loop {
            let Some(frame) = Frame::parse(&self.input, self.frame_max - FRAME_OVERHEAD as u32)?
            else {
                ensure!(self.read_more().await?, "the broker hung up");
                continue;
            };
            let (kind, len) = (frame.kind, frame.wire_len());
            self.payload = frame.payload.to_vec();
            self.input.drain(..len);
            if matches!(kind, FrameKind::Method) {
                return Ok(Method::parse(&self.payload)?);
            }
        }
    }

    /// The code and text of the `connection.close` that must come next.
    pub async fn connection_close(&mut self) -> Result<(u16, String)> {
        match self.next_method().await? {
            Method::ConnectionClose(close) => Ok((
                close.reply_code,
                String::from_utf8_lossy(close.reply_text).into(),
            )),
            other => bail!("expected connection.close, but got {other:?}"),
        }
    }

    /// Everything unread, once the broker has hung up.
    pub async fn read_to_end(mut self) -> Result<Vec<u8>> {
        within_deadline("the broker to hang up", async {
            while self.read_more().await? {}
            Ok(self.input)
        })
        .await?
    }

    async fn read_more(&mut self) -> Result<bool> {
        match within_deadline("a frame", self.socket.read_buf(&mut self.input)).await? {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(false),
            read => Ok(read? > 0),
        }
    }
}

/// The frames of a publish on channel 1, split for the smallest `frame_max`. The header may lie
/// about the body.
pub fn publish_frames(queue: &str, properties: &[u8], body_size: u64, body: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    BasicPublish {
        routing_key: queue.as_bytes(),
        ..Default::default()
    }
    .encode(1, &mut frames);
    ContentHeader {
        class_id: 60,
        body_size,
        properties,
    }
    .encode(1, &mut frames);
    encode_body(1, body, 4096, &mut frames);
    frames
}
