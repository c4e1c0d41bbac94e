//! What follows a method that carries a message: a header with its properties, then the body.

use crate::frame::encode_frame;
use crate::parse::{self, Parsed};
use crate::{DecodeError, FRAME_OVERHEAD, Frame, FrameKind, Table, put};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class_id: u16,
    pub body_size: u64,
    /// The property flags and list as they arrived; [`Properties::parse`] checks them.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let (input, class_id) = parse::finish(parse::short(payload))?;
        let (input, _weight) = parse::finish(parse::short(input))?;
        let (properties, body_size) = parse::finish(parse::long_long(input))?;
        Ok(Self {
            class_id,
            body_size,
            properties,
        })
    }

    /// Appends a whole header frame.
    #[inline]
    pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
        encode_frame(FrameKind::Header, channel, out, |out| {
            put::short(out, self.class_id);
            put::short(out, 0);
            put::long_long(out, self.body_size);
            out.extend_from_slice(self.properties);
        });
    }
}

/// Appends `body` as frames of at most `frame_max` bytes, where zero means no limit.
/// An empty body has no frames.
#[inline]
pub fn encode_body(channel: u16, mut body: &[u8], frame_max: u32, out: &mut Vec<u8>) {
    let frame_max = if frame_max == 0 { u32::MAX } else { frame_max };
    let max_payload = (frame_max as usize).saturating_sub(FRAME_OVERHEAD).max(1);
    while !body.is_empty() {
        let (payload, rest) = body.split_at(body.len().min(max_payload));
        Frame {
            kind: FrameKind::Body,
            channel,
            payload,
        }
        .encode(out);
        body = rest;
    }
}

/// Lists each property once, in wire order, with the bit that flags its presence.
macro_rules! properties {
    ($($(#[$doc:meta])* $bit:literal $name:ident: $kind:ident -> $type:ty,)*) => {
        /// The properties of a message. Strings stay bytes, since clients put anything in them.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Reads the flags and the list, and validates the headers.
            #[inline]
            pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                parse::whole(Self::parse_fields(bytes))
            }

            /// Appends the flags and the list.
            #[inline]
            pub fn encode(&self, out: &mut Vec<u8>) {
                put::short(out, $(u16::from(self.$name.is_some()) << $bit)|*);
                $(if let Some(value) = self.$name {
                    put::$kind(out, value);
                })*
            }

            #[inline]
            fn parse_fields(input: &'a [u8]) -> Parsed<'a, Self> {
                let (mut input, flags) = parse::short(input)?;
                let mut properties = Self::default();
                $(if flags & (1 << $bit) != 0 {
                    let (rest, value) = parse::$kind(input)?;
                    (input, properties.$name) = (rest, Some(value));
                })*
                Ok((input, properties))
            }
        }
    };
}

properties! {
    15 content_type: short_bytes -> &'a [u8],
    14 content_encoding: short_bytes -> &'a [u8],
    13 headers: table -> Table<'a>,
    /// 2 is persistent.
    12 delivery_mode: octet -> u8,
    11 priority: octet -> u8,
    10 correlation_id: short_bytes -> &'a [u8],
    9 reply_to: short_bytes -> &'a [u8],
    /// Milliseconds, as decimal text.
    8 expiration: short_bytes -> &'a [u8],
    7 message_id: short_bytes -> &'a [u8],
    6 timestamp: long_long -> u64,
    /// The property that the specification calls `type`.
    5 kind: short_bytes -> &'a [u8],
    4 user_id: short_bytes -> &'a [u8],
    3 app_id: short_bytes -> &'a [u8],
    2 cluster_id: short_bytes -> &'a [u8],
}
