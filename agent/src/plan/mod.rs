//! Planning: what a machine leaves for pods, what it really costs, and how many of it are needed.
//!
//! All of it is pure. The command line and the controller bring the objects.

pub mod catalog;
pub mod demand;
pub mod overlays;
mod packing;
pub mod reservation;
#[cfg(test)]
mod tests;
pub mod types;
