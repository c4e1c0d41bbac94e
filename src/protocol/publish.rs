//! Assembles a published message from its frames, checks it, and adds it to a batch.

use leveret_codec::{
    BasicPublish, BasicReturn, ContentHeader, Properties, ReplyCode, Table, TableBuf, Value,
};

use super::channel::Channel;
use super::link::{Link, Output, Session};
use crate::arguments::parse_expiration;
use crate::broker::{Publication, REPLY_TO, Ticket};
use crate::error::AmqpError;
use crate::queue::Message;
use crate::stats::Count;

/// Buffers larger than this are not kept for the next message.
const KEEP_BYTES: usize = 4096;
/// The most that the messages of one open transaction may take, as they wait in memory.
const TRANSACTION_BYTES: usize = 1 << 30;

/// The message whose frames are arriving.
#[derive(Default)]
pub struct Incoming {
    pub expects: Expects,
    mandatory: bool,
    /// The exchange, the routing key and the properties, one after the other.
    head: Vec<u8>,
    key_start: usize,
    properties_start: usize,
    body_size: usize,
    /// Used only if the body takes more than one frame.
    body: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Expects {
    #[default]
    Method,
    Header,
    Body,
}

impl Channel {
    #[inline]
    pub fn start_publish(&mut self, publish: BasicPublish) -> Result<(), AmqpError> {
        if publish.immediate {
            return Err(AmqpError::not_implemented("immediate=true"));
        }
        let incoming = &mut self.incoming;
        (incoming.expects, incoming.mandatory) = (Expects::Header, publish.mandatory);
        incoming.head.clear();
        incoming.head.extend_from_slice(publish.exchange);
        incoming.key_start = incoming.head.len();
        incoming.head.extend_from_slice(publish.routing_key);
        incoming.properties_start = incoming.head.len();
        Ok(())
    }

