//! The methods of the exchange and queue classes.

use std::borrow::Cow;
use std::sync::Arc;

use leveret_codec::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk, Method, QueueBind, QueueBindOk,
    QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge, QueuePurgeOk,
    QueueUnbind, QueueUnbindOk, ReplyCode, Table,
};

use super::channel::Channel;
use super::link::{Link, Output};
use crate::access::{Resource, Right};
use crate::broker::{DeleteIf, Endpoint, Eventual, NamedBinding, Order, Queue, REPLY_TO};
use crate::catalog::{ExchangeDefinition, QueueDefinition};
use crate::error::AmqpError;
use crate::store::Position;

type Handled = Result<(), AmqpError>;

impl Channel {
    fn obey(
        &mut self,
        order: Order,
        reply: impl Into<Method<'static>> + Send + 'static,
        no_wait: bool,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let obeyed = link.session.vhost.obey(&link.node, order)?;
        self.then(obeyed, link, out, move |channel, position, link, out| {
            channel.answer(reply, no_wait, position, link, out);
            Ok(())
        })
    }

    pub fn declare_exchange(
        &mut self,
        declare: ExchangeDeclare,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let ExchangeDeclare {
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
            ..
        } = declare;
        let (name, vhost) = (without_line_breaks(declare.exchange), &link.session.vhost);
        if declare.passive {
            vhost.check_exchange_exists(&name)?;
            self.answer(
                ExchangeDeclareOk {},
                declare.no_wait,
                Position::default(),
                link,
                out,
            );
            return Ok(());
        }
        link.session
            .rights
            .check_declare(Resource::Exchange(&name), arguments)?;
        let definition = ExchangeDefinition {
            name: name.into(),
            kind: kind.into(),
            durable,
            auto_delete,
            internal,
            arguments: arguments.into(),
        };
        self.obey(
            Order::DeclareExchange(definition),
            ExchangeDeclareOk {},
            declare.no_wait,
            link,
            out,
        )
    }

    pub fn delete_exchange(
        &mut self,
        delete: ExchangeDelete,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let name = without_line_breaks(delete.exchange);
        link.permit(Right::Configure, Resource::Exchange(&name))?;
        let order = Order::DeleteExchange {
            name: name.into(),
            if_unused: delete.if_unused,
        };
        self.obey(order, ExchangeDeleteOk {}, delete.no_wait, link, out)
    }

    pub fn bind_exchange(
        &mut self,
        bind: ExchangeBind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let binding = exchange_binding(
            bind.source,
            bind.destination,
            bind.routing_key,
            bind.arguments,
            link,
        )?;
        self.obey(
            Order::Bind(binding),
            ExchangeBindOk {},
            bind.no_wait,
            link,
            out,
        )
    }

    pub fn unbind_exchange(
        &mut self,
        unbind: ExchangeUnbind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let binding = exchange_binding(
            unbind.source,
            unbind.destination,
            unbind.routing_key,
            unbind.arguments,
            link,
        )?;
        self.obey(
            Order::Unbind(binding),
            ExchangeUnbindOk {},
            unbind.no_wait,
            link,
            out,
        )
    }

    pub fn declare_queue(
        &mut self,
        declare: QueueDeclare,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let (mut name, vhost) = (without_line_breaks(declare.queue), &link.session.vhost);
        let is_reply_address = name
            .strip_prefix(REPLY_TO)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let declared = if is_reply_address {
            if name != REPLY_TO && !vhost.has_queue(&name) {
                return Err(vhost.queue_named(&name).not_found());
            }
            Eventual::Now(((0, 1), Position::default()))
        } else if declare.passive {
            let queue = self.queue(&name, link)?;
            name = queue.name().to_owned().into();
            link.node
                .inspect(&queue)?
                .map(|counts| (counts, Position::default()))
        } else {
            if name.starts_with("amq.") {
                return Err(AmqpError::access_refused(format!(
                    "queue name '{name}' contains reserved prefix 'amq.*'"
                )));
            }
            if name.is_empty() {
                name = unique_name("amq.gen-").into();
            }
            link.session
                .rights
                .check_declare(Resource::Queue(&name), declare.arguments)?;
            link.owns_queues |= declare.exclusive;
            let definition = QueueDefinition {
                name: name.as_ref().into(),
                durable: declare.durable && !declare.exclusive,
                auto_delete: declare.auto_delete,
                owner: declare.exclusive.then_some(link.id),
                arguments: declare.arguments.into(),
                ..QueueDefinition::default()
            };
            vhost.declare_queue(&link.node, definition)?
        };
        let (name, no_wait) = (Box::<str>::from(name), declare.no_wait);
        self.then(
            declared,
            link,
            out,
            move |channel, ((messages, consumers), position), link, out| {
                let reply = QueueDeclareOk {
                    queue: &name,
                    message_count: clamped(messages),
                    consumer_count: clamped(consumers as u64),
                };
                channel.answer(reply, no_wait, position, link, out);
                channel.last_queue = name;
                Ok(())
            },
        )
    }

