//! Planning: what a machine leaves for pods, what it really costs, and how many of it are needed.
//!
//! All of it is pure. The command line and the controller bring the objects.

pub mod catalog;
pub mod demand;
mod hosting;
pub mod overlays;
pub mod packing;
pub mod pools;
pub mod ranking;
pub mod remarks;
pub mod reservation;
pub mod size;
#[cfg(test)]
mod tests;
pub mod types;
