//! The metrics of a cluster, as this node sees it.

use std::fmt::{Display, Write};

use super::text::{Text, push_labels};
use crate::cluster::{Cluster, GroupReport, MemberReport};
use crate::management::members::name_at;

#[rustfmt::skip]
pub fn write(cluster: &Cluster, text: &mut Text) {
    let report = cluster.report();
    let down = report.members.iter().filter(|member| !member.is_running).count();
    for (name, value, help) in [
        ("leveret_cluster_members", report.members.len(), "Members of the cluster"),
        ("rabbitmq_unreachable_cluster_peers_count", down, "Members that this node does not reach"),
        ("leveret_cluster_ready", cluster.is_ready().into(), "1 while every replicated queue can be used through this node"),
        ("leveret_cluster_draining", cluster.is_draining().into(), "1 while this node is drained"),
    ] {
        text.single(name, "", value as u64, help);
    }

    // A node that is being replaced has the name of its successor, and a series must be unique.
    let is_replaced = |member: &MemberReport| !member.is_running && report.members.iter().any(|other| {
        other.address == member.address && (other.is_running, other.id) > (false, member.id)
    });
    let members = || report.members.iter().filter(|member| !is_replaced(member));
    let named = |member: &MemberReport| vec![("member", name_at(&member.address))];
    let up = members().map(|member| (named(member), u8::from(member.is_running)));
    family(text, "leveret_cluster_member_up", up, "1 while this node reaches the member");
    let round_trips = members().filter_map(|member| Some((named(member), member.round_trip?.as_secs_f64())));
    family(text, "leveret_cluster_member_round_trip_seconds", round_trips, "How long the last ping of the member took");

    let numbered = |group: &GroupReport| vec![("group", group.shard.0.to_string())];
    let of_groups = |value: fn(&GroupReport, &Cluster) -> u64| {
        report.groups.iter().map(move |group| (numbered(group), value(group, cluster)))
    };
    family(text, "leveret_cluster_group_has_leader", of_groups(|group, _| group.leader.is_some().into()), "1 while this node reaches a leader of the group");
    family(text, "leveret_cluster_group_leading", of_groups(|group, own| (group.leader == Some(own.id())).into()), "1 while this node leads the group");
    family(text, "leveret_cluster_group_term", of_groups(|group, _| group.term), "It rises with each election in the group");

    let led = report.groups.iter().filter(|group| group.leader == Some(cluster.id()));
    let lags = led.flat_map(|group| members().filter_map(move |member| {
        let lag = group.replicas.iter().find(|replica| replica.id == member.id)?.lag?;
        Some(([numbered(group), named(member)].concat(), lag))
    }));
    family(text, "leveret_cluster_replica_lag_entries", lags, "Log entries that a replica lacks, in a group that this node leads");
}

type Labels = Vec<(&'static str, String)>;

fn family(
    text: &mut Text,
    name: &str,
    samples: impl Iterator<Item = (Labels, impl Display)>,
    help: &str,
) {
    text.family(name, help);
    for (labels, value) in samples {
        text.0 += name;
        let labels = Vec::from_iter(labels.iter().map(|(name, value)| (*name, &**value)));
        push_labels(&mut text.0, &labels);
        let _ = writeln!(text.0, " {value}");
    }
}
