//! The tools that answer questions about capacity from history, and change nothing in a cluster.

pub mod assess;
pub mod cluster;
pub mod plan;
pub mod replay;
pub mod text;
