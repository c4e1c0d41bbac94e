//! The broker as its clients see it, with a module per subject. One binary, so it links once.

#[path = "../support/mod.rs"]
mod support;

mod acknowledgements;
mod backlog;
mod bad_input;
mod confirms;
mod connections;
mod consumers;
mod content;
mod ctl;
mod data_directory;
mod dead_letters;
mod delay;
mod disk_space;
mod exchanges;
mod expiry;
mod length_limits;
mod listeners;
mod management;
mod metrics;
mod pki;
mod priorities;
mod queues;
mod restart;
mod routing;
mod serve;
mod tls;
mod transactions;
