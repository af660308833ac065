//! Scratch cgroups, real loads and a standalone agent, for the demo, the tests and the benchmark.
//!
//! A [`Tree`] stands in for kubelet's cgroups, a [`Load`] runs in one of its [`Pod`]s, and an
//! [`Agent`] governs it. Each tidies up when it is dropped, so declare the tree first.

mod agent;
mod cgroup;
mod host;
mod http;
mod load;
mod metrics;
mod mounts;
mod pod;
mod running;
mod tree;
mod wait;
pub mod work;

pub use agent::Agent;
pub use host::{machine_cores, monotonic, require_root, sibling_binary};
pub use http::Response;
pub use load::{Burst, Latency, Load, Online, Report, Step};
pub use metrics::Metrics;
pub use pod::{Pod, Qos};
pub use running::Running;
pub use tree::Tree;
pub use wait::wait_for;
