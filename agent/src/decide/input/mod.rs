//! What is known of a node. What could not be read is absent, never zero.

pub mod numa;
pub mod readings;
pub mod snapshot;
pub mod view;
