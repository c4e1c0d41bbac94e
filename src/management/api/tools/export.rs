//! Writes messages as JSON Lines, in the form that `line` reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use leveret_codec::{Table, Value};

use super::find_to;
use super::line::{is_type_tag, text_properties};
use super::selection::{NothingElse, Select, Selection};
use crate::access::Right;
use crate::broker::{Match, Matcher, ScanError};
use crate::management::api::prelude::*;
use crate::management::stream::Download;
use crate::queue::{Sheet, Stage};

/// How many sheets are being encoded at a time.
const ENCODERS: usize = 2;

pub fn export(call: &Call, Select(selection, _): Select<NothingElse>) -> Reply<Download> {
    let (holder, Selection { stage, filter }) = (find_to(call, Right::Read)?, selection);
    let scope = holder.scope(&call.node, stage);
    let (most_lines, matcher) = (scope.count, Arc::new(Matcher::new(holder, filter)));
    let sheets = matcher.scanner(&call.node, scope, None).into_stream();
    let encode = move |sheet| {
        let matcher = matcher.clone();
        let encoding = tokio::task::spawn_blocking(move || lines_of(&sheet, &matcher, stage));
        async { encoding.await.map_err(|_| ScanError::Stopping) }
    };
    call.log();
    Ok(Download {
        body: axum::body::Body::from_stream(sheets.map_ok(encode).try_buffered(ENCODERS)),
        most_lines,
    })
}

fn lines_of(sheet: &Sheet, matcher: &Matcher, stage: Stage) -> Vec<u8> {
    let mut out = Writer(Vec::with_capacity(2 * sheet.bytes()));
    let matches = sheet.iter().filter_map(|found| matcher.check(found));
    matches.for_each(|matched| out.line(matched, stage));
    out.0
}

/// By hand, since an export is gigabytes of strings of which few need escapes.
struct Writer(Vec<u8>);

impl Writer {
    fn line(
        &mut self,
        Match {
            found,
            mut properties,
            failure,
        }: Match,
        stage: Stage,
    ) {
        let message = found.message;
        self.raw(b"{\"exchange\":")
            .value(Value::String(message.exchange));
        self.field("routing_key")
            .value(Value::String(message.routing_key));
        self.field("id").string(found.id.to_string().as_bytes());
        for (name, text) in [
            ("origin", failure.origin.as_deref()),
            ("reason", failure.reason),
        ] {
            if let Some(text) = text {
                self.field(name).value(Value::String(text));
            }
        }
        let (name, time) = match stage {
            Stage::Delayed => ("due_at", found.due),
            Stage::Parked => ("parked_at", found.entered),
            Stage::Ready | Stage::Unacked => ("entered_at", found.entered),
        };
        if let Some(time) = time {
            self.field(name).integer(time);
        }

        self.field("properties").raw(b"{");
        let numbers = [
            ("delivery_mode", properties.delivery_mode.map(u64::from)),
            ("priority", properties.priority.map(u64::from)),
            ("timestamp", properties.timestamp),
        ];
        for (name, number) in numbers {
            if let Some(number) = number {
                self.field(name).integer(number);
            }
        }
        for (name, text) in text_properties(&mut properties) {
            if let Some(text) = text {
                self.field(name).value(Value::String(text));
            }
        }
        if let Some(headers) = properties.headers {
            self.field("headers").table(headers);
        }
        self.raw(b"}");

        // Each control character would take six bytes.
        let is_binary =
            |byte: u8| (byte < b' ') & (byte != b'\t') & (byte != b'\r') & (byte != b'\n');
        self.field("payload");
        if !any(message.body, is_binary) && self.string(message.body) {
            self.raw(b",\"payload_encoding\":\"string\"}\n");
        } else {
            self.base64(message.body)
                .raw(b",\"payload_encoding\":\"base64\"}\n");
        }
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn separate(&mut self) -> &mut Self {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.0.push(b',');
        }
        self
    }

    #[inline]
    fn field(&mut self, name: &str) -> &mut Self {
        self.separate().raw(b"\"").raw(name.as_bytes()).raw(b"\":")
    }

