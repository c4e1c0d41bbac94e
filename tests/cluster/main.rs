//! A cluster of real processes as its clients see it, with a module per subject.

#[allow(
    dead_code,
    unused_imports,
    reason = "the other test binaries use the rest"
)]
#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of a single node use the rest")]
#[path = "../broker/failures.rs"]
mod failures;

mod api;
mod archive;
mod catalog;
mod dead_letters;
mod failover;
mod load;
mod membership;
mod placement;
mod setup;
mod state;
mod streams;
mod tools;
