//! What is known of a node. What could not be read is absent, never zero.

mod numa;
mod readings;
mod snapshot;
mod view;

pub use self::{numa::*, readings::*, snapshot::*};
pub(crate) use view::*;
