//! Brokers to test, and clients to test them with. All test binaries use this module.

mod broker;
mod client;
#[allow(dead_code, reason = "only some test binaries start a cluster")]
pub mod cluster;
mod deadline;
mod http;
mod inbox;
mod message;
mod process;
#[allow(dead_code, reason = "only some test binaries use streams")]
pub mod stream;
mod wire;

pub use anyhow::{Context, Result};
pub use lapin::options::*;
pub use lapin::types::AMQPValue;

pub use broker::{Sizes, Stop, TestBroker, start_embedded};
pub use client::{Client, DURABLE, dead_letters_to, error_code, unique_name};
pub use deadline::{assert_waited, eventually, within_deadline};
pub use http::{Answer, Http, PASSWORD};
pub use inbox::Inbox;
pub(crate) use message::table;
pub use message::{Field, Message, Received, labels, numbers};
pub use process::{BrokerProcess, Served};
pub use wire::{NO_PROPERTIES, Wire, publish_frames};
