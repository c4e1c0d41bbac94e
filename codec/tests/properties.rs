//! Seeded property tests of tables, content and frames. Those of methods are beside their table.

use leveret_codec::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// An owned value to generate, since [`Value`] only borrows.
#[derive(Clone, Debug)]
enum Model {
    Plain(Value<'static>),
    String(Vec<u8>),
    Bytes(Vec<u8>),
    Array(Vec<Model>),
    Table(Entries),
}

type Entries = Vec<(Vec<u8>, Model)>;

impl Model {
    fn with_value(&self, then: &mut dyn FnMut(Value)) {
        match self {
            Self::Plain(value) => then(*value),
            Self::String(bytes) => then(Value::String(bytes)),
            Self::Bytes(bytes) => then(Value::Bytes(bytes)),
            Self::Table(entries) => then(Value::Table(build(entries).as_table())),
            Self::Array(items) => {
                let mut array = ArrayBuf::new();
                items
                    .iter()
                    .for_each(|item| item.with_value(&mut |value| array.push(value)));
                then(Value::Array(array.as_array()));
            }
        }
    }

    fn assert_read_back(&self, read: Value) {
        match (self, read) {
            (Self::Table(entries), Value::Table(table)) => assert_entries(entries, table),
            (Self::Array(items), Value::Array(array)) => {
                assert_eq!(array.iter().count(), items.len());
                items
                    .iter()
                    .zip(array.iter())
                    .for_each(|(item, read)| item.assert_read_back(read));
            }
            _ => self.with_value(&mut |value| assert_eq!(read, value)),
        }
    }
}

fn build(entries: &Entries) -> TableBuf {
    let mut table = TableBuf::new();
    for (key, model) in entries {
        model.with_value(&mut |value| table.insert(key, value));
    }
    table
}

fn assert_entries(entries: &Entries, table: Table) {
    assert_eq!(table.iter().count(), entries.len());
    for ((key, model), (read_key, read)) in entries.iter().zip(table.iter()) {
        assert_eq!(read_key, key);
        model.assert_read_back(read);
    }
}

fn bytes(max_len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=max_len)
}

fn entries() -> impl Strategy<Value = Entries> {
    let plain = (0..13, any::<u64>()).prop_map(|(kind, n)| match kind {
        0 => Value::Bool(n % 2 == 0),
        1 => Value::I8(n as i8),
        2 => Value::U8(n as u8),
        3 => Value::I16(n as i16),
        4 => Value::U16(n as u16),
        5 => Value::I32(n as i32),
        6 => Value::U32(n as u32),
        7 => Value::I64(n as i64),
        8 => Value::F32(n as i32 as f32 / 7.0),
        9 => Value::F64(n as i64 as f64 / 7.0),
        10 => Value::Decimal {
            scale: (n >> 32) as u8,
            value: n as u32,
        },
        11 => Value::Timestamp(n),
        _ => Value::Void,
    });
    let leaf = prop_oneof![
        4 => plain.prop_map(Model::Plain),
        1 => bytes(20).prop_map(Model::String),
        1 => bytes(20).prop_map(Model::Bytes),
    ];
    let model = leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Model::Array),
            vec((bytes(6), inner), 0..4).prop_map(Model::Table),
        ]
    });
    vec((bytes(6), model), 0..5)
}

/// Walks a view to its leaves, and returns how many bytes they account for.
fn size_of(value: Value) -> usize {
    1 + match value {
        Value::Table(table) => {
            4 + table
                .iter()
                .map(|(key, v)| 1 + key.len() + size_of(v))
                .sum::<usize>()
        }
        Value::Array(array) => 4 + array.iter().map(size_of).sum::<usize>(),
        leaf => {
            TableBuf::from_iter([("", leaf)])
                .as_table()
                .as_bytes()
                .len()
                - 2
        }
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_table_reads_back_as_it_was_built(entries in entries()) {
        let built = build(&entries);
        assert_entries(&entries, Table::parse(built.as_table().as_bytes()).unwrap());
    }

    #[test]
    fn a_damaged_table_is_refused_or_wholly_readable(entries in entries(), damage in 1..=255u8) {
        let mut bytes = build(&entries).as_table().as_bytes().to_vec();
        for at in 0..bytes.len() {
            bytes[at] ^= damage;
            if let Ok(table) = Table::parse(&bytes) {
                prop_assert_eq!(size_of(Value::Table(table)), 5 + bytes.len());
            }
            bytes[at] ^= damage;
        }
    }

    #[test]
    fn properties_round_trip(
        texts in vec(proptest::option::of(bytes(255)), 10),
        headers in proptest::option::of(entries()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) {
        let headers = headers.as_ref().map(build);
        let text = |index: usize| texts[index].as_deref();
        let properties = Properties {
            content_type: text(0),
            content_encoding: text(1),
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode,
            priority,
            correlation_id: text(2),
            reply_to: text(3),
            expiration: text(4),
            message_id: text(5),
            timestamp,
            kind: text(6),
            user_id: text(7),
            app_id: text(8),
            cluster_id: text(9),
        };
        let mut wire = Vec::new();
        properties.encode(&mut wire);
        prop_assert_eq!(Properties::parse(&wire), Ok(properties));
        prop_assert_eq!(Properties::parse(&wire[..wire.len() - 1]), Err(DecodeError::Truncated));
    }

    #[test]
    fn a_body_is_split_into_as_few_frames_as_fit(body in bytes(300), frame_max in 9..120u32) {
        let max_payload = frame_max - FRAME_OVERHEAD as u32;
        let mut wire = Vec::new();
        encode_body(3, &body, frame_max, &mut wire);
        let (mut rest, mut parts) = (&wire[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, max_payload).unwrap() {
            prop_assert_eq!((frame.kind, frame.channel), (FrameKind::Body, 3));
            parts.push(frame.payload);
            rest = &rest[frame.wire_len()..];
        }
        prop_assert!(rest.is_empty());
        prop_assert_eq!(parts.len(), body.len().div_ceil(max_payload as usize));
        prop_assert_eq!(parts.concat(), body);
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_read_within_their_bounds(
        input in vec(prop_oneof![3 => 0..4u8, 1 => Just(FRAME_END), 1 => any::<u8>()], 0..64),
    ) {
        for input in (0..=input.len()).map(|start| &input[start..]) {
            if let Ok(Some(frame)) = Frame::parse(input, u32::MAX) {
                prop_assert!(frame.wire_len() <= input.len());
            }
            if let Ok(method) = Method::parse(input) {
                prop_assert!(method.id().name().is_some());
            }
            if let Ok(properties) = Properties::parse(input) {
                let mut wire = Vec::new();
                properties.encode(&mut wire);
                prop_assert_eq!(&wire[2..], &input[2..]);
            }
            prop_assert_eq!(ContentHeader::parse(input).is_ok(), input.len() >= 12);
        }
    }
}
