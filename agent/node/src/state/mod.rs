//! The state folder, and the journal of decisions.

mod recorder;
pub mod store;

pub use recorder::Recorder;
