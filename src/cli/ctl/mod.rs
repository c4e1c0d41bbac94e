//! `leveret ctl`: rabbitmqctl's everyday verbs, over the management API.

mod access;
mod api;
mod archive;
mod cluster;
mod jobs;
mod lists;
mod messages;
mod node;
mod output;
mod parameters;
mod progress;
mod queues;
mod streams;

use std::io;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use self::api::Api;
use self::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// The virtual host [default: /]
    #[arg(short = 'p', long, global = true, value_parser = name)]
    vhost: Option<String>,
    #[command(flatten)]
    api: api::Options,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Verb {
    #[command(flatten)]
    Node(node::Verb),
    #[command(flatten)]
    Cluster(cluster::Verb),
    #[command(flatten)]
    List(lists::Verb),
    #[command(flatten)]
    Queues(queues::Verb),
    #[command(flatten)]
    Streams(streams::Verb),
    #[command(flatten)]
    Messages(Box<messages::Verb>),
    #[command(flatten)]
    Jobs(jobs::Verb),
    #[command(flatten)]
    Archive(Box<archive::Verb>),
    #[command(flatten)]
    Access(access::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
}

struct Ctl<'a> {
    api: Api,
    out: &'a Output,
    vhost: &'a str,
    /// For the verbs that take in every virtual host unless one is named.
    named_vhost: Option<&'a str>,
}

pub fn run(args: Args) -> Result<()> {
    let ctl = Ctl {
        api: Api::new(&args.api)?,
        out: &args.output,
        vhost: args.vhost.as_deref().unwrap_or("/"),
        named_vhost: args.vhost.as_deref(),
    };
    let outcome = match args.verb {
        Verb::Node(verb) => verb.run(&ctl),
        Verb::Cluster(verb) => verb.run(&ctl),
        Verb::List(verb) => verb.run(&ctl),
        Verb::Queues(verb) => verb.run(&ctl),
        Verb::Streams(verb) => verb.run(&ctl),
        Verb::Messages(verb) => verb.run(&ctl),
        Verb::Jobs(verb) => verb.run(&ctl),
        Verb::Archive(verb) => verb.run(&ctl),
        Verb::Access(verb) => verb.run(&ctl),
        Verb::Parameters(verb) => verb.run(&ctl),
    };
    // A reader such as `head` has had enough. The socket's errors come wrapped in a context.
    let is_unread = |error: &anyhow::Error| {
        let outermost = error
            .chain()
            .next()
            .and_then(|error| error.downcast_ref::<io::Error>());
        outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    outcome.or_else(|error| {
        if is_unread(&error) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

impl Ctl<'_> {
    fn put(&self, path: String, body: Value, what: String) -> Result<()> {
        self.api
            .put(&path, &body)
            .with_context(|| format!("cannot set {what}"))?;
        self.out.done(format!("Set {what}"))
    }

    fn delete(&self, path: String, what: String) -> Result<()> {
        self.api
            .delete(&path)
            .with_context(|| format!("cannot remove {what}"))?;
        self.out.done(format!("Removed {what}"))
    }

    /// Such as `policy "ttl" in vhost "/"`.
    fn named(&self, kind: &str, name: &str) -> String {
        format!("{kind} {name:?} in vhost {:?}", self.vhost)
    }
}

type Object = Map<String, Value>;

fn json_object(text: &str) -> serde_json::Result<Object> {
    serde_json::from_str(text)
}

fn json_value(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

/// An empty name would turn a request about one thing into one about all.
fn name(text: &str) -> Result<String, &'static str> {
    (!text.is_empty()).then(|| text.into()).ok_or("it is empty")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
