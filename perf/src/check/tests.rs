use anyhow::Result;

use super::body::Arrival;
use super::*;
use crate::settings::Settings;
use crate::workloads::parse_options;

const ID: MessageId = MessageId {
    producer: 3,
    sequence: 1000,
};

/// The verdict on `(consumer, sequence)` deliveries of one producer's four messages.
fn verdict(options: &str, deliveries: &[(usize, u64)]) -> String {
    let mut settings = Settings::default();
    settings.apply(&parse_options(options).unwrap());
    let mut checker = Checker::new(Layout::new(&settings));
    checker.note_published(0, 4);
    deliveries
        .iter()
        .try_for_each(|&(consumer, sequence)| {
            checker.note_delivered(
                consumer,
                MessageId {
                    producer: 0,
                    sequence,
                },
            )
        })
        .and_then(|()| checker.check_nothing_is_missing())
        .map_or_else(|error| error.to_string(), |()| "ok".to_owned())
}

fn one_consumer(options: &str, sequences: &[u64]) -> String {
    verdict(
        options,
        &sequences
            .iter()
            .map(|&sequence| (0, sequence))
            .collect::<Vec<_>>(),
    )
}

fn read(format: &BodyFormat, body: &[u8], part_len: usize) -> Result<Option<Arrival>> {
    let mut reader = BodyReader::default();
    body.chunks(part_len)
        .try_fold(None, |_, part| reader.feed(format, part))
}

#[test]
fn a_complete_run_in_order_passes() {
    assert_eq!(one_consumer("", &[0, 1, 2, 3]), "ok");
}

#[test]
fn a_lost_message_is_named() {
    let lost = |sequence| {
        format!("1 deliveries never arrived, among them message {sequence} of producer 0")
    };
    assert_eq!(one_consumer("", &[0, 2, 3]), lost(1));
    assert_eq!(one_consumer("", &[0, 1, 2]), lost(3));
}

#[test]
fn a_swap_is_caught() {
    assert!(one_consumer("", &[0, 2, 1, 3]).contains("out of order"));
}

#[test]
fn a_duplicate_is_caught_even_if_it_makes_up_the_count() {
    assert!(one_consumer("", &[0, 1, 1, 3]).contains("twice"));
    assert!(verdict("--consumers 2", &[(0, 0), (0, 2), (1, 2), (1, 3)]).contains("twice"));
}

#[test]
fn a_message_that_nobody_published_is_caught() {
    assert!(one_consumer("", &[0, 4]).contains("never published"));
}

#[test]
fn consumers_of_one_queue_may_overtake_each_other_but_not_themselves() {
    assert_eq!(
        verdict("--consumers 2", &[(1, 1), (1, 3), (0, 0), (0, 2)]),
        "ok"
    );
    assert!(verdict("--consumers 2", &[(1, 3), (1, 1)]).contains("out of order"));
}

#[test]
fn order_is_kept_within_a_priority_only() {
    assert_eq!(one_consumer("--priorities 2", &[1, 3, 0, 2]), "ok");
    assert!(one_consumer("--priorities 2", &[3, 1]).contains("out of order"));
}

#[test]
fn a_message_must_reach_the_queue_it_was_routed_to() {
    assert_eq!(
        verdict("--queues 2", &[(0, 0), (1, 1), (0, 2), (1, 3)]),
        "ok"
    );
    assert!(verdict("--queues 2", &[(0, 1)]).contains("wrong queue"));
}

#[test]
fn a_fanout_must_reach_every_queue() {
    let all: Vec<_> = (0..8).map(|n| (n % 2, n as u64 / 2)).collect();
    assert_eq!(verdict("--exchange fanout --queues 2", &all), "ok");
    assert!(verdict("--exchange fanout --queues 2", &all[1..]).contains("never arrived"));
}

#[test]
fn a_body_is_read_however_it_is_split() {
    for size in [16, 17, 23, 24, 25, 100] {
        let format = BodyFormat::new(size, true);
        for part_len in 1..=size {
            let arrival = read(&format, &format.body(ID, 77), part_len).unwrap();
            assert_eq!(
                arrival,
                Some(Arrival {
                    id: ID,
                    sent_nanos: Some(77)
                })
            );
        }
    }
}

#[test]
fn any_flipped_bit_of_a_body_is_caught() {
    for size in [16, 17, 24, 100] {
        let format = BodyFormat::new(size, false);
        for (bit, part_len) in (0..size * 8).flat_map(|bit| [(bit, 7), (bit, size)]) {
            let mut body = format.body(ID, 0);
            body[bit / 8] ^= 1 << (bit % 8);
            assert!(
                read(&format, &body, part_len).is_err(),
                "bit {bit} of {size} bytes"
            );
        }
    }
}

#[test]
fn blank_spliced_and_overlong_bodies_are_caught() {
    assert!(read(&BodyFormat::new(16, false), &[0; 16], 16).is_err());

    let format = BodyFormat::new(100, false);
    let (ours, other) = (
        format.body(ID, 0),
        format.body(MessageId { sequence: 5, ..ID }, 0),
    );
    assert!(read(&format, &[&ours[..50], &other[50..]].concat(), 100).is_err());
    assert!(read(&format, &[&ours[..], b"!"].concat(), 101).is_err());
    assert!(format.check_size(99).is_err());
}
