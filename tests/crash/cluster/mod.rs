//! Three nodes under load, each with a network namespace and a disk image of its own. Making those
//! needs root.

mod campaign;
mod faults;
mod lab;
mod load;
mod network;
