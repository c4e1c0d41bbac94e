//! The methods of the exchange and queue classes.

use std::borrow::Cow;
use std::sync::Arc;

use leveret_codec::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk, QueueBind, QueueBindOk, QueueDeclare,
    QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge, QueuePurgeOk, QueueUnbind,
    QueueUnbindOk, ReplyCode,
};

use super::channel::Channel;
use super::link::{Link, Output};
use crate::access::{Resource, Right};
use crate::broker::{DeleteIf, Endpoint, Queue, REPLY_TO};
use crate::catalog::{ExchangeDefinition, QueueDefinition};
use crate::error::AmqpError;
use crate::store::Position;

type Handled = Result<(), AmqpError>;

impl Channel {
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
        let position = if declare.passive {
            vhost
                .check_exchange_exists(&name)
                .map(|()| Position::default())?
        } else {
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
            vhost.declare_exchange(&link.node, definition)?
        };
        self.answer(ExchangeDeclareOk {}, declare.no_wait, position, link, out);
        Ok(())
    }

    pub fn delete_exchange(
        &mut self,
        delete: ExchangeDelete,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let name = without_line_breaks(delete.exchange);
        link.permit(Right::Configure, Resource::Exchange(&name))?;
        let position = link
            .session
            .vhost
            .delete_exchange(&link.node, &name, delete.if_unused)?;
        self.answer(ExchangeDeleteOk {}, delete.no_wait, position, link, out);
        Ok(())
    }

    pub fn bind_exchange(
        &mut self,
        bind: ExchangeBind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let (source, destination) = (
            without_line_breaks(bind.source),
            without_line_breaks(bind.destination),
        );
        link.permit_binding(&source, Resource::Exchange(&destination), bind.routing_key)?;
        let position = link.session.vhost.bind(
            &link.node,
            &source,
            Endpoint::Exchange(&destination),
            bind.routing_key,
            bind.arguments,
        )?;
        self.answer(ExchangeBindOk {}, bind.no_wait, position, link, out);
        Ok(())
    }

    pub fn unbind_exchange(
        &mut self,
        unbind: ExchangeUnbind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let (source, destination) = (
            without_line_breaks(unbind.source),
            without_line_breaks(unbind.destination),
        );
        link.permit_binding(
            &source,
            Resource::Exchange(&destination),
            unbind.routing_key,
        )?;
        let position = link.session.vhost.unbind(
            &link.node,
            &source,
            Endpoint::Exchange(&destination),
            unbind.routing_key,
            unbind.arguments,
        )?;
        self.answer(ExchangeUnbindOk {}, unbind.no_wait, position, link, out);
        Ok(())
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
        let ((messages, consumers), position) = if is_reply_address {
            if name != REPLY_TO && !vhost.has_queue(&name) {
                return Err(vhost.queue_named(&name).not_found());
            }
            ((0, 1), Position::default())
        } else if declare.passive {
            let queue = self.queue(&name, link)?;
            name = queue.name().to_owned().into();
            (vhost.inspect(&link.node, &queue)?, Position::default())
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
            vhost
                .declare_queue(&link.node, definition)
                .map(|(_, counts, position)| (counts, position))?
        };
        let reply = QueueDeclareOk {
            queue: &name,
            message_count: clamped(messages),
            consumer_count: clamped(consumers as u64),
        };
        self.answer(reply, declare.no_wait, position, link, out);
        self.last_queue = name.into();
        Ok(())
    }

    pub fn bind_queue(&mut self, bind: QueueBind, link: &mut Link, out: &mut Output) -> Handled {
        let name = self.queue_name(bind.queue)?;
        let (queue, key) = (
            Endpoint::Queue {
                name: &name,
                connection: link.id,
            },
            self.binding_key(bind.queue, bind.routing_key),
        );
        let source = without_line_breaks(bind.exchange);
        link.permit_binding(&source, Resource::Queue(&name), key)?;
        let position = link
            .session
            .vhost
            .bind(&link.node, &source, queue, key, bind.arguments)?;
        self.answer(QueueBindOk {}, bind.no_wait, position, link, out);
        Ok(())
    }

    pub fn unbind_queue(
        &mut self,
        unbind: QueueUnbind,
        link: &mut Link,
        out: &mut Output,
    ) -> Handled {
        let name = self.queue_name(unbind.queue)?;
        let (queue, key) = (
            Endpoint::Queue {
                name: &name,
                connection: link.id,
            },
            self.binding_key(unbind.queue, unbind.routing_key),
        );
        let source = without_line_breaks(unbind.exchange);
        link.permit_binding(&source, Resource::Queue(&name), key)?;
        let position =
            link.session
                .vhost
                .unbind(&link.node, &source, queue, key, unbind.arguments)?;
        self.answer(QueueUnbindOk {}, false, position, link, out);
        Ok(())
    }

    pub fn purge_queue(&mut self, purge: QueuePurge, link: &mut Link, out: &mut Output) -> Handled {
        let queue = self.queue_to_read(purge.queue, link)?;
        queue.check_not_stream("queue.purge", &link.session.vhost)?;
        let (count, earlier) = link.with_queue(&queue, |state, context| {
            (state.backlog.purge(context), state.position())
        })?;
        // It may repeat a purge that is still on its way to the disk.
        link.position = link.position.max(earlier);
        self.answer(
            QueuePurgeOk {
                message_count: clamped(count),
            },
            purge.no_wait,
            link.position,
            link,
            out,
        );
        Ok(())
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
        let (count, position) = match vhost.queue(&name, link.id) {
            Ok(queue) => vhost.delete_queue(&link.node, &queue, only_if)?,
            Err(error) if error.code() == ReplyCode::NotFound => (0, vhost.position()),
            Err(error) => return Err(error),
        };
        self.answer(
            QueueDeleteOk {
                message_count: clamped(count),
            },
            delete.no_wait,
            position,
            link,
            out,
        );
        Ok(())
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
