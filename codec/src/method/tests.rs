//! Properties that hold for every method in the table.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::LAYOUTS;
use crate::{DecodeError, Frame, Method, MethodError, MethodId, TableBuf, Value};

pub enum Item {
    Reserved(&'static str),
    Field(&'static str),
    Flags(&'static [&'static str]),
}

fn prefixed<const N: usize>(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_be_bytes()[8 - N..], bytes].concat()
}

/// Wire bytes for one item, made without the encoders under test.
fn wire(item: &Item) -> BoxedStrategy<Vec<u8>> {
    let bytes = |len| vec(any::<u8>(), len);
    match *item {
        Item::Reserved("octet" | "short_bytes") => Just(vec![0]).boxed(),
        Item::Reserved("short") => Just(vec![0; 2]).boxed(),
        Item::Reserved("long_bytes") => Just(vec![0; 4]).boxed(),
        Item::Flags(names) => (0..1u8 << names.len()).prop_map(|bits| vec![bits]).boxed(),
        Item::Field("octet") => bytes(1..=1).boxed(),
        Item::Field("short") => bytes(2..=2).boxed(),
        Item::Field("long") => bytes(4..=4).boxed(),
        Item::Field("long_long") => bytes(8..=8).boxed(),
        Item::Field("short_bytes") => bytes(0..=255).prop_map(|b| prefixed::<1>(&b)).boxed(),
        Item::Field("long_bytes") => bytes(0..=300).prop_map(|b| prefixed::<4>(&b)).boxed(),
        Item::Field("short_str") => vec(any::<char>(), 0..60)
            .prop_map(|text| prefixed::<1>(String::from_iter(text).as_bytes()))
            .boxed(),
        Item::Field("table") => vec((bytes(0..=8), any::<i64>()), 0..4)
            .prop_map(|entries| {
                entries
                    .into_iter()
                    .map(|(key, n)| (key, Value::I64(n)))
                    .collect()
            })
            .prop_map(|table: TableBuf| prefixed::<4>(table.as_table().as_bytes()))
            .boxed(),
        Item::Reserved(kind) | Item::Field(kind) => panic!("no generator for {kind}"),
    }
}

fn for_payloads_of_every_method(check: impl Fn(MethodId, Vec<u8>)) {
    assert_eq!(LAYOUTS.len(), 66);
    for &(id, items) in LAYOUTS {
        let config = Config {
            cases: 24,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let fields: Vec<_> = items.iter().map(wire).collect();
        let outcome = TestRunner::new(config).run(&fields, |fields| {
            check(
                id,
                [
                    &id.class.to_be_bytes()[..],
                    &id.method.to_be_bytes(),
                    &fields.concat(),
                ]
                .concat(),
            );
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{id}: {error}"));
    }
}

#[test]
fn every_method_encodes_to_the_bytes_it_was_parsed_from() {
    for_payloads_of_every_method(|id, payload| {
        let method = Method::parse(&payload).unwrap();
        assert_eq!(method.id(), id);
        let mut wire = Vec::new();
        method.encode(9, &mut wire);
        let frame = Frame::parse(&wire, u32::MAX).unwrap().unwrap();
        assert_eq!((frame.channel, frame.wire_len()), (9, wire.len()));
        assert_eq!(frame.payload, payload);
    });
}

#[test]
fn every_method_is_refused_when_cut_short_or_padded() {
    for_payloads_of_every_method(|id, mut payload| {
        for len in 4..payload.len() {
            let error = MethodError::Malformed(id, DecodeError::Truncated);
            assert_eq!(Method::parse(&payload[..len]), Err(error));
        }
        payload.push(0);
        let error = MethodError::Malformed(id, DecodeError::TrailingBytes);
        assert_eq!(Method::parse(&payload), Err(error));
    });
}

#[test]
fn a_damaged_method_is_parsed_or_refused_under_its_own_id() {
    for_payloads_of_every_method(|id, mut payload| {
        for at in 4..payload.len() {
            payload[at] ^= 0x81;
            match Method::parse(&payload) {
                Ok(method) => assert_eq!(method.id(), id),
                Err(error) => assert!(matches!(error, MethodError::Malformed(of, _) if of == id)),
            }
            payload[at] ^= 0x81;
        }
    });
}
