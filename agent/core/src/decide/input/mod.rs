//! What is known of a node. What could not be read is absent, never zero.

mod host;
mod numa;
mod permissions;
mod readings;
mod snapshot;
mod view;

pub use self::{host::*, numa::*, permissions::*, readings::*, snapshot::*};
pub use view::*;
