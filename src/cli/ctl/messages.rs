//! Verbs that look at messages, and move them.

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Method;
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::api::api_path;
use super::jobs::{self, Pace};
use super::output::cell;
use super::progress::Measure;
use super::{Ctl, items, name};

/// The most that the broker puts on one page.
const PAGE_LIMIT: usize = 1000;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show messages without taking them
    #[command(visible_alias = "browse")]
    ListMessages {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        paging: Paging,
    },
    /// Count messages by where and why they failed
    #[command(visible_alias = "summary")]
    SummarizeMessages {
        #[command(flatten)]
        selection: Selection,
    },
    /// Move messages back to where they failed, or to another queue
    #[command(visible_alias = "redrive")]
    RedriveMessages {
        #[command(flatten)]
        selection: Selection,
        /// Where to move them [default: each message's origin]
        #[arg(long = "to-queue", value_name = "QUEUE", value_parser = name)]
        to_queue: Option<String>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Remove the messages that match
    DeleteMessages {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        pace: Pace,
    },
    /// Copy messages to a file of JSON Lines
    #[command(visible_alias = "export")]
    ExportMessages {
        #[command(flatten)]
        selection: Selection,
        /// - is standard output
        file: PathBuf,
        /// Replace the file if it holds something
        #[arg(long)]
        force: bool,
    },
    /// Add the messages of an export
    #[command(visible_alias = "import")]
    ImportMessages {
        #[command(flatten)]
        holder: Holder,
        /// - is standard input
        file: PathBuf,
    },
    /// Stop a queue's deliveries, and leave its consumers connected
    #[command(visible_alias = "pause")]
    PauseQueue {
        #[arg(value_parser = name)]
        queue: String,
    },
    /// Restart a queue's deliveries
    #[command(visible_alias = "resume")]
    ResumeQueue {
        #[arg(value_parser = name)]
        queue: String,
    },
}

#[derive(clap::Args)]
pub struct Paging {
    /// How many to show
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Start after the message with this id
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// Show headers and whole bodies, as JSON always does
    #[arg(long)]
    full: bool,
}

#[derive(clap::Args)]
pub struct Holder {
    #[arg(value_parser = name)]
    queue: String,
    /// QUEUE is the name of a delayed exchange
    #[arg(long)]
    exchange: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    holder: Holder,
    /// Which messages [default: ready, and for an exchange delayed]
    #[arg(long, value_parser = ["ready", "unacked", "delayed", "parked"])]
    state: Option<String>,
    /// Only the one with this id, as list_messages shows it
    #[arg(long)]
    id: Option<String>,
    /// Only those with this message_id property
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// Only those with this routing key
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// Only those that failed for this reason, such as rejected
    #[arg(long)]
    reason: Option<String>,
    /// Only those that failed in this queue
    #[arg(long, value_name = "QUEUE")]
    origin: Option<String>,
    /// Only those with this header; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Only those with this in their bodies
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((format!("header.{name}"), value.into()))
}

impl Holder {
    fn path(&self, ctl: &Ctl, call: &str) -> String {
        let kind = if self.exchange { "exchanges" } else { "queues" };
        api_path!("{}/{}/{}/{}", kind, ctl.vhost, self.queue, call)
    }

    fn named(&self, ctl: &Ctl) -> String {
        ctl.named(
            if self.exchange { "exchange" } else { "queue" },
            &self.queue,
        )
    }
}

impl Selection {
    fn path(&self, ctl: &Ctl, call: &str, more: &[(&str, Option<String>)]) -> String {
        let own = [
            ("state", &self.state),
            ("id", &self.id),
            ("message_id", &self.message_id),
            ("routing_key", &self.routing_key),
            ("reason", &self.reason),
            ("origin", &self.origin),
            ("contains", &self.contains),
        ];
        let all = own
            .into_iter()
            .chain(more.iter().map(|(name, value)| (*name, value)));
        let mut query = Serializer::new(String::new());
        query.extend_pairs(all.filter_map(|(name, value)| Some((name, value.as_ref()?))));
        query.extend_pairs(&self.header);
        format!("{}?{}", self.holder.path(ctl, call), query.finish())
    }

