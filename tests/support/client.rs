//! A lapin connection and channel, with short forms of the calls that tests repeat.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::FieldTable;
use lapin::{Channel, Connection, ErrorKind, ExchangeKind, PublisherConfirm, Queue};

use super::{Inbox, Message, eventually, labels, table, within_deadline};

pub const DURABLE: QueueDeclareOptions = QueueDeclareOptions {
    passive: false,
    durable: true,
    exclusive: false,
    auto_delete: false,
    nowait: false,
};

pub fn unique_name() -> String {
    format!("test.{:016x}", fastrand::u64(..))
}

/// The arguments of a queue whose dead letters go straight to `queue`.
pub fn dead_letters_to(queue: &str) -> FieldTable {
    table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => queue }
}

/// The reply code with which the broker refused a call.
pub fn error_code<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> Result<u16> {
    let Err(error) = outcome else {
        bail!("the broker accepted a call that it should refuse");
    };
    let error = error.into();
    match error.downcast_ref().map(lapin::Error::kind) {
        Some(ErrorKind::ProtocolError(refusal)) => Ok(refusal.get_id()),
        _ => Err(error),
    }
}

/// Dereferences to its channel.
pub struct Client {
    pub connection: Arc<Connection>,
    channel: Channel,
}

impl Deref for Client {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

/// Connections and channels.
impl Client {
    /// Connects as `guest`, with confirms on.
    pub async fn connect(addr: SocketAddr) -> Result<Self> {
        Self::connect_to_url(&format!("amqp://guest:guest@{addr}/%2f")).await
    }

    pub async fn connect_to_url(url: &str) -> Result<Self> {
        let connecting = Connection::connect(url, Default::default());
        let connection = Arc::new(within_deadline("a connection", connecting).await??);
        let client = Self::open(connection).await?;
        client.confirm_select(Default::default()).await?;
        Ok(client)
    }

    async fn open(connection: Arc<Connection>) -> Result<Self> {
        Ok(Self {
            channel: connection.create_channel().await?,
            connection,
        })
    }

    /// Another channel on the same connection, without confirms.
    pub async fn new_channel(&self) -> Result<Self> {
        Self::open(self.connection.clone()).await
    }

    pub async fn transactional_channel(&self) -> Result<Self> {
        let channel = self.new_channel().await?;
        channel.tx_select().await?;
        Ok(channel)
    }

    pub async fn close_channel(&self) -> Result<()> {
        Ok(within_deadline("close-ok", self.close(200, "done".into())).await??)
    }

    pub async fn disconnect(&self) -> Result<()> {
        let closing = self.connection.close(200, "done".into());
        Ok(within_deadline("close-ok", closing).await??)
    }
}

/// Definitions.
impl Client {
    /// Declares a durable queue with a new name.
    pub async fn queue(&self, arguments: FieldTable) -> Result<String> {
        self.queue_with(DURABLE, arguments).await
    }