    fn queue_binding(
        &self,
        source: &str,
        queue: &str,
        key: &str,
        arguments: Table,
        link: &Link,
    ) -> Result<NamedBinding, AmqpError> {
        let (name, source, key) = (
            self.queue_name(queue)?,
            without_line_breaks(source),
            self.binding_key(queue, key),
        );
        link.permit_binding(&source, Resource::Queue(&name), key)?;
        Ok(NamedBinding {
            source: source.into(),
            destination: Endpoint::Queue {
                name: name.into(),
                connection: link.id,
            },
            key: key.into(),
            arguments: arguments.into(),
        })
    }

    pub fn bind_queue(&mut self, bind: QueueBind, link: &mut Link, out: &mut Output) -> Handled {
        let binding = self.queue_binding(
            bind.exchange,
            bind.queue,
            bind.routing_key,
            bind.arguments,
            link,
        )?;
        self.obey(
            Order::Bind(binding),
            QueueBindOk {},
            bind.no_wait,
            link,
            out,
        )
    }

    pub fn unbind_queue(
        &mut self,
        unbind: QueueUnbind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let binding = self.queue_binding(
            unbind.exchange,
            unbind.queue,
            unbind.routing_key,
            unbind.arguments,
            link,
        )?;
        self.obey(Order::Unbind(binding), QueueUnbindOk {}, false, link, out)
    }

    pub fn purge_queue(&mut self, purge: QueuePurge, link: &mut Link, out: &mut Output) -> Handled {
        let (queue, no_wait) = (self.queue_to_read(purge.queue, link)?, purge.no_wait);
        queue.check_not_stream("queue.purge", &link.session.vhost)?;
        self.then(
            link.node.purge(&queue)?,
            link,
            out,
            move |channel, (count, position), link, out| {
                link.position = link.position.max(position);
                channel.answer(
                    QueuePurgeOk {
                        message_count: clamped(count),
                    },
                    no_wait,
                    link.position,
                    link,
                    out,
                );
                Ok(())
            },
        )
    }

    pub fn delete_queue(
        &mut self,
        delete: QueueDelete,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let (vhost, only_if) = (
            &link.session.vhost,
            DeleteIf {
                unused: delete.if_unused,
                empty: delete.if_empty,
                ..DeleteIf::default()
            },
        );
        let name = self.queue_name(delete.queue)?;
        link.permit(Right::Configure, Resource::Queue(&name))?;
        let deleted = match vhost.queue(&name, link.id) {
            Ok(queue) => vhost.delete_queue(&link.node, &queue, only_if)?,
            Err(error) if error.code() == ReplyCode::NotFound => {
                Eventual::Now((0, vhost.position()))
            }
            Err(error) => return Err(error),
        };
        let no_wait = delete.no_wait;
        self.then(
            deleted,
            link,
            out,
            move |channel, (count, position), link, out| {
                channel.answer(
                    QueueDeleteOk {
                        message_count: clamped(count),
                    },
                    no_wait,
                    position,
                    link,
                    out,
                );
                Ok(())
            },
        )
    }

    pub fn queue_to_read(&self, name: &str, link: &Link) -> Result<Arc<Queue>, AmqpError> {
        link.permit(Right::Read, Resource::Queue(&self.queue_name(name)?))?;
        self.queue(name, link)
    }

    fn queue(&self, name: &str, link: &Link) -> Result<Arc<Queue>, AmqpError> {
        link.session.vhost.queue(&self.queue_name(name)?, link.id)
    }

    fn queue_name<'a>(&'a self, name: &'a str) -> Result<Cow<'a, str>, AmqpError> {
        match name {
            "" if self.last_queue.is_empty() => {
                Err(AmqpError::not_found("no previously declared queue"))
            }
            "" => Ok(Cow::Borrowed(&self.last_queue)),
            _ => Ok(without_line_breaks(name)),
        }
    }

    fn binding_key<'a>(&'a self, queue: &str, key: &'a str) -> &'a str {
        if queue.is_empty() && key.is_empty() {
            &self.last_queue
        } else {
            key
        }
    }
}

fn exchange_binding(
    source: &str,
    destination: &str,
    key: &str,
    arguments: Table,
    link: &Link,
) -> Result<NamedBinding, AmqpError> {
    let (source, destination) = (
        without_line_breaks(source),
        without_line_breaks(destination),
    );
    link.permit_binding(&source, Resource::Exchange(&destination), key)?;
    Ok(NamedBinding {
        source: source.into(),
        destination: Endpoint::Exchange(destination.into()),
        key: key.into(),
        arguments: arguments.into(),
    })
}

/// RabbitMQ strips them from names, since they mostly come from a file read with its line ending.
fn without_line_breaks(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) {
        name.replace(['\r', '\n'], "").into()
    } else {
        name.into()
    }
}

pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}

pub fn clamped(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
