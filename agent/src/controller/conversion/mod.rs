//! The controller's part in turning new pods' requests into batch resources.
//!
//! Both ways of admission go by the `conversion` in each `ColocationPolicy`'s status.

mod exclusions;
mod hooks;
mod offers;

pub use exclusions::{ExclusionWatch, Exclusions};
pub use hooks::{Conversions, Step, configure, watch};
pub use offers::BatchOffers;