    pub async fn queue_with(
        &self,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<String> {
        let name = unique_name();
        self.declare(&name, options, arguments).await?;
        Ok(name)
    }

    pub async fn declare(
        &self,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<Queue> {
        let declaring = self.queue_declare(queue.into(), options, arguments);
        Ok(within_deadline("declare-ok", declaring).await??)
    }

    /// Declares a durable exchange with a new name.
    pub async fn exchange(&self, kind: &str, arguments: FieldTable) -> Result<String> {
        let name = unique_name();
        self.declare_exchange(&name, kind, arguments, |_| ())
            .await?;
        Ok(name)
    }

    pub async fn delayed_exchange(&self, kind: &str) -> Result<String> {
        let arguments = table! { "x-delayed-type" => kind };
        self.exchange("x-delayed-message", arguments).await
    }

    /// Declares an exchange that is durable, unless `edit` says otherwise.
    pub async fn declare_exchange(
        &self,
        name: &str,
        kind: &str,
        arguments: FieldTable,
        edit: impl FnOnce(&mut ExchangeDeclareOptions),
    ) -> Result<()> {
        let mut options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        edit(&mut options);
        let kind = ExchangeKind::Custom(kind.to_owned());
        let declaring = self.exchange_declare(name.into(), kind, options, arguments);
        Ok(within_deadline("declare-ok", declaring).await??)
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        self.bind_with(queue, exchange, key, table! {}).await
    }

    pub async fn bind_with(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: FieldTable,
    ) -> Result<()> {
        let options = QueueBindOptions::default();
        let binding = self.queue_bind(
            queue.into(),
            exchange.into(),
            key.into(),
            options,
            arguments,
        );
        Ok(binding.await?)
    }

    pub async fn bind_exchange(&self, destination: &str, source: &str, key: &str) -> Result<()> {
        let (destination, source, key) = (destination.into(), source.into(), key.into());
        let binding = self.exchange_bind(destination, source, key, Default::default(), table! {});
        Ok(binding.await?)
    }

    pub async fn bound_queue(&self, exchange: &str, key: &str) -> Result<String> {
        let queue = self.queue(table! {}).await?;
        self.bind(&queue, exchange, key).await?;
        Ok(queue)
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        let unbinding = self.queue_unbind(queue.into(), exchange.into(), key.into(), table! {});
        Ok(unbinding.await?)
    }

    pub async fn purge(&self, queue: &str) -> Result<u32> {
        Ok(self.queue_purge(queue.into(), Default::default()).await?)
    }

    pub async fn delete_queue(&self, queue: &str) -> Result<u32> {
        Ok(self.queue_delete(queue.into(), Default::default()).await?)
    }

    pub async fn delete_exchange(&self, name: &str) -> Result<()> {
        Ok(self
            .exchange_delete(name.into(), Default::default())
            .await?)
    }

    pub async fn inspect(&self, queue: &str) -> Result<Queue> {
        self.declare(queue, DURABLE.passive(), table! {}).await
    }

    pub async fn depth(&self, queue: &str) -> Result<u32> {
        Ok(self.inspect(queue).await?.message_count())
    }

    pub async fn await_depth(&self, queue: &str, depth: u32) -> Result<()> {
        eventually(format!("a depth of {depth}"), async || {
            Ok((self.depth(queue).await? == depth).then_some(()))
        })
        .await
    }

    /// Probes by publishing, because a passive declare would renew the queue's lease.
    pub async fn await_expiry(&self, queue: &str) -> Result<()> {
        eventually("the queue to expire", async || {
            let probe = Message::to(queue, "probe").transient().mandatory();
            let confirmation = self.send(probe).await?.await?;
            Ok(confirmation.take_message().map(drop))
        })
        .await
    }

    pub async fn queue_exists(&self, queue: &str) -> Result<bool> {
        was_found(self.new_channel().await?.inspect(queue).await)
    }

    pub async fn exchange_exists(&self, name: &str) -> Result<bool> {
        let channel = self.new_channel().await?;
        let probe = channel.declare_exchange(name, "direct", table! {}, |o| o.passive = true);
        was_found(probe.await)
    }
}

fn was_found<T>(outcome: Result<T>) -> Result<bool> {
    if outcome.is_ok() {
        return Ok(true);
    }
    let code = error_code(outcome)?;
    ensure!(code == 404, "expected 404, but got {code}");
    Ok(false)
}

/// Publishing.
impl Client {
    /// Sends a message without waiting for its confirm.
    pub async fn send(&self, message: Message) -> Result<PublisherConfirm> {
        let options = BasicPublishOptions {
            mandatory: message.mandatory,
            immediate: false,
        };
        let (exchange, key) = (message.exchange.into(), message.routing_key.into());
        let sending = self.basic_publish(exchange, key, options, &message.body, message.properties);
        Ok(within_deadline("room to publish", sending).await??)
    }

    /// Sends the messages back to back, and tells for each whether it was acked.
    pub async fn offer(&self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<bool>> {
        let mut confirms = Vec::new();
        for message in messages {
            confirms.push(self.send(message).await?);
        }
        let mut acked = Vec::new();
        for confirm in confirms {
            acked.push(within_deadline("a confirm", confirm).await??.is_ack());
        }
        Ok(acked)
    }

    pub async fn publish_all(&self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        let acked = self.offer(messages).await?;
        ensure!(!acked.contains(&false), "a publish was not acked");
        Ok(())
    }

    pub async fn publish(&self, message: Message) -> Result<()> {
        self.publish_all([message]).await
    }

    pub async fn fill(&self, queue: &str, labels: impl IntoIterator<Item: Display>) -> Result<()> {
        let messages = labels.into_iter().map(|label| Message::to(queue, label));
        self.publish_all(messages).await
    }

    /// Publishes a message as mandatory, and tells whether a queue took it.
    pub async fn routes(&self, message: Message) -> Result<bool> {
        let confirm = self.send(message.mandatory()).await?;
        let confirmation = within_deadline("a confirm", confirm).await??;
        ensure!(confirmation.is_ack(), "a publish was not acked");
        Ok(confirmation.take_message().is_none())
    }
}

/// Receiving.
impl Client {
    pub async fn prefetch(&self, count: u16) -> Result<()> {
        Ok(self.basic_qos(count, Default::default()).await?)
    }

    pub async fn consume(&self, queue: &str) -> Result<Inbox> {
        self.consume_with(queue, table! {}, |_| ()).await
    }

    pub async fn consume_with(
        &self,
        queue: &str,
        arguments: FieldTable,
        edit: impl FnOnce(&mut BasicConsumeOptions),
    ) -> Result<Inbox> {
        let mut options = BasicConsumeOptions::default();
        edit(&mut options);
        let consuming = self.basic_consume(queue.into(), "".into(), options, arguments);
        Ok(Inbox(consuming.await?))
    }

    pub async fn cancel(&self, inbox: &Inbox) -> Result<()> {
        Ok(self.basic_cancel(inbox.0.tag(), Default::default()).await?)
    }

    pub async fn try_get(&self, queue: &str) -> Result<Option<Delivery>> {
        let getting = self.basic_get(queue.into(), Default::default());
        let got = within_deadline("get-ok", getting).await??;
        Ok(got.map(|got| got.delivery))
    }

    /// Waits for a message, and leaves it unacknowledged.
    pub async fn get(&self, queue: &str) -> Result<Delivery> {
        eventually("a message", async || self.try_get(queue).await).await
    }

    pub async fn ack(&self, tag: u64) -> Result<()> {
        Ok(self.basic_ack(tag, Default::default()).await?)
    }

    pub async fn ack_up_to(&self, tag: u64) -> Result<()> {
        Ok(self
            .basic_ack(tag, BasicAckOptions { multiple: true })
            .await?)
    }

    pub async fn reject(&self, tag: u64) -> Result<()> {
        Ok(self.basic_reject(tag, Default::default()).await?)
    }

    pub async fn requeue(&self, tag: u64) -> Result<()> {
        Ok(self
            .basic_reject(tag, BasicRejectOptions { requeue: true })
            .await?)
    }

    pub async fn reject_next(&self, queue: &str) -> Result<()> {
        self.reject(self.get(queue).await?.delivery_tag).await
    }

    /// Consumes and acks as many messages as the queue says are ready.
    pub async fn take_ready(&self, queue: &str) -> Result<Vec<Delivery>> {
        let depth = self.depth(queue).await?;
        if depth == 0 {
            return Ok(Vec::new());
        }
        let channel = self.new_channel().await?;
        let mut inbox = channel.consume(queue).await?;
        let mut deliveries = Vec::new();
        // One by one, as under order by key the next comes only after an ack.
        for tag in 1..=depth {
            deliveries.push(inbox.next().await?);
            channel.ack(tag.into()).await?;
        }
        channel.close_channel().await?;
        Ok(deliveries)
    }

    /// The labels of the ready messages. Fails unless the queue counted them correctly.
    pub async fn drain(&self, queue: &str) -> Result<Vec<String>> {
        let deliveries = self.take_ready(queue).await?;
        let extra = self.try_get(queue).await?;
        ensure!(extra.is_none(), "the queue held more than its count");
        labels(&deliveries)
    }

    /// Drains a queue once it holds `depth` messages.
    pub async fn drain_at(&self, queue: &str, depth: u32) -> Result<Vec<String>> {
        self.await_depth(queue, depth).await?;
        self.drain(queue).await
    }
}
