//! Takes in an export. All of it is checked and spooled before any message enters, so that a bad
//! line or a broken upload changes nothing.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;
use leveret_codec::Properties;
use tempfile::SpooledTempFile;

use super::find_to;
use super::line::Line;
use crate::access::{Right, Rights};
use crate::arguments::{TEN_YEARS_MS, parse_delay, parse_expiration};
use crate::broker::{Batch, Holder, ScanError, Ticket, Vhost};
use crate::death::cc_keys;
use crate::error::AmqpError;
use crate::management::api::messages::encode_properties;
use crate::management::api::prelude::*;
use crate::management::stream::Upload;
use crate::queue::Message;
use crate::store::Position;

/// The spool is written, read and published in chunks of about this size.
const CHUNK_BYTES: usize = 256 * 1024;
const MIB: usize = 1 << 20;

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    count: u64,
}

/// How many messages have entered, and the record that holds the last.
#[derive(Default)]
struct Taken {
    count: u64,
    position: Position,
}

/// Turns lines into messages, with the checks that a publisher's would pass.
struct Checker<'a> {
    call: &'a Call,
    holder: &'a Holder,
    vhost: Arc<Vhost>,
    rights: Rights,
}

pub fn import(call: &Call, mut upload: Upload) -> Reply<Json<Imported>> {
    let (holder, vhost) = (find_to(call, Right::Write)?, call.vhost()?);
    let exchange = (vhost.find_exchange(holder.queue.name())).filter(|_| holder.is_exchange);
    if exchange.is_some_and(|exchange| exchange.definition.internal) {
        return Err(ApiError::refused("cannot publish to an internal exchange"));
    }
    let mut checker = Checker {
        call,
        holder: &holder,
        rights: call.rights(&vhost)?,
        vhost,
    };
    let (spool, total) = checker.spool(&mut upload)?;
    let mut taken = Taken::default();
    let outcome = publish(call, &holder, spool, &mut taken);
    let count = taken.count;
    call.finish(taken.position).map_err(|_| ApiError::unavailable(format!("the queue's node stopped or lost the lead; up to {count} of {total} messages were imported")))?;
    match outcome {
        Ok(()) if count == total => Ok(Json::of(&Imported { count })),
        Ok(()) => Err(ApiError::bad_request(format!(
            "the queue refused {} messages, and took {count}; check its limits and its deduplication",
            total - count
        ))),
        Err(mut error) => {
            error.reason += &format!("; up to {count} of {total} messages were imported");
            Err(error)
        }
    }
}

