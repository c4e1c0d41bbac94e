//! The checker passes what a crash may do, and fails each thing that it may not.

use lapin::message::Delivery;

use super::Violation::*;
use super::*;
use crate::support::{Message, Received};

const ONE_QUEUE: &[Place] = &[&["a"]];
const FANOUT: &[Place] = &[&["a"], &["b"]];
const MOVES: &[Place] = &[&["a", "b"]];

fn id(number: u64) -> Id {
    Id {
        route: "small",
        number,
    }
}

/// A ledger in which `count` messages were each confirmed.
fn confirmed(places: &'static [Place], count: u64) -> Ledger {
    let mut ledger = Ledger::default();
    for _ in 0..count {
        let (batch, _) = ledger.send("small", places, 1);
        ledger.confirm(batch);
    }
    ledger
}

fn check(ledger: &Ledger, messages: &[(&'static str, u64)]) -> Vec<Violation> {
    ledger.check(&Found {
        messages: messages.iter().map(|&(queue, n)| (queue, id(n))).collect(),
        ..Found::default()
    })
}

#[test]
fn a_confirmed_message_must_be_in_each_of_its_places() {
    let ledger = confirmed(FANOUT, 1);
    assert_eq!(check(&ledger, &[("a", 0), ("b", 0)]), []);
    assert_eq!(check(&ledger, &[("a", 0)]), [Lost(id(0), &["b"])]);
}

#[test]
fn an_unanswered_transaction_is_all_there_or_not_at_all() {
    let mut ledger = Ledger::default();
    ledger.send("small", ONE_QUEUE, 2);
    assert_eq!(check(&ledger, &[]), []);
    assert_eq!(check(&ledger, &[("a", 0), ("a", 1)]), []);
    assert_eq!(check(&ledger, &[("a", 1)]), [Torn(id(0))]);
}

#[test]
fn only_in_a_cluster_may_an_unanswered_batch_reach_some_of_its_queues() {
    for (mut ledger, verdict) in [
        (Ledger::default(), vec![Torn(id(0))]),
        (Ledger::of_a_cluster(), vec![]),
    ] {
        ledger.send("small", FANOUT, 2);
        assert_eq!(check(&ledger, &[("a", 0), ("a", 1)]), verdict);
        assert_eq!(check(&ledger, &[("a", 0)]), [Torn(id(0))]);
    }
}

#[test]
fn in_a_cluster_only_what_was_abandoned_unconfirmed_may_come_late() {
    let mut ledger = Ledger::of_a_cluster();
    let batches = [0, 1, 2].map(|_| ledger.send("small", ONE_QUEUE, 1).0);
    ledger.confirm(batches[1]);
    ledger.confirm(batches[2]);
    let late = [("a", 1), ("a", 2), ("a", 0)];
    assert_eq!(check(&ledger, &late), [OutOfOrder(id(0), "a")]);
    ledger.abandon("small");
    assert_eq!(check(&ledger, &late), []);
    let swapped = [("a", 2), ("a", 1)];
    assert_eq!(check(&ledger, &swapped), [OutOfOrder(id(1), "a")]);
}

#[test]
fn a_message_that_moves_is_in_exactly_one_queue() {
    let ledger = confirmed(MOVES, 1);
    assert_eq!(check(&ledger, &[("a", 0)]), []);
    assert_eq!(check(&ledger, &[("b", 0)]), []);
    assert_eq!(check(&ledger, &[]), [Lost(id(0), MOVES[0])]);
    for second in ["a", "b"] {
        assert_eq!(
            check(&ledger, &[("a", 0), (second, 0)]),
            [Doubled(id(0), MOVES[0])]
        );
    }
}

#[test]
fn a_message_may_only_be_where_it_was_sent() {
    let ledger = confirmed(ONE_QUEUE, 1);
    assert_eq!(
        check(&ledger, &[("a", 0), ("a", 1)]),
        [Invented(id(1), "a")]
    );
    assert_eq!(
        check(&ledger, &[("a", 0), ("b", 0)]),
        [Invented(id(0), "b")]
    );
}

#[test]
fn a_route_must_keep_its_order() {
    let ledger = confirmed(ONE_QUEUE, 2);
    assert_eq!(
        check(&ledger, &[("a", 1), ("a", 0)]),
        [OutOfOrder(id(0), "a")]
    );
}

#[test]
fn a_keyed_route_must_keep_the_order_of_each_key_only() {
    let mut ledger = Ledger::default();
    let ids: Vec<_> = (0..9)
        .map(|_| ledger.send("keyed", ONE_QUEUE, 1).1[0])
        .collect();
    let check = |order: [usize; 2]| {
        ledger.check(&Found {
            messages: order.map(|number| ("a", ids[number])).into(),
            ..Found::default()
        })
    };
    assert_eq!(check([1, 0]), []);
    assert_eq!(check([8, 0]), [OutOfOrder(ids[0], "a")]);
}

#[test]
fn an_acked_message_may_return_only_until_the_ack_is_answered() {
    let mut ledger = confirmed(ONE_QUEUE, 1);
    ledger.ack(id(0));
    assert_eq!(check(&ledger, &[]), []);
    assert_eq!(check(&ledger, &[("a", 0)]), []);
    ledger.settle("a", [id(0)]);
    assert_eq!(check(&ledger, &[("a", 0)]), [Resurrected(id(0), "a")]);
}

#[test]
fn a_definition_must_be_as_it_was_last_answered() {
    let kind = Definition::Queue;
    let present = Found {
        definitions: [("q".to_owned(), kind)].into(),
        ..Found::default()
    };
    let verdicts = |exists| {
        let mut ledger = Ledger::default();
        ledger.define("q", &[kind], exists);
        [ledger.check(&present), ledger.check(&Found::default())]
    };
    assert_eq!(verdicts(None), [[], []]);
    assert_eq!(
        verdicts(Some(true)),
        [vec![], vec![DefinitionLost("q".into(), kind)]]
    );
    assert_eq!(
        verdicts(Some(false)),
        [vec![DefinitionResurrected("q".into(), kind)], vec![]]
    );
}

#[test]
fn a_body_that_changed_or_was_cut_short_is_noticed() {
    let read = |body: &[u8]| {
        Id::parse(&Delivery::mock(1, "".into(), "".into(), false, body.to_vec()).label()?)
    };
    let body = Message::to("a", id(7)).padded(100).body;
    assert_eq!(read(&body).ok(), Some(id(7)));
    assert!(read(&body[..body.len() - 1]).is_err());
    for at in 0..body.len() {
        let mut changed = body.clone();
        changed[at] ^= 1;
        assert!(read(&changed).is_err(), "byte {at}");
    }
}
