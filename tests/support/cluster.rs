//! A cluster of broker processes, each on an IP address of its own.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use lapin::types::FieldTable;
use rustix::process::Signal;
use serde::Deserialize;
use tempfile::TempDir;

use super::{BrokerProcess, Client, Http, eventually, within_deadline};

/// Below the range from which the system picks free ports, so nothing else takes them.
const AMQP_PORT: u16 = 21_672;
const HTTP_PORT: u16 = 21_673;
const METRICS_PORT: u16 = 21_674;
pub const CLUSTER_PORT: u16 = 21_675;
/// Under load, a replica that keeps up is still a few entries behind.
const CLOSE_ENTRIES: u64 = 32;
const LEVERET: &str = env!("CARGO_BIN_EXE_leveret");
/// The timeout is long enough that debug builds on a busy machine seldom hold needless elections.
const SETTINGS: &str = "cluster.election_timeout = 1500\nshutdown_grace = 0\n";

/// Indexed by the number of a node. Dropping it kills the nodes and prints their logs.
pub struct TestCluster {
    pub nodes: Vec<TestNode>,
    settings: String,
    /// Keeps other tests off the 256 loopback addresses around it.
    reservation: TcpListener,
}

/// Its fields say how it starts next.
pub struct TestNode {
    process: Option<BrokerProcess>,
    pub ip: Ipv4Addr,
    pub data_dir: PathBuf,
    /// Without any, it starts as a single node.
    pub peers: Vec<String>,
    pub secret: String,
    pub settings: String,
    /// That of `guest`, for this harness to log in with.
    pub password: &'static str,
    /// A command that runs the broker in its own place, such as `nsenter`.
    pub launcher: Vec<String>,
    files: TempDir,
}

/// `GET /api/cluster`.
#[derive(Debug, Deserialize)]
pub struct View {
    pub members: Vec<MemberView>,
    pub groups: Vec<GroupView>,
}

#[derive(Debug, Deserialize)]
pub struct MemberView {
    pub name: String,
    pub running: bool,
}

#[derive(Debug, Deserialize)]
pub struct GroupView {
    pub id: u64,
    pub leader: Option<String>,
    pub term: u64,
    pub replicas: Vec<ReplicaView>,
}

#[derive(Debug, Deserialize)]
pub struct ReplicaView {
    pub name: String,
    pub voter: bool,
    pub lag: Option<u64>,
}

impl TestCluster {
    /// Three nodes that are ready.
    pub async fn start() -> Result<Self> {
        Self::start_with(3, "").await
    }

    pub async fn start_with(count: usize, settings: &str) -> Result<Self> {
        let mut cluster = Self::plan(count, settings)?;
        cluster.start_stopped().await?;
        Ok(cluster)
    }

