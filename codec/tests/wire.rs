//! Fixed bytes, written out from the specification, that a round trip alone could get wrong twice.

use leveret_codec::*;

fn assert_wire<'a>(method: impl Into<Method<'a>>, payload: &[u8]) {
    let method = method.into();
    let mut wire = Vec::new();
    method.encode(0x0102, &mut wire);
    let size = (payload.len() as u32).to_be_bytes();
    assert_eq!(wire, [&[1, 1, 2][..], &size, payload, &[0xce]].concat());
    assert_eq!(Method::parse(payload), Ok(method));
}

/// The payload of a table that is `levels` deep, with arrays inside it.
fn nested(levels: usize) -> Vec<u8> {
    let mut bytes = b"\x01k".to_vec();
    for inside in (0..levels as u32 - 1).rev() {
        bytes.push(b'A');
        bytes.extend((inside * 5).to_be_bytes());
    }
    bytes
}

#[test]
fn methods_have_their_specified_layout() {
    assert_wire(
        BasicPublish {
            exchange: b"ex",
            routing_key: b"\xff",
            mandatory: true,
            immediate: false,
        },
        b"\0\x3c\0\x28\0\0\x02ex\x01\xff\x01",
    );
    assert_wire(
        BasicNack {
            delivery_tag: 0x0102,
            multiple: false,
            requeue: true,
        },
        b"\0\x3c\0\x78\0\0\0\0\0\0\x01\x02\x02",
    );
    assert_wire(
        QueueDeclare {
            queue: "q",
            durable: true,
            no_wait: true,
            ..Default::default()
        },
        b"\0\x32\0\x0a\0\0\x01q\x12\0\0\0\0",
    );
    assert_wire(
        ConnectionOpen { virtual_host: "/" },
        b"\0\x0a\0\x28\x01/\0\0",
    );
    assert_wire(ChannelOpenOk {}, b"\0\x14\0\x0b\0\0\0\0");
    assert_wire(ExchangeUnbindOk {}, b"\0\x28\0\x33");
    assert_wire(ConfirmSelect { no_wait: true }, b"\0\x55\0\x0a\x01");
}

#[test]
fn reserved_fields_may_hold_anything() {
    let open = Method::parse(b"\0\x0a\0\x28\x01/\x02\xff\xfe\x01");
    assert_eq!(open, Ok(ConnectionOpen { virtual_host: "/" }.into()));
}

#[test]
fn a_bad_method_is_named_with_its_fault() {
    let fault = |payload| Method::parse(payload).unwrap_err().to_string();
    assert_eq!(fault(b"\0\x3c\0\x63"), "unknown method 60.99");
    assert_eq!(
        fault(b"\0\x3c"),
        "malformed method 0.0: a field is cut short"
    );
    assert_eq!(
        fault(b"\0\x3c\0\x15\x01\xff"),
        "malformed method basic.consume-ok: a short string is not UTF-8"
    );
}

#[test]
fn a_frame_is_incomplete_until_its_last_byte() {
    let wire = b"\x03\0\x01\0\0\0\x02hi\xce";
    for len in 0..wire.len() {
        assert_eq!(Frame::parse(&wire[..len], 2), Ok(None));
    }
    let frame = Frame {
        kind: FrameKind::Body,
        channel: 1,
        payload: b"hi",
    };
    assert_eq!(Frame::parse(wire, 2), Ok(Some(frame)));
}

#[test]
fn a_bad_frame_is_refused_as_early_as_can_be() {
    assert_eq!(
        Frame::parse(b"\x09\0\0\0\0\0\x01", 8),
        Err(FrameError::UnknownKind(9))
    );
    assert_eq!(
        Frame::parse(b"\x01\0\0\0\0\0\x09", 8),
        Err(FrameError::TooLarge { size: 9, max: 8 })
    );
    assert_eq!(
        Frame::parse(b"\x08\0\0\0\0\0\0\0", 8),
        Err(FrameError::BadEnd(0))
    );
}

