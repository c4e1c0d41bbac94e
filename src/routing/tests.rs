//! Each router is compared with a naive model over seeded runs of binds, unbinds and messages.

use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;
use leveret_codec::{ArrayBuf, Properties, Table, TableBuf, Value};

use super::{ExchangeKind, HashOn, Router};

const BY_KEY: ExchangeKind = ExchangeKind::ConsistentHash(HashOn::RoutingKey);

#[derive(Clone)]
struct Binding {
    key: String,
    arguments: TableBuf,
    destination: u32,
    order: u64,
}

impl Binding {
    fn add_to(&self, router: &mut Router<u32>) {
        router.bind(
            &self.key,
            self.arguments.as_table(),
            self.destination,
            self.order,
        );
    }

    fn remove_from(&self, router: &mut Router<u32>) {
        router.unbind(
            &self.key,
            self.arguments.as_table(),
            &self.destination,
            self.order,
        );
    }
}

/// Binds the nth key to destination n.
fn router_with(kind: &ExchangeKind, keys: &[&str]) -> Router<u32> {
    let mut router = Router::new(kind);
    for (destination, key) in (0..).zip(keys) {
        router.bind(key, Table::default(), destination, destination.into());
    }
    router
}

fn routed(router: &Router<u32>, keys: &[&str], headers: Table) -> BTreeSet<u32> {
    let keys: Vec<_> = keys.iter().map(|key| key.as_bytes()).collect();
    let properties = Properties {
        headers: Some(headers),
        ..Properties::default()
    };
    let mut found = BTreeSet::new();
    router.route(&keys, &properties, &mut |&destination| {
        _ = found.insert(destination)
    });
    found
}

fn placement(router: &Router<u32>, keys: u32) -> Vec<u32> {
    let place = |number| routed(router, &[&format!("key-{number}")], Table::default());
    (0..keys).flat_map(place).collect()
}

fn random_key(rng: &mut Rng) -> String {
    let words = (0..rng.usize(..5)).map(|_| ["a", "b", "", "*", "#"][rng.usize(..5)]);
    words.collect::<Vec<_>>().join(".")
}

fn random_headers(rng: &mut Rng) -> TableBuf {
    let values = [
        Value::Void,
        Value::U8(1),
        Value::I64(1),
        Value::I32(2),
        "1".into(),
    ];
    let fields = 0..rng.usize(..5);
    let field = |_| {
        (
            ["a", "b", "c", "x-d"][rng.usize(..4)],
            values[rng.usize(..5)],
        )
    };
    fields.map(field).collect()
}

/// Binds or unbinds at random, and calls `check` after each change.
fn churn(
    kind: &ExchangeKind,
    key: fn(&mut Rng) -> String,
    check: impl Fn(&mut Rng, &Router<u32>, &[Binding], u64),
) {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (mut router, mut bindings) = (Router::new(kind), Vec::<Binding>::new());
        for order in 0..150 {
            if rng.usize(..24) < bindings.len() {
                bindings
                    .swap_remove(rng.usize(..bindings.len()))
                    .remove_from(&mut router);
            } else {
                let mut arguments = random_headers(rng);
                let mode = ["all", "any", "all-with-x", "any-with-x"][rng.usize(..4)];
                arguments.insert("x-match", mode.into());
                let (key, destination) = (key(rng), rng.u32(..12));
                let binding = Binding {
                    key,
                    arguments,
                    destination,
                    order,
                };
                binding.add_to(&mut router);
                bindings.push(binding);
            }
            check(rng, &router, &bindings, seed);
        }
    }
}

fn assert_matches_model(kind: &ExchangeKind, matches: fn(&Binding, &str, Table) -> bool) {
    churn(kind, random_key, |rng, router, bindings, seed| {
        let (key, copy, headers) = (random_key(rng), random_key(rng), random_headers(rng));
        let (keys, headers) = ([key.as_str(), copy.as_str()], headers.as_table());
        let expected = bindings
            .iter()
            .filter(|binding| keys.iter().any(|key| matches(binding, key, headers)))
            .map(|binding| binding.destination)
            .collect();
        assert_eq!(routed(router, &keys, headers), expected, "seed {seed}");
    });
}

