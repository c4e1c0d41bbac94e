//! Carries connections' requests to the leader of a shard, in order, through changes of leader.
//!
//! Nothing goes to a new leader until the old one has answered all, or is out of reach. What it
//! refused is then sent again, first, and the consumers are started again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Cluster;
use super::peers::Session;
use crate::broker::{
    Answer, Call, Failure, News, Node, Notice, Reply, Request, Subscription, host,
};
use crate::catalog::{Id, NodeId, Shard};
use crate::queue::{ConsumerId, EventKind, Outlet, window_bytes};

/// Deliveries are credited in steps of this, which is well within the outlet's window.
const CREDIT_BYTES: usize = 128 * 1024;

/// Who has said that it leads a shard.
pub struct Leader {
    pub id: NodeId,
    pub reign: u64,
    /// Nothing for this node.
    pub session: Option<Arc<Session>>,
}

pub struct Route {
    node: Arc<Node>,
    shard: Shard,
    patience: Duration,
    target: Option<Target>,
    /// Since when there has been none.
    lost_at: Instant,
    /// It is over, whatever its node last said.
    ended_reign: Option<u64>,
    sent: VecDeque<Pending>,
    /// These go before `waiting`.
    refused: Vec<Pending>,
    waiting: VecDeque<Pending>,
    guests: HashMap<Id, Guest>,
}

struct Target {
    reign: u64,
    calls: mpsc::UnboundedSender<Call>,
    closed: CancellationToken,
    /// It takes more calls.
    is_open: bool,
}

struct Pending {
    connection: Id,
    request: Arc<Request>,
    /// Nothing for a consumer that is being started again.
    answer: Option<oneshot::Sender<Answer>>,
}

struct Guest {
    outlet: Arc<Outlet>,
    consumers: BTreeMap<ConsumerId, Seat>,
    /// The channels' shared prefetch counts.
    limits: BTreeMap<u16, u16>,
    uncredited_bytes: usize,
}

struct Seat {
    queue: Id,
    subscription: Subscription,
    /// Its `Cancel` is on its way.
    is_leaving: bool,
}

impl Cluster {
    pub(super) fn host_own_calls(self: &Arc<Self>) {
        let ((calls, received), cluster) = (mpsc::unbounded_channel(), self.clone());
        self.own_calls.get_or_init(|| calls);
        let hear = move |notice| cluster.hear(notice);
        self.tasks.spawn(host(
            self.node.clone(),
            received,
            hear,
            self.stopping.clone(),
        ));
    }

    pub(super) fn hear(&self, notice: Notice) {
        let route = self.route(notice.shard);
        let mut locked = route.lock();
        locked.hear(notice.reign, notice.news);
        if locked.target.as_ref().is_some_and(|target| !target.is_open) {
            self.review(&mut locked);
        }
    }

    pub(super) fn leader_of(&self, shard: Shard) -> Option<Leader> {
        let group = self.groups.get(shard.0 as usize);
        let own = match group {
            Some(group) => *group.serving.lock(),
            None => (shard.0 == self.id).then_some((0, self.node.own_reign.id)),
        };
        let own = own.map(|(term, reign)| {
            (
                term,
                Leader {
                    id: self.id,
                    reign,
                    session: None,
                },
            )
        });
        let others = self.sessions().into_iter().filter_map(|session| {
            let status = session.status.lock();
            status.members.contains(&self.id).then_some(())?;
            let (term, reign) = match group {
                Some(_) => status
                    .leads
                    .get(shard.0 as usize)?
                    .as_ref()
                    .map(|lead| (lead.term, lead.reign))?,
                None => (shard.0 == session.id).then_some((0, status.own_reign))?,
            };
            drop(status);
            Some((
                term,
                Leader {
                    id: session.id,
                    reign,
                    session: Some(session),
                },
            ))
        });
        others
            .chain(own)
            .max_by_key(|(term, _)| *term)
            .map(|(_, leader)| leader)
    }

    pub(super) fn route(&self, shard: Shard) -> Arc<Mutex<Route>> {
        if let Some(route) = self.routes.get(&shard) {
            return route.clone();
        }
        let route = self.routes.entry(shard).or_insert_with(|| {
            Arc::new(Mutex::new(Route {
                node: self.node.clone(),
                shard,
                patience: if shard.is_group() {
                    self.timing.patience
                } else {
                    self.timing.silence
                },
                target: None,
                lost_at: Instant::now(),
                ended_reign: None,
                sent: VecDeque::new(),
                refused: Vec::new(),
                waiting: VecDeque::new(),
                guests: HashMap::default(),
            }))
        });
        let (route, _) = (route.clone(), drop(route));
        self.review(&mut route.lock());
        route
    }

