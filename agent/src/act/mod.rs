//! Carries decisions out. Cgroups are written on the control thread; everything that needs the API
//! server or the disk happens elsewhere, behind a channel.

mod agentless;
pub(crate) mod budget;
pub(crate) mod burst;
mod cgroups;
mod claim;
mod cordon;
mod enforcer;
mod events;
mod evict;
mod node;
pub mod patch;
mod reclaim;
mod recorder;
mod size_guard;
pub(crate) mod store;
mod systemd;

pub(crate) use agentless::AgentlessNode;
#[doc(hidden)]
pub use agentless::AgentlessNode as StandIn;
pub(crate) use enforcer::OrphanedQuota;
pub use enforcer::{Enforcer, IdleLevel};
pub use events::{publish_event, publish_events};
pub use evict::Evictor;
pub use node::NodeWriter;
pub(crate) use reclaim::Reclaimer;
pub use recorder::Recorder;
pub(crate) use size_guard::SizeGuard;

pub use crate::decide::{messages::PodClass, note::Topic};
