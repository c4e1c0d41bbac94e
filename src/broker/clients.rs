//! The open connections and their channels, as others see them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use leveret_codec::{ConnectionTuneOk, ReplyCode, TableBuf};
use parking_lot::Mutex;

use super::{Queue, Vhost};
use crate::catalog::{Arguments, Id, Limit, Limits};
use crate::config::AuthMechanism;
use crate::error::AmqpError;
use crate::peer::Peer;
use crate::queue::{ConsumerId, EventKind, Outlet};
use crate::stats::{Count, Gauge, Traffic, TrafficMeter};

/// What the handshake settled.
pub struct Introduction {
    pub peer: Peer,
    pub user: Box<str>,
    pub mechanism: AuthMechanism,
    pub properties: TableBuf,
    pub tuning: ConnectionTuneOk,
}

pub struct Client {
    pub id: Id,
    pub introduction: Introduction,
    pub vhost: Arc<Vhost>,
    /// In milliseconds since the Unix epoch.
    pub connected_at: u64,
    pub received_bytes: Gauge,
    pub sent_bytes: Gauge,
    /// It tried to publish during an alarm.
    pub is_blocked: AtomicBool,
    outlet: Arc<Outlet>,
    close_reason: OnceLock<String>,
    channels: Mutex<ClientChannels>,
    /// Of all its user's connections.
    user_channels: Arc<AtomicUsize>,
}

#[derive(Default)]
struct ClientChannels {
    /// By rising number.
    open: Vec<Arc<ChannelReport>>,
    opened: u64,
    of_closed: Option<Box<Traffic>>,
}

#[derive(Default)]
pub struct ChannelReport {
    pub id: Id,
    pub number: u16,
    pub traffic: TrafficMeter,
    unacked: Gauge,
    pub prefetch: Gauge,
    pub shared_prefetch: Gauge,
    pub confirms: AtomicBool,
    pub transactional: AtomicBool,
    pub consumers: Mutex<BTreeMap<ConsumerId, Box<ConsumerReport>>>,
}

impl ChannelReport {
    /// `how` is one of the kinds of delivery and get.
    #[inline]
    pub fn handed_out(&self, how: Count, count: u64, redelivered: bool) {
        self.traffic[how].add(count);
        if redelivered {
            self.traffic[Count::Redeliver].add(count);
        }
        if matches!(how, Count::Deliver | Count::Get) {
            self.unacked.add(count);
        }
    }

    #[inline]
    pub fn settled(&self, how: Count, count: u64) {
        self.traffic[how].add(count);
        self.unacked.set(self.unacked.get() - count);
    }

    pub fn unacked(&self) -> u64 {
        self.unacked.get()
    }
}

#[derive(Clone)]
pub struct ConsumerReport {
    pub tag: Box<str>,
    pub queue: Arc<Queue>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: Arguments,
}

/// Sums over connections, open and closed. None but the gauges ever falls.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub traffic: Traffic,
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    /// Open channels that have published.
    pub publishers: u64,
    pub connections_opened: u64,
    pub channels_opened: u64,
}

#[derive(Default)]
pub struct Clients(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    open: BTreeMap<Id, Arc<Client>>,
    by_peer: BTreeSet<(SocketAddr, Id)>,
    /// The connections and channels of each user that has any.
    users: HashMap<Box<str>, (usize, Arc<AtomicUsize>)>,
    /// The number of open connections of each virtual host, and the totals of the closed ones.
    vhosts: HashMap<Box<str>, (usize, Totals)>,
    of_deleted_vhosts: Totals,
    /// The node is drained.
    is_refusing: bool,
}

impl Client {
    /// It is not listed, and counts against no limit, until [`Clients::admit`] lets it in.
    pub fn new(id: Id, introduction: Introduction, vhost: Arc<Vhost>, outlet: Arc<Outlet>) -> Self {
        Self {
            id,
            introduction,
            vhost,
            connected_at: crate::clock::wall_time().as_millis() as u64,
            received_bytes: Gauge::default(),
            sent_bytes: Gauge::default(),
            is_blocked: AtomicBool::new(false),
            outlet,
            close_reason: OnceLock::new(),
            channels: Mutex::default(),
            user_channels: Arc::default(),
        }
    }