#[test]
fn direct_matches_whole_keys() {
    assert_matches_model(&ExchangeKind::Direct, |binding, key, _| binding.key == key);
}

#[test]
fn fanout_matches_everything() {
    assert_matches_model(&ExchangeKind::Fanout, |_, _, _| true);
}

#[test]
fn topic_matches_as_backtracking_does() {
    fn words(key: &str) -> Vec<&str> {
        if key.is_empty() {
            Vec::new()
        } else {
            key.split('.').collect()
        }
    }
    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            ([wanted, rest @ ..], [word, tail @ ..]) => {
                (*wanted == "*" || wanted == word) && matches(rest, tail)
            }
            _ => pattern.is_empty() && key.is_empty(),
        }
    }
    assert_matches_model(&ExchangeKind::Topic, |binding, key, _| {
        matches(&words(&binding.key), &words(key))
    });
}

#[test]
fn headers_match_as_checking_each_binding_does() {
    assert_matches_model(&ExchangeKind::Headers, |binding, _, headers| {
        let arguments = binding.arguments.as_table();
        let mode = arguments
            .get("x-match")
            .and_then(|mode| mode.as_str())
            .unwrap();
        let holds = |(name, wanted): (&[u8], Value)| {
            let header = headers.iter().filter(|field| field.0 == name).last();
            header.is_some_and(|(_, value)| {
                let plain = |value: Value| (value.as_integer(), value.as_bytes().is_some());
                wanted == Value::Void || plain(wanted) == plain(value)
            })
        };
        let mut conditions = arguments.iter().filter(|&(name, _)| {
            name != b"x-match" && (mode.ends_with("-x") || !name.starts_with(b"x-"))
        });
        if mode.starts_with("any") {
            conditions.any(holds)
        } else {
            conditions.all(holds)
        }
    });
}

#[test]
fn array_headers_match_item_by_item() {
    let list = |items: &[Value]| {
        let array: ArrayBuf = items.iter().copied().collect();
        TableBuf::from_iter([("list", Value::Array(array.as_array()))])
    };
    let mut router = Router::new(&ExchangeKind::Headers);
    router.bind("", list(&[Value::U8(1), "a".into()]).as_table(), 7, 0);
    let matches = |items: &[Value]| !routed(&router, &[""], list(items).as_table()).is_empty();
    assert!(matches(&[Value::I64(1), "a".into()]));
    assert!(!matches(&["a".into(), Value::U8(1)]));
    assert!(!matches(&[true.into(), "a".into()]));
}

#[test]
fn topic_patterns_full_of_hashes_are_matched() {
    let (hashes, alternating) = (["#"; 127].join(".") + ".b", ["#.a"; 63].join(".") + ".b");
    let router = router_with(&ExchangeKind::Topic, &[&hashes, &alternating]);
    let key = ["a"; 126].join(".");
    assert_eq!(routed(&router, &[&key], Table::default()), [].into());
    assert_eq!(
        routed(&router, &[&(key + ".b")], Table::default()),
        [0, 1].into()
    );
}

#[test]
fn unbinding_lets_go_of_the_destination() {
    use ExchangeKind::{Direct, Fanout, Headers, Topic};
    for kind in [Direct, Fanout, Topic, Headers, BY_KEY] {
        let (mut router, destination) = (Router::new(&kind), Rc::new(()));
        let arguments = |n: u32| TableBuf::from_iter([("n", Value::U32(n / 4))]);
        let key = |n: u32| (1 + n % 4).to_string();
        for n in 0..100 {
            router.bind(
                &key(n),
                arguments(n).as_table(),
                destination.clone(),
                n.into(),
            );
        }
        for n in 0..100 {
            assert!(Rc::strong_count(&destination) > 1, "{kind:?}");
            router.unbind(&key(n), arguments(n).as_table(), &destination, n.into());
        }
        assert_eq!(Rc::strong_count(&destination), 1, "{kind:?}");
    }
}

