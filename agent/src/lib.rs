//! Plimsoll loads a Kubernetes node to its safe line and holds it there.
//!
//! [`sense`] reads the kernel, [`policy`] reads the rules, [`decide`] is pure, and [`act`] writes.
//! The library serves the `plimsoll` binary and its tests; the command line is the interface.

pub mod act;
mod assess;
pub mod cgroup;
pub mod cli;
mod cluster;
mod controller;
pub mod decide;
pub mod model;
mod plan;
pub mod policy;
mod replay;
mod run;
pub mod sense;
mod serve;
#[cfg(any(test, feature = "sim"))]
#[doc(hidden)]
pub mod sim;
#[cfg(test)]
mod testing;
mod text;

pub use cluster::prometheus;
pub use model::units;
