//! Verbs for a cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::api_path;
use super::output::cell;
use super::{Ctl, items, name};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show the members with their round trips, and each group's leader and lag
    ClusterStatus,
    /// Remove a member for good, with the queues that live on it alone
    ForgetClusterNode {
        /// Its name or its cluster address
        #[arg(value_parser = node_name)]
        member: String,
    },
    /// Have a node hand over its leads, close its connections and refuse new ones
    Drain(Target),
    /// Put a drained node back in service
    Revive(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// Its name or its cluster address [default: the node that answers]
    #[arg(value_parser = node_name)]
    member: Option<String>,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    name(text).map(|text| format!("leveret@{}", text.trim_start_matches("leveret@")))
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        match self {
            Self::ClusterStatus => status(ctl),
            Self::ForgetClusterNode { member } => {
                ctl.delete(api_path!("nodes/{}", member), format!("node {member}"))
            }
            Self::Drain(target) => target.order(ctl, "drain", "Drained"),
            Self::Revive(target) => target.order(ctl, "revive", "Revived"),
        }
    }
}

impl Target {
    fn order(self, ctl: &Ctl, action: &str, done: &str) -> Result<()> {
        let member = match self.member {
            Some(member) => member,
            None => cell(&ctl.api.get(&api_path!("cluster"))?["node"]),
        };
        (ctl.api.post(&api_path!("nodes/{}/{}", member, action), ""))
            .with_context(|| format!("cannot {action} node {member}"))?;
        ctl.out.done(format!("{done} node {member}"))
    }
}

fn status(ctl: &Ctl) -> Result<()> {
    let cluster = match ctl.api.find(&api_path!("cluster"))? {
        Some(cluster) => cluster,
        None => {
            let node = ctl.api.get(&api_path!("overview"))?["node"].take();
            json!({ "node": node, "members": [{ "name": node, "running": true }], "groups": [] })
        }
    };
    if ctl.out.is_json() {
        return ctl.out.json(&cluster);
    }
    let member = |member: &Value| {
        let state = match (member["running"] == true, member["draining"] == true) {
            (false, _) => "down",
            (true, true) => "drained",
            (true, false) => "running",
        };
        let [name, leads, trip] = ["name", "leads", "round_trip_ms"].map(|it| member[it].clone());
        vec![name, state.into(), leads, trip]
    };
    let members = items(&cluster["members"]).map(member);
    (ctl.out).table(&["node", "state", "leads", "round_trip_ms"], members)?;
    if items(&cluster["groups"]).next().is_none() {
        return Ok(());
    }
    let group = |group: &Value| {
        let followers = items(&group["replicas"]).filter(|it| it["name"] != group["leader"]);
        let followers = followers.map(|replica| {
            let lag = (replica["lag"].as_u64()).map_or("unknown".into(), |lag| lag.to_string());
            let vote = if replica["voter"] == true {
                ""
            } else {
                ", no vote"
            };
            format!("{} (lag {lag}{vote})", cell(&replica["name"]))
        });
        let [id, term, queues] = ["id", "term", "queues"].map(|it| group[it].clone());
        let leader = group["leader"].as_str().unwrap_or("none").into();
        vec![
            id,
            leader,
            term,
            queues,
            Vec::from_iter(followers).join(", ").into(),
        ]
    };
    ctl.out.lines(vec![Vec::new()])?;
    let groups = items(&cluster["groups"]).map(group);
    (ctl.out).table(&["group", "leader", "term", "queues", "followers"], groups)
}
