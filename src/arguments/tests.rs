use leveret_codec::Value;

use super::*;
use crate::error::AmqpError;
use crate::routing::{ExchangeKind, HashOn};

type Fields<'a> = &'a [(&'a str, Value<'a>)];

fn table(fields: Fields) -> TableBuf {
    fields.iter().copied().collect()
}

fn queue(fields: Fields) -> Result<QueueSettings, AmqpError> {
    let table = table(fields);
    let arguments = table.as_table();
    let kind = QueueType::from_arguments(arguments, &"Q")?.unwrap_or_default();
    check_queue_arguments(kind, arguments, &"Q")?;
    Ok(QueueSettings::read(
        kind,
        &Sources {
            arguments,
            ..Sources::default()
        },
    ))
}

fn exchange(type_name: &str, fields: Fields) -> Result<ExchangeSettings, AmqpError> {
    ExchangeSettings::from_arguments(type_name, table(fields).as_table(), &"X")
}

fn redeclare(current: Fields, received: Fields) -> Result<(), AmqpError> {
    check_queue_arguments_equivalent(
        (QueueType::Classic, table(current).as_table()),
        (QueueType::Classic, table(received).as_table()),
        &"Q",
    )
}

fn refused<T>(text: impl Into<String>) -> Result<T, AmqpError> {
    Err(AmqpError::precondition_failed(text))
}

#[test]
fn queue_arguments_become_settings() {
    let settings = queue(&[
        ("x-message-ttl", Value::I64(315_360_000_000)),
        ("x-expires", Value::U16(2)),
        ("x-max-length", Value::I8(0)),
        ("x-max-length-bytes", Value::U32(4)),
        ("x-overflow", "reject-publish-dlx".into()),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
        ("x-max-priority", Value::U8(255)),
        ("x-single-active-consumer", true.into()),
        ("x-queue-type", "classic".into()),
        ("x-queue-mode", "lazy".into()),
        ("x-custom", Value::Void),
    ]);
    let expected = QueueSettings {
        message_ttl_ms: Some(315_360_000_000),
        expires_ms: Some(2),
        max_length: Some(0),
        max_length_bytes: Some(4),
        overflow: Overflow::RejectPublishDlx,
        dead_letter: Some(DeadLetterTarget {
            exchange: "".into(),
            routing_key: Some(b"dead"[..].into()),
        }),
        priorities: Priorities::UpTo(255),
        storm_rate: Some(1000),
        single_active_consumer: true,
        ..QueueSettings::default()
    };
    assert_eq!(settings, Ok(expected));
}

#[test]
fn bad_queue_argument_is_refused_with_its_reason() {
    for (name, value, reason) in [
        ("x-message-ttl", Value::I8(-1), "{value_negative,-1}"),
        (
            "x-message-ttl",
            "1".into(),
            "\"expected integer, got longstr\"",
        ),
        (
            "x-expires",
            Value::I64(315_360_000_001),
            "{value_too_large,315360000001}",
        ),
        ("x-expires", Value::I8(0), "{value_zero,0}"),
        (
            "x-max-priority",
            Value::I32(256),
            "{max_value_exceeded,256}",
        ),
        ("x-overflow", "drop-tail".into(), "invalid_overflow"),
        ("x-overflow", Value::I32(1), "{unacceptable_type,signedint}"),
        (
            "x-dead-letter-routing-key",
            "k".into(),
            "routing_key_but_no_dlx_defined",
        ),
        (
            "x-queue-mode",
            "eager".into(),
            "\"unsupported queue mode 'eager'\"",
        ),
        (
            "x-queue-version",
            Value::I8(3),
            "\"unsupported queue version '3'\"",
        ),
        (
            "x-queue-leader-locator",
            "x".into(),
            "invalid_queue_locator_arg",
        ),
        (
            "x-queue-type",
            "odd".into(),
            "\"unsupported queue type 'odd'\"",
        ),
        ("x-max-age", "7 days".into(), "invalid_max_age"),
    ] {
        assert_eq!(
            queue(&[(name, value)]),
            refused(format!("invalid arg '{name}' for Q: {reason}"))
        );
    }
}

