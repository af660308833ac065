//! Enforcement: everything that Plimsoll writes to cgroups and their threads.
//!
//! The Governor decides what the cgroups should hold, and the agent's control thread passes each
//! decision to one of these:
//!
//! - [`Enforcer`] sets the CPU quota, the idle class and the time slice of best-effort pods, and
//!   the limits of batch pods.
//! - [`burst::BurstWriter`] sets pods' CPU bursts.
//! - [`Reclaimer`] reclaims the page cache of best-effort pods.
//!
//! A separate process, the burst guard, cleans up after an agent that has died. The guard uses
//! [`OrphanedQuota`] and [`burst::BurstLease`].
//!
//! The *best-effort root* is the cgroup under which kubelet puts every BestEffort pod.

pub mod burst;
mod cgroups;
mod enforcer;
mod failures;
mod inotify;
mod interrupt;
mod long_slice;
mod memory_limit;
mod orphaned_quota;
mod ownership;
mod reclaim;
mod systemd;

pub use enforcer::{Enforcer, IdleLevel};
pub use orphaned_quota::OrphanedQuota;
pub use reclaim::Reclaimer;
