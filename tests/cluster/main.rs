//! A cluster of real processes as its clients see it, with a module per subject.

#[allow(
    dead_code,
    unused_imports,
    reason = "the other test binaries use the rest"
)]
#[path = "../support/mod.rs"]
mod support;

mod api;
mod archive;
mod catalog;
mod streams;
mod tools;
