//! The messages within a chunk. Unlike the broker's own form, this one is checked as it is read.
//!
//! A record is five varints, then four fields: the milliseconds since the record before, the
//! lengths of exchange, routing key, properties and body, and their bytes.

use std::borrow::Cow;

use leveret_codec::Properties;

use super::MessageId;
use crate::queue::Message;

/// A message of the archive.
pub struct Found<'a> {
    pub id: MessageId,
    pub message: Message<'a>,
    pub key: Option<Cow<'a, [u8]>>,
}

#[inline]
pub fn write(message: &Message, elapsed_ms: u64, out: &mut Vec<u8>) {
    let fields = [
        message.exchange,
        message.routing_key,
        message.properties,
        message.body,
    ];
    let (mut room, lengths) = ([0; 32], fields.map(|field| field.len() as u32));
    let start = postcard::to_slice(&(elapsed_ms, lengths), &mut room).expect("they fit");
    out.extend_from_slice(start);
    fields.iter().for_each(|field| out.extend_from_slice(field));
}

/// Decodes the record at the front of `bytes`, and advances past it.
pub fn read<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Message<'a>, Properties<'a>)> {
    let (elapsed_ms, lengths): (u64, [u32; 4]);
    ((elapsed_ms, lengths), *bytes) = postcard::take_from_bytes(bytes).ok()?;
    let [exchange, routing_key, properties, body] =
        lengths.map(|len| bytes.split_off(..len as usize));
    let is_short = |field: &&[u8]| field.len() <= u8::MAX.into();
    let message = Message {
        exchange: exchange.filter(is_short)?,
        routing_key: routing_key.filter(is_short)?,
        properties: properties?,
        body: body?,
        ..Message::default()
    };
    let properties = Properties::parse(message.properties).ok()?;
    Some((elapsed_ms, message, properties))
}

/// The business key. An integer counts as its decimal text.
#[inline]
pub fn key_of<'a>(properties: &Properties<'a>, header: Option<&[u8]>) -> Option<Cow<'a, [u8]>> {
    let Some(header) = header else {
        return properties.correlation_id.map(Cow::from);
    };
    let value = properties.headers?.get(header)?;
    let as_number = || Some(value.as_integer()?.to_string().into_bytes().into());
    value.as_bytes().map(Cow::from).or_else(as_number)
}
