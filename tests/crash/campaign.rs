//! One seed's series of starts, cuts and audits on one data directory.

use std::env;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use crate::audit::audit;
use crate::ledger::{Found, SharedLedger};
use crate::support::{BrokerProcess, Client, Context, Result, Sizes};
use crate::topology;
use crate::workload::Workload;

const DEFAULT_SEEDS: Range<u64> = 0..3;
const CUTS: u32 = 5;
/// A cut comes after up to this many confirms and other answers.
const MAX_ANSWERS: u64 = 1500;

pub fn seeds() -> Result<Range<u64>> {
    match env::var("LEVERET_SEEDS") {
        Ok(text) => parse_seeds(&text).context("LEVERET_SEEDS must be a range such as 0..100"),
        Err(_) => Ok(DEFAULT_SEEDS),
    }
}

/// How to run this seed again.
pub fn seed_context(seed: u64) -> String {
    format!("LEVERET_SEEDS={seed}..{}", seed + 1)
}

pub async fn for_each_seed(run: impl AsyncFn(u64) -> Result<()>) -> Result<()> {
    for seed in seeds()? {
        eprintln!("seed {seed}");
        run(seed).await.with_context(|| seed_context(seed))?;
    }
    Ok(())
}

/// Files this small keep a checkpoint running for much of the time.
pub fn small_sizes(rng: &mut Rng) -> Sizes {
    Sizes::Custom {
        journal_file_size: 64 << 10 << rng.u8(..4),
        message_memory: 64 << 10 << rng.u8(..6),
    }
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once("..")?;
    Some(start.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

pub struct Campaign {
    rng: Rng,
    data_dir: PathBuf,
    sizes: Sizes,
    declared: bool,
    ledger: SharedLedger,
    /// Everything that the audits so far took out of the queues.
    found: Found,
}

impl Campaign {
    pub fn new(seed: u64, data_dir: &Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sizes = small_sizes(&mut rng);
        Self {
            rng,
            data_dir: data_dir.to_owned(),
            sizes,
            declared: false,
            ledger: SharedLedger::default(),
            found: Found::default(),
        }
    }

    /// Calls `after_kill` each time the broker has been killed, to damage its disk.
    pub async fn run(mut self, mut after_kill: impl FnMut() -> Result<()>) -> Result<()> {
        for cut in 1..=CUTS {
            eprintln!("cut {cut} of {CUTS} with {:?}", self.sizes);
            let (mut broker, workload) = self.start_under_load().await?;
            broker.kill().await?;
            workload.finish().await?;
            after_kill()?;
            if self.rng.u8(..3) == 0 {
                self.kill_during_recovery().await?;
                after_kill()?;
            }
            // An audit empties the queues, so most cuts leave their backlog to the next.
            if cut == CUTS || self.rng.u8(..4) == 0 {
                self.audit().await?;
            }
        }
        Ok(())
    }

    /// Returns at the seeded moment for a cut, with the load still running.
    pub async fn start_under_load(&mut self) -> Result<(BrokerProcess, Workload)> {
        // Without an alarm, the load goes on until a write fails.
        let settings = self.sizes.config_file() + "disk_free_limit.absolute = 0\n";
        let (broker, addr) = BrokerProcess::start_with(&self.data_dir, &settings).await?;
        // Only once: declaring again would hide a lost definition.
        if !self.declared {
            topology::declare(&Client::connect(addr).await?).await?;
            self.declared = true;
        }
        let mut workload = Workload::start(addr, &self.ledger, &mut self.rng).await?;
        workload.await_answers(self.rng.u64(..MAX_ANSWERS)).await?;
        Ok((broker, workload))
    }

    async fn kill_during_recovery(&mut self) -> Result<()> {
        let mut broker = BrokerProcess::spawn(&self.data_dir, &self.sizes.config_file(), &[])?;
        sleep(Duration::from_millis(self.rng.u64(..60))).await;
        broker.kill().await
    }

    /// Starts the broker, checks it against the ledger, and stops it cleanly.
    pub async fn audit(&mut self) -> Result<()> {
        let (mut broker, addr) = BrokerProcess::start(&self.data_dir, self.sizes).await?;
        let client = Client::connect(addr).await?;
        let audit = audit(&client, &self.ledger, &mut self.found, &mut self.rng);
        topology::with_every_route(&client, audit).await?;
        client.disconnect().await?;
        broker.terminate().await
    }
}
