//! The jobs of a workload, spread over the nodes, by clients that connect again when they must.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use fastrand::Rng;
use lapin::ErrorKind;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::ledger::SharedLedger;
use crate::support::{Client, Context, Result, eventually, within_deadline};
use crate::workload::{ConsumerEnded, Job};

/// Between the starts of a worker's bursts. It keeps the backlog small enough to audit soon.
const PACE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Load {
    workers: JoinSet<Result<()>>,
    tally: Arc<Mutex<Tally>>,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Tally {
    /// For each worker.
    answers: Vec<u64>,
    /// How many workers that do not just publish are still at work.
    consumers: usize,
    /// The nodes that dropped a client, each time with what the client saw.
    drops: Vec<(usize, String)>,
}

struct Worker {
    number: usize,
    job: Job,
    /// Their URLs.
    nodes: Vec<String>,
    ledger: SharedLedger,
    tally: Arc<Mutex<Tally>>,
    rng: Rng,
    stopping: CancellationToken,
}

impl Load {
    pub fn start(nodes: &[String], ledger: &SharedLedger, rng: &mut Rng) -> Self {
        let mut load = Self::default();
        // A relay relies on a transaction over two queues, which a cluster does not make atomic.
        let mut jobs = Vec::from_iter(Job::all().filter(|job| !matches!(job, Job::Relay)));
        rng.shuffle(&mut jobs);
        load.tally.lock().answers = vec![0; jobs.len()];
        for (number, job) in jobs.into_iter().enumerate() {
            let worker = Worker {
                number,
                job,
                nodes: nodes.to_vec(),
                ledger: ledger.clone(),
                tally: load.tally.clone(),
                rng: rng.fork(),
                stopping: load.stopping.clone(),
            };
            load.tally.lock().consumers += usize::from(!worker.is_publisher());
            let work = async move {
                worker
                    .run()
                    .await
                    .with_context(|| format!("worker {number}"))
            };
            load.workers.spawn(work);
        }
        load
    }

    /// Waits for this many more answers among the workers.
    pub async fn await_answers(&mut self, more: u64) -> Result<()> {
        let target = self.tally.lock().answers.iter().sum::<u64>() + more;
        self.await_tally(|answers| answers.iter().sum::<u64>() >= target)
            .await
    }

    /// Waits until each worker has had another answer, so that none has been left hanging.
    pub async fn await_everyone(&mut self) -> Result<()> {
        let before = self.tally.lock().answers.clone();
        self.await_tally(|answers| answers.iter().zip(&before).all(|(now, then)| now > then))
            .await
    }

    async fn await_tally(&mut self, is_reached: impl Fn(&[u64]) -> bool) -> Result<()> {
        eventually("the load to make progress", async || {
            if let Some(ended) = self.workers.try_join_next() {
                bail!("a worker ended: {:?}", ended?);
            }
            Ok(is_reached(&self.tally.lock().answers).then_some(()))
        })
        .await
    }

    pub fn assert_no_drops_but_by(&self, node: usize) -> Result<()> {
        let tally = self.tally.lock();
        let drops = Vec::from_iter(tally.drops.iter().filter(|(other, _)| *other != node));
        ensure!(drops.is_empty(), "healthy nodes dropped clients: {drops:?}");
        Ok(())
    }

    /// Returns once the workers have given back what they held.
    pub async fn finish(&mut self) -> Result<()> {
        self.stopping.cancel();
        while let Some(ended) = within_deadline("the load to end", self.workers.join_next()).await?
        {
            ended??;
        }
        Ok(())
    }
}

impl Worker {
    fn is_publisher(&self) -> bool {
        matches!(self.job, Job::Publish(_))
    }

    /// A job is never cut short, and a consumer may need more messages to finish its own.
    fn is_done(&self) -> bool {
        self.stopping.is_cancelled() && (!self.is_publisher() || self.tally.lock().consumers == 0)
    }

    async fn run(mut self) -> Result<()> {
        let (mut node, mut pace) = (self.number % self.nodes.len(), interval(PACE));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut connected: Option<Client> = None;
        while !self.is_done() {
            pace.tick().await;
            let Some(client) = &connected else {
                connected = Client::connect_to_url(&self.nodes[node]).await.ok();
                if connected.is_none() {
                    node = self.rng.usize(..self.nodes.len());
                }
                continue;
            };
            match self.job.run(client, &self.ledger, &mut self.rng).await {
                Ok(answers) => self.tally.lock().answers[self.number] += answers,
                Err(error) if is_commit_in_doubt(&error) => {}
                Err(error) if is_lost_connection(&error) => {
                    self.tally.lock().drops.push((node, format!("{error:#}")));
                    if let Job::Publish(route) = self.job {
                        self.ledger.lock().abandon(route.name);
                    }
                    // It fails unless the connection was alive after all.
                    let _ = client.disconnect().await;
                    (connected, node) = (None, self.rng.usize(..self.nodes.len()));
                }
                Err(error) => return Err(error),
            }
        }
        self.tally.lock().consumers -= usize::from(!self.is_publisher());
        match connected {
            Some(client) => client.disconnect().await,
            None => Ok(()),
        }
    }
}

fn is_commit_in_doubt(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("may or may not have been committed")
}

/// A node closes connections with 320 when it stops, and with 506 when it has no majority.
fn is_lost_connection(error: &anyhow::Error) -> bool {
    match error.downcast_ref().map(lapin::Error::kind) {
        Some(ErrorKind::ProtocolError(refusal)) => [320, 506].contains(&refusal.get_id()),
        Some(_) => true,
        None => error.is::<ConsumerEnded>(),
    }
}
