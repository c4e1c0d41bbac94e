//! Adds queues, exchanges and bindings to what an editor has staged.
//!
//! What exists is never changed, as that could cost messages.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::declare::{check_same_exchange, check_same_queue, queue_type};
use super::editor::Site;
use super::{Editor, Node};
use crate::arguments::{ExchangeSettings, canonical, check_queue_arguments};
use crate::catalog::{
    Arguments, Binding, Definition, ExchangeDefinition, Id, Limit, QueueDefinition, TopologyChange,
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
        node: &Node,
        definition: ExchangeDefinition,
    ) -> Result<(), AmqpError> {
        let (id, what) = (node.new_id(), self.vhost.exchange_named(&definition.name));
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
        let Site {
            vhost,
            changes,
            planned,
            ..
        } = self.site(vhost);
        let what = vhost.queue_named(&definition.name);
        definition.kind = queue_type(&definition, node.default_queue_type(Some(&entry)), &what)?;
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
        let id = node.new_id();
        planned.queues.insert(definition.name.clone(), id);
        changes.push(TopologyChange::Create(id, Definition::Queue(definition)));
        Ok(Declared::Created)
    }

    pub fn declare_exchange(
        &mut self,
        vhost: &str,
        definition: ExchangeDefinition,
    ) -> Result<Declared, AmqpError> {
        self.check_vhost_exists(vhost)?;
        let (node, site) = (self.node, self.site(vhost));
        if let Some(exchange) = site.vhost.find_exchange(&definition.name) {
            let what = site.vhost.exchange_named(&definition.name);
            let compared = check_same_exchange(&exchange.definition, &definition, &what);
            return Ok(compared.map_or_else(Declared::Differs, |()| Declared::Exists));
        }
        if site.planned.exchanges.contains_key(&definition.name) {
            return Ok(Declared::Exists);
        }
        site.create_exchange(node, definition)
            .map(|()| Declared::Created)
    }

    pub fn has_exchange(&mut self, vhost: &str, name: &str) -> bool {
        self.check_vhost_exists(vhost).is_ok() && self.site(vhost).exchange_id(name).is_ok()
    }

    pub fn bind(
        &mut self,
        vhost: &str,
        source: &str,
        (destination, is_queue): (&str, bool),
        key: &str,
        arguments: &Arguments,
    ) -> Result<Declared, AmqpError> {
        self.check_vhost_exists(vhost)?;
        let (node, site) = (self.node, self.site(vhost));
        let binding = Binding {
            source: site.exchange_id(source)?,
            destination: match site.planned.queues.get(destination) {
                _ if !is_queue => site.exchange_id(destination)?,
                Some(id) => *id,
                None => site.vhost.queue(destination, Id::default())?.id,
            },
            key: key.into(),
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
            node.new_id(),
            Definition::Binding(binding),
        ));
        Ok(Declared::Created)
    }
}
