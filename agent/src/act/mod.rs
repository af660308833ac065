//! Carries decisions out. Cgroups are written on the control thread; everything that needs the API
//! server or the disk happens elsewhere, behind a channel.

mod cgroups;
mod claim;
mod enforcer;
mod events;
mod evict;
mod node;
pub mod patch;
mod recorder;
mod stand_in;
mod systemd;

pub(crate) use enforcer::Leftover;
pub use enforcer::{Enforcer, IdleLevel, PodClass};
pub use events::{publish_event, publish_events};
pub use evict::Evictor;
pub use node::NodeWriter;
pub use recorder::{Recorder, Topic};
pub use stand_in::StandIn;
