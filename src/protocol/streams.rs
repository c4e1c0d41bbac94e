//! What consuming from a stream adds: its checks, and the offset in each delivery.

use std::sync::Arc;

use leveret_codec::{Properties, TableBuf, Value};

use super::link::Link;
use crate::arguments::Reading;
use crate::broker::Queue;
use crate::error::AmqpError;
use crate::queue::{Consumer, Message};

pub const OFFSET_HEADER: &[u8] = b"x-stream-offset";

impl Link {
    /// Tells whether the consumer was added. If not, it is to be tried again when a page is loaded.
    pub fn add_reader(
        &mut self,
        queue: &Arc<Queue>,
        consumer: Consumer,
        reading: Reading,
    ) -> Result<bool, AmqpError> {
        let vhost = self.session.vhost.clone();
        let what = vhost.queue_named(queue.name());
        if consumer.prefetch == 0 {
            return Err(AmqpError::precondition_failed(format!(
                "consumer prefetch count is not set for stream {what}"
            )));
        }
        if consumer.no_ack {
            return Err(AmqpError::not_implemented(format!(
                "automatic acknowledgement not supported by stream {what}"
            )));
        }
        let (id, group) = (consumer.id, reading.group.clone());
        let is_added = self
            .with_queue(queue, |state, context| {
                state.add_reader(consumer, reading, context)
            })?
            .map_err(|error| AmqpError::precondition_failed(format!("{what}: {error}")))?;
        if let Some(group) = group.filter(|_| is_added) {
            vhost.join_group(&self.node, &group, queue, id, self.id);
        }
        Ok(is_added)
    }
}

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
