//! Access to the cgroup filesystem, on cgroup v1 and v2.
//!
//! [`Tree`] locates the cgroups that kubelet creates for pods. [`Mounts`] knows where each
//! controller is mounted, and has a method for each control file that Plimsoll uses, which hides
//! the differences between the two versions. Those methods are grouped into modules by subject.
//!
//! Nothing here decides what to write, or checks that a write is allowed: `enforce` does that.

mod bandwidth;
mod control_file;
mod cpu_usage;
mod cpuset;
mod error;
mod hierarchy;
mod memory;
mod mounts;
mod reclaim;
mod setting;
#[cfg(test)]
mod tests;
mod tree;
mod weight;

pub(crate) use bandwidth::ThrottledTimes;
pub(crate) use cpuset::Cpus;
pub use error::Error;
pub use hierarchy::{Cgroup, Hierarchy};
pub use mounts::Mounts;
pub use setting::CgroupSetting;
pub use tree::{CgroupDriver, KubepodsTree, PodCgroup};
pub use weight::Shares;
