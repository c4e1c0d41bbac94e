//! The method and header frames of a message. Within a run they all have the same length.

use leveret_codec::{BasicPublish, Properties, TableBuf, Value};

use crate::check::MessageId;
use crate::client::{CHANNEL, encode_header};
use crate::layout::Layout;
use crate::settings::{Exchange, Settings};
use crate::topology::{KEY_HEADER, ROUTE_HEADER, Topology};

const PERSISTENT: u8 = 2;
const FIRST_TIMESTAMP: u64 = 1_700_000_000;

pub struct Envelope<'a> {
    settings: &'a Settings,
    layout: Layout,
    exchange: String,
    route_keys: Vec<String>,
    // Scratch space, kept so that encoding allocates nothing.
    key: Vec<u8>,
    headers: TableBuf,
    properties: Vec<u8>,
}

impl<'a> Envelope<'a> {
    pub fn new(settings: &'a Settings, topology: &Topology) -> Self {
        let layout = Layout::new(settings);
        Self {
            settings,
            layout,
            exchange: topology.exchange().to_owned(),
            route_keys: (0..layout.routes)
                .map(|route| topology.route_key(route))
                .collect(),
            key: Vec::new(),
            headers: TableBuf::new(),
            properties: Vec::new(),
        }
    }

    /// Whether one producer's messages differ outside their bodies.
    pub fn varies(&self) -> bool {
        self.settings.vary
            || self.settings.repeats > 0
            || self.layout.scatters
            || self.layout.priorities > 1
            || self.layout.producers_change_route()
    }

    pub fn encode(&mut self, id: MessageId, out: &mut Vec<u8>) {
        let settings = self.settings;
        let label = label(id);
        let route_key = self.route_keys[self.layout.route_of(id)].as_bytes();
        self.key.clear();
        self.headers.clear();
        self.key.extend_from_slice(route_key);
        match settings.exchange {
            Exchange::Topic => {
                self.key.push(b'.');
                self.key
                    .extend_from_slice(if settings.vary { &label } else { b"eu" });
                self.key.extend_from_slice(b".event");
            }
            Exchange::Headers => self.headers.insert(ROUTE_HEADER, Value::String(route_key)),
            Exchange::Delayed => {
                let delay = self.layout.delay_ms_of(id) as i64;
                self.headers.insert("x-delay", Value::I64(delay));
            }
            Exchange::Default | Exchange::Direct | Exchange::Fanout => {}
        }

        let mut properties = base_properties(settings);
        properties.priority = (settings.priorities > 0).then(|| self.layout.priority_of(id) as u8);
        if settings.keys > 0 {
            let key = hexadecimal(self.layout.key_of(id) as u64);
            self.headers.insert(KEY_HEADER, Value::String(&key[8..]));
        }
        if settings.vary || settings.repeats > 0 {
            properties.message_id = Some(&label);
        }
        if settings.vary {
            self.headers.insert("trace-id", Value::String(&label));
            self.headers
                .insert("attempt", Value::I64(id.sequence as i64));
            properties.content_type = Some(b"application/octet-stream");
            properties.correlation_id = Some(&label[4..]);
            properties.timestamp = Some(FIRST_TIMESTAMP + id.sequence);
        }
        properties.headers = Some(self.headers.as_table()).filter(|table| !table.is_empty());
        self.properties.clear();
        properties.encode(&mut self.properties);

        let (exchange, routing_key) = (self.exchange.as_bytes(), &self.key[..]);
        BasicPublish {
            exchange,
            routing_key,
            ..Default::default()
        }
        .encode(CHANNEL, out);
        encode_header(settings.size, &self.properties, out);
    }
}

pub fn base_properties(settings: &Settings) -> Properties<'static> {
    Properties {
        delivery_mode: settings.persistent.then_some(PERSISTENT),
        ..Default::default()
    }
}

/// The id as hexadecimal text, which is the `message_id` of a varied message.
pub fn label(id: MessageId) -> [u8; 16] {
    hexadecimal(id.to_word())
}

fn hexadecimal(word: u64) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(word >> (60 - 4 * digit)) as usize & 15])
}