    /// Nodes that have not been started.
    pub fn plan(count: usize, settings: &str) -> Result<Self> {
        let reserve = |_| {
            let ip = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), 254);
            TcpListener::bind((ip, CLUSTER_PORT)).ok()
        };
        let mut cluster = Self {
            nodes: Vec::new(),
            settings: format!("{SETTINGS}{settings}\n"),
            reservation: (0..100).find_map(reserve).context("no loopback address")?,
        };
        for _ in 0..count {
            cluster.plan_node()?;
        }
        Ok(cluster)
    }

    /// Adds a node that has not been started, and gives its number.
    pub fn plan_node(&mut self) -> Result<usize> {
        let SocketAddr::V4(reserved) = self.reservation.local_addr()? else {
            bail!("the reservation is not IPv4");
        };
        let ([a, b, c, _], number) = (reserved.ip().octets(), self.nodes.len());
        let files = TempDir::new()?;
        self.nodes.push(TestNode {
            process: None,
            ip: Ipv4Addr::new(a, b, c, u8::try_from(number + 1)?),
            data_dir: files.path().join("data"),
            peers: Vec::new(),
            secret: "the secret of this cluster".into(),
            settings: self.settings.clone(),
            password: "guest",
            launcher: Vec::new(),
            files,
        });
        self.introduce();
        Ok(number)
    }

    /// Makes every node a peer of every other at its next start.
    pub fn introduce(&mut self) {
        let peers = Vec::from_iter(self.nodes.iter().map(TestNode::address));
        for node in &mut self.nodes {
            node.peers.clone_from(&peers);
        }
    }

    /// Starts each node that is not running, and waits until all are ready.
    pub async fn start_stopped(&mut self) -> Result<()> {
        for node in self.nodes.iter_mut().filter(|node| !node.is_running()) {
            node.spawn().await?;
        }
        self.await_ready().await
    }

    pub async fn await_ready(&self) -> Result<()> {
        for node in self.running() {
            node.await_ready().await?;
        }
        Ok(())
    }

    pub fn running(&self) -> impl Iterator<Item = &TestNode> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// The numbers of the other nodes.
    pub fn others(&self, number: usize) -> Vec<usize> {
        Vec::from_iter((0..self.nodes.len()).filter(|other| *other != number))
    }

    /// Waits until the running nodes are the only members, and agree that the leads are spread
    /// evenly and every replica has caught up. No lead moves after that without a cause.
    pub async fn settle(&self) -> Result<View> {
        self.await_ready().await?;
        let (names, mut views) = (Vec::from_iter(self.running().map(TestNode::name)), vec![]);
        let settled = eventually("the cluster to settle", async || {
            views.clear();
            for node in self.running() {
                views.push(node.view().await?);
            }
            let agrees = |view: &View| view.is_settled(&names) && view.leads() == views[0].leads();
            Ok(views.iter().all(agrees).then_some(()))
        });
        settled.await.with_context(|| format!("{views:?}"))?;
        Ok(views.swap_remove(0))
    }

    /// The number of the running node that leads a queue, as the node `through` sees it.
    pub async fn leader_of(&self, queue: &str, through: usize) -> Result<usize> {
        eventually(format!("a leader of {queue}"), async || {
            let (api, path) = (self[through].api(), format!("queues/%2F/{queue}"));
            let queue = api.send("GET", &path, "").await?.body;
            let leads = |node: &TestNode| node.is_running() && queue["leader"] == node.name();
            Ok(self.nodes.iter().position(leads))
        })
        .await
    }

    /// Declares a durable queue that this node leads.
    pub async fn queue_led_by(&self, number: usize, arguments: FieldTable) -> Result<String> {
        let client = self[number].client().await?;
        let queue = eventually(format!("a queue on node {number}"), async || {
            let queue = client.queue(arguments.clone()).await?;
            if self.leader_of(&queue, number).await? == number {
                return Ok(Some(queue));
            }
            client.delete_queue(&queue).await.map(|_| None)
        });
        let queue = queue.await?;
        client.disconnect().await?;
        Ok(queue)
    }
}

impl Index<usize> for TestCluster {
    type Output = TestNode;

    fn index(&self, number: usize) -> &TestNode {
        &self.nodes[number]
    }
}

impl IndexMut<usize> for TestCluster {
    fn index_mut(&mut self, number: usize) -> &mut TestNode {
        &mut self.nodes[number]
    }
}

impl View {
    /// Each group's leader and term.
    pub fn leads(&self) -> Vec<(Option<&str>, u64)> {
        let groups = self.groups.iter();
        Vec::from_iter(groups.map(|group| (group.leader.as_deref(), group.term)))
    }

    pub fn groups_led_by(&self, name: &str) -> usize {
        let leads = self.leads().into_iter();
        leads.filter(|(leader, _)| *leader == Some(name)).count()
    }

    fn is_settled(&self, names: &[String]) -> bool {
        let is_whole = |group: &GroupView| {
            let wanted = match group.id {
                0 => names.len(),
                _ => names.len().min(3),
            };
            let is_fit = |replica: &ReplicaView| {
                let is_close = replica.lag.is_some_and(|lag| lag <= CLOSE_ENTRIES);
                replica.voter && is_close && names.contains(&replica.name)
            };
            group.leader.is_some()
                && group.replicas.len() == wanted
                && group.replicas.iter().all(is_fit)
        };
        let (groups, nodes) = (self.groups.len(), names.len());
        let share = groups / nodes..=groups.div_ceil(nodes);
        self.members.len() == nodes
            && self.members.iter().all(|member| member.running)
            && self.groups.iter().all(is_whole)
            && (names.iter()).all(|name| share.contains(&self.groups_led_by(name)))
    }
}

/// Reaching it.
impl TestNode {
    /// Where its peers reach it.
    pub fn address(&self) -> String {
        format!("{}:{CLUSTER_PORT}", self.ip)
    }

    pub fn name(&self) -> String {
        format!("leveret@{}", self.address())
    }

    pub fn amqp_addr(&self) -> SocketAddr {
        (self.ip, AMQP_PORT).into()
    }

    pub fn http_addr(&self) -> SocketAddr {
        (self.ip, HTTP_PORT).into()
    }

    pub fn metrics_addr(&self) -> SocketAddr {
        (self.ip, METRICS_PORT).into()
    }

    pub fn amqp_url(&self) -> String {
        format!("amqp://guest:{}@{}/%2f", self.password, self.amqp_addr())
    }