#[test]
fn hash_placement_depends_only_on_the_bindings_that_exist() {
    let weight = |rng: &mut Rng| rng.u32(1..20).to_string();
    churn(&BY_KEY, weight, |rng, router, bindings, seed| {
        let (mut restarted, mut replay) = (Router::new(&BY_KEY), bindings.to_vec());
        rng.shuffle(&mut replay);
        replay
            .iter()
            .for_each(|binding| binding.add_to(&mut restarted));
        let placed = placement(router, 8);
        assert_eq!(placed.len(), if bindings.is_empty() { 0 } else { 8 });
        assert_eq!(placed, placement(&restarted, 8), "seed {seed}");
    });
}

#[test]
fn hash_placement_never_changes_between_versions() {
    let router = router_with(&BY_KEY, &["1", "2", "3", "4"]);
    let recorded = [1, 3, 3, 0, 2, 3, 3, 1, 3, 3, 3, 1, 3, 2, 3, 3];
    assert_eq!(placement(&router, 16), recorded);
}

#[test]
fn hash_spreads_keys_by_weight_however_large() {
    for weights in [
        ["1", "2", "3", "4"],
        ["1000000000", "2000000000", "3000000000", "4000000000"],
    ] {
        let placed = placement(&router_with(&BY_KEY, &weights), 20_000);
        for (destination, expected) in (0..).zip([2_000, 4_000, 6_000, 8_000]) {
            let share = placed.iter().filter(|&&found| found == destination).count();
            assert!(
                share.abs_diff(expected) < 250,
                "{share} keys, not {expected}"
            );
        }
    }
}

#[test]
fn new_hash_destination_takes_keys_only_for_itself() {
    let before = placement(&router_with(&BY_KEY, &["3", "5"]), 1_000);
    let after = placement(&router_with(&BY_KEY, &["3", "5", "4"]), 1_000);
    assert!(after.contains(&2));
    assert!(
        before
            .iter()
            .zip(&after)
            .all(|(old, new)| old == new || *new == 2)
    );
}

#[test]
fn second_hash_binding_to_a_destination_moves_nothing() {
    let mut router = router_with(&BY_KEY, &["1", "1"]);
    let before = placement(&router, 100);
    router.bind("50", Table::default(), 0, 2);
    assert_eq!(placement(&router, 100), before);
}

#[test]
fn messages_without_the_hashed_header_share_one_destination() {
    let kind = ExchangeKind::ConsistentHash(HashOn::Header(b"shard"[..].into()));
    let router = router_with(&kind, &["1"; 4]);
    assert_eq!(BTreeSet::from_iter(placement(&router, 100)).len(), 1);
    let by_header = (0..100).flat_map(|shard| {
        let headers = TableBuf::from_iter([("shard", Value::I32(shard))]);
        routed(&router, &["same"], headers.as_table())
    });
    assert_eq!(by_header.collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn meaningless_bindings_are_refused() {
    let hash = Router::<u32>::new(&BY_KEY);
    for key in ["", "heavy", "0", "-1", "1.5"] {
        assert!(hash.check_binding(key, Table::default()).is_err(), "{key}");
    }
    assert_eq!(
        hash.check_binding(&"9".repeat(30), Table::default()),
        Ok(())
    );
    let headers = Router::<u32>::new(&ExchangeKind::Headers);
    for mode in ["some".into(), Value::I32(1)] {
        let arguments = TableBuf::from_iter([("x-match", mode)]);
        let error = headers.check_binding("", arguments.as_table()).unwrap_err();
        assert!(error.reply_text().contains("Invalid x-match field"));
    }
}
