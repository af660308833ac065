//! Writes the Governor's decisions to the API server.

mod agentless;
pub mod budget;
mod cordon;
mod events;
mod evict;
mod node;
pub mod patch;

pub use agentless::AgentlessNode;
pub use events::{publish_event, publish_events};
pub use evict::Evictor;
pub use node::NodeWriter;
