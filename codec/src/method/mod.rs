//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, each described once.
//!
//! Names are `&str`. The exchange and routing key of a message stay bytes, so that the path of
//! every message pays for no UTF-8 check.

mod generate;
#[cfg(test)]
mod tests;

use std::{array, fmt};

use self::generate::{field_type, methods};
use crate::frame::encode_frame;
use crate::parse::{self, Parsed};
use crate::{FrameKind, MethodError, Table, put};

/// The numbers of a method. The default, two zeros, stands for no method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

impl fmt::Display for MethodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "{}.{}", self.class, self.method),
        }
    }
}

impl<'a> Method<'a> {
    /// Reads the payload of a method frame.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, MethodError> {
        let (fields, id) = parse::finish(parse_id(payload))
            .map_err(|error| MethodError::Malformed(MethodId::default(), error))?;
        // Only the methods that come once a message are worth inlining into the caller.
        match id {
            BasicPublish::ID => complete(id, BasicPublish::parse_fields(fields)),
            BasicAck::ID => complete(id, BasicAck::parse_fields(fields)),
            BasicDeliver::ID => complete(id, BasicDeliver::parse_fields(fields)),
            _ => Self::parse_any(id, fields),
        }
    }
}

methods! {
    ConnectionStart<'a> = 10 10 "connection.start" {
        version_major: octet, version_minor: octet, server_properties: table,
        mechanisms: long_bytes, locales: long_bytes,
    }
    ConnectionStartOk<'a> = 10 11 "connection.start-ok" {
        client_properties: table, mechanism: short_str, response: long_bytes, locale: short_str,
    }
    ConnectionSecure<'a> = 10 20 "connection.secure" { challenge: long_bytes, }
    ConnectionSecureOk<'a> = 10 21 "connection.secure-ok" { response: long_bytes, }
    ConnectionTune = 10 30 "connection.tune" {
        channel_max: short, frame_max: long, heartbeat: short,
    }
    ConnectionTuneOk = 10 31 "connection.tune-ok" {
        channel_max: short, frame_max: long, heartbeat: short,
    }
    ConnectionOpen<'a> = 10 40 "connection.open" {
        virtual_host: short_str, _: short_bytes, _: octet,
    }
    ConnectionOpenOk = 10 41 "connection.open-ok" { _: short_bytes, }
    ConnectionClose<'a> = 10 50 "connection.close" {
        reply_code: short, reply_text: short_bytes, class_id: short, method_id: short,
    }
    ConnectionCloseOk = 10 51 "connection.close-ok" {}
    ConnectionBlocked<'a> = 10 60 "connection.blocked" { reason: short_str, }
    ConnectionUnblocked = 10 61 "connection.unblocked" {}
    ConnectionUpdateSecret<'a> = 10 70 "connection.update-secret" {
        new_secret: long_bytes, reason: short_str,
    }
    ConnectionUpdateSecretOk = 10 71 "connection.update-secret-ok" {}

    ChannelOpen = 20 10 "channel.open" { _: short_bytes, }
    ChannelOpenOk = 20 11 "channel.open-ok" { _: long_bytes, }
    ChannelFlow = 20 20 "channel.flow" { [active], }
    ChannelFlowOk = 20 21 "channel.flow-ok" { [active], }
    ChannelClose<'a> = 20 40 "channel.close" {
        reply_code: short, reply_text: short_bytes, class_id: short, method_id: short,
    }
    ChannelCloseOk = 20 41 "channel.close-ok" {}

    AccessRequest<'a> = 30 10 "access.request" {
        realm: short_str, [exclusive, passive, active, write, read],
    }
    AccessRequestOk = 30 11 "access.request-ok" { ticket: short, }

    ExchangeDeclare<'a> = 40 10 "exchange.declare" {
        _: short, exchange: short_str, kind: short_str,
        [passive, durable, auto_delete, internal, no_wait], arguments: table,
    }
    ExchangeDeclareOk = 40 11 "exchange.declare-ok" {}
    ExchangeDelete<'a> = 40 20 "exchange.delete" {
        _: short, exchange: short_str, [if_unused, no_wait],
    }
    ExchangeDeleteOk = 40 21 "exchange.delete-ok" {}
    ExchangeBind<'a> = 40 30 "exchange.bind" {
        _: short, destination: short_str, source: short_str, routing_key: short_str, [no_wait],
        arguments: table,
    }
    ExchangeBindOk = 40 31 "exchange.bind-ok" {}
    ExchangeUnbind<'a> = 40 40 "exchange.unbind" {
        _: short, destination: short_str, source: short_str, routing_key: short_str, [no_wait],
        arguments: table,
    }
    ExchangeUnbindOk = 40 51 "exchange.unbind-ok" {}

    QueueDeclare<'a> = 50 10 "queue.declare" {
        _: short, queue: short_str, [passive, durable, exclusive, auto_delete, no_wait],
        arguments: table,
    }
    QueueDeclareOk<'a> = 50 11 "queue.declare-ok" {
        queue: short_str, message_count: long, consumer_count: long,
    }
    QueueBind<'a> = 50 20 "queue.bind" {
        _: short, queue: short_str, exchange: short_str, routing_key: short_str, [no_wait],
        arguments: table,
    }
    QueueBindOk = 50 21 "queue.bind-ok" {}
    QueuePurge<'a> = 50 30 "queue.purge" { _: short, queue: short_str, [no_wait], }
    QueuePurgeOk = 50 31 "queue.purge-ok" { message_count: long, }
    QueueDelete<'a> = 50 40 "queue.delete" {
        _: short, queue: short_str, [if_unused, if_empty, no_wait],
    }
    QueueDeleteOk = 50 41 "queue.delete-ok" { message_count: long, }
    QueueUnbind<'a> = 50 50 "queue.unbind" {
        _: short, queue: short_str, exchange: short_str, routing_key: short_str, arguments: table,
    }
    QueueUnbindOk = 50 51 "queue.unbind-ok" {}

    BasicQos = 60 10 "basic.qos" { prefetch_size: long, prefetch_count: short, [global], }
    BasicQosOk = 60 11 "basic.qos-ok" {}
    BasicConsume<'a> = 60 20 "basic.consume" {
        _: short, queue: short_str, consumer_tag: short_str,
        [no_local, no_ack, exclusive, no_wait], arguments: table,
    }
    BasicConsumeOk<'a> = 60 21 "basic.consume-ok" { consumer_tag: short_str, }
    BasicCancel<'a> = 60 30 "basic.cancel" { consumer_tag: short_str, [no_wait], }
    BasicCancelOk<'a> = 60 31 "basic.cancel-ok" { consumer_tag: short_str, }
    BasicPublish<'a> = 60 40 "basic.publish" {
        _: short, exchange: short_bytes, routing_key: short_bytes, [mandatory, immediate],
    }
    BasicReturn<'a> = 60 50 "basic.return" {
        reply_code: short, reply_text: short_str, exchange: short_bytes, routing_key: short_bytes,
    }
    BasicDeliver<'a> = 60 60 "basic.deliver" {
        consumer_tag: short_str, delivery_tag: long_long, [redelivered], exchange: short_bytes,
        routing_key: short_bytes,
    }
    BasicGet<'a> = 60 70 "basic.get" { _: short, queue: short_str, [no_ack], }
    BasicGetOk<'a> = 60 71 "basic.get-ok" {
        delivery_tag: long_long, [redelivered], exchange: short_bytes, routing_key: short_bytes,
        message_count: long,
    }
    BasicGetEmpty = 60 72 "basic.get-empty" { _: short_bytes, }
    BasicAck = 60 80 "basic.ack" { delivery_tag: long_long, [multiple], }
    BasicReject = 60 90 "basic.reject" { delivery_tag: long_long, [requeue], }
    BasicRecoverAsync = 60 100 "basic.recover-async" { [requeue], }
    BasicRecover = 60 110 "basic.recover" { [requeue], }
    BasicRecoverOk = 60 111 "basic.recover-ok" {}
    BasicNack = 60 120 "basic.nack" { delivery_tag: long_long, [multiple, requeue], }

    ConfirmSelect = 85 10 "confirm.select" { [no_wait], }
    ConfirmSelectOk = 85 11 "confirm.select-ok" {}

    TxSelect = 90 10 "tx.select" {}
    TxSelectOk = 90 11 "tx.select-ok" {}
    TxCommit = 90 20 "tx.commit" {}
    TxCommitOk = 90 21 "tx.commit-ok" {}
    TxRollback = 90 30 "tx.rollback" {}
    TxRollbackOk = 90 31 "tx.rollback-ok" {}
}

#[inline]
fn parse_id(input: &[u8]) -> Parsed<'_, MethodId> {
    let (input, class) = parse::short(input)?;
    let (input, method) = parse::short(input)?;
    Ok((input, MethodId { class, method }))
}

#[inline]
fn complete<'a>(
    id: MethodId,
    parsed: Parsed<'a, impl Into<Method<'a>>>,
) -> Result<Method<'a>, MethodError> {
    match parse::whole(parsed) {
        Ok(method) => Ok(method.into()),
        Err(error) => Err(MethodError::Malformed(id, error)),
    }
}

/// The first flag is the lowest bit.
#[inline]
fn parse_flags<const N: usize>(input: &[u8]) -> Parsed<'_, [bool; N]> {
    let (input, octet) = parse::octet(input)?;
    Ok((input, array::from_fn(|bit| octet >> bit & 1 == 1)))
}

#[inline]
fn pack_flags<const N: usize>(flags: [bool; N]) -> u8 {
    flags
        .into_iter()
        .rfold(0, |octet, flag| octet << 1 | u8::from(flag))
}