#[test]
fn dead_letter_key_must_fit_a_delivery() {
    let with_key = |len| {
        let key = "k".repeat(len);
        queue(&[
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", key.as_str().into()),
        ])
    };
    assert!(with_key(255).is_ok());
    assert!(with_key(256).is_err());
}

#[test]
fn arguments_of_other_queue_types_are_refused() {
    assert_eq!(
        queue(&[("x-max-age", "1D".into())]),
        refused("invalid arg 'x-max-age' for Q of queue type rabbit_classic_queue")
    );
    let offset = table(&[("x-stream-offset", "first".into())]);
    assert!(ConsumerSettings::from_arguments(QueueType::Classic, offset.as_table(), &"Q").is_err());
}

#[test]
fn a_stream_takes_retention_and_refuses_what_would_remove_messages_otherwise() {
    let stream = |name, value| queue(&[("x-queue-type", "stream".into()), (name, value)]);
    let age_ms = |text: &'static str| stream("x-max-age", text.into()).ok()?.stream?.max_age_ms;
    assert_eq!(age_ms("2M"), Some(2 * 30 * 86_400_000));
    assert_eq!(age_ms("2m"), Some(120_000));
    assert_eq!(age_ms("99999999999999999999Y"), Some(u64::MAX));
    for bad in ["", "D", "7", "7d", "0s", "-1s", "+1s", " 1s", "1.5h"] {
        assert_eq!(age_ms(bad), None, "{bad}");
    }
    assert_eq!(
        stream("x-expires", Value::I8(1)),
        refused("invalid arg 'x-expires' for Q of queue type rabbit_stream_queue")
    );
    assert!(stream("x-stream-max-segment-size-bytes", Value::I64(3_000_000_001)).is_err());
    assert!(stream("x-stream-filter-size-bytes", Value::I8(15)).is_err());
    assert!(stream("x-stream-filter-size-bytes", Value::I8(16)).is_ok());
}

