//! What a new data directory starts with.

use std::sync::Arc;

use super::Node;
use super::command::Ids;
use crate::catalog::{GlobalParameter, Hashing, PasswordHash, Permission, User, VhostDefinition};
use crate::error::AmqpError;

impl Node {
    /// Does nothing the second time, so a deleted default user stays deleted.
    pub fn seed(self: &Arc<Self>) {
        self.put_defaults()
            .expect("the defaults refer only to each other");
    }

    fn put_defaults(self: &Arc<Self>) -> Result<(), AmqpError> {
        // A cluster's commands have higher ids, and its other ids are random.
        let ids = if self.shards.is_some() {
            Ids::from(1)
        } else {
            self.ids.clone()
        };
        let (mut editor, config) = (self.edit_alone(ids), &self.config);
        if editor
            .get::<GlobalParameter>(&[GlobalParameter::CLUSTER_ID])
            .is_some()
        {
            return Ok(());
        }
        editor.put(GlobalParameter {
            name: GlobalParameter::CLUSTER_ID.into(),
            json: format!("\"leveret-cluster-id-{}\"", uuid::Uuid::new_v4().simple()).into(),
        })?;
        // As in RabbitMQ, definitions that are loaded at start take the place of the defaults.
        if config.load_definitions.is_none() {
            let (user, vhost) = (config.default_user.as_str(), config.default_vhost.as_str());
            editor.put(VhostDefinition {
                name: vhost.into(),
                description: "Default virtual host".into(),
                ..VhostDefinition::default()
            })?;
            editor.put(User {
                name: user.into(),
                password: PasswordHash::of(config.default_pass.expose(), Hashing::default()),
                tags: config.default_user_tags.clone(),
                ..User::default()
            })?;
            let patterns = config.default_permissions.clone();
            editor.put(Permission {
                user: user.into(),
                vhost: vhost.into(),
                configure: patterns.configure.into(),
                write: patterns.write.into(),
                read: patterns.read.into(),
            })?;
        }
        editor.commit().map(drop)
    }
}
