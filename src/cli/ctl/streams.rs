//! Verbs for the consumer groups of streams.

use anyhow::{Context, Result};
use serde_json::json;

use super::api::api_path;
use super::{Ctl, items, name};

const GROUP_COLUMNS: [&str; 4] = ["offset", "lag", "missed", "consumers"];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List consumer groups, with their offsets and lag
    #[command(name = "list_stream_groups")]
    List {
        /// Only those of this stream
        #[arg(value_parser = name)]
        stream: Option<String>,
    },
    /// Set the offset of a group that has no consumer, or make the group
    #[command(name = "set_stream_group")]
    Set {
        #[arg(value_parser = name)]
        stream: String,
        #[arg(value_parser = name)]
        group: String,
        /// An offset, first, last, next, an age such as 2h, or a time such as 2030-01-31T12:00:00Z
        offset: String,
    },
    /// Remove a group that has no consumer
    #[command(name = "delete_stream_group")]
    Delete {
        #[arg(value_parser = name)]
        stream: String,
        #[arg(value_parser = name)]
        group: String,
    },
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let path = |stream: &str, group: &str| {
            api_path!("queues/{}/{}/groups/{}", ctl.vhost, stream, group)
        };
        let what = |stream: &str, group: &str| {
            format!("group {group:?} of {}", ctl.named("stream", stream))
        };
        match &self {
            Self::List { stream } => list(ctl, stream.as_deref()),
            Self::Set {
                stream,
                group,
                offset,
            } => ctl.put(
                path(stream, group),
                json!({ "offset": offset }),
                what(stream, group),
            ),
            Self::Delete { stream, group } => ctl.delete(path(stream, group), what(stream, group)),
        }
    }
}

fn list(ctl: &Ctl, stream: Option<&str>) -> Result<()> {
    let streams = match stream {
        None => (ctl.api).list(&api_path!("queues/{}?columns=name,groups", ctl.vhost))?,
        Some(stream) => {
            let shown = ctl.api.get(&api_path!("queues/{}/{}", ctl.vhost, stream));
            vec![shown.with_context(|| format!("cannot read {}", ctl.named("stream", stream)))?]
        }
    };
    let rows = streams.iter().flat_map(|stream| {
        items(&stream["groups"]).map(|group| {
            let names = [&stream["name"], &group["name"]].into_iter();
            let numbers = GROUP_COLUMNS.map(|column| &group[column]);
            names.chain(numbers).cloned().collect()
        })
    });
    ctl.out
        .table(&[&["stream", "group"][..], &GROUP_COLUMNS].concat(), rows)
}