#[test]
fn a_header_and_its_properties_have_their_specified_layout() {
    let payload = b"\0\x3c\0\0\0\0\0\0\0\0\0\x05\x90\x44\x01t\x02\0\0\0\0\0\0\0\x09\x01c";
    let header = ContentHeader::parse(payload).unwrap();
    assert_eq!((header.class_id, header.body_size), (60, 5));
    let expected = Properties {
        content_type: Some(b"t"),
        delivery_mode: Some(2),
        timestamp: Some(9),
        cluster_id: Some(b"c"),
        ..Default::default()
    };
    assert_eq!(Properties::parse(header.properties), Ok(expected));

    let mut wire = Vec::new();
    header.encode(1, &mut wire);
    assert_eq!(
        wire,
        [b"\x02\0\x01\0\0\0\x1b", &payload[..], b"\xce"].concat()
    );
}

#[test]
fn properties_are_refused_if_their_headers_are_bad() {
    let parsed = Properties::parse(b"\x20\0\0\0\0\x03\x01k?");
    assert_eq!(parsed, Err(DecodeError::UnknownFieldType(b'?')));
}

#[test]
fn field_types_have_the_tags_of_the_errata() {
    let cases: [(&[u8], Value); 17] = [
        (b"t\x01", Value::Bool(true)),
        (b"b\xff", Value::I8(-1)),
        (b"B\xff", Value::U8(255)),
        (b"s\xff\xfe", Value::I16(-2)),
        (b"u\xff\xfe", Value::U16(65534)),
        (b"I\xff\xff\xff\xfe", Value::I32(-2)),
        (b"i\0\0\x01\0", Value::U32(256)),
        (b"l\xff\xff\xff\xff\xff\xff\xff\xfe", Value::I64(-2)),
        (b"f\x3f\xc0\0\0", Value::F32(1.5)),
        (b"d\x3f\xf8\0\0\0\0\0\0", Value::F64(1.5)),
        (b"D\x02\0\0\0\x07", Value::Decimal { scale: 2, value: 7 }),
        (b"S\0\0\0\x01a", Value::String(b"a")),
        (b"x\0\0\0\x01a", Value::Bytes(b"a")),
        (b"A\0\0\0\0", Value::Array(Array::default())),
        (b"T\0\0\0\0\0\0\0\x09", Value::Timestamp(9)),
        (b"F\0\0\0\0", Value::Table(Table::default())),
        (b"V", Value::Void),
    ];
    for (wire, value) in cases {
        let entry = [b"\x01k", wire].concat();
        assert_eq!(Table::parse(&entry).unwrap().get("k"), Some(value));
        assert_eq!(
            TableBuf::from_iter([("k", value)]).as_table().as_bytes(),
            entry
        );
    }
    let other_long = Table::parse(b"\x01kL\xff\xff\xff\xff\xff\xff\xff\xfe").unwrap();
    assert_eq!(other_long.get("k"), Some(Value::I64(-2)));
}

#[test]
fn nesting_is_limited() {
    assert!(Table::parse(&nested(MAX_TABLE_DEPTH)).is_ok());
    assert_eq!(
        Table::parse(&nested(MAX_TABLE_DEPTH + 1)),
        Err(DecodeError::TooDeep)
    );
    assert_eq!(Table::parse(&nested(200_000)), Err(DecodeError::TooDeep));
}

#[test]
fn a_nested_value_cannot_reach_past_its_container() {
    assert_eq!(
        Table::parse(b"\x01kA\0\0\0\x02s\0\0V"),
        Err(DecodeError::Truncated)
    );
}

#[test]
fn an_overlong_short_string_is_cut_between_characters() {
    for (text, kept) in [
        ("a".repeat(300), 255),
        ("é".repeat(200), 254),
        ("🐇".repeat(64), 252),
    ] {
        let mut wire = Vec::new();
        BasicConsumeOk {
            consumer_tag: &text,
        }
        .encode(1, &mut wire);
        let frame = Frame::parse(&wire, 4096).unwrap().unwrap();
        let cut = BasicConsumeOk {
            consumer_tag: &text[..kept],
        };
        assert_eq!(Method::parse(frame.payload), Ok(cut.into()));
    }
}

#[test]
fn only_hard_errors_close_the_connection() {
    use ReplyCode::*;
    let closes = [
        NoRoute,
        ConnectionForced,
        InvalidPath,
        NotFound,
        FrameError,
        InternalError,
    ];
    assert_eq!(
        closes.map(ReplyCode::closes_connection),
        [false, true, true, false, true, true]
    );
}
