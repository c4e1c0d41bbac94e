//! The named workloads. Each is a driver and the options that it stands for.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::{Args, FromArgMatches};

use crate::mixed::Disturbance;
use crate::operations::Operation;
use crate::settings::{Overrides, Settings};

#[derive(Clone, Copy)]
pub enum Driver {
    /// Producers and consumers on one event loop.
    Flow,
    /// One operation after another, each waiting for its answer.
    Repeat(Operation),
    /// The `latency` workload, while something is done to a backlog.
    Beside(Disturbance),
    /// A flow with several others in the background.
    Steady,
    /// Two queues that dead-letter into each other, with consumers that reject everything.
    Storm,
}

pub struct Workload {
    pub name: &'static str,
    pub driver: Driver,
    options: &'static str,
}

const fn workload(name: &'static str, driver: Driver, options: &'static str) -> Workload {
    Workload {
        name,
        driver,
        options,
    }
}

const fn flow(name: &'static str, options: &'static str) -> Workload {
    workload(name, Driver::Flow, options)
}

const fn repeat(name: &'static str, operation: Operation, options: &'static str) -> Workload {
    workload(name, Driver::Repeat(operation), options)
}

const fn beside(name: &'static str, disturbance: Disturbance) -> Workload {
    let backlog =
        "--count 1000000 --persistent --confirms 1000 --ack --queue-arg x-queue-mode=lazy";
    workload(name, Driver::Beside(disturbance), backlog)
}

#[rustfmt::skip]
const GROUPS: &[(&str, &[Workload])] = &[
    ("Throughput", &[
        flow("small", "--size 16"),
        flow("acked", "--ack"),
        flow("kilobyte", "--size 1024"),
        flow("large", "--size 65536"),
        flow("durable", "--size 1024 --persistent --ack --confirms 1000"),
        flow("durable-one", "--size 1024 --persistent --ack --confirms 1"),
        flow("durable-many", "--size 1024 --persistent --ack --confirms 1 --producers 32 --queues 32"),
        flow("fanout", "--exchange fanout --queues 10"),
        flow("topic", "--exchange topic --bindings 1000"),
        flow("latency", "--size 1024 --persistent --ack --rate 5000 --latency"),
    ]),
    ("Features", &[
        flow("varied", "--ack --exchange topic --vary"),
        flow("prefetch-1", "--ack --prefetch 1 --ahead 2000"),
        flow("prefetch-10", "--ack --prefetch 10 --ahead 10000"),
        flow("many-producers", "--ack --producers 100 --ahead 100000"),
        flow("many-consumers", "--ack --consumers 1000 --prefetch 100"),
        flow("many-bindings", "--exchange topic --bindings 100000"),
        flow("ttl", "--ack --queue-arg x-message-ttl=600000"),
        flow("priorities", "--ack --priorities 10"),
        flow("dead-letter-on", "--ack --queue-arg x-dead-letter-exchange=amq.direct"),
        flow("dead-letter", "--ack --dead-letter --ahead 100000"),
        flow("headers", "--ack --exchange headers --bindings 10"),
        flow("delayed", "--ack --exchange delayed --delay 100ms"),
        flow("quorum", "--ack --queue-arg x-queue-type=quorum"),
        flow("delivery-limit", "--ack --queue-arg x-delivery-limit=20"),
        flow("delayed-retry", "--ack --queue-arg x-delayed-retry-min=1000"),
        flow("get", "--ack --get --ahead 2000"),
        flow("transactions", "--ack --persistent --transaction 100"),
        flow("1mib", "--size 1048576 --ack --ahead 64"),
        flow("16mib", "--size 16777216 --ack --ahead 8"),
    ]),
    ("Backlogs", &[
        flow("backlog-fill", "--step fill --count 1000000 --persistent --confirms 10000 --queue-arg x-queue-mode=lazy"),
        flow("backlog-drain", "--step drain --count 1000000 --ack --queue-arg x-queue-mode=lazy"),
        flow("spread-fill", "--step fill --count 10000000 --queues 10000 --persistent --confirms 10000 --name perf.spread"),
        flow("spread-drain", "--step drain --count 10000000 --queues 10000 --ack --prefetch 100 --name perf.spread"),
        beside("beside-drain", Disturbance::Drain),
        beside("beside-purge", Disturbance::Purge),
        beside("beside-delete", Disturbance::Delete),
    ]),
    ("Streams", &[
        flow("stream", "--stream --persistent --ack --confirms 10000"),
        flow("stream-write", "--stream --step fill --count 1000000 --persistent --confirms 10000 --name perf.stream"),
        flow("stream-replay", "--stream --step drain --count 1000000 --ack --name perf.stream"),
    ]),
    ("Time and failure", &[
        flow("delayed-set", "--count 20000000 --exchange delayed --delay 1s --delay-spread 2000s --persistent --confirms 1000 --ack --latency"),
        flow("deduplicated", "--count 10000000 --size 1024 --persistent --ack --confirms 1000 --repeats 100000 --queue-arg x-deduplication-window=3600000"),
        flow("keyed", "--ack --keys 100000 --consumers 10"),
        flow("hot-key", "--count 3000000 --hot 1000000 --keys 100000 --consumers 10 --ack --persistent --confirms 10000"),
        workload("storm", Driver::Storm, "--count 1000000 --persistent --confirms 10000"),
        workload("storm-limit", Driver::Storm, "--count 1000000 --persistent --confirms 10000 --queue-arg x-dead-letter-limit=3"),
    ]),
    ("Operations in turn", &[
        repeat("connections", Operation::Connect, ""),
        repeat("declare-bind", Operation::DeclareAndBind, ""),
        repeat("bindings", Operation::Bind, "--count 100000"),
        repeat("idle-connections", Operation::HoldConnection, "--count 15000 --hold 3s"),
        repeat("empty-queues", Operation::Declare, "--count 100000 --hold 3s"),
        repeat("connection-per-message", Operation::ConnectionPerMessage, ""),
        repeat("queue-per-message", Operation::QueuePerMessage, ""),
        repeat("direct-reply-to", Operation::DirectReplyTo, ""),
    ]),
    ("Mixed", &[
        workload("steady", Driver::Steady, "--duration 1m --interval 10s --size 1024 --persistent --ack --confirms 1000 --producers 4 --queues 4 --rate 5000 --latency"),
    ]),
];