    fn cannot(&self, ctl: &Ctl, verb: &str) -> String {
        format!("cannot {verb} the messages of {}", self.holder.named(ctl))
    }
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let rate = |pace: &Pace| ("rate", pace.rate.map(|rate| rate.to_string()));
        let start = |method, path: String| ctl.api.json(method, &path, Default::default());
        match self {
            Self::ListMessages { selection, paging } => {
                paging.list(ctl, &["origin", "reason"], |page| {
                    let answer = ctl.api.get(&selection.path(ctl, "messages", page));
                    answer.with_context(|| selection.cannot(ctl, "read"))
                })
            }
            Self::SummarizeMessages { selection } => summarize(ctl, &selection),
            Self::RedriveMessages {
                selection,
                to_queue,
                pace,
            } => {
                let path = selection.path(ctl, "redrive", &[("to_queue", to_queue), rate(&pace)]);
                let accepted = start(Method::POST, path);
                jobs::follow(
                    ctl,
                    &accepted.context(selection.cannot(ctl, "redrive"))?,
                    &pace,
                )
            }
            Self::DeleteMessages { selection, pace } => {
                let accepted = start(
                    Method::DELETE,
                    selection.path(ctl, "messages", &[rate(&pace)]),
                );
                jobs::follow(
                    ctl,
                    &accepted.context(selection.cannot(ctl, "delete"))?,
                    &pace,
                )
            }
            Self::ExportMessages {
                selection,
                file,
                force,
            } => export(ctl, &selection, &file, force),
            Self::ImportMessages { holder, file } => import(ctl, &holder, &file),
            Self::PauseQueue { queue } => switch(ctl, &queue, "pause", "Paused"),
            Self::ResumeQueue { queue } => switch(ctl, &queue, "resume", "Resumed"),
        }
    }
}

fn switch(ctl: &Ctl, queue: &str, call: &str, done: &str) -> Result<()> {
    let (path, named) = (
        api_path!("queues/{}/{}/{}", ctl.vhost, queue, call),
        ctl.named("queue", queue),
    );
    ctl.api
        .put(&path, &json!({}))
        .with_context(|| format!("cannot {call} {named}"))?;
    ctl.out.done(format!("{done} {named}"))
}

impl Paging {
    /// `fetch` gets a page, given its part of the query.
    pub fn list(
        self,
        ctl: &Ctl,
        extra_columns: &[&str],
        mut fetch: impl FnMut(&[(&str, Option<String>)]) -> Result<Value>,
    ) -> Result<()> {
        let (limit, mut after, full) = (self.limit as usize, self.after, self.full);
        let (mut found, bar) = (Vec::new(), ctl.out.progress(Measure::Messages, None));
        bar.set_message("found");
        loop {
            let limit_left = (limit - found.len()).min(PAGE_LIMIT).to_string();
            let page = fetch(&[("limit", Some(limit_left)), ("after", after)])?;
            found.extend(items(&page["items"]).cloned());
            bar.set_position(found.len() as u64);
            after = page["next"].as_str().map(String::from);
            if after.is_none() || found.len() >= limit {
                break;
            }
        }
        drop(bar);
        if full && !ctl.out.is_json() {
            print_in_full(&found)?;
        } else {
            print(ctl, &found, extra_columns)?;
        }
        if after.is_some() && !ctl.out.is_quiet() {
            let last = found
                .last()
                .map(|item| cell(&item["id"]))
                .unwrap_or_default();
            eprintln!("There may be more: --after {last}");
        }
        Ok(())
    }
}

/// A row for each message, with the start of its body.
fn print(ctl: &Ctl, messages: &[Value], extra_columns: &[&str]) -> Result<()> {
    const SHOWN_LETTERS: usize = 60;
    if ctl.out.is_json() {
        return ctl.out.json(&messages.into());
    }
    let columns = [
        &["id"],
        extra_columns,
        &["routing_key", "message_id", "payload_bytes", "payload"],
    ]
    .concat();
    let field = |message: &Value, column: &str| match column {
        "message_id" => message["properties"][column].clone(),
        "payload" => {
            let body = body_of(message);
            match body.char_indices().nth(SHOWN_LETTERS) {
                Some((end, _)) => format!("{}…", &body[..end]).into(),
                None => body.into(),
            }
        }
        _ => message[column].clone(),
    };
    let row = |message| Vec::from_iter(columns.iter().map(|column| field(message, column)));
    ctl.out.table(&columns, messages.iter().map(row))
}

