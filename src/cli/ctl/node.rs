//! Verbs for the broker as a whole.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use hyper::Method;
use serde_json::{Value, json};

use super::api::{Refusal, api_path};
use super::output::cell;
use super::{Ctl, items};

const STARTUP_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show the version, listeners, totals, memory, disk and alarms
    Status,
    /// Succeed if the broker answers; needs no login
    Ping,
    /// Wait until the broker is ready, for at most --timeout; needs no login
    AwaitStartup,
    /// Fail if an alarm blocks publishers
    CheckAlarms,
    /// Block publishers below this much free disk space, until the next start
    SetDiskFreeLimit {
        /// A size such as 2GB, or `mem_relative FACTOR`
        #[arg(required = true, num_args = 1..=2)]
        limit: Vec<String>,
    },
    /// Block publishers above this much memory in use, until the next start
    SetVmMemoryHighWatermark {
        /// A fraction of all memory, or `absolute SIZE`
        #[arg(required = true, num_args = 1..=2)]
        limit: Vec<String>,
    },
    /// Write users, policies, queues and the rest to a file; with -p, of one virtual host
    ExportDefinitions {
        /// `-` is standard output
        file: PathBuf,
    },
    /// Import a definitions file, all or nothing; with -p, into one virtual host
    ImportDefinitions {
        /// `-` is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// List what would change, and change nothing
        #[arg(long = "dry-run")]
        dry_run: bool,
    },
}

impl Verb {
    pub fn run(self, ctl: &Ctl) -> Result<()> {
        let definitions = match ctl.named_vhost {
            Some(vhost) => api_path!("definitions/{}", vhost),
            None => api_path!("definitions"),
        };
        match self {
            Self::Status => status(ctl),
            Self::Ping => {
                probe(ctl, "health/live")?;
                ctl.out.done("Ping succeeded".into())
            }
            Self::AwaitStartup => await_startup(ctl),
            Self::CheckAlarms => {
                ctl.api.get(&api_path!("health/checks/alarms"))?;
                ctl.out.done("No alarms".into())
            }
            Self::SetDiskFreeLimit { limit } => {
                let limit = match &limit[..] {
                    [size] => json!(size),
                    [how, factor] if how == "mem_relative" => relative(factor)?,
                    _ => bail!("expected a size, or mem_relative and a factor"),
                };
                ctl.put(
                    api_path!("node-limits"),
                    json!({ "disk_free_limit": limit }),
                    "the limit on free disk space".into(),
                )
            }
            Self::SetVmMemoryHighWatermark { limit } => {
                let limit = match &limit[..] {
                    [fraction] => relative(fraction)?,
                    [how, size] if how == "absolute" => json!(size),
                    _ => bail!("expected a fraction, or absolute and a size"),
                };
                ctl.put(
                    api_path!("node-limits"),
                    json!({ "memory_limit": limit }),
                    "the limit on memory".into(),
                )
            }
            Self::ExportDefinitions { file } => export(ctl, &definitions, &file),
            Self::ImportDefinitions { file, dry_run } => import(ctl, &definitions, &file, dry_run),
        }
    }
}

fn relative(factor: &str) -> Result<Value> {
    let number = factor
        .parse::<f64>()
        .with_context(|| format!("{factor:?} is not a number"))?;
    Ok(json!({ "relative": number }))
}

fn probe(ctl: &Ctl, path: &str) -> Result<()> {
    ctl.api
        .send(Method::GET, path, None, Default::default())
        .map(drop)
}

fn await_startup(ctl: &Ctl) -> Result<()> {
    let deadline = Instant::now() + ctl.api.timeout;
    while let Err(error) = probe(ctl, "health/ready") {
        let may_pass = Refusal::status_of(&error).is_none_or(|status| status.is_server_error());
        if !may_pass || Instant::now() >= deadline {
            return Err(error.context("the broker is not ready"));
        }
        std::thread::sleep(STARTUP_POLL);
    }
    ctl.out.done("The broker is ready".into())
}

