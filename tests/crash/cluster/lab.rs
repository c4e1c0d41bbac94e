//! A cluster whose network and disks can fail, and the history of what it promised meanwhile.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use fastrand::Rng;
use futures_util::FutureExt;
use lapin::PublisherConfirm;
use parking_lot::Mutex;

use super::load::Load;
use super::network::{Cut, Network};
use crate::audit::audit;
use crate::disk::Disk;
use crate::ledger::{Found, Ledger, SharedLedger};
use crate::support::cluster::{TestCluster, TestNode};
use crate::support::{
    Client, Context, Message, PASSWORD, Result, Sizes, eventually, table, within_deadline,
};
use crate::topology;

pub const NODES: usize = 3;
/// About what the load sends in a few seconds.
const LEFTOVER_BYTES: u64 = 4 << 20;

/// Its fields are dropped in this order.
pub struct Lab {
    pub load: Load,
    pub cluster: TestCluster,
    pub disks: Vec<Disk>,
    pub network: Network,
    pub rng: Rng,
    ledger: SharedLedger,
    /// One queue led by each node, to which both sides of a partition publish.
    contested: Vec<String>,
    /// How many messages each of those has had confirmed.
    won: u32,
}

/// Publishes through a node that is cut off.
pub struct Standoff {
    client: Client,
    confirms: Vec<PublisherConfirm>,
}