fn body_of(message: &Value) -> String {
    let mark = if message["payload_encoding"] == "base64" {
        "base64:"
    } else {
        ""
    };
    format!("{mark}{}", message["payload"].as_str().unwrap_or_default())
}

fn print_in_full(messages: &[Value]) -> Result<()> {
    fn print_fields(out: &mut impl Write, object: &Value, depth: usize) -> io::Result<()> {
        for (name, value) in object.as_object().into_iter().flatten() {
            let lead = format!("{}{}:", "  ".repeat(depth), crate::cli::printable(name));
            if value.is_object() {
                writeln!(out, "{lead}")?;
                print_fields(out, value, depth + 1)?;
            } else {
                writeln!(out, "{lead} {}", cell(value))?;
            }
        }
        Ok(())
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    for message in messages {
        print_fields(&mut out, message, 0)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

fn summarize(ctl: &Ctl, selection: &Selection) -> Result<()> {
    let bar = ctl.out.progress(Measure::Time, None);
    bar.set_message("reading every message");
    let answer = ctl.api.download(&selection.path(ctl, "summary", &[]));
    let rows = (answer.and_then(|it| it.json())).context(selection.cannot(ctl, "summarize"))?;
    drop(bar);
    if ctl.out.is_json() {
        return ctl.out.json(&rows);
    }
    let row = |row: &Value| {
        let age = |ms: u64| humantime::format_duration(Duration::from_secs(ms / 1000)).to_string();
        let key = Some(&row["routing_key"]).filter(|key| !key.is_null());
        vec![
            row["count"].clone(),
            row["origin"].clone(),
            row["reason"].clone(),
            key.cloned().unwrap_or("(other keys)".into()),
            row["oldest_ms"].as_u64().map(age).into(),
        ]
    };
    let headings = ["count", "origin", "reason", "routing_key", "oldest"];
    ctl.out.table(&headings, items(&rows).map(row))
}

fn export(ctl: &Ctl, selection: &Selection, file: &Path, force: bool) -> Result<()> {
    let is_stdout = file == Path::new("-");
    ensure!(
        !is_stdout || !io::stdout().is_terminal(),
        "an export is not fit for a terminal; name a file, or use list_messages"
    );
    // It may be the only copy of messages that were deleted since.
    let is_taken = !is_stdout && file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    ensure!(
        force || !is_taken,
        "{file:?} is not empty; --force replaces it"
    );
    let download = ctl.api.download(&selection.path(ctl, "export", &[]));
    let mut download = download.context(selection.cannot(ctl, "export"))?;
    let mut saved = (!is_stdout)
        .then(|| fs_err::File::create(file))
        .transpose()?;
    let bar = (ctl.out).progress(Measure::Messages, download.number_in("x-message-count"));
    while let Some(piece) = download.next_piece().context("the export is incomplete")? {
        match &mut saved {
            Some(file) => file.write_all(&piece)?,
            None => io::stdout().write_all(&piece)?,
        }
        bar.inc(memchr::memchr_iter(b'\n', &piece).count() as u64);
    }
    let Some(saved) = saved else {
        return Ok(io::stdout().flush()?);
    };
    if saved.metadata()?.is_file() {
        saved.sync_all()?;
    }
    bar.finish_and_clear();
    report(ctl, bar.position().into(), format!("exported to {file:?}"))
}

fn import(ctl: &Ctl, holder: &Holder, file: &Path) -> Result<()> {
    let (source, len): (Box<dyn Read + Send>, _) = if file == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let file = fs_err::File::open(file)?;
        let len = Some(file.metadata()?.len()).filter(|len| *len > 0);
        (Box::new(file), len)
    };
    let bar = ctl.out.progress(Measure::Bytes, len);
    bar.set_message("to upload; the messages enter once all are checked");
    let answer = ctl
        .api
        .upload(&holder.path(ctl, "import"), bar.wrap_read(source));
    bar.finish_and_clear();
    let answer = answer.with_context(|| format!("cannot import into {}", holder.named(ctl)))?;
    report(
        ctl,
        answer["count"].clone(),
        format!("imported into {}", holder.named(ctl)),
    )
}

fn report(ctl: &Ctl, count: Value, what: String) -> Result<()> {
    if ctl.out.is_json() {
        return ctl.out.json(&json!({ "count": count }));
    }
    ctl.out.done(format!("Messages {what}: {count}"))
}