    pub(super) fn review_routes(&self) {
        let routes = Vec::from_iter(self.routes.iter().map(|route| route.clone()));
        routes
            .iter()
            .for_each(|route| self.review(&mut route.lock()));
    }

    /// How long a shard has been out of reach.
    pub(super) fn outage(&self, shard: Shard) -> Option<Duration> {
        let route = self.route(shard);
        let route = route.lock();
        route.target.is_none().then(|| route.lost_at.elapsed())
    }

    fn review(&self, route: &mut Route) {
        let target = self
            .leader_of(route.shard)
            .and_then(|Leader { reign, session, .. }| {
                let (calls, closed) = match session {
                    Some(session) => (session.calls.clone(), session.closed.clone()),
                    None => (self.own_calls.get()?.clone(), self.stopping.clone()),
                };
                Some(Target {
                    reign,
                    calls,
                    closed,
                    is_open: true,
                })
            });
        route.turn_to(target.filter(|target| !target.closed.is_cancelled()));
    }
}

impl Route {
    pub fn attach(&mut self, connection: Id, outlet: &Arc<Outlet>) {
        self.guests.entry(connection).or_insert_with(|| Guest {
            outlet: outlet.clone(),
            consumers: BTreeMap::new(),
            limits: BTreeMap::new(),
            uncredited_bytes: 0,
        });
    }

    pub fn written(&mut self, connection: Id) {
        let guest = self.guests.get_mut(&connection);
        if let Some(guest) = guest.filter(|guest| guest.uncredited_bytes >= CREDIT_BYTES) {
            let bytes = std::mem::take(&mut guest.uncredited_bytes);
            self.call(connection, Request::Credit(bytes), None);
        }
    }

    pub fn call(
        &mut self,
        connection: Id,
        request: Request,
        answer: Option<oneshot::Sender<Answer>>,
    ) {
        if let Some(guest) = self.guests.get_mut(&connection) {
            match request {
                Request::Cancel(id) => drop(
                    guest
                        .consumers
                        .entry(id)
                        .and_modify(|seat| seat.is_leaving = true),
                ),
                Request::Release(channel, _) => {
                    guest
                        .consumers
                        .retain(|_, seat| seat.subscription.channel != channel);
                    guest.limits.remove(&channel);
                }
                Request::Leave(_) => drop(self.guests.remove(&connection)),
                Request::Limit(channel, limit) => drop(guest.limits.insert(channel, limit)),
                _ => {}
            }
        }
        let (request, is_open) = (
            Arc::new(request),
            self.target.as_ref().is_some_and(|target| target.is_open),
        );
        if answer.is_none() {
            return self.transmit(connection, request, false);
        }
        self.node
            .shards()
            .forwarded_bytes
            .fetch_add(request.bytes(), Ordering::Relaxed);
        let pending = Pending {
            connection,
            request,
            answer,
        };
        if is_open {
            self.send(pending);
        } else if self.is_given_up() {
            self.finish(pending, Err(Failure::Unreachable));
        } else {
            self.waiting.push_back(pending);
        }
    }

    fn is_given_up(&self) -> bool {
        self.target.is_none() && self.lost_at.elapsed() > self.patience
    }

    fn transmit(&self, connection: Id, request: Arc<Request>, wants_reply: bool) {
        if let Some(Target { reign, calls, .. }) = &self.target {
            let catalog_index = self.node.shards().catalog_index_under_way();
            let _ = calls.send(Call {
                shard: self.shard,
                reign: *reign,
                connection,
                catalog_index,
                wants_reply,
                request,
            });
        }
    }

    fn send(&mut self, pending: Pending) {
        self.transmit(pending.connection, pending.request.clone(), true);
        self.sent.push_back(pending);
    }

    fn finish(
        &mut self,
        Pending {
            connection,
            request,
            answer,
        }: Pending,
        outcome: Answer,
    ) {
        self.node
            .shards()
            .forwarded_bytes
            .fetch_sub(request.bytes(), Ordering::Relaxed);
        match (&*request, self.guests.get_mut(&connection)) {
            (Request::Subscribe(queue, subscription), Some(guest)) => match (&outcome, &answer) {
                (Ok(Reply::NotYet), None) => {
                    return self.send(Pending {
                        connection,
                        request,
                        answer,
                    });
                }
                (&Ok(Reply::Subscribed(resume_at)), Some(_)) => {
                    let seat = Seat {
                        queue: *queue,
                        subscription: Subscription {
                            resume_at,
                            ..subscription.clone()
                        },
                        is_leaving: false,
                    };
                    guest.consumers.insert(subscription.id, seat);
                }
                (Err(Failure::Error(_)), None) => guest.cancel(subscription.id),
                _ => {}
            },
            (Request::Cancel(id), Some(guest)) => drop(guest.consumers.remove(id)),
            // A consumer may have started since it was sent.
            (&Request::Release(channel, _), Some(guest)) => guest
                .consumers
                .retain(|_, seat| seat.subscription.channel != channel),
            _ => {}
        }
        if let Some(answer) = answer {
            let _ = answer.send(outcome);
        }
    }

