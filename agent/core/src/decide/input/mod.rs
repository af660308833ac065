//! What is known of a node. What could not be read is absent, never zero.

mod host;
mod numa;
mod readings;
mod snapshot;
mod view;

pub use self::{host::*, numa::*, readings::*, snapshot::*};
pub use view::*;
