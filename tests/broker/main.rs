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
mod counts;
mod ctl;
mod data_directory;
mod dead_letters;
mod delay;
mod disk_space;
mod duplicates;
mod exchanges;
mod expiry;
mod failures;
mod length_limits;
mod listeners;
mod management;
mod metrics;
mod ordering;
mod parking;
mod pki;
mod priorities;
mod queues;
mod quorum;
mod restart;
mod retry;
mod routing;
mod serve;
mod storms;
mod streams;
mod timing_policies;
mod tls;
mod transactions;
