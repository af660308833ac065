//! Plimsoll loads a Kubernetes node to its safe line and holds it there.
//!
//! [`sense`] reads the kernel, [`policy`] reads the rules, [`decide`] is pure, and [`act`] writes.
//! The library serves the `plimsoll` binary and its tests; the command line is the interface.

pub mod act;
pub mod cgroup;
pub mod cli;
mod cluster;
mod controller;
pub mod decide;
mod exposition;
mod http;
pub mod model;
mod names;
pub mod policy;
pub mod quantity;
mod run;
pub mod sense;
mod signals;
mod store;
pub mod units;