impl Checker<'_> {
    /// Gives the encoded messages, in chunks that each start with their length, and their number.
    fn spool(&mut self, upload: &mut Upload) -> Reply<(SpooledTempFile, u64)> {
        let config = &self.call.node.config;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.utf8_passthru(true).strip_bom(true).build(upload);
        let mut text = BufReader::with_capacity(CHUNK_BYTES, text);
        let mut spool = tempfile::spooled_tempfile_in(MIB, &config.data_dir);
        let (mut line, mut chunk, mut count) = (Vec::new(), Vec::new(), 0);
        let longest = 2 * config.max_message_size + 2 * MIB;
        for number in 1u64.. {
            let in_line = |problem| ApiError::bad_field(&format!("line {number}"), problem);
            line.clear();
            let len = ((&mut text)
                .take(longest as u64)
                .read_until(b'\n', &mut line))
            .map_err(|error| in_line(format!("the upload broke off: {error}")))?;
            if len == longest {
                return Err(in_line(format!("longer than {longest} bytes")));
            }
            if !line.trim_ascii().is_empty() {
                self.encode(line.trim_ascii(), &mut chunk)
                    .map_err(in_line)?;
                count += 1;
            }
            if chunk.len() >= CHUNK_BYTES || len == 0 {
                check_alarms(self.call)?;
                let head = chunk.len().to_le_bytes();
                (spool
                    .write_all(&head)
                    .and_then(|()| spool.write_all(&chunk)))
                .map_err(unspooled)?;
                chunk.clear();
            }
            if len == 0 {
                break;
            }
        }
        Ok((spool, count))
    }

    fn encode(&mut self, line: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let (line, node) = (Line::parse(line)?, &self.call.node);
        let ((exchange, routing_key), body) = (line.way()?, line.body()?);
        let limit = node.config.max_message_size;
        if body.len() > limit {
            return Err(format!("payload: larger than {limit} bytes"));
        }
        let encoded = encode_properties(&line.properties()?, node).map_err(|error| error.reason)?;
        let properties =
            Properties::parse(&encoded).map_err(|error| format!("headers: {error}"))?;
        let refusal = |error: AmqpError| error.text().to_owned();
        self.check_rights(routing_key, &properties)
            .map_err(refusal)?;
        let delay = || parse_delay(properties.headers?.get("x-delay")?);
        let due = || {
            line.due_at
                .unwrap_or_else(|| node.clock.now() + delay().unwrap_or(0) + 1)
        };
        let message = Message {
            exchange,
            routing_key,
            properties: &encoded,
            body: &body,
            ttl_ms: (properties.expiration.map(parse_expiration).transpose()).map_err(refusal)?,
            due: self.holder.is_exchange.then(due),
            ..Message::default()
        };
        if message.due > Some(node.clock.now() + 2 * TEN_YEARS_MS) {
            return Err("due_at: too far off; it is in milliseconds since 1970".into());
        }
        message.encode(out);
        Ok(())
    }

    fn check_rights(
        &mut self,
        routing_key: &[u8],
        properties: &Properties,
    ) -> Result<(), AmqpError> {
        if let Some(claimed) = properties.user_id {
            self.rights.check_user_id(claimed)?;
        }
        if self.holder.is_exchange {
            let exchange = self.holder.queue.name().as_bytes();
            for key in cc_keys(properties, routing_key, false).chain([routing_key]) {
                (self.rights)
                    .check_publish(exchange, key, |it| self.vhost.is_topic_exchange(it))?;
            }
        }
        Ok(())
    }
}

fn publish(
    call: &Call,
    holder: &Holder,
    mut spool: SpooledTempFile,
    taken: &mut Taken,
) -> Reply<()> {
    let (node, mut batch, mut chunk) = (&call.node, Batch::default(), Vec::new());
    let reign = holder.reign()?;
    spool.rewind().map_err(unspooled)?;
    while read_chunk(&mut spool, &mut chunk).map_err(unspooled)? {
        check_alarms(call)?;
        let room = call.block_on(node.stopping.run_until_cancelled(node.store.room()));
        room.ok_or_else(|| ApiError::unavailable("the broker is stopping"))?;
        let mut seq = 0;
        for (message, _) in Message::each(&chunk) {
            let ticket = Ticket { channel: 0, seq };
            batch.put(
                &holder.queue,
                &message,
                &message.parsed_properties(),
                false,
                ticket,
            );
            seq += 1;
        }
        let receipt = batch.commit(node, node.clock.now());
        taken.count += seq - receipt.refused.len() as u64 - receipt.repeats;
        taken.position = taken
            .position
            .max(receipt.position)
            .max(receipt.publish_position);
        if holder.reign()? != reign {
            return Err(ScanError::Moved.into());
        }
    }
    Ok(())
}

/// Tells whether there was one.
fn read_chunk(spool: &mut SpooledTempFile, chunk: &mut Vec<u8>) -> io::Result<bool> {
    let mut head = [0; size_of::<usize>()];
    match spool.read_exact(&mut head) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
        outcome => outcome?,
    }
    chunk.resize(usize::from_le_bytes(head), 0);
    spool.read_exact(chunk).map(|()| true)
}

fn check_alarms(call: &Call) -> Reply<()> {
    call.node
        .alarms
        .resources()
        .alarm()
        .map_or(Ok(()), |cause| {
            Err(ApiError::unavailable(format!(
                "the broker is {cause}, so publishing is blocked"
            )))
        })
}

fn unspooled(error: io::Error) -> ApiError {
    ApiError::unavailable(format!(
        "cannot keep the upload in the data directory: {error}"
    ))
}
