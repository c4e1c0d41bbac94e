//! Headers that are set on the way out, such as a stream's offset.

use leveret_codec::{Properties, TableBuf, Value};

use crate::queue::Message;

pub const OFFSET_HEADER: &[u8] = b"x-stream-offset";

/// Sets a header of messages on their way out. Keep one for many, as it reuses its buffers.
#[derive(Default)]
pub struct Stamp {
    headers: TableBuf,
    properties: Vec<u8>,
}

impl Stamp {
    #[inline(never)]
    pub fn set<'a>(&'a mut self, message: &Message<'a>, name: &[u8], number: i64) -> Message<'a> {
        let properties = message.parsed_properties();
        self.headers.clear();
        for (other, value) in properties.headers.unwrap_or_default().iter() {
            if other != name {
                self.headers.insert(other, value);
            }
        }
        self.headers.insert(name, Value::I64(number));
        self.properties.clear();
        Properties {
            headers: Some(self.headers.as_table()),
            ..properties
        }
        .encode(&mut self.properties);
        Message {
            properties: &self.properties,
            ..*message
        }
    }
}
