//! Tests against this machine's own kernel, with no cluster. They need root.
//!
//! Each test builds a scratch copy of kubelet's cgroup tree with `plimsoll_rig`. It then runs a
//! standalone agent over that tree, or calls the agent's enforcer or sensor directly.
//!
//! "Online" pods are the Guaranteed and Burstable ones. The "best-effort root" is the cgroup that
//! holds all best-effort pods, and "the quota" is its CPU limit. A cgroup with `cpu.idle` set is in
//! the "idle class".

mod batch_pods;
mod burst;
mod cgroups;
mod enforcer;
mod long_slice;
mod mishaps;
mod orphaned_quota;
mod policies;
mod probes;
mod released;
mod standalone;
mod test_node;
mod why;