    fn integer(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number).as_bytes())
    }

    /// Writes nothing unless it is UTF-8, and tells which.
    fn string(&mut self, bytes: &[u8]) -> bool {
        let is_special =
            |byte: u8| !(b' '..=b'~').contains(&byte) | (byte == b'"') | (byte == b'\\');
        if !any(bytes, is_special) {
            self.raw(b"\"").raw(bytes).raw(b"\"");
            return true;
        }
        str::from_utf8(bytes).is_ok_and(|text| serde_json::to_writer(&mut self.0, text).is_ok())
    }

    fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.raw(b"\"").0.len();
        self.0.resize(start + bytes.len().div_ceil(3) * 4, 0);
        (BASE64_STANDARD.encode_slice(bytes, &mut self.0[start..])).expect("it has room");
        self.raw(b"\"")
    }

    fn table(&mut self, table: Table) {
        let start = self.0.len();
        self.raw(b"{");
        for (key, value) in table.iter() {
            if is_type_tag(key) || !self.separate().string(key) {
                self.0.truncate(start);
                return self.tagged(Value::Table(table), |out| out.base64(table.as_bytes()));
            }
            self.raw(b":").value(value);
        }
        self.raw(b"}");
    }

    fn tagged(&mut self, value: Value, content: impl FnOnce(&mut Self) -> &mut Self) {
        self.raw(b"{\"$")
            .raw(value.type_name().as_bytes())
            .raw(b"\":");
        content(self).raw(b"}");
    }

    /// A value is written plainly if JSON's nearest type would bring it back as it is.
    fn value(&mut self, value: Value) {
        let mut quoted =
            |text: String| self.tagged(value, |out| out.raw(format!("\"{text}\"").as_bytes()));
        match value {
            // JSON has no infinity, and its readers round.
            Value::F32(number) => quoted(format!("{number:?}")),
            Value::F64(number) => quoted(format!("{number:?}")),
            Value::Decimal { .. } => quoted(value.to_string()),
            Value::Void => _ = self.raw(b"null"),
            Value::Bool(flag) => _ = self.raw(if flag { b"true" } else { b"false" }),
            Value::I64(number) => _ = self.integer(number),
            Value::String(bytes) if self.string(bytes) => {}
            Value::String(bytes) | Value::Bytes(bytes) => {
                self.tagged(value, |out| out.base64(bytes))
            }
            Value::Timestamp(seconds) => self.tagged(value, |out| out.integer(seconds)),
            Value::Table(table) => self.table(table),
            Value::Array(items) => {
                self.raw(b"[");
                items.iter().for_each(|item| self.separate().value(item));
                self.raw(b"]");
            }
            _ => self.tagged(value, |out| {
                out.integer(value.as_integer().unwrap_or_default())
            }),
        }
    }
}

/// Has no early exit within a chunk, so that the compiler tests many bytes at once.
#[inline]
fn any(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    let mut chunks = bytes.chunks(256);
    chunks.any(|chunk| chunk.iter().fold(false, |found, byte| found | test(*byte)))
}

#[cfg(test)]
mod tests {
    use leveret_codec::{ArrayBuf, TableBuf};

    use super::super::line::Line;
    use super::*;

    #[test]
    fn every_kind_of_header_comes_back_byte_for_byte() {
        let bad_key = TableBuf::from_iter([(b"\xff", Value::Void)]);
        let like_a_tag = TableBuf::from_iter([("$byte", Value::I64(1))]);
        let twice = TableBuf::from_iter([
            ("z", 1i64.into()),
            ("$type", "{".into()),
            ("z", true.into()),
        ]);
        let values = [
            Value::Bool(false),
            Value::I8(i8::MIN),
            Value::U8(u8::MAX),
            Value::I16(i16::MIN),
            Value::U16(u16::MAX),
            Value::I32(i32::MIN),
            Value::U32(u32::MAX),
            Value::I64(i64::MIN),
            Value::F32(0.1),
            Value::F32(f32::NAN),
            Value::F64(-0.0),
            Value::F64(f64::NEG_INFINITY),
            Value::F64(2.225_073_858_507_201e-308),
            Value::Decimal {
                scale: 255,
                value: u32::MAX,
            },
            Value::String("\"é\u{1b}\n".as_bytes()),
            Value::String(b"\xc3"),
            Value::Bytes(b"text"),
            Value::Timestamp(u64::MAX),
            Value::Table(Table::default()),
            Value::Table(bad_key.as_table()),
            Value::Table(like_a_tag.as_table()),
            Value::Table(twice.as_table()),
            Value::Void,
        ];
        let array = ArrayBuf::from_iter(values);
        let all = values.into_iter().chain([Value::Array(array.as_array())]);
        let headers = TableBuf::from_iter(all.map(|value| (value.type_name(), value)));

        let mut out = Writer(Vec::new());
        out.raw(br#"{"payload":"","properties":{"headers":"#);
        out.table(headers.as_table());
        let line = Line::parse(&out.raw(b"}}").0).unwrap();
        assert_eq!(line.properties().unwrap().headers, Some(headers.as_table()));
    }
}
