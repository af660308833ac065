//! Plimsoll's decisions, and the data that they are made from.
//!
//! Nothing here reads a clock or does I/O, so the agent, the simulator and the offline tools all
//! run the same code.

pub mod decide;
pub mod model;
pub mod policy;
pub mod report;
pub mod text;