fn status(ctl: &Ctl) -> Result<()> {
    let overview = ctl.api.get(&api_path!("overview"))?;
    let node = ctl
        .api
        .get(&api_path!("nodes/{}", cell(&overview["node"])))?;
    if ctl.out.is_json() {
        return ctl.out.json(&json!({ "overview": overview, "node": node }));
    }
    let of = |pointer| overview.pointer(pointer).map(cell).unwrap_or_default();
    let size = |field| ByteSize(node[field].as_u64().unwrap_or(0)).display().si();
    let uptime = Duration::from_secs(node["uptime"].as_u64().unwrap_or(0) / 1000);
    let alarms = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")].into_iter();
    let alarms = Vec::from_iter(
        alarms
            .filter(|(field, _)| node[field] == true)
            .map(|(_, name)| name),
    );
    let mut lines = vec![
        (
            "Product",
            format!(
                "{} {}, compatible with RabbitMQ {}",
                of("/product_name"),
                of("/product_version"),
                of("/rabbitmq_version")
            ),
        ),
        (
            "Node",
            format!("{} in cluster {}", cell(&node["name"]), of("/cluster_name")),
        ),
        (
            "Process",
            format!(
                "{}, up {}",
                cell(&node["os_pid"]),
                humantime::format_duration(uptime)
            ),
        ),
        (
            "Alarms",
            if alarms.is_empty() {
                "none".into()
            } else {
                alarms.join(", ")
            },
        ),
        (
            "Memory",
            format!("{} used, limit {}", size("mem_used"), size("mem_limit")),
        ),
        (
            "Disk",
            format!(
                "{} free, limit {}",
                size("disk_free"),
                size("disk_free_limit")
            ),
        ),
        ("Connections", of("/object_totals/connections")),
        ("Channels", of("/object_totals/channels")),
        ("Consumers", of("/object_totals/consumers")),
        ("Queues", of("/object_totals/queues")),
        (
            "Messages",
            format!(
                "{} ready, {} unacknowledged",
                of("/queue_totals/messages_ready"),
                of("/queue_totals/messages_unacknowledged")
            ),
        ),
    ];
    for listener in items(&overview["listeners"]) {
        let [protocol, ip, port] =
            ["protocol", "ip_address", "port"].map(|field| cell(&listener[field]));
        lines.push(("Listener", format!("{protocol} on {ip} port {port}")));
    }
    ctl.out.lines(
        lines
            .into_iter()
            .map(|(label, text)| vec![label.into(), text])
            .collect(),
    )
}

fn export(ctl: &Ctl, path: &str, file: &Path) -> Result<()> {
    let definitions = ctl.api.get(path).context("cannot export the definitions")?;
    if file.as_os_str() == "-" {
        return ctl.out.json(&definitions);
    }
    if file.metadata().is_ok_and(|existing| !existing.is_file()) {
        bail!(
            "{} is not a regular file; `-` is standard output",
            file.display()
        );
    }
    // It replaces an older export only once it is whole. Only its owner may read the password hashes.
    let write = || -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        draft.write_all(format!("{definitions:#}\n").as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(file).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    ctl.out
        .done(format!("Exported the definitions to {}", file.display()))
}

fn import(ctl: &Ctl, path: &str, file: &Path, dry_run: bool) -> Result<()> {
    let mut content = Vec::new();
    if file.as_os_str() == "-" {
        io::stdin().read_to_end(&mut content)?;
    } else {
        content = fs_err::read(file)?;
    }
    let answer = ctl.api.post(&format!("{path}?dry_run={dry_run}"), content);
    // Without an answer, nobody knows whether it was.
    let answer = answer.map_err(|error| match Refusal::status_of(&error) {
        Some(status) if status.is_client_error() => error.context("nothing was imported"),
        _ => error,
    })?;
    if ctl.out.is_json() {
        return ctl.out.json(&json!({ "changes": answer["changes"], "notes": Vec::from_iter(items(&answer["notes"])) }));
    }
    items(&answer["notes"]).for_each(|note| eprintln!("note: {}", cell(note)));
    if !dry_run {
        return ctl.out.done("Imported the definitions".into());
    }
    let fields = ["action", "kind", "vhost", "name"];
    let row = |change: &Value| fields.map(|field| change[field].clone()).into();
    ctl.out.table(&fields, items(&answer["changes"]).map(row))
}
