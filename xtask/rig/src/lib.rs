//! A test rig that runs the real agent on real cgroups, with no cluster.
//!
//! The demo, the kernel tests and the benchmark are built on it. A [`Tree`] stands in for
//! kubelet's cgroups, a [`Load`] runs in one of the tree's [`Pod`]s, and an [`Agent`] governs the
//! tree. Each cleans up when it is dropped, so declare the tree first: it is then dropped last.
//!
//! "Online" pods are the latency-sensitive ones, of the Guaranteed and Burstable classes.

mod agent;
mod cgroup;
mod host;
mod http;
mod ids;
mod load;
mod metrics;
mod mounts;
mod pod;
mod policy;
mod running;
mod tree;
mod wait;
pub mod work;

pub use agent::Agent;
pub use host::{free_loopback_address, machine_cores, monotonic_now, require_root, sibling_binary};
pub use http::Response;
pub use load::{BurstPattern, DutyStep, Latency, Load, Report, Server, Traffic};
pub use metrics::Metrics;
pub use pod::{Pod, Qos};
pub use policy::{colocation_policy, volcano_config_map};
pub use running::RunningLoad;
pub use tree::Tree;
pub use wait::{wait_for, wait_until};