impl Workload {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        settings.apply(&parse_options(self.options)?);
        Ok(settings)
    }
}

pub fn parse_options(options: &str) -> Result<Overrides> {
    let command = Overrides::augment_args(clap::Command::new("perf").no_binary_name(true));
    Ok(Overrides::from_arg_matches(
        &command.try_get_matches_from(options.split_whitespace())?,
    )?)
}

pub fn find(name: &str) -> Result<&'static Workload> {
    all()
        .find(|workload| workload.name == name)
        .with_context(|| format!("no workload is called {name:?}; see --list"))
}

pub fn list(out: &mut impl Write) -> io::Result<()> {
    for (title, workloads) in GROUPS {
        writeln!(out, "{title}")?;
        for Workload { name, options, .. } in *workloads {
            writeln!(out, "  {}", format!("{name:24}{options}").trim_end())?;
        }
    }
    Ok(())
}

fn all() -> impl Iterator<Item = &'static Workload> {
    GROUPS.iter().flat_map(|(_, workloads)| *workloads)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn overridden(name: &str, options: &str) -> Settings {
        let mut settings = find(name).unwrap().settings().unwrap();
        settings.apply(&parse_options(options).unwrap());
        settings
    }

    #[test]
    fn every_workload_has_valid_options() {
        for workload in all() {
            let checked = workload.settings().and_then(|settings| settings.validate());
            assert!(checked.is_ok(), "{}: {checked:?}", workload.name);
        }
    }

    #[test]
    fn options_replace_only_the_parts_they_name() {
        let settings = overridden("durable", "--persistent=false --count 5");
        assert_eq!(
            (settings.persistent, settings.ack, settings.size),
            (false, true, 1024)
        );
        assert_eq!((settings.count, settings.duration), (5, Duration::ZERO));

        let settings = overridden("ttl", "--queue-arg x-message-ttl=7");
        assert_eq!(
            settings.queue_args,
            [("x-message-ttl".to_owned(), "7".to_owned())]
        );
    }

    #[test]
    fn settings_that_could_not_finish_are_refused() {
        for options in [
            "--size 15",
            "--queues 0",
            "--confirms 1 --transaction 1",
            "--transaction 100 --ahead 100",
            "--step drain",
            "--step fill --count 1",
            "--keys 10",
            "--keys 10 --ack --hot 5",
            "--delay-spread 1s",
            "--stream",
            "--group g",
            "--stream --ack --queues 2 --consumers 3",
        ] {
            assert!(
                overridden("small", options).validate().is_err(),
                "{options}"
            );
        }
    }
}
