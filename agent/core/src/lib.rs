//! Plimsoll's decisions, and the data that they are made from.
//!
//! - [`model`] has the units, and the parts of Kubernetes' Nodes and Pods that Plimsoll keeps.
//! - [`policy`] has the rules that apply to one node, once all policy objects are resolved.
//! - [`decide`] turns those and the node's readings into sizes, quotas, taints and evictions.
//! - [`report`] is the state that the agent serves over HTTP.
//! - [`text`] has helpers for messages and for text input.
//!
//! Nothing here reads a clock or does I/O, so the agent, the simulator and the offline tools all
//! run the same code.

pub mod decide;
pub mod model;
pub mod policy;
pub mod report;
pub mod text;
