//! Clients that keep a broker busy, and write down what they asked and what it answered.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{bail, ensure};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::ledger::{Definition, Id, SharedLedger};
use crate::support::{Client, DURABLE, Inbox, Message, Received, Result, eventually, table};
use crate::topology::{FAILING, RELAYED, ROUTES, Route, TO_RELAY, WORK};

/// How long workers get to record the answers that were on their way at a cut.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct Workload {
    workers: JoinSet<Result<()>>,
    /// How many answers each worker has had.
    answers: Vec<Arc<AtomicU64>>,
}

#[derive(Clone, Copy)]
pub enum Job {
    Publish(&'static Route),
    Consume,
    Fail(&'static str),
    Relay,
    Redefine,
}

impl Job {
    pub fn all() -> impl Iterator<Item = Self> {
        ROUTES
            .iter()
            .map(Self::Publish)
            .chain(FAILING.map(Self::Fail))
            .chain([Self::Consume, Self::Relay, Self::Redefine])
    }

    /// Does a little of it, and gives the number of answers.
    pub async fn run(self, client: &Client, ledger: &SharedLedger, rng: &mut Rng) -> Result<u64> {
        match self {
            Self::Publish(route) => publish(client, route, ledger, rng).await,
            Self::Consume => consume(client, ledger, rng).await,
            Self::Fail(queue) => fail(client, queue, ledger, rng).await,
            Self::Relay => relay(client, ledger, rng).await,
            Self::Redefine => redefine(client, ledger, rng).await,
        }
    }
}

impl Workload {
    pub async fn start(addr: SocketAddr, ledger: &SharedLedger, rng: &mut Rng) -> Result<Self> {
        let mut clients = Vec::new();
        for job in Job::all() {
            clients.push((job, Client::connect(addr).await?));
        }
        let mut workload = Self {
            workers: JoinSet::new(),
            answers: Vec::new(),
        };
        for (job, client) in clients {
            let answers = Arc::new(AtomicU64::new(0));
            workload.answers.push(answers.clone());
            let (ledger, mut rng) = (ledger.clone(), rng.fork());
            workload.workers.spawn(async move {
                loop {
                    let answered = job.run(&client, &ledger, &mut rng).await?;
                    answers.fetch_add(answered, Ordering::Relaxed);
                }
            });
        }
        Ok(workload)
    }

    /// Waits until every worker has had an answer, and then for `more` among them all.
    pub async fn await_answers(&mut self, more: u64) -> Result<()> {
        let mut target = None;
        eventually("the load to make progress", async || {
            if let Some(ended) = self.workers.try_join_next() {
                bail!("a worker ended before the cut: {:?}", ended?);
            }
            let answers = || {
                self.answers
                    .iter()
                    .map(|count| count.load(Ordering::Relaxed))
            };
            let total: u64 = answers().sum();
            let reached =
                answers().all(|count| count > 0) && total >= *target.get_or_insert(total + more);
            Ok(reached.then_some(()))
        })
        .await
    }

    /// Ends the workers once the broker is gone. Only a lost connection is an expected failure.
    pub async fn finish(mut self) -> Result<()> {
        while let Ok(Some(ended)) = timeout(LAST_ANSWERS, self.workers.join_next()).await {
            if let Err(error) = ended?
                && !error.is::<lapin::Error>()
                && !error.is::<ConsumerEnded>()
            {
                return Err(error);
            }
        }
        self.workers.shutdown().await;
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the consumer ended")]
pub struct ConsumerEnded;

/// Publishes one burst along a route, and gives the number of messages answered.
pub async fn publish(
    client: &Client,
    route: &'static Route,
    ledger: &SharedLedger,
    rng: &mut Rng,
) -> Result<u64> {
    if route.transactional {
        commit_burst(client, route, ledger, rng).await
    } else {
        confirm_burst(client, route, ledger, rng).await
    }
}

async fn commit_burst(
    client: &Client,
    route: &'static Route,
    ledger: &SharedLedger,
    rng: &mut Rng,
) -> Result<u64> {
    let tx = client.transactional_channel().await?;
    let count = rng.u64(2..12);
    let (batch, ids) = ledger.lock().send(route.name, route.places, count);
    for id in ids {
        tx.send(route.message(id, rng)).await?;
    }
    tx.tx_commit().await?;
    ledger.lock().confirm(batch);
    Ok(count)
}

async fn confirm_burst(
    client: &Client,
    route: &'static Route,
    ledger: &SharedLedger,
    rng: &mut Rng,
) -> Result<u64> {
    let mut confirms = Vec::new();
    let sending = async {
        if route.idempotent {
            let repeats = ledger.lock().to_repeat(route.name, || rng.u8(..100) == 0);
            ledger.lock().abandon(route.name);
            for (batch, id) in repeats {
                confirms.push((batch, client.send(route.message(id, rng)).await?));
            }
        }
        for _ in 0..rng.u32(1..24) {
            let (batch, ids) = ledger.lock().send(route.name, route.places, 1);
            confirms.push((batch, client.send(route.message(ids[0], rng)).await?));
        }
        // This needs no disk, so a `multiple` that ran ahead would confirm the burst too early.
        client.send(Message::to("nowhere", "")).await?.await?;
        anyhow::Ok(())
    };
    // The last confirms before a cut are the ones most at risk, so record them even on failure.
    let mut outcome = sending.await;
    let mut acked = 0;
    for (batch, confirm) in confirms {
        match confirm.await {
            Ok(confirmation) if confirmation.is_ack() => {
                ledger.lock().confirm(batch);
                acked += 1;
            }
            Ok(_) => {}
            Err(error) => outcome = Err(error.into()),
        }
    }
    outcome.map(|()| acked)
}

/// The next delivery's id and tag. Fails on one that is corrupt or was settled for good.
async fn receive(
    inbox: &mut Inbox,
    queue: &'static str,
    ledger: &SharedLedger,
) -> Result<(Id, u64)> {
    let delivery = inbox.next_or_cancel().await?.ok_or(ConsumerEnded)?;
    let id = Id::parse(&delivery.label()?)?;
    ensure!(
        !ledger.lock().is_settled(queue, id),
        "{id} came back to {queue} after it was settled"
    );
    Ok((id, delivery.delivery_tag))
}

/// Settles some messages on a new channel, whose close-ok makes that final.
async fn consume(client: &Client, ledger: &SharedLedger, rng: &mut Rng) -> Result<u64> {
    let channel = client.new_channel().await?;
    channel.prefetch(200).await?;
    let mut inbox = channel.consume(WORK).await?;
    let mut settled = Vec::new();
    let count = rng.usize(1..60);
    while settled.len() < count {
        let (id, tag) = receive(&mut inbox, WORK, ledger).await?;
        if id.number % 200 == 1 {
            continue;
        }
        if id.number % 3 == 0 {
            channel.reject(tag).await?;
        } else {
            ledger.lock().ack(id);
            channel.ack(tag).await?;
        }
        settled.push(id);
    }
    channel.close_channel().await?;
    ledger.lock().settle(WORK, settled);
    Ok(count as u64)
}

/// Requeues or dead-letters some messages on a new channel, whose close-ok makes that final.
async fn fail(
    client: &Client,
    queue: &'static str,
    ledger: &SharedLedger,
    rng: &mut Rng,
) -> Result<u64> {
    let channel = client.new_channel().await?;
    channel.prefetch(10).await?;
    let mut inbox = channel.consume(queue).await?;
    let mut rejected = Vec::new();
    let count = rng.u64(1..40);
    for _ in 0..count {
        let (id, tag) = receive(&mut inbox, queue, ledger).await?;
        if rng.u8(..3) == 0 {
            channel.requeue(tag).await?;
        } else {
            channel.reject(tag).await?;
            rejected.push(id);
        }
    }
    channel.close_channel().await?;
    ledger.lock().settle(queue, rejected);
    Ok(count)
}

/// Acks some messages and publishes them onward, in one transaction.
async fn relay(client: &Client, ledger: &SharedLedger, rng: &mut Rng) -> Result<u64> {
    let tx = client.transactional_channel().await?;
    let count = rng.u16(1..20);
    tx.prefetch(count).await?;
    let mut inbox = tx.consume(TO_RELAY).await?;
    let mut moved = Vec::new();
    for _ in 0..count {
        let (id, tag) = receive(&mut inbox, TO_RELAY, ledger).await?;
        tx.send(Message::to(RELAYED, id).padded(100)).await?;
        tx.ack(tag).await?;
        moved.push(id);
    }
    tx.tx_commit().await?;
    ledger.lock().settle(TO_RELAY, moved);
    tx.close_channel().await?;
    Ok(count.into())
}

/// Declares an exchange, a queue and a binding under a new name, and perhaps removes one.
async fn redefine(client: &Client, ledger: &SharedLedger, rng: &mut Rng) -> Result<u64> {
    use Definition::{Binding, Exchange, Queue};
    let name = &format!("defined-{:016x}", rng.u64(..));
    let change = |kinds, exists| Change {
        ledger,
        name,
        kinds,
        exists,
    };
    change(&[Exchange], true)
        .by(client.declare_exchange(name, "direct", table! {}, |_| ()))
        .await?;
    change(&[Queue], true)
        .by(client.declare(name, DURABLE, table! {}))
        .await?;
    change(&[Binding], true)
        .by(client.bind(name, name, name))
        .await?;
    match rng.u8(..4) {
        0 => {
            change(&[Binding], false)
                .by(client.unbind(name, name, name))
                .await?
        }
        1 => {
            change(&[Queue, Binding], false)
                .by(client.delete_queue(name))
                .await?
        }
        2 => {
            change(&[Exchange, Binding], false)
                .by(client.delete_exchange(name))
                .await?
        }
        _ => return Ok(3),
    }
    Ok(4)
}

struct Change<'a> {
    ledger: &'a SharedLedger,
    name: &'a str,
    kinds: &'a [Definition],
    exists: bool,
}

impl Change<'_> {
    /// Until `call` is answered, either state of the definitions is right.
    async fn by<T>(self, call: impl Future<Output = Result<T>>) -> Result<()> {
        self.ledger.lock().define(self.name, self.kinds, None);
        call.await?;
        self.ledger
            .lock()
            .define(self.name, self.kinds, Some(self.exists));
        Ok(())
    }
}
