//! This node's links to the others, and what each last said of itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Cluster;
use super::tls::Stream;
use super::wire::{Ask, Asker, Hello, Lane, Standing, Status, Told, converse, greet};
use crate::broker::Call;
use crate::catalog::NodeId;

/// The lanes to one peer, for as long as all of them work.
pub struct Session {
    pub id: NodeId,
    pub address: String,
    pub since: Instant,
    pub closed: CancellationToken,
    pub calls: mpsc::UnboundedSender<Call>,
    pub status: Mutex<Status>,
    pub round_trip: Mutex<Duration>,
    boot: u64,
    control: Asker,
    bulk: Asker,
}

impl Session {
    pub async fn ask(&self, lane: Lane, ask: Ask) -> io::Result<Told> {
        let asker = if lane == Lane::Control {
            &self.control
        } else {
            &self.bulk
        };
        match self.closed.run_until_cancelled(asker.ask(ask)).await {
            Some(Ok(Told::Unable(reason))) => Err(io::Error::other(reason)),
            Some(Ok(told)) => Ok(told),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl Cluster {
    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().flatten().cloned().collect()
    }

    pub(super) fn session(&self, id: NodeId) -> Option<Arc<Session>> {
        let sessions = self.sessions.lock();
        sessions
            .values()
            .flatten()
            .find(|session| session.id == id)
            .cloned()
    }

    pub(super) fn status(&self) -> Status {
        let version = self.status_version.fetch_add(1, Ordering::SeqCst);
        let standing = match self.has_own_data {
            _ if !self.groups.iter().all(|group| group.is_blank()) => Standing::Member,
            true => Standing::Single,
            false => Standing::Empty,
        };
        Status {
            version,
            standing,
            members: self.members().into_keys().collect(),
            leads: self.groups.iter().map(|group| group.lead()).collect(),
            own_reign: self.node.own_reign.id,
            reach: self.sessions.lock().values().flatten().count(),
            is_in_touch: !self.node.is_cut_off(),
            is_draining: self.is_draining(),
            has_alarm: self.node.alarms.resources().alarm().is_some(),
        }
    }

    pub(super) fn note_status(&self, from: &Hello, status: Status) {
        let Some(session) = self
            .session(from.id)
            .filter(|session| session.boot == from.boot)
        else {
            return;
        };
        let reigns = |status: &Status| {
            let reigns = status.leads.iter().map(|lead| Some(lead.as_ref()?.reign));
            (Vec::from_iter(reigns), status.members.clone())
        };
        let mut known = session.status.lock();
        if status.version > known.version {
            let has_changed = reigns(&known) != reigns(&status);
            *known = status;
            drop(known);
            if has_changed {
                self.review_routes();
            }
        }
    }

    /// A stream to a member, which the receiver that `start` gave there hands out.
    pub async fn tunnel(&self, member: NodeId) -> io::Result<Stream> {
        let session = self.session(member).ok_or(io::ErrorKind::NotConnected)?;
        Ok(self.open_lane(&session.address, Lane::Tunnel).await?.0)
    }

    /// Starts to dial each peer and member that is not being dialled.
    pub(super) fn dial_all(self: &Arc<Self>) {
        let members = self.groups.iter().flat_map(|group| group.addresses());
        for address in self.node.config.peers.iter().cloned().chain(members) {
            self.dial(address);
        }
    }

    pub(super) fn dial(self: &Arc<Self>, address: String) {
        let mut sessions = self.sessions.lock();
        if !sessions.contains_key(&address) {
            sessions.insert(address.clone(), None);
            self.spawn(self.clone().keep_dialling(address));
        }
    }

    async fn keep_dialling(self: Arc<Self>, address: String) {
        let (mut lost, mut last_error) = (None::<(NodeId, Instant)>, String::new());
        loop {
            let tried_at = Instant::now();
            let Err(error) = self.hold_session(&address).await else {
                self.address.get_or_init(|| address);
                return;
            };
            let session = self.sessions.lock().insert(address.clone(), None).flatten();
            let (was_up, error_text) = (session.is_some(), error.to_string());
            if let Some(session) = session {
                lost = Some((session.id, Instant::now()));
                session.closed.cancel();
                self.announce();
            }
            if was_up || error_text != last_error {
                let hint = match error.kind() {
                    io::ErrorKind::InvalidData => "; it may have another secret or version",
                    _ => "",
                };
                warn!(peer = address, "cannot reach the node: {error}{hint}");
            }
            last_error = error_text;
            if error.kind() == io::ErrorKind::ConnectionRefused
                && let Some((id, _)) = lost.take()
            {
                self.mourn(id);
            }
            // A process that is dying can still accept a connection.
            let is_just_lost = lost.is_some_and(|(_, time)| time.elapsed() < self.timing.heartbeat);
            sleep_until(tried_at + self.timing.heartbeat / if is_just_lost { 25 } else { 1 }).await;
            if !self.node.config.peers.contains(&address)
                && !self
                    .groups
                    .iter()
                    .any(|group| group.addresses().contains(&address))
            {
                return drop(self.sessions.lock().remove(&address));
            }
        }
    }

    async fn open_lane(&self, address: &str, lane: Lane) -> io::Result<(Stream, Hello)> {
        let opening = async {
            let mut stream = self.tls.connect(address).await?;
            let hello = greet(
                &mut stream,
                Hello {
                    id: self.id,
                    boot: self.boot,
                    lane,
                },
            )
            .await?;
            Ok((stream, hello))
        };
        timeout(self.timing.silence, opening).await?
    }

    /// It ends well only if the address is this node's own.
    async fn hold_session(self: &Arc<Self>, address: &str) -> io::Result<()> {
        if self.is_stalled() {
            sleep(self.timing.election).await;
            return Err(stalled());
        }
        let (control, hello) = self.open_lane(address, Lane::Control).await?;
        if hello.boot == self.boot {
            return Ok(());
        }
        if hello.id == self.id || self.session(hello.id).is_some() {
            sleep(self.timing.election).await;
            return Err(io::Error::other(
                "it is known under another address, or its data directory is a copy of another node's",
            ));
        }
        let (control, controlling) = Asker::new(control);
        let mut controlling = std::pin::pin!(controlling);
        let opening = async {
            let (bulk, clients) = (
                self.open_lane(address, Lane::Bulk),
                self.open_lane(address, Lane::Clients),
            );
            let opened = tokio::try_join!(bulk, clients, self.ping(&control))?;
            let give_up = Instant::now() + self.timing.silence;
            while let Err(error) = self.check_calls_back(hello.id, &opened.2) {
                if Instant::now() > give_up {
                    return Err(error);
                }
                sleep(self.timing.heartbeat / 25).await;
            }
            Ok(opened)
        };
        let ((bulk, _), (clients, _), status) = tokio::select! {
            opened = opening => opened?,
            ended = &mut controlling => return ended.and(Err(io::ErrorKind::UnexpectedEof.into())),
        };
        let ((bulk, carrying), (calls, outgoing)) = (Asker::new(bulk), mpsc::unbounded_channel());
        let session = Arc::new(Session {
            id: hello.id,
            address: address.into(),
            since: Instant::now(),
            closed: CancellationToken::new(),
            calls,
            status: Mutex::new(status),
            round_trip: Mutex::default(),
            boot: hello.boot,
            control,
            bulk,
        });
        self.sessions
            .lock()
            .insert(address.into(), Some(session.clone()));

        info!(peer = address, "reached the node");
        self.review_routes();
        self.groups
            .iter()
            .for_each(|group| group.retry_at_once(hello.id));

        // Tasks of their own, so that a ping never waits for a large frame to be decoded.
        let mut lanes = tokio::task::JoinSet::new();
        let cluster = self.clone();
        lanes.spawn(carrying);
        lanes.spawn(self.clone().follow_roll(session.clone()));
        lanes.spawn(converse(clients, outgoing, move |notice| {
            cluster.hear(notice)
        }));
        let ended = tokio::select! {
            ended = controlling => ended,
            ended = lanes.join_next() => ended.expect("there are lanes")?,
            ended = self.keep_pinging(&session, &hello) => ended,
        };
        lanes.shutdown().await;
        self.node.hear_roll(session.id, Default::default());
        ended.and(Err(io::ErrorKind::UnexpectedEof.into()))
    }

    async fn keep_pinging(&self, session: &Session, hello: &Hello) -> io::Result<()> {
        let mut news = self.news.subscribe();
        while !self.is_stalled() {
            let sent = Instant::now();
            let status = self.ping(&session.control).await?;
            *session.round_trip.lock() = sent.elapsed();
            if session.since.elapsed() > self.timing.silence {
                self.check_calls_back(hello.id, &status)?;
            }
            self.note_status(hello, status);
            let _ = timeout(2 * self.timing.heartbeat, news.changed()).await;
        }
        Err(stalled())
    }

    /// A link between members counts only if both can call. Otherwise this node could go on leading,
    /// though no other can bring it their clients' requests.
    fn check_calls_back(&self, peer: NodeId, status: &Status) -> io::Result<()> {
        let patience = self.timing.silence + 2 * self.timing.heartbeat;
        let has_called = self
            .pinged_at
            .lock()
            .get(&peer)
            .is_some_and(|time| time.elapsed() < patience);
        if !has_called && status.members.contains(&self.id) && self.members().contains_key(&peer) {
            return Err(io::Error::other("it does not reach this node"));
        }
        Ok(())
    }

    async fn ping(&self, control: &Asker) -> io::Result<Status> {
        match timeout(self.timing.silence, control.ask(Ask::Ping(self.status()))).await? {
            Ok(Told::Pong(status)) => Ok(status),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

pub fn stalled() -> io::Error {
    io::Error::other("this node's disk hangs")
}