    pub async fn client(&self) -> Result<Client> {
        Client::connect_to_url(&self.amqp_url()).await
    }

    pub fn api(&self) -> Http {
        Http::guest(self.http_addr()).login("guest", self.password)
    }

    pub async fn view(&self) -> Result<View> {
        Ok(serde_json::from_value(self.api().get("cluster").await?)?)
    }

    /// Gives the standard output of a `leveret ctl` command that must succeed.
    pub async fn ctl(&self, line: &str) -> Result<String> {
        let mut command = tokio::process::Command::new(LEVERET);
        command.env_clear().kill_on_drop(true);
        command.env("LEVERET_URL", format!("http://{}", self.http_addr()));
        command.env("LEVERET_PASSWORD", self.password);
        let output = within_deadline(line, command.arg("ctl").args(line.split(' ')).output());
        let output = output.await??;
        ensure!(output.status.success(), "{line}: {output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }

    pub async fn is_ready(&self) -> Result<bool> {
        Ok(self.api().status("/health/ready").await? == 200)
    }

    pub async fn await_readiness(&self, is_ready: bool) -> Result<()> {
        let what = format!("the readiness of {} to be {is_ready}", self.ip);
        eventually(what, async || {
            Ok((self.is_ready().await? == is_ready).then_some(()))
        })
        .await
    }

    pub async fn await_ready(&self) -> Result<()> {
        self.logged("ready amqp=").await?;
        if !self.peers.is_empty() {
            self.logged("joined the cluster").await?;
        }
        self.await_readiness(true).await
    }

    /// What it has logged since its last start.
    pub fn log(&self) -> Result<String> {
        self.process()?.log()
    }

    pub async fn logged(&self, text: &str) -> Result<()> {
        eventually(format!("{} to log {text:?}", self.ip), async || {
            Ok(self.log()?.contains(text).then_some(()))
        })
        .await
    }
}

/// Starting and stopping it. Each way to stop it fails if it had ended or panicked.
impl TestNode {
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    fn process(&self) -> Result<&BrokerProcess> {
        self.process.as_ref().context("the node is not running")
    }

    /// Starts it without waiting, since it may need others to become ready.
    pub async fn spawn(&mut self) -> Result<()> {
        ensure!(!self.is_running(), "the node is running");
        let mut words = self.launcher.iter().map(String::as_str).chain([LEVERET]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).arg("serve");
        for (flag, addr) in [
            ("--amqp", self.amqp_addr()),
            ("--http", self.http_addr()),
            ("--metrics", self.metrics_addr()),
        ] {
            command.args([flag, &addr.to_string()]);
        }
        if !self.peers.is_empty() {
            let secret = self.files.path().join("secret");
            fs::write(&secret, &self.secret)?;
            command.args(["--cluster-listen", &self.address()]);
            command.args(["--peers", &self.peers.join(",")]);
            command.arg("--cluster-secret-file").arg(secret);
        }
        let process = BrokerProcess::launch(command, &self.data_dir, &self.settings)?;
        self.process = Some(process);
        Ok(())
    }

    pub async fn start(&mut self) -> Result<()> {
        self.spawn().await?;
        self.await_ready().await
    }

    /// Starts it, and gives the log with which it refused to run.
    pub async fn refusal(&mut self) -> Result<String> {
        self.spawn().await?;
        let mut process = self.take_process()?;
        let status = process.exit_status().await?;
        ensure!(!status.success(), "the node ended well");
        process.log()
    }

    /// `kill -9`.
    pub async fn kill(&mut self) -> Result<()> {
        self.take_process()?.kill().await
    }

    /// SIGTERM, on which it hands over its leads.
    pub async fn stop(&mut self) -> Result<()> {
        self.take_process()?.terminate().await
    }

    pub fn pause(&self) -> Result<()> {
        self.process()?.signal(Signal::STOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.process()?.signal(Signal::CONT)
    }

    /// Kills it, and empties its disk.
    pub async fn wipe(&mut self) -> Result<()> {
        self.kill().await?;
        Ok(fs::remove_dir_all(&self.data_dir)?)
    }

    fn take_process(&mut self) -> Result<BrokerProcess> {
        ensure!(!self.log()?.contains("panicked"), "{} panicked", self.ip);
        self.process.take().context("the node is not running")
    }
}

impl Drop for TestNode {
    fn drop(&mut self) {
        // In a debug build, a panic ends only its task.
        if self.is_running() && !std::thread::panicking() {
            self.take_process().expect("the node ran well");
        }
    }
}
