//! Network namespaces on one switch. Nothing here touches the machine's own network.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::shell::{Holder, run};
use crate::support::cluster::CLUSTER_PORT;

/// Clients are on the switch itself, and always reach every node.
pub struct Network {
    switch: Namespace,
    nodes: Vec<Namespace>,
}

/// Which packets between a node and its peers are dropped.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    Full,
    Inbound,
    Outbound,
}

/// It has no name, so it goes with its processes even if the test is killed.
struct Namespace {
    path: String,
    _holder: Holder,
}

impl Network {
    pub fn new(count: usize) -> Result<Self> {
        let (switch, mut nodes) = (Namespace::new()?, Vec::new());
        switch.run("ip link add name switch up type bridge")?;
        switch.run(&format!("ip address add {}/24 dev switch", Self::ip(99)))?;
        for number in 0..count {
            let node = Namespace::new()?;
            switch.run(&format!(
                "ip link add name port{number} up master switch type veth peer name eth0 netns {}",
                node.path
            ))?;
            node.run(&format!("ip address add {}/24 dev eth0", Self::ip(number)))?;
            node.run("ip link set eth0 up")?;
            node.run("nft add table ip faults")?;
            node.run("nft add chain ip faults input { type filter hook input priority 0 ; }")?;
            nodes.push(node);
        }
        Ok(Self { switch, nodes })
    }

    /// From a range that is set aside for tests.
    pub fn ip(number: usize) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, number as u8 + 1)
    }

    /// Moves this thread to the switch, and so the threads that it starts from now on.
    pub fn enter(&self) -> Result<()> {
        let (file, kind) = (File::open(&self.switch.path)?, LinkNameSpaceType::Network);
        Ok(move_into_link_name_space(file.as_fd(), Some(kind))?)
    }

    pub fn launcher(&self, number: usize) -> Vec<String> {
        self.nodes[number].launcher()
    }

    /// It is the receiver that drops them, so the sender learns nothing.
    fn drop_packets(&self, from: usize, to: usize, filter: &str) -> Result<()> {
        let source = Self::ip(from);
        self.nodes[to].run(&format!(
            "nft add rule ip faults input ip saddr {source} {filter} drop"
        ))
    }

    pub fn cut_link(&self, node: usize, peer: usize, cut: Cut) -> Result<()> {
        if !matches!(cut, Cut::Inbound) {
            self.drop_packets(node, peer, "")?;
        }
        if !matches!(cut, Cut::Outbound) {
            self.drop_packets(peer, node, "")?;
        }
        Ok(())
    }

    pub fn isolate(&self, node: usize, cut: Cut) -> Result<()> {
        let mut peers = (0..self.nodes.len()).filter(|peer| *peer != node);
        peers.try_for_each(|peer| self.cut_link(node, peer, cut))
    }

    /// Breaks the connections that `from` makes to `to`, and not those made the other way.
    pub fn close_port(&self, from: usize, to: usize) -> Result<()> {
        self.drop_packets(from, to, &format!("tcp dport {CLUSTER_PORT}"))
    }

    pub fn heal(&self) -> Result<()> {
        let flush = |node: &Namespace| node.run("nft flush chain ip faults input");
        self.nodes.iter().try_for_each(flush)
    }
}

impl Namespace {
    fn new() -> Result<Self> {
        let mut command = Command::new("unshare");
        let holder = Holder::start(command.args(["--net", "sh", "-c", "echo; exec cat"]))?;
        let path = format!("/proc/{}/ns/net", holder.id());
        let is_new = fs::read_link(&path)? != fs::read_link("/proc/self/ns/net")?;
        ensure!(is_new, "no namespace was made");
        let namespace = Self {
            path,
            _holder: holder,
        };
        namespace.run("ip link set lo up")?;
        Ok(namespace)
    }

    fn launcher(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net={}", self.path)]
    }

    fn run(&self, command: &str) -> Result<()> {
        run(&format!("{} {command}", self.launcher().join(" ")), "/")
    }
}