impl Lab {
    /// Runs `test` on a settled cluster, and then checks the history.
    pub fn run(
        rng: Rng,
        sizes: Sizes,
        test: impl AsyncFnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<()> {
        // One keeps two cores busy, so they take turns, even between processes.
        let turn = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab.lock"))?;
        turn.lock()?;
        let on_the_switch = move || {
            let network = Network::new(NODES)?;
            network.enter()?;
            tokio::runtime::Runtime::new()?.block_on(async {
                let mut lab = Self::start(network, rng, sizes).await?;
                test(&mut lab).await?;
                lab.audit().await?;
                lab.await_free_disks().await
            })
        };
        let outcome = std::thread::scope(|scope| scope.spawn(on_the_switch).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    async fn start(network: Network, rng: Rng, sizes: Sizes) -> Result<Self> {
        let settings = format!(
            "loopback_users = none\ndefault_pass = {PASSWORD}\ndisk_free_limit.absolute = 0\n"
        );
        let mut lab = Self {
            load: Load::default(),
            cluster: TestCluster::plan(NODES, &(sizes.config_file() + &settings))?,
            disks: Vec::new(),
            network,
            rng,
            ledger: Arc::new(Mutex::new(Ledger::of_a_cluster())),
            contested: Vec::new(),
            won: 0,
        };
        for (number, node) in lab.cluster.nodes.iter_mut().enumerate() {
            lab.disks.push(Disk::new(1024)?);
            node.password = PASSWORD;
            node.data_dir = lab.disks[number].path("data");
            (node.ip, node.launcher) = (Network::ip(number), lab.network.launcher(number));
        }
        lab.cluster.introduce();
        lab.cluster.start_stopped().await?;
        lab.cluster.settle().await?;
        lab.contested = lab.queue_on_each_node().await?;
        topology::declare(&lab.cluster[0].client().await?).await?;
        Ok(lab)
    }

    pub async fn queue_on_each_node(&self) -> Result<Vec<String>> {
        let mut queues = Vec::new();
        for number in 0..NODES {
            queues.push(self.cluster.queue_led_by(number, table! {}).await?);
        }
        Ok(queues)
    }

    pub async fn start_load(&mut self) -> Result<()> {
        let nodes = Vec::from_iter(self.cluster.nodes.iter().map(TestNode::amqp_url));
        self.load = Load::start(&nodes, &self.ledger, &mut self.rng);
        self.load.await_everyone().await
    }

    /// Returns once every leader's queue has confirmed a message through this node.
    pub async fn await_confirms_through(&mut self, node: usize) -> Result<()> {
        let client = self.cluster[node].client().await?;
        for queue in &self.contested {
            eventually(format!("a confirm through node {node}"), async || {
                let acked = client.offer([Message::to(queue, self.won)]).await?;
                Ok(acked[0].then_some(()))
            })
            .await?;
        }
        self.won += 1;
        client.disconnect().await
    }

    /// Cuts a node off. Returns once the others confirm without it, and it has failed readiness.
    pub async fn isolate(&mut self, node: usize, cut: Cut) -> Result<Standoff> {
        let mut standoff = Standoff {
            client: self.cluster[node].client().await?,
            confirms: Vec::new(),
        };
        self.network.isolate(node, cut)?;
        // First while it still takes itself for a leader, and again once it has been replaced.
        standoff.publish(&self.contested).await?;
        self.await_confirms_through((node + 1) % NODES).await?;
        standoff.publish(&self.contested).await?;
        self.cluster[node].await_readiness(false).await?;
        Ok(standoff)
    }

    /// The nodes fall silent, with no goodbye from their kernels, and lose what they had not synced.
    pub async fn cut_power(&mut self, nodes: &[usize]) -> Result<()> {
        for &node in nodes {
            self.network.isolate(node, Cut::Full)?;
        }
        self.kill(nodes).await?;
        nodes.iter().try_for_each(|&n| self.disks[n].cut_power())
    }

    /// Kills those that are running, at one moment.
    pub async fn kill(&mut self, nodes: &[usize]) -> Result<()> {
        let all = self.cluster.nodes.iter_mut().enumerate();
        let doomed = all.filter(|(number, node)| nodes.contains(number) && node.is_running());
        futures_util::future::try_join_all(doomed.map(|(_, node)| node.kill())).await?;
        Ok(())
    }

    /// Mends the network, starts what is down, and waits until every client is served again.
    pub async fn recover(&mut self) -> Result<()> {
        self.network.heal()?;
        self.cluster.start_stopped().await?;
        self.load.await_everyone().await
    }

    async fn audit(&mut self) -> Result<()> {
        self.load.finish().await?;
        // A lead that moved during the audit would deliver some messages to it twice.
        self.cluster.settle().await?;
        let client = self.cluster[self.rng.usize(..NODES)].client().await?;
        for queue in &self.contested {
            // What was nacked may be there too.
            let mut found = client.drain(queue).await?.into_iter();
            for n in 0..self.won {
                let is_there = found.any(|label| label == n.to_string());
                ensure!(is_there, "the majority's message {n} is lost");
            }
        }
        let mut found = Found::default();
        let audit = audit(&client, &self.ledger, &mut found, &mut self.rng);
        let audited = topology::with_every_route(&client, audit).await;
        audited.context("auditing")
    }

    /// With the queues empty, no failure may have left much behind.
    async fn await_free_disks(&self) -> Result<()> {
        let mut used = Vec::new();
        let freed = eventually("the disks to be freed", async || {
            let disks = self.disks.iter().map(|disk| disk.bytes_in("data/segments"));
            used = disks.collect::<Result<_>>()?;
            Ok(used.iter().all(|used| *used < LEFTOVER_BYTES).then_some(()))
        });
        freed.await.with_context(|| format!("they hold {used:?}"))
    }
}

impl Standoff {
    async fn publish(&mut self, queues: &[String]) -> Result<()> {
        for queue in queues {
            let message = Message::to(queue, "from the minority");
            self.confirms.push(self.client.send(message).await?);
        }
        Ok(())
    }

    /// Fails if anything has been acked so far.
    pub fn end(self) -> Result<()> {
        for outcome in self
            .confirms
            .into_iter()
            .filter_map(FutureExt::now_or_never)
        {
            ensure!(!outcome?.is_ack(), "the minority confirmed a message");
        }
        Ok(())
    }

    pub async fn await_nacks(self) -> Result<()> {
        for confirm in self.confirms {
            let outcome = within_deadline("the minority's nack", confirm).await??;
            ensure!(outcome.is_nack(), "the minority confirmed a message");
        }
        Ok(())
    }
}
