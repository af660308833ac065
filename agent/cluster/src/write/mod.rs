//! Writes to the API server what the Governor, which makes all of a node's decisions, has decided:
//! changes of the Node, evictions and Events.
//!
//! `budget` keeps Plimsoll's cluster-wide limit on evictions in Leases. `agentless` runs a Governor
//! from outside, to bring down a Node whose own agent is not running.

mod agentless;
pub mod budget;
mod events;
mod evict;
mod node;
mod replicas;

pub use agentless::AgentlessNode;
pub use events::{publish_event, publish_events};
pub use evict::{EvictionReport, Evictor};
pub use node::NodeWriter;
