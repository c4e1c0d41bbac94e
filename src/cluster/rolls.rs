//! Follows who has joined consumer groups on a peer, for as long as the session with it lasts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use super::peers::Session;
use super::wire::{Ask, Lane, Told};

/// A roll is sent whole, so changes are gathered: for this long, and longer for a large one.
const GATHERING: Duration = Duration::from_millis(10);
const GATHERING_PER_STREAM: Duration = Duration::from_micros(20);

impl Cluster {
    pub(super) async fn follow_roll(self: Arc<Self>, session: Arc<Session>) -> io::Result<()> {
        let mut known = 0;
        loop {
            let Told::Roll(version, roll) = session.ask(Lane::Bulk, Ask::Roll(known)).await? else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            let streams: usize = roll.values().map(Vec::len).sum();
            known = version;
            self.node.hear_roll(session.id, roll);
            tokio::time::sleep(GATHERING + GATHERING_PER_STREAM * streams as u32).await;
        }
    }
}
