//! Adds queues, exchanges and bindings to what an editor has staged.
//!
//! What exists is never changed, as that could cost messages.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::command::{Ids, Step};
use super::declare::{check_same_exchange, check_same_queue, queue_type};
use super::editor::Site;
use super::{Editor, Endpoint, NamedBinding};
use crate::arguments::{ExchangeSettings, canonical, check_queue_arguments};
use crate::catalog::{
    Binding, Definition, ExchangeDefinition, Id, Limit, QueueDefinition, TopologyChange,
};
use crate::error::AmqpError;
use crate::routing::Router;

pub enum Declared {
    Created,
    Exists,
    /// It exists, but not as described, and stays as it is.
    Differs(AmqpError),
}

/// What a site's changes will create.
#[derive(Default)]
pub(super) struct Planned {
    queues: HashMap<Box<str>, Id>,
    /// Each with an empty router, which judges bindings.
    exchanges: HashMap<Box<str>, (Id, Router<Id>)>,
    bindings: BTreeSet<Binding>,
}

impl Site {
    pub(super) fn create_exchange(
        &mut self,
        ids: &Ids,
        definition: ExchangeDefinition,
    ) -> Result<(), AmqpError> {
        let (id, what) = (ids.next(), self.vhost.exchange_named(&definition.name));
        let kind = ExchangeSettings::from_arguments(
            &definition.kind,
            definition.arguments.table(),
            &what,
        )?
        .kind;
        self.planned
            .exchanges
            .insert(definition.name.clone(), (id, Router::new(&kind)));
        self.changes
            .push(TopologyChange::Create(id, Definition::Exchange(definition)));
        Ok(())
    }

    fn exchange_id(&self, name: &str) -> Result<Id, AmqpError> {
        let planned = self.planned.exchanges.get(name).map(|(id, _)| *id);
        planned.map_or_else(|| Ok(self.vhost.exchange(name)?.id), Ok)
    }
}

impl Editor<'_> {
    pub fn declare_queue(
        &mut self,
        vhost: &str,
        mut definition: QueueDefinition,
    ) -> Result<Declared, AmqpError> {
        let (node, entry) = (self.node, self.check_vhost_exists(vhost)?);
        let site = self.site(vhost);
        definition.kind = queue_type(
            &definition,
            node.default_queue_type(Some(&entry)),
            &site.vhost.queue_named(&definition.name),
        )?;
        definition.node = site.definitions.home_for(node, &definition);
        self.declare_settled_queue(vhost, definition)
    }

    /// Its type and its home have been chosen.
    pub(super) fn declare_settled_queue(
        &mut self,
        name: &str,
        definition: QueueDefinition,
    ) -> Result<Declared, AmqpError> {
        let (ids, entry) = (self.ids.clone(), self.check_vhost_exists(name)?);
        let Site {
            vhost,
            changes,
            planned,
            ..
        } = self.site(name);
        let what = vhost.queue_named(&definition.name);
        check_queue_arguments(definition.kind, definition.arguments.table(), &what)?;
        if let Some(queue) = vhost.find_queue(&definition.name) {
            let compared = check_same_queue(&queue.definition, &definition, &what);
            return Ok(compared.map_or_else(Declared::Differs, |()| Declared::Exists));
        }
        if planned.queues.contains_key(&definition.name) {
            return Ok(Declared::Exists);
        }
        if let Some(most) = entry
            .limits
            .reached(Limit::Queues, vhost.queues.len() + planned.queues.len())
        {
            return Err(vhost.queue_limit_reached(&definition.name, most));
        }
        let id = ids.next();
        planned.queues.insert(definition.name.clone(), id);
        changes.push(TopologyChange::Create(
            id,
            Definition::Queue(definition.clone()),
        ));
        self.note(|| Step::DeclareQueue(name.into(), definition));
        Ok(Declared::Created)
    }

    pub fn declare_exchange(
        &mut self,
        vhost: &str,
        definition: ExchangeDefinition,
    ) -> Result<Declared, AmqpError> {
        self.check_vhost_exists(vhost)?;
        let (ids, site) = (self.ids.clone(), self.site(vhost));
        if let Some(exchange) = site.vhost.find_exchange(&definition.name) {
            let what = site.vhost.exchange_named(&definition.name);
            let compared = check_same_exchange(&exchange.definition, &definition, &what);
            return Ok(compared.map_or_else(Declared::Differs, |()| Declared::Exists));
        }
        if site.planned.exchanges.contains_key(&definition.name) {
            return Ok(Declared::Exists);
        }
        site.create_exchange(&ids, definition.clone())?;
        self.note(|| Step::DeclareExchange(vhost.into(), definition));
        Ok(Declared::Created)
    }

    pub fn has_exchange(&mut self, vhost: &str, name: &str) -> bool {
        self.check_vhost_exists(vhost).is_ok() && self.site(vhost).exchange_id(name).is_ok()
    }

    pub fn bind(&mut self, vhost: &str, named: NamedBinding) -> Result<Declared, AmqpError> {
        self.check_vhost_exists(vhost)?;
        let (ids, site) = (self.ids.clone(), self.site(vhost));
        let NamedBinding {
            source,
            destination,
            key,
            arguments,
        } = &named;
        let binding = Binding {
            source: site.exchange_id(source)?,
            destination: match destination {
                Endpoint::Exchange(name) => site.exchange_id(name)?,
                Endpoint::Queue { name, connection } => match site.planned.queues.get(name) {
                    Some(id) => *id,
                    None => site.vhost.queue(name, *connection)?.id,
                },
            },
            key: key.clone(),
            arguments: canonical(arguments.table()).as_table().into(),
        };
        match site.planned.exchanges.get(source) {
            Some((_, router)) => router.check_binding(key, arguments.table())?,
            None => (site.vhost.exchange(source)?.router.read())
                .check_binding(key, arguments.table())?,
        }
        if site.definitions.catalog.binding_id(&binding).is_some()
            || !site.planned.bindings.insert(binding.clone())
        {
            return Ok(Declared::Exists);
        }
        site.changes.push(TopologyChange::Create(
            ids.next(),
            Definition::Binding(binding),
        ));
        self.note(|| Step::Bind(vhost.into(), named));
        Ok(Declared::Created)
    }
}
