//! Parsers and encoders for AMQP 0-9-1 as RabbitMQ speaks it.
//!
//! Nothing here does I/O. Parsed values borrow from their input, and encoders append to a `Vec`.
//!
//! ```
//! use leveret_codec::{BasicAck, Frame, Method};
//!
//! let ack = BasicAck { delivery_tag: 7, multiple: false };
//! let mut wire = Vec::new();
//! ack.encode(1, &mut wire);
//!
//! let frame = Frame::parse(&wire, 4096)?.expect("a whole frame");
//! assert_eq!(Method::parse(frame.payload)?, Method::BasicAck(ack));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod content;
mod error;
mod frame;
mod method;
mod parse;
mod put;
mod reply_code;
mod table;
mod value;

pub use content::{ContentHeader, Properties, encode_body};
pub use error::{DecodeError, FrameError, MethodError};
pub use frame::{
    FRAME_END, FRAME_HEADER_LEN, FRAME_OVERHEAD, Frame, FrameKind, PROTOCOL_HEADER, frame_header,
};
pub use method::*;
pub use reply_code::ReplyCode;
pub use table::{Array, ArrayBuf, MAX_TABLE_DEPTH, Table, TableBuf};
pub use value::Value;
