//! The parts of a workload. Each is also a command-line option that overrides it.

use std::time::Duration;

use anyhow::{Result, ensure};
use humantime::parse_duration;

use crate::check::MIN_BODY_SIZE;

const MAX_BODY_SIZE: usize = 1 << 30;
const MAX_ROUTES: usize = 9_999_999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Exchange {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
    Delayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Step {
    Both,
    Fill,
    Drain,
}

/// Describes each setting once, for both the complete struct and the partial one.
macro_rules! settings {
    (
        values { $($(#[$attribute:meta])* $value:ident: $type:ty = $default:expr,)* }
        switches { $($(#[$doc:meta])* $switch:ident,)* }
    ) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(pub $value: $type,)*
            $(pub $switch: bool,)*
            pub queue_args: Vec<(String, String)>,
        }

        #[derive(Clone, Debug, Default, clap::Args)]
        pub struct Overrides {
            $($(#[$attribute])* #[arg(long)] pub $value: Option<$type>,)*
            $(
                $(#[$doc])*
                #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
                #[arg(value_name = "BOOL", hide_possible_values = true)]
                pub $switch: Option<bool>,
            )*
            /// A queue argument; whole numbers, true and false are sent as such. Repeatable
            #[arg(long = "queue-arg", value_name = "KEY=VALUE", value_parser = parse_pair)]
            pub queue_args: Vec<(String, String)>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($value: $default,)* $($switch: false,)* queue_args: Vec::new() }
            }
        }

        impl Settings {
            pub fn apply(&mut self, overrides: &Overrides) {
                // Either limit replaces both, so that `--count` is not cut short by a duration.
                if overrides.count.is_some() || overrides.duration.is_some() {
                    (self.count, self.duration) = (0, Duration::ZERO);
                }
                $(if let Some(value) = &overrides.$value {
                    self.$value.clone_from(value);
                })*
                $(self.$switch = overrides.$switch.unwrap_or(self.$switch);)*
                for (key, value) in &overrides.queue_args {
                    self.queue_args.retain(|(old, _)| old != key);
                    self.queue_args.push((key.clone(), value.clone()));
                }
            }
        }
    };
}

settings! {
    values {
        /// Stop after this many messages or operations
        #[arg(value_name = "N")]
        count: u64 = 0,
        /// Stop publishing after this long, such as 10s
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        duration: Duration = Duration::from_secs(5),
        /// Body size, at least 16
        #[arg(value_name = "BYTES")]
        size: usize = 256,
        /// Producers, each on its own connection
        #[arg(value_name = "N")]
        producers: u16 = 1,
        /// Consumers in all; every queue gets at least one
        #[arg(value_name = "N")]
        consumers: usize = 1,
        /// The most connections that the consumers are spread over
        #[arg(value_name = "N")]
        consumer_connections: usize = 32,
        /// Durable queues
        #[arg(value_name = "N")]
        queues: usize = 1,
        /// The type of exchange to publish to
        #[arg(value_name = "TYPE")]
        exchange: Exchange = Exchange::Default,
        /// Bindings in all, used in turn; every queue gets at least one
        #[arg(value_name = "N")]
        bindings: usize = 1,
        /// Unacked deliveries for each consumer, with --ack; 0 is no limit
        #[arg(value_name = "N")]
        prefetch: u16 = 1000,
        /// Unconfirmed messages for each producer; 0 turns confirms off
        #[arg(value_name = "N")]
        confirms: u64 = 0,
        /// Publish in transactions of this many messages
        #[arg(value_name = "N")]
        transaction: u64 = 0,
        /// Messages or operations a second, in all; 0 is no limit
        #[arg(value_name = "N")]
        rate: u64 = 0,
        /// The most messages published but not yet delivered; 0 is no limit
        #[arg(value_name = "N")]
        ahead: u64 = 0,
        /// Declare priority queues, and use this many priorities in turn
        #[arg(value_name = "N")]
        priorities: u8 = 0,
        /// The delay of each message on a delayed exchange
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        delay: Duration = Duration::from_millis(100),
        /// Add a random part of this to each delay, and end --watch after the last publish
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        delay_spread: Duration = Duration::ZERO,
        /// How long to watch messages come due, or a storm that has been braked
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        watch: Duration = Duration::from_secs(10),
        /// Order by key, giving each message one of this many keys at random
        #[arg(value_name = "N")]
        keys: usize = 0,
        /// With --keys, start with this many messages of one more key, and never ack the first
        #[arg(value_name = "N")]
        hot: u64 = 0,
        /// Give each message an id; at the end send this many again, which the broker must drop
        #[arg(value_name = "N")]
        repeats: u64 = 0,
        /// Only publish and leave the queues, or only consume what such a run left
        #[arg(value_name = "STEP")]
        step: Step = Step::Both,
        /// Report the rate and latency of each interval of this length
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        interval: Duration = Duration::ZERO,
        /// After the last operation, stay idle this long and measure the broker
        #[arg(value_name = "TIME", value_parser = parse_duration)]
        hold: Duration = Duration::ZERO,
        /// What the names of the queues and the exchange start with
        #[arg(value_name = "PREFIX")]
        name: String = String::new(),
        /// With --stream, consume as this group
        #[arg(value_name = "NAME")]
        group: String = String::new(),
    }
    switches {
        /// Publish persistent messages
        persistent,
        /// Ack each delivery singly, instead of auto-ack
        ack,
        /// Fetch with basic.get instead of consuming
        get,
        /// Declare streams, which every consumer reads from the first message
        stream,
        /// Give each message its own properties and headers, and on a topic exchange its own key
        vary,
        /// Pass each message through a queue that dead-letters it at once
        dead_letter,
        /// Measure the time from publish to delivery
        latency,
        /// While draining, keep the first message of the first queue unacked to the end
        pin,
        /// Leave the queues and the exchange on the broker
        keep,
    }
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            (MIN_BODY_SIZE..=MAX_BODY_SIZE).contains(&self.size),
            "--size must be from {MIN_BODY_SIZE} to {MAX_BODY_SIZE}"
        );
        for (option, value) in [
            ("producers", self.producers.into()),
            ("consumers", self.consumers),
            ("consumer-connections", self.consumer_connections),
            ("queues", self.queues),
            ("bindings", self.bindings),
        ] {
            ensure!(
                (1..=MAX_ROUTES).contains(&value),
                "--{option} must be from 1 to {MAX_ROUTES}"
            );
        }
        ensure!(self.name.len() <= 200, "--name is over 200 bytes");
        ensure!(
            self.confirms == 0 || self.transaction == 0,
            "a channel cannot have both --confirms and --transaction"
        );
        let uncommitted = self.transaction.saturating_mul(self.producers.into());
        ensure!(
            self.ahead == 0 || self.ahead / 2 >= uncommitted,
            "--ahead must leave room for two transactions from each producer"
        );
        ensure!(
            !self.get || self.consumers.max(self.queues) <= self.consumer_connections,
            "--get needs a connection for each consumer; raise --consumer-connections"
        );
        ensure!(
            !self.pin || self.step == Step::Drain,
            "--pin needs --step drain"
        );
        ensure!(
            self.group.is_empty() || self.stream,
            "--group needs --stream"
        );
        ensure!(
            !self.stream || (!self.get && !self.pin && !self.scatters()),
            "--stream allows no --get, --pin, --keys or --delay-spread"
        );
        ensure!(
            !self.stream || self.step == Step::Fill || (self.ack && self.prefetch > 0),
            "--stream needs --ack and a --prefetch"
        );
        ensure!(
            !self.stream
                || !self.group.is_empty()
                || self.consumers.max(self.queues).is_multiple_of(self.queues),
            "--stream needs as many --consumers for each queue"
        );
        self.validate_scattering()?;
        if self.step != Step::Both {
            ensure!(
                self.count > 0 && self.duration.is_zero(),
                "--step needs a --count, the same for both steps, and no --duration"
            );
            ensure!(
                !self.latency && self.ahead == 0,
                "--step allows no --latency or --ahead"
            );
        }
        ensure!(
            self.step != Step::Fill || self.confirms > 0 || self.transaction > 0,
            "--step fill needs --confirms or --transaction, to know when the broker has it all"
        );
        Ok(())
    }

    /// Whether messages may overtake those sent before them.
    pub fn scatters(&self) -> bool {
        self.keys > 0 || !self.delay_spread.is_zero()
    }

    fn validate_scattering(&self) -> Result<()> {
        ensure!(
            !self.scatters() || (self.producers, self.queues, self.step) == (1, 1, Step::Both),
            "--keys and --delay-spread need one producer and one queue, and allow no --step"
        );
        ensure!(
            self.keys <= MAX_ROUTES && (self.keys == 0 || (self.ack && !self.get)),
            "--keys must be at most {MAX_ROUTES}, needs --ack and allows no --get"
        );
        ensure!(
            self.hot == 0 || (self.keys > 0 && self.count > self.hot && self.ahead == 0),
            "--hot needs --keys and a larger --count, and allows no --ahead"
        );
        ensure!(
            self.delay_spread.is_zero()
                || (self.exchange == Exchange::Delayed && self.keys == 0 && self.ahead == 0),
            "--delay-spread needs --exchange delayed, and allows no --keys or --ahead"
        );
        ensure!(
            self.repeats == 0 || (self.step == Step::Both && self.hot == 0),
            "--repeats allows no --step or --hot"
        );
        Ok(())
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
