//! Plimsoll loads a Kubernetes node to its safe line and holds it there.
//!
//! [`sense`] reads the kernel, [`policy`] reads the rules, [`decide`] is pure, and [`act`] writes.
//! The library serves the `plimsoll` binary and its tests; the command line is the interface.

pub mod act;
mod attempts;
pub mod cgroup;
pub mod cli;
mod cluster;
mod controller;
pub mod decide;
mod exposition;
#[cfg(test)]
mod fuzz;
mod http;
pub mod model;
mod names;
mod plan;
pub mod policy;
pub mod prometheus;
pub mod quantity;
#[cfg(test)]
mod released;
mod replay;
mod run;
pub mod sense;
mod sheet;
mod signals;
mod site;
mod store;
pub mod units;
mod words;
