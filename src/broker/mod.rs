//! Virtual hosts, the publish path, and the background work that keeps queues and disk in step.
//!
//! Locks are taken in this order: the editor's turn, a virtual host's catalog, the segment writer, queues by rising
//! id, then an outlet or the journal.

mod alarms;
mod archiver;
mod balance;
mod batch;
mod clients;
mod command;
mod consign;
mod dead_letters;
mod declare;
mod editor;
mod eventual;
mod exchange;
mod group;
mod import;
mod janitor;
mod jobs;
mod moves;
mod node;
mod operations;
mod outbox;
mod pace;
mod parking;
mod policies;
mod queue;
mod recovery;
mod reign;
mod remote;
mod replica;
mod route;
mod search;
mod seed;
mod shards;
mod stream_groups;
mod streams;
mod survey;
mod upkeep;
mod vhost;
mod workers;

pub use self::archiver::{Archiver, Replay};
pub use self::batch::Batch;
pub use self::clients::{ChannelReport, Client, ConsumerReport, Introduction, Totals};
pub use self::command::{Command, Endpoint, NamedBinding, Order};
pub use self::declare::{DeleteIf, REPLY_TO};
pub use self::editor::{Editor, Effect};
pub use self::eventual::Eventual;
pub use self::exchange::{Destination, Exchange};
pub use self::group::Ticket;
pub use self::import::Declared;
pub use self::jobs::{JobReport, NewJob, Sift};
pub use self::node::Node;
pub use self::operations::{Subscribed, Subscription};
pub use self::pace::Pacer;
pub use self::queue::Queue;
pub use self::recovery::Leftovers;
pub use self::reign::{Reign, Stamp};
pub use self::remote::{Call, Failure, News, Notice, Reply, Request, host};
pub use self::route::{Publication, RouteFinder};
pub use self::search::{Filter, Holder, Match, Matcher, ScanError};
pub use self::shards::{Answer, Cluster, Shards};
pub use self::stream_groups::{GroupSeat, Roll};
pub use self::survey::Bound;
pub use self::vhost::Vhost;
pub use self::workers::Workers;
