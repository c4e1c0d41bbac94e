//! Verbs for the archive.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::api::api_path;
use super::jobs::{self, Pace};
use super::output::cell;
use super::{Ctl, items, messages, name};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the queues that have history in the archive, deleted ones too
    #[command(name = "list_archive")]
    List,
    /// Count the messages in a queue's history
    #[command(name = "count_archive")]
    Count {
        #[command(flatten)]
        selection: Selection,
    },
    /// Show messages of a queue's history, in order of entry
    #[command(name = "search_archive")]
    Search {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        paging: messages::Paging,
    },
    /// Put messages of a queue's history in a queue
    #[command(name = "replay_archive", visible_alias = "replay")]
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Where to put them [default: QUEUE]
        #[arg(long, value_name = "QUEUE", value_parser = name)]
        to_queue: Option<String>,
        #[command(flatten)]
        pace: Pace,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// It may have been deleted
    #[arg(value_parser = name)]
    queue: String,
    /// Only those that entered it at this time or later: RFC 3339, or milliseconds since the epoch
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those that entered it before this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only the one with this id, as search_archive shows it
    #[arg(long)]
    id: Option<String>,
    /// Only those with this message_id property
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// Only those with this business key
    #[arg(long)]
    key: Option<String>,
}

impl Selection {
    fn filters(&self) -> impl Iterator<Item = (&str, &String)> {
        let all = [
            ("from", &self.from),
            ("to", &self.to),
            ("id", &self.id),
            ("message_id", &self.message_id),
            ("key", &self.key),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }

    fn path(&self, ctl: &Ctl, call: &str) -> String {
        api_path!("archive/{}/{}/{}", ctl.vhost, self.queue, call)
    }

    /// Adds to `damaged` what the answer leaves out.
    fn get(
        &self,
        ctl: &Ctl,
        call: &str,
        more: &[(&str, Option<String>)],
        damaged: &mut Vec<String>,
    ) -> Result<Value> {
        let more = more
            .iter()
            .filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let query = Serializer::new(String::new())
            .extend_pairs(self.filters().chain(more))
            .finish();
        let answer = ctl.api.get(&format!("{}?{query}", self.path(ctl, call)));
        let answer = answer.with_context(|| self.cannot(ctl, "search"))?;
        let described = |it: &Value| format!("{} ({})", cell(&it["object"]), cell(&it["problem"]));
        for damage in items(&answer["damaged"]).map(described) {
            damaged.extend((!damaged.contains(&damage)).then_some(damage));
        }
        Ok(answer)
    }

    fn cannot(&self, ctl: &Ctl, verb: &str) -> String {
        format!(
            "cannot {verb} the history of {}",
            ctl.named("queue", &self.queue)
        )
    }
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let mut damaged = Vec::new();
        match self {
            Self::List => list(ctl)?,
            Self::Count { selection } => {
                let answer = selection.get(ctl, "count", &[], &mut damaged)?;
                match ctl.out.is_json() {
                    true => ctl.out.json(&answer)?,
                    false => ctl.out.lines(vec![vec![cell(&answer["count"])]])?,
                }
            }
            Self::Search { selection, paging } => {
                paging.list(ctl, &["archived_at", "key"], |page| {
                    selection.get(ctl, "messages", page, &mut damaged)
                })?
            }
            Self::Replay {
                selection,
                to_queue,
                pace,
            } => {
                let mut request = json!({ "to_queue": to_queue, "rate": pace.rate });
                for (name, value) in selection.filters() {
                    request[name] = json!(value);
                }
                let accepted = ctl
                    .api
                    .post(&selection.path(ctl, "replay"), request.to_string());
                jobs::follow(
                    ctl,
                    &accepted.context(selection.cannot(ctl, "replay"))?,
                    &pace,
                )?
            }
        }
        ensure!(
            damaged.is_empty(),
            "the answer may be incomplete, as these are damaged: {}",
            damaged.join(", ")
        );
        Ok(())
    }
}

fn list(ctl: &Ctl) -> Result<()> {
    let archive = ctl.api.get(&api_path!("archive"))?;
    ensure!(
        archive["configured"] == true,
        "the broker has no archive, as archive.url is not set"
    );
    let columns = ["vhost", "name", "exists", "pending_messages"];
    let queues = items(&archive["queues"])
        .filter(|queue| ctl.named_vhost.is_none_or(|vhost| queue["vhost"] == vhost));
    let row = |queue: &Value| columns.map(|column| queue[column].clone()).into();
    ctl.out.table(&columns, queues.map(row))?;
    let error = &archive["error"];
    ensure!(error.is_null(), "the archive is failing: {}", cell(error));
    Ok(())
}