    #[inline]
    pub fn content_header(
        &mut self,
        payload: &[u8],
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let header = ContentHeader::parse(payload).map_err(|error| {
            AmqpError::frame_error(format!("malformed content header: {error}"))
        })?;
        if header.class_id != BasicPublish::ID.class {
            let class = header.class_id;
            return Err(AmqpError::unexpected_frame(format!(
                "expected content header for class 60, got one for class {class} instead"
            )));
        }
        let (size, limit) = (header.body_size, link.node.config.max_message_size);
        if size > limit as u64 {
            return Err(AmqpError::precondition_failed(format!(
                "message size {size} is larger than configured max size {limit}"
            )));
        }
        self.incoming.head.extend_from_slice(header.properties);
        (self.incoming.expects, self.incoming.body_size) = (Expects::Body, size as usize);
        if size == 0 {
            self.publish(&[], link, out)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn content_body(
        &mut self,
        payload: &[u8],
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let Incoming {
            body, body_size, ..
        } = &mut self.incoming;
        if payload.len() > *body_size - body.len() {
            return Err(AmqpError::frame_error(format!(
                "the body is longer than the {body_size} bytes that its header announced"
            )));
        }
        if payload.len() == *body_size {
            return self.publish(payload, link, out);
        }
        if body.capacity() - body.len() < payload.len() {
            // Memory follows what has arrived, not what was announced.
            body.reserve_exact((8 * (body.len() + payload.len())).min(*body_size) - body.len());
        }
        body.extend_from_slice(payload);
        if body.len() < *body_size {
            return Ok(());
        }
        let body = std::mem::take(body);
        self.publish(&body, link, out)
    }

    #[inline]
    fn publish(&mut self, body: &[u8], link: &mut Link, out: &mut Output) -> Result<(), AmqpError> {
        self.incoming.expects = Expects::Method;
        let Incoming {
            key_start,
            properties_start,
            ..
        } = self.incoming;
        let head = std::mem::take(&mut self.incoming.head);
        let encoded = &head[properties_start..];
        let properties = Properties::parse(encoded)
            .map_err(|error| AmqpError::frame_error(format!("malformed properties: {error}")))?;
        if let Some(claimed) = properties.user_id {
            link.session.rights.check_user_id(claimed)?;
        }
        let message = Message {
            exchange: &head[..key_start],
            routing_key: &head[key_start..properties_start],
            properties: encoded,
            body,
            ttl_ms: properties.expiration.map(parse_expiration).transpose()?,
            ..Message::default()
        };
        let has_copies = |headers: Table| {
            headers
                .iter()
                .any(|(name, _)| matches!(name, b"CC" | b"BCC"))
        };
        if properties.headers.is_some_and(has_copies)
            || properties.reply_to == Some(REPLY_TO.as_bytes())
        {
            self.rewrite_and_route(message, properties, link, out)?;
        } else {
            self.route(
                &Publication {
                    message,
                    properties: &properties,
                    copies: &[],
                },
                link,
                out,
            )?;
        }
        if head.capacity() <= KEEP_BYTES {
            self.incoming.head = head;
        }
        Ok(())
    }

    /// Gives a request its reply address, and takes the keys out of `CC` and `BCC`.
    fn rewrite_and_route(
        &mut self,
        message: Message,
        properties: Properties,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let (mut shown, mut blind, mut copies) = (TableBuf::new(), TableBuf::new(), Vec::new());
        for (name, value) in properties.headers.unwrap_or_default().iter() {
            match (name, value) {
                (b"CC" | b"BCC", Value::Array(keys)) => {
                    copies.extend(keys.iter().filter_map(|key| key.as_bytes()))
                }
                (b"CC" | b"BCC", _) => {
                    let (name, kind) = (name.escape_ascii(), value.type_name());
                    return Err(AmqpError::precondition_failed(format!(
                        "invalid message: header {name} must be an array, not {kind}"
                    )));
                }
                _ => {}
            }
            (if name == b"BCC" {
                &mut blind
            } else {
                &mut shown
            })
            .insert(name, value);
        }
        let (mut address, mut encoded, mut properties) = (Vec::new(), Vec::new(), properties);
        if properties.reply_to == Some(REPLY_TO.as_bytes()) {
            let own = self.subscriptions.reply_address().ok_or_else(|| {
                AmqpError::precondition_failed("fast reply consumer does not exist")
            })?;
            address.extend_from_slice(own.as_bytes());
            properties.reply_to = Some(&address);
        }
        properties.headers = properties.headers.map(|_| shown.as_table());
        properties.encode(&mut encoded);
        let message = Message {
            properties: &encoded,
            blind_keys: blind.as_table().as_bytes(),
            ..message
        };
        self.route(
            &Publication {
                message,
                properties: &properties,
                copies: &copies,
            },
            link,
            out,
        )
    }

    #[inline]
    fn route(
        &mut self,
        publication: &Publication,
        link: &mut Link,
        out: &mut Output,
    ) -> Result<(), AmqpError> {
        let (message, channel) = (&publication.message, self.number);
        let Session { rights, vhost, .. } = &mut link.session;
        let is_topic = |exchange: &str| vhost.is_topic_exchange(exchange);
        rights.check_publish(message.exchange, message.routing_key, is_topic)?;
        for key in publication.copies {
            rights.check_publish(message.exchange, key, is_topic)?;
        }
        let routes = link.finder.find(vhost, publication)?;
        let traffic = &self.report.traffic;
        traffic.published(message.body.len(), routes.queue_count());
        let (batch, returns) = match &mut self.transaction {
            None => (&mut link.batch, out),
            Some(transaction) => {
                transaction.bytes += message.encoded_len();
                if transaction.bytes > TRANSACTION_BYTES {
                    return Err(AmqpError::precondition_failed(format!(
                        "transaction is larger than {TRANSACTION_BYTES} bytes"
                    )));
                }
                (&mut transaction.batch, &mut transaction.returns)
            }
        };
        if routes.is_unroutable() && !self.incoming.mandatory {
            traffic[Count::DropUnroutable].add(1);
        } else if routes.is_unroutable() {
            traffic[Count::ReturnUnroutable].add(1);
            let (
                code,
                &Message {
                    exchange,
                    routing_key,
                    ..
                },
            ) = (ReplyCode::NoRoute, message);
            BasicReturn {
                reply_code: code.code(),
                reply_text: code.name(),
                exchange,
                routing_key,
            }
            .encode(channel, returns.frames());
            returns.content(channel, link.session.frame_max, message, None);
        }
        let ticket = self.confirms.as_mut().map(|confirms| Ticket {
            channel,
            seq: confirms.next_publish(),
        });
        batch.publish(publication, routes, link.now, ticket);
        if ticket.is_some() {
            self.enlist(link);
        }
        Ok(())
    }
}
