//! Virtual hosts, the publish path, and the background work that keeps queues and disk in step.
//!
//! Locks are taken in this order: a virtual host's catalog, the segment writer, queues by rising
//! id, then an outlet or the journal.

mod batch;
mod declare;
mod exchange;
mod janitor;
mod moves;
mod node;
mod queue;
mod recovery;
mod route;
mod upkeep;
mod vhost;
mod workers;

pub use self::batch::{Batch, Ticket};
pub use self::declare::{DeleteIf, Endpoint, REPLY_TO};
pub use self::node::Node;
pub use self::queue::Queue;
pub use self::route::{Publication, RouteFinder};
pub use self::vhost::Vhost;
pub use self::workers::Workers;
