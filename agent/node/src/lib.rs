//! What the agent reads and writes on its own machine: eBPF, cgroups and the state folder.

pub mod cgroup;
pub mod enforce;
pub mod sense;
pub mod state;
