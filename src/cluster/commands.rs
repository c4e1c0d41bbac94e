//! Takes a command to the catalog's leader, and waits for it to take effect.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::group::{Data, What};
use super::wire::{Ask, Lane, Told};
use crate::broker::Command;
use crate::catalog::Shard;
use crate::error::AmqpError;
use crate::store;

impl Cluster {
    pub(super) async fn agree_on(self: &Arc<Self>, command: &Command) -> Result<(), AmqpError> {
        let bytes = Bytes::from(store::encode(command));
        let Told::Carried(index, outcome) = self.ask_leader(|| Ask::Command(bytes.clone())).await?
        else {
            return Err(AmqpError::no_majority());
        };
        let own = timeout(
            self.timing.patience,
            self.node.shards().reach_catalog(index),
        );
        // A client may use the next node at once, and must find there what it has declared here.
        let sessions = self.sessions();
        let serving = sessions
            .iter()
            .filter(|session| session.status.lock().is_in_touch);
        let others =
            join_all(serving.map(|session| session.ask(Lane::Control, Ask::ReachCatalog(index))));
        let (own, _) = tokio::join!(own, timeout(self.timing.election, others));
        own.map_err(|_| AmqpError::no_majority())?;
        outcome
    }

    /// It asks again if the catalog's leader changes, so the request must bear repeating.
    pub(super) async fn ask_leader(
        self: &Arc<Self>,
        ask: impl Fn() -> Ask,
    ) -> Result<Told, AmqpError> {
        let asking = async {
            loop {
                let told = match self.leader_of(Shard::CATALOG) {
                    Some(leader) => match leader.session {
                        Some(session) => session.ask(Lane::Bulk, ask()).await.ok(),
                        None => self.answer(ask()).await.ok(),
                    },
                    None => None,
                };
                match told {
                    Some(told) => return told,
                    None => sleep(self.timing.heartbeat / 10).await,
                }
            }
        };
        timeout(self.timing.patience, asking)
            .await
            .map_err(|_| AmqpError::no_majority())
    }

    pub(super) async fn propose_command(&self, bytes: Bytes) -> io::Result<Told> {
        let raft = self.catalog().raft()?;
        let written = raft.client_write(Data {
            what: What::Command,
            bytes,
        });
        let written = timeout(self.timing.stall, written)
            .await?
            .map_err(io::Error::other)?;
        Ok(Told::Carried(written.log_id.index, written.data))
    }
}