    pub fn user(&self) -> &str {
        &self.introduction.user
    }

    pub fn name(&self) -> String {
        let Peer {
            addr, local_addr, ..
        } = &self.introduction.peer;
        format!("{addr} -> {local_addr}")
    }

    fn peer_key(&self) -> (SocketAddr, Id) {
        (bare(self.introduction.peer.addr), self.id)
    }

    /// Has its task look at what may have changed: rights, alarms, a stop, an order to close.
    pub fn alert(&self) {
        self.outlet.notify(0, EventKind::Alert);
    }

    /// Has it closed with reply code 320.
    pub fn close(&self, reason: &str) {
        self.close_reason.get_or_init(|| reason.into());
        self.alert();
    }

    pub fn end_deliveries(&self) {
        self.outlet.shut();
    }

    pub(super) fn holds_deliveries(&self) -> bool {
        self.channels
            .lock()
            .open
            .iter()
            .any(|channel| channel.unacked.get() > 0)
    }

    pub fn close_reason(&self) -> Option<&str> {
        self.close_reason.get().map(String::as_str)
    }

    pub fn channels(&self) -> Vec<Arc<ChannelReport>> {
        self.channels.lock().open.clone()
    }

    pub fn open_channel(
        &self,
        id: Id,
        number: u16,
        limits: &Limits,
    ) -> Result<Arc<ChannelReport>, AmqpError> {
        let before = self.user_channels.fetch_add(1, Ordering::Relaxed);
        if let Some(most) = limits.reached(Limit::Channels, before) {
            self.user_channels.fetch_sub(1, Ordering::Relaxed);
            return Err(AmqpError::not_allowed(format!(
                "number of channels opened for user '{}' has reached the maximum allowed user limit of ({most})",
                self.user()
            )));
        }
        let report = Arc::new(ChannelReport {
            id,
            number,
            ..ChannelReport::default()
        });
        let mut channels = self.channels.lock();
        let index = channels.open.partition_point(|open| open.number < number);
        channels.open.insert(index, report.clone());
        channels.opened += 1;
        Ok(report)
    }

    pub fn close_channel(&self, number: u16) {
        let mut channels = self.channels.lock();
        if let Ok(index) = channels
            .open
            .binary_search_by_key(&number, |open| open.number)
        {
            let closed = channels.open.remove(index);
            **channels.of_closed.get_or_insert_default() += &closed.traffic.read();
            self.user_channels.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn totals(&self) -> Totals {
        let channels = self.channels.lock();
        let mut totals = Totals {
            traffic: channels.of_closed.as_deref().copied().unwrap_or_default(),
            connections: 1,
            channels: channels.open.len() as u64,
            connections_opened: 1,
            channels_opened: channels.opened,
            ..Totals::default()
        };
        for channel in &channels.open {
            let traffic = channel.traffic.read();
            totals.traffic += &traffic;
            totals.consumers += channel.consumers.lock().len() as u64;
            totals.publishers += u64::from(traffic.counts[Count::Publish] > 0);
        }
        totals
    }
}

impl std::ops::AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.traffic += &other.traffic;
        self.connections += other.connections;
        self.channels += other.channels;
        self.consumers += other.consumers;
        self.publishers += other.publishers;
        self.connections_opened += other.connections_opened;
        self.channels_opened += other.channels_opened;
    }
}

