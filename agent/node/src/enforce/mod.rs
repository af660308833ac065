//! Writes the Governor's decisions to cgroups.

pub mod burst;
mod cgroups;
mod claim;
mod enforcer;
mod reclaim;
mod systemd;

pub use enforcer::{Enforcer, IdleLevel, OrphanedQuota};
pub use reclaim::Reclaimer;
