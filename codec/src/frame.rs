//! The envelope around everything on the wire: type, channel, size, payload, end marker.

use crate::FrameError;

/// What a client sends first, and what a server answers to any other opening.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
pub const FRAME_HEADER_LEN: usize = 7;
/// The bytes of a frame that are not payload.
pub const FRAME_OVERHEAD: usize = FRAME_HEADER_LEN + 1;
pub const FRAME_END: u8 = 0xce;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Reads the frame at the start of `input`, or returns `None` if more bytes are needed.
    ///
    /// A bad type or size is refused from the first seven bytes, so that a peer cannot make the
    /// caller buffer a frame that will never be accepted.
    #[inline]
    pub fn parse(input: &'a [u8], max_payload: u32) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, c0, c1, size @ ..], rest)) =
            input.split_first_chunk::<FRAME_HEADER_LEN>()
        else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size = u32::from_be_bytes(size);
        if size > max_payload {
            return Err(FrameError::TooLarge {
                size,
                max: max_payload,
            });
        }
        let channel = u16::from_be_bytes([c0, c1]);
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => Ok(Some(Self {
                kind,
                channel,
                payload,
            })),
            Some((_, &[other, ..])) => Err(FrameError::BadEnd(other)),
            _ => Ok(None),
        }
    }

    /// How many bytes of the stream this frame takes.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.wire_len());
        out.extend_from_slice(&frame_header(self.kind, self.channel, self.payload.len()));
        out.extend_from_slice(self.payload);
        out.push(FRAME_END);
    }
}

/// The bytes before a payload, for a caller that writes the payload and [`FRAME_END`] itself.
#[inline]
pub fn frame_header(kind: FrameKind, channel: u16, payload_len: usize) -> [u8; FRAME_HEADER_LEN] {
    let [c0, c1] = channel.to_be_bytes();
    let [s0, s1, s2, s3] = (payload_len as u32).to_be_bytes();
    [kind as u8, c0, c1, s0, s1, s2, s3]
}

/// Appends a frame whose size is known only once `payload` has written it.
#[inline]
pub(crate) fn encode_frame(
    kind: FrameKind,
    channel: u16,
    out: &mut Vec<u8>,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    out.extend_from_slice(&frame_header(kind, channel, 0));
    let start = out.len();
    payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}