impl Clients {
    pub fn admit(
        &self,
        mut client: Client,
        user_limits: &Limits,
    ) -> Result<Arc<Client>, AmqpError> {
        let vhost_limits = client.vhost.limits();
        let Registry {
            open,
            by_peer,
            users,
            vhosts,
            is_refusing,
            ..
        } = &mut *self.0.lock();
        if *is_refusing {
            return Err(AmqpError::new(
                ReplyCode::ConnectionForced,
                "the node is drained",
            ));
        }
        let (user, vhost) = (&client.introduction.user, &client.vhost.name);
        let of_vhost = &mut vhosts.entry(vhost.clone()).or_default().0;
        if let Some(most) = vhost_limits.reached(Limit::Connections, *of_vhost) {
            return Err(AmqpError::not_allowed(format!(
                "access to vhost '{vhost}' refused for user '{user}': connection limit ({most}) is reached"
            )));
        }
        let of_user = users.get(user).map_or(0, |(connections, _)| *connections);
        if let Some(most) = user_limits.reached(Limit::Connections, of_user) {
            return Err(AmqpError::not_allowed(format!(
                "connection refused for user '{user}': user connection limit ({most}) is reached"
            )));
        }
        let (connections, channels) = users.entry(user.clone()).or_default();
        *connections += 1;
        *of_vhost += 1;
        client.user_channels = channels.clone();
        let client = Arc::new(client);
        open.insert(client.id, client.clone());
        by_peer.insert(client.peer_key());
        Ok(client)
    }

    pub fn refuse_new(&self, is_refusing: bool) {
        self.0.lock().is_refusing = is_refusing;
    }

    pub fn is_refusing(&self) -> bool {
        self.0.lock().is_refusing
    }

    /// Keeps its traffic in the totals, whether it was admitted or not.
    pub fn remove(&self, client: &Client) {
        let is_vhost_deleted = client.vhost.is_deleted();
        let mut registry = self.0.lock();
        let (totals, name) = (client.totals(), &client.vhost.name);
        let was_listed = registry.open.remove(&client.id).is_some();
        registry.by_peer.remove(&client.peer_key());
        let (connections, closed) = registry.vhosts.entry(name.clone()).or_default();
        closed.traffic += &totals.traffic;
        if was_listed {
            *connections -= 1;
            closed.connections_opened += 1;
            closed.channels_opened += totals.channels_opened;
            client
                .user_channels
                .fetch_sub(totals.channels as usize, Ordering::Relaxed);
            if let Some((connections, _)) = registry.users.get_mut(client.user()) {
                *connections -= 1;
                if *connections == 0 {
                    registry.users.remove(client.user());
                }
            }
        }
        if is_vhost_deleted {
            registry.retire_vhost(name);
        }
    }

    pub(super) fn retire_vhost(&self, name: &str) {
        self.0.lock().retire_vhost(name);
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Arc<Client>> {
        self.0.lock().open.values().cloned().collect()
    }

    pub fn get(&self, id: Id) -> Option<Arc<Client>> {
        self.0.lock().open.get(&id).cloned()
    }

    pub fn named(&self, name: &str) -> Option<Arc<Client>> {
        let addr = bare(name.split_once(' ')?.0.parse().ok()?);
        let registry = self.0.lock();
        let from_there = registry.by_peer.range((addr, Id::MIN)..=(addr, Id::MAX));
        from_there
            .map(|(_, id)| &registry.open[id])
            .find(|client| client.name() == name)
            .cloned()
    }

    /// The totals of each virtual host. Those of deleted ones are under the empty name.
    pub fn totals_by_vhost(&self) -> HashMap<Box<str>, Totals> {
        let registry = self.0.lock();
        let closed = registry.vhosts.iter();
        let mut totals: HashMap<_, _> = closed
            .map(|(name, (_, totals))| (name.clone(), *totals))
            .collect();
        totals.insert("".into(), registry.of_deleted_vhosts);
        for client in registry.open.values() {
            if let Some(totals) = totals.get_mut(&client.vhost.name) {
                *totals += &client.totals();
            }
        }
        totals
    }

    pub fn totals(&self) -> Totals {
        let mut all = Totals::default();
        self.totals_by_vhost()
            .values()
            .for_each(|totals| all += totals);
        all
    }
}

impl Registry {
    fn retire_vhost(&mut self, name: &str) {
        if let Some((0, closed)) = self.vhosts.get(name) {
            self.of_deleted_vhosts += closed;
            self.vhosts.remove(name);
        }
    }
}

/// Without IPv6's flow label, which a connection's name does not show.
fn bare(addr: SocketAddr) -> SocketAddr {
    (addr.ip(), addr.port()).into()
}