#[test]
fn a_misspelt_argument_and_an_ignored_value_are_explained() {
    let arguments = table(&[
        ("x-mesage-ttl", Value::I8(1)),
        ("max_length", Value::I8(1)),
        ("x-consumer-timeout", "soon".into()),
        ("x-team", "payments".into()),
        ("x-expires", Value::I8(1)),
    ]);
    let warnings: Vec<_> = queue_argument_warnings(arguments.as_table()).collect();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert!(warnings[0].ends_with(r#"did you mean "x-message-ttl"?"#));
    assert!(warnings[1].ends_with(r#"did you mean "x-max-length"?"#));
    assert!(warnings[2].contains("milliseconds"));
}

#[test]
fn consumer_priority_is_any_integer() {
    let consume = |value| {
        ConsumerSettings::from_arguments(
            QueueType::Classic,
            table(&[("x-priority", value)]).as_table(),
            &"Q",
        )
    };
    assert_eq!(
        consume(Value::I8(-3)),
        Ok(ConsumerSettings {
            priority: -3,
            ..ConsumerSettings::default()
        })
    );
    assert!(consume("1".into()).is_err());
}

#[test]
fn redeclare_ignores_widths_unknown_arguments_and_the_default_type() {
    let current = [
        ("x-max-length", Value::I8(1)),
        ("x-queue-type", "classic".into()),
    ];
    let received = [("x-custom", true.into()), ("x-max-length", Value::I64(1))];
    assert_eq!(redeclare(&current, &received), Ok(()));
}

#[test]
fn inequivalent_redeclare_names_both_values() {
    let (one, two) = (
        [("x-expires", Value::I32(1))],
        [("x-expires", Value::I32(2))],
    );
    let differs = |text| {
        refused(format!(
            "inequivalent arg 'x-expires' for Q: received {text}"
        ))
    };
    assert_eq!(redeclare(&one, &two), differs("'2' but current is '1'"));
    assert_eq!(
        redeclare(&one, &[]),
        differs("none but current is the value '1' of type 'signedint'")
    );
    assert_eq!(
        check_equivalent("durable", false, true, &"Q"),
        refused("inequivalent arg 'durable' for Q: received 'true' but current is 'false'")
    );
}

#[test]
fn exchange_redeclare_compares_only_the_alternate() {
    let against_none = |name| {
        let received = table(&[(name, "a".into())]);
        check_exchange_arguments_equivalent("direct", Table::default(), received.as_table(), &"X")
    };
    assert!(against_none("alternate-exchange").is_err());
    assert_eq!(against_none("hash-header"), Ok(()));
}

#[test]
fn delayed_exchange_routes_as_its_delayed_type() {
    let arguments = [
        ("x-delayed-type", "x-consistent-hash".into()),
        ("hash-property", "timestamp".into()),
        ("alternate-exchange", "rest".into()),
    ];
    let expected = ExchangeSettings {
        kind: ExchangeKind::ConsistentHash(HashOn::Timestamp),
        delayed: true,
        key_cache: None,
    };
    assert_eq!(exchange("x-delayed-message", &arguments), Ok(expected));
}

#[test]
fn bad_exchange_is_refused_with_its_cause() {
    let both = [
        ("hash-property", "message_id".into()),
        ("hash-header", "h".into()),
    ];
    let cases: [(_, Fields, _); 6] = [
        ("odd", &[], "unknown exchange type 'odd'"),
        (
            "direct",
            &[("alternate-exchange", Value::I32(1))],
            "invalid type 'signedint'",
        ),
        (
            "x-delayed-message",
            &[],
            "must be an existing exchange type",
        ),
        (
            "x-delayed-message",
            &[("x-delayed-type", "x-delayed-message".into())],
            "can't be used",
        ),
        (
            "x-consistent-hash",
            &[("hash-property", "app_id".into())],
            "Unsupported property: app_id",
        ),
        ("x-consistent-hash", &both, "mutually exclusive"),
    ];
    for (type_name, fields, cause) in cases {
        let text = exchange(type_name, fields).unwrap_err().reply_text();
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn canonical_arguments_are_sorted_and_widened() {
    let (a, b) = (("a", Value::I8(1)), ("b", Value::I8(2)));
    let widened = [("a", Value::I64(1)), ("b", Value::I64(2))];
    assert_eq!(canonical(table(&[b, a]).as_table()), table(&widened));
}

#[test]
fn expiration_is_a_whole_number_up_to_ten_years() {
    for (text, expected) in [
        ("0", 0),
        ("-0", 0),
        ("+05", 5),
        ("315360000000", 315_360_000_000),
    ] {
        assert_eq!(parse_expiration(text.as_bytes()), Ok(expected));
    }
    for (text, reason) in [
        ("", "no_integer"),
        ("soon", "no_integer"),
        ("-1", "{value_negative,-1}"),
        ("1.5", "{leftover_string,\".5\"}"),
        ("315360000001", "{value_too_large,315360000001}"),
    ] {
        let expected = refused(format!("invalid expiration '{text}': {reason}"));
        assert_eq!(parse_expiration(text.as_bytes()), expected);
    }
    assert!(parse_expiration(&[b'9'; 255]).is_err());
}

#[test]
fn delay_is_any_positive_number_up_to_ten_years() {
    for value in [
        Value::U8(2),
        Value::F32(1.5),
        Value::F64(1.1),
        "2".into(),
        "1.5".into(),
    ] {
        assert_eq!(parse_delay(value), Some(2), "{value}");
    }
    assert_eq!(
        parse_delay(Value::I64(315_360_000_000)),
        Some(315_360_000_000)
    );
    for value in [
        Value::I8(0),
        Value::I32(-5),
        Value::I64(315_360_000_001),
        Value::F64(f64::NAN),
        "inf".into(),
        "soon".into(),
        true.into(),
    ] {
        assert_eq!(parse_delay(value), None, "{value}");
    }
}
