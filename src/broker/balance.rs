//! Decides which connection of a consumer group reads each of its streams.
//!
//! The answer follows from who subscribes to what, and not from any history or order, so all who
//! know the subscriptions agree on it. Each stream starts with the connection that it likes best
//! (rendezvous hashing), and then only as many move as evenness requires. A join or a leave thus
//! leaves most streams where they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// By the name of each stream, the connections that consume from it. None is without one.
pub type Subscriptions<'a> = BTreeMap<&'a str, Vec<u64>>;

/// Connections are known by their index here.
struct Plan {
    /// For each stream, the connections that could read it, with how much it likes each.
    choices: Vec<Vec<(u64, usize)>>,
    /// For each connection, the streams that it reads.
    loads: Vec<BTreeSet<usize>>,
}

/// The connection for each stream, in their order. No other choice is more even.
pub fn balance(group: &str, subscriptions: &Subscriptions) -> Vec<u64> {
    let mut connections: Vec<u64> = subscriptions.values().flatten().copied().collect();
    connections.sort_unstable();
    connections.dedup();
    let group_seed = xxh3_64_with_seed(group.as_bytes(), 0);
    let choices = subscriptions.iter().map(|(stream, subscribers)| {
        let seed = xxh3_64_with_seed(stream.as_bytes(), group_seed);
        let rate = |connection: &u64| {
            let liking = xxh3_64_with_seed(&connection.to_le_bytes(), seed);
            (liking, connections.partition_point(|it| it < connection))
        };
        let mut choices: Vec<_> = subscribers.iter().map(rate).collect();
        choices.sort_unstable_by_key(|choice| Reverse(*choice));
        choices
    });
    let mut plan = Plan {
        choices: choices.collect(),
        loads: vec![BTreeSet::new(); connections.len()],
    };
    for (stream, choices) in plan.choices.iter().enumerate() {
        plan.loads[choices[0].1].insert(stream);
    }
    plan.even_out();

    let mut chosen = vec![0; subscriptions.len()];
    for (connection, streams) in connections.into_iter().zip(plan.loads) {
        streams
            .into_iter()
            .for_each(|stream| chosen[stream] = connection);
    }
    chosen
}

impl Plan {
    /// The busiest connection sheds streams until it cannot, and is then finished: later moves
    /// are among those with no more than it, and open no way out for it.
    fn even_out(&mut self) {
        let mut open: BTreeSet<usize> = (0..self.loads.len()).collect();
        loop {
            let load = |connection: &&usize| self.loads[**connection].len();
            let (Some(&busiest), Some(idlest)) =
                (open.iter().max_by_key(load), open.iter().min_by_key(load))
            else {
                return;
            };
            if self.loads[busiest].len() < load(&idlest) + 2 {
                return;
            }
            if !self.shed_one(busiest, load(&idlest)) {
                open.remove(&busiest);
            }
        }
    }

    /// Looks for a chain of moves that ends at a connection with at least two streams fewer, and
    /// makes them. It prefers the idlest, so that a stream seldom moves twice.
    fn shed_one(&mut self, source: usize, least_load: usize) -> bool {
        // For each connection that was reached: from which, and by moving which stream.
        let mut steps = vec![None; self.loads.len()];
        let (mut frontier, mut best) = (VecDeque::from([source]), source);
        while let Some(from) = frontier.pop_front() {
            for &stream in &self.loads[from] {
                for &(_, to) in &self.choices[stream] {
                    if to != source && steps[to].is_none() {
                        steps[to] = Some((from, stream));
                        frontier.push_back(to);
                        if self.loads[to].len() < self.loads[best].len() {
                            best = to;
                        }
                    }
                }
                if self.loads[best].len() == least_load {
                    frontier.clear();
                    break;
                }
            }
        }
        if self.loads[best].len() + 2 > self.loads[source].len() {
            return false;
        }
        while let Some((from, stream)) = steps[best] {
            self.loads[from].remove(&stream);
            self.loads[best].insert(stream);
            best = from;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    fn balanced(subscribers: Vec<Vec<u64>>) -> Vec<u64> {
        let names: Vec<_> = (0..subscribers.len()).map(|n| format!("{n:04}")).collect();
        balance(
            "g",
            &names.iter().map(String::as_str).zip(subscribers).collect(),
        )
    }

    /// The lower, the more even.
    fn unevenness(chosen: &[u64]) -> usize {
        let load = |own| chosen.iter().filter(|other| *other == own).count();
        chosen.iter().map(load).sum()
    }

    fn least_unevenness(rest: &[Vec<u64>], chosen: &mut Vec<u64>) -> usize {
        let Some((subscribers, rest)) = rest.split_first() else {
            return unevenness(chosen);
        };
        let with = |connection: &u64| {
            chosen.push(*connection);
            let least = least_unevenness(rest, chosen);
            chosen.pop();
            least
        };
        subscribers.iter().map(with).min().unwrap()
    }

    proptest! {
        #[test]
        fn no_assignment_is_more_even(sets in vec(btree_set(0..5u64, 1..4), 0..9)) {
            let subscribers: Vec<Vec<u64>> = sets.into_iter().map(Vec::from_iter).collect();
            let chosen = balanced(subscribers.clone());
            prop_assert!(chosen.iter().zip(&subscribers).all(|(one, all)| all.contains(one)));
            prop_assert_eq!(unevenness(&chosen), least_unevenness(&subscribers, &mut Vec::new()));

            let reversed = subscribers.into_iter().map(|all| all.into_iter().rev().collect());
            prop_assert_eq!(balanced(reversed.collect()), chosen);
        }
    }

    #[test]
    fn a_join_leaves_most_streams_where_they_are() {
        let among = |connections| balanced(vec![(0..connections).collect(); 240]);
        let (before, after) = (among(7), among(8));
        assert_eq!(unevenness(&after), 240 * 30);
        let moved = before.iter().zip(&after).filter(|(a, b)| a != b).count();
        assert!(moved <= 60, "{moved} moved, where 30 had to");
    }
}