    fn fail(&mut self, pending: Pending, failure: Failure) {
        let is_repeated = matches!(failure, Failure::NotLeader) || pending.request.can_repeat();
        if is_repeated && pending.answer.is_some() {
            self.refused.push(pending);
        } else {
            self.finish(pending, Err(failure));
        }
    }

    fn hear(&mut self, reign: u64, news: News) {
        let target = self.target.as_mut().filter(|target| target.reign == reign);
        match news {
            News::Reply(outcome) => {
                let Some((target, pending)) =
                    target.and_then(|target| Some((target, self.sent.pop_front()?)))
                else {
                    return;
                };
                match outcome {
                    Err(failure @ (Failure::NotLeader | Failure::Unknown)) => {
                        (target.is_open, self.ended_reign) = (false, Some(reign));
                        self.fail(pending, failure);
                    }
                    outcome => self.finish(pending, outcome),
                }
            }
            News::Deliver {
                connection,
                consumer,
                run,
                redelivered,
            } => {
                let Some(guest) = self.guests.get_mut(&connection) else {
                    return;
                };
                guest.uncredited_bytes += if target.is_some() {
                    window_bytes(&run)
                } else {
                    0
                };
                match guest.consumers.get_mut(&consumer) {
                    // The next leader delivers again what must be acknowledged.
                    Some(Seat { subscription, .. }) if target.is_some() || subscription.no_ack => {
                        subscription.note_delivered(&run.parcel);
                        guest.outlet.notify(
                            subscription.channel,
                            EventKind::Deliver {
                                consumer,
                                run,
                                redelivered,
                            },
                        );
                    }
                    _ => self.written(connection),
                }
            }
            News::Cancelled {
                connection,
                consumer,
            } => {
                self.guests
                    .entry(connection)
                    .and_modify(|guest| guest.cancel(consumer));
            }
        }
    }

    fn turn_to(&mut self, best: Option<Target>) {
        let best = best.filter(|best| Some(best.reign) != self.ended_reign);
        if let Some(target) = &mut self.target {
            let is_lost = target.closed.is_cancelled();
            target.is_open &=
                !is_lost && best.as_ref().is_some_and(|best| best.reign == target.reign);
            if target.is_open || (!is_lost && !self.sent.is_empty()) {
                return;
            }
            while let Some(pending) = self.sent.pop_front() {
                self.fail(pending, Failure::Unknown);
            }
            (self.target, self.lost_at) = (None, Instant::now());
            self.refused
                .drain(..)
                .rev()
                .for_each(|pending| self.waiting.push_front(pending));
        }
        self.target = best;
        if self.target.is_some() {
            self.resume_guests();
            std::mem::take(&mut self.waiting)
                .into_iter()
                .for_each(|pending| self.send(pending));
            return;
        }
        if self.is_given_up() {
            while let Some(pending) = self.waiting.pop_front() {
                self.finish(pending, Err(Failure::Unreachable));
            }
        }
        for guest in self.guests.values_mut() {
            let gone = guest
                .consumers
                .iter()
                .filter(|(_, seat)| self.node.shards().queue(seat.queue).is_none());
            Vec::from_iter(gone.map(|(id, _)| *id))
                .into_iter()
                .for_each(|id| guest.cancel(id));
        }
    }

    fn resume_guests(&mut self) {
        let mut requests = Vec::new();
        for (&connection, guest) in &mut self.guests {
            guest.uncredited_bytes = 0;
            for (id, seat) in &guest.consumers {
                guest
                    .outlet
                    .notify(seat.subscription.channel, EventKind::Restarted(*id));
            }
            let limits = guest
                .limits
                .iter()
                .map(|(channel, limit)| Request::Limit(*channel, *limit));
            let staying = guest.consumers.values().filter(|seat| !seat.is_leaving);
            let consumers =
                staying.map(|seat| Request::Subscribe(seat.queue, seat.subscription.clone()));
            requests.extend(
                limits
                    .chain(consumers)
                    .map(|request| (connection, Arc::new(request))),
            );
        }
        for (connection, request) in requests {
            self.send(Pending {
                connection,
                request,
                answer: None,
            });
        }
    }
}

impl Guest {
    fn cancel(&mut self, id: ConsumerId) {
        if let Some(seat) = self.consumers.remove(&id) {
            self.outlet
                .notify(seat.subscription.channel, EventKind::Cancelled(id));
        }
    }
}
